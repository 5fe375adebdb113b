"""A spool file holds the full scan of a table without a key, until all of its rows are durable in the store."""

import os
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgpack

from tailrace.actors.readers.snapshots.table_snapshot import CHUNK_BYTES
from tailrace.actors.runtime.folders import sync_folder
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.snapshot.records import Chunk, split_chunk
from tailrace.protocol.state.reader_state import ReaderState

_HEADER = struct.Struct("<QI")
_PREFIX = "copy-"
_ENCRYPTED = b"\xc1"
"""No msgpack value starts with this byte. A 12-byte nonce follows, then the block under AES-GCM."""


class DamagedSpoolError(TailraceError):
    """A spool file is missing, or differs from what was written."""

    code = "snapshot.spool_damaged"


@contextmanager
def _report_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"a table without a key cannot be kept on disk during its snapshot ({error.strerror})."
        hint = "Make room in the state folder, and run again."
        raise TailraceError(message, code="state.spill_failed", hint=hint) from None


def write(folder: Path, chunks: Iterable[Chunk], secret: bytes | None = None) -> Path:
    """Write and sync a draft file, encrypted if there is a `secret`. Each block is one batch; an empty one ends it."""
    with _report_disk_errors():
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=f"{_PREFIX}draft-", dir=folder)
        try:
            with open(descriptor, "wb") as file:
                for chunk in (part for each in chunks for part in split_chunk(each, CHUNK_BYTES)):
                    block = _encrypt(msgpack.packb(chunk), secret) if secret else msgpack.packb(chunk)
                    file.writelines((_HEADER.pack(len(block), zlib.crc32(block)), block))
                file.write(_HEADER.pack(0, 0))
                file.flush()
                os.fsync(descriptor)
        except BaseException:
            Path(name).unlink(missing_ok=True)
            raise
    return Path(name)


def keep(draft: Path, number: int) -> None:
    """Make a draft the durable spool file of the snapshot with this number."""
    with _report_disk_errors():
        draft.replace(path_of(draft.parent, number))
        sync_folder(draft.parent)


def read(folder: Path, number: int, offset: int, secret: bytes) -> Iterator[tuple[Chunk, int, bool]]:
    """Yield each chunk from `offset` on, with the offset after it, and whether it is the last."""
    try:
        with path_of(folder, number).open("rb") as file:
            end = os.fstat(file.fileno()).st_size
            file.seek(offset)
            while True:
                size, crc = _HEADER.unpack(file.read(_HEADER.size))
                block = file.read(min(size, end))
                if len(block) != size or zlib.crc32(block) != crc or (not size and file.tell() != end):
                    raise DamagedSpoolError("its spool file fails its checksum.")
                if not size:
                    return
                if block.startswith(_ENCRYPTED):
                    block = _decrypt(block, secret)
                yield Chunk(*msgpack.unpackb(block, use_list=False)), file.tell(), file.tell() + _HEADER.size == end
    except (OSError, struct.error):
        raise DamagedSpoolError("its spool file is missing or truncated.") from None


def _encrypt(block: bytes, secret: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(12)
    return _ENCRYPTED + nonce + AESGCM(secret).encrypt(nonce, block, None)


def _decrypt(block: bytes, secret: bytes) -> bytes:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return AESGCM(secret).decrypt(block[1:13], block[13:], None)
    except InvalidTag:
        raise DamagedSpoolError("its spool file has redacted columns, and was encrypted by another process.") from None


def path_of(folder: Path, number: int) -> Path:
    """Return the spool file of the snapshot with this number."""
    return folder / f"{_PREFIX}{number}"


def remove_unused(folder: Path, durable: ReaderState) -> None:
    """Remove the spool files that a killed run left behind."""
    for path in set(folder.glob(f"{_PREFIX}*")) - {path_of(folder, number) for number in durable.snapshot.spools}:
        path.unlink(missing_ok=True)
