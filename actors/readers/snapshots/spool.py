"""The file that holds the one pass over a table without a key, until all of it is durable in the store."""

import os
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgpack

from tailrace.actors.readers.snapshots.table_snapshot import CHUNK_BYTES
from tailrace.actors.runtime.folders import sync_folder
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.snapshot.queue import SPOOL_NOTE
from tailrace.protocol.snapshot.records import Chunk, split

_HEAD = struct.Struct("<QI")
_PREFIX = "copy-"
_SEALED = b"\xc1"
"""Starts no msgpack. A nonce of 12 bytes follows, then the piece under AES-GCM."""


class DamagedSpoolError(TailraceError):
    """The file is missing, or is not as it was written."""


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TailraceError(
            f"a table without a key cannot be kept on disk while it is copied ({error.strerror}).\n"
            "Make room for it in the state folder, and run again."
        ) from None


def write(folder: Path, chunks: Iterable[Chunk], secret: bytes | None = None) -> Path:
    """A synced draft, encrypted if there is a `secret`. Each piece becomes one batch, and an empty one ends it."""
    with _reporting():
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=f"{_PREFIX}draft-", dir=folder)
        try:
            with open(descriptor, "wb") as file:
                for chunk in (part for each in chunks for part in split(each, CHUNK_BYTES)):
                    piece = _sealed(msgpack.packb(chunk), secret) if secret else msgpack.packb(chunk)
                    file.writelines((_HEAD.pack(len(piece), zlib.crc32(piece)), piece))
                file.write(_HEAD.pack(0, 0))
                file.flush()
                os.fsync(descriptor)
        except BaseException:
            Path(name).unlink(missing_ok=True)
            raise
    return Path(name)


def keep(draft: Path, number: int) -> None:
    with _reporting():
        draft.replace(draft.with_name(f"{_PREFIX}{number}"))
        sync_folder(draft.parent)


def read(folder: Path, number: int, offset: int, secret: bytes) -> Iterator[tuple[Chunk, int]]:
    """Each chunk from `offset` on, with the offset after it."""
    try:
        with (folder / f"{_PREFIX}{number}").open("rb") as file:
            end = os.fstat(file.fileno()).st_size
            file.seek(offset)
            while True:
                size, crc = _HEAD.unpack(file.read(_HEAD.size))
                piece = file.read(min(size, end))
                if len(piece) != size or zlib.crc32(piece) != crc or (not size and file.tell() != end):
                    raise DamagedSpoolError("it fails its checksum")
                if not size:
                    return
                if piece.startswith(_SEALED):
                    piece = _unsealed(piece, secret)
                yield Chunk(*msgpack.unpackb(piece, use_list=False)), file.tell()
    except (OSError, struct.error):
        raise DamagedSpoolError("it is missing or cut short") from None


def _sealed(piece: bytes, secret: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(12)
    return _SEALED + nonce + AESGCM(secret).encrypt(nonce, piece, None)


def _unsealed(piece: bytes, secret: bytes) -> bytes:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return AESGCM(secret).decrypt(piece[1:13], piece[13:], None)
    except InvalidTag:
        raise DamagedSpoolError("it has hidden columns, so only the process that wrote it could read it") from None


def spent_by(notes: Mapping[str, bytes | None], folder: Path) -> list[Path]:
    """The files that can go once these notes are durable."""
    spent = (key for key, value in notes.items() if value is None and key.startswith(SPOOL_NOTE))
    return [folder / f"{_PREFIX}{key.removeprefix(SPOOL_NOTE)}" for key in spent]


def sweep(folder: Path, durable: Mapping[str, bytes]) -> None:
    """Remove what a killed run left."""
    for path in folder.glob(f"{_PREFIX}*"):
        if SPOOL_NOTE + path.name.removeprefix(_PREFIX) not in durable:
            path.unlink(missing_ok=True)
