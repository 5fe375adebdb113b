"""One binlog file on disk."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tailrace.protocol.binlog.events.header import (
    BINLOG_IN_USE_F,
    HEADER,
    MAGIC,
    RELAY_LOG_F,
    BinlogEvent,
    EventType,
    FormatDescription,
)
from tailrace.protocol.binlog.events.transaction_payload import SLICE_SIZE, slice_of
from tailrace.protocol.binlog.transactions._scan import whole_events
from tailrace.protocol.errors import MalformedError, TailraceError

READ_SIZE = 1 << 20

_ENCRYPTED_MAGIC = b"\xfdbin"
_ENCRYPTED = "is encrypted. Read it through its server, by a mysql:// URL"
_INNODB_MAGIC = b"\xfe\xfe\x0d\x01"
_INNODB = (
    "is in MariaDB's InnoDB-based binlog format, which Tailrace cannot read. "
    "Run the server without binlog_storage_engine, and give the files that it writes from then on"
)
_LARGEST_FORMAT = 1024


class BinlogFile:
    """Reads and checks the file's head when it is made."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        with self._open() as file:
            head = file.read(_LARGEST_FORMAT + HEADER.size)
        if head.startswith(_ENCRYPTED_MAGIC):
            raise self._refusal(_ENCRYPTED)
        if head.startswith(_INNODB_MAGIC):
            raise self._refusal(_INNODB)
        if not head.startswith(MAGIC):
            raise self._refusal("is not a binlog file. Give the server's own files, uncompressed, and not their index")
        head = head[len(MAGIC) :]
        if not whole_events(head) or head[4] != EventType.FORMAT_DESCRIPTION:
            raise self._refusal("lacks the first event of a binlog file. Copy it from the server again")
        event = BinlogEvent.at(head, 0, False)
        try:
            self.format = FormatDescription.of(event)
        except MalformedError as error:
            raise self._refusal(f"cannot be read: {error}") from None
        if event.flags & RELAY_LOG_F:
            raise self._refusal("is a relay log. Give the binlog files of a server instead")
        if head[event.size + 4 : event.size + 5] == bytes([EventType.START_ENCRYPTION]):
            raise self._refusal(_ENCRYPTED)
        self.description = head[: event.size]
        """The FORMAT_DESCRIPTION_EVENT."""
        self.created = event.seconds
        self.in_use = bool(event.flags & BINLOG_IN_USE_F)
        """The server had not closed it."""
        self.torn_at: int | None = None
        """After `read`: where the bytes start that are no whole event, if there are any."""

    def read(self, offset: int) -> Iterator[bytes]:
        """Whole events, from `offset` to the end that the file has now."""
        with self._open() as file:
            end = os.fstat(file.fileno()).st_size
            if offset > end:
                raise self._refusal(f"ends at {end}, before the position {offset}. Copy it from the server again")
            while offset < end:
                data = self._read_at(file, offset, min(READ_SIZE, end - offset))
                size = whole_events(data)
                if not size and len(data) >= HEADER.size:
                    stated = HEADER.unpack_from(data)[3]
                    if data[4] == EventType.TRANSACTION_PAYLOAD and READ_SIZE < stated <= end - offset:
                        for at in range(0, stated, SLICE_SIZE):
                            part = self._read_at(file, offset + at, min(SLICE_SIZE, stated - at))
                            yield slice_of(data, part, is_last=at + SLICE_SIZE >= stated)
                        offset += stated
                        continue
                    if HEADER.size <= stated <= end - offset:
                        data = self._read_at(file, offset, stated)
                        size = whole_events(data)
                if not size:
                    self.torn_at = offset
                    return
                offset += size
                yield data[:size]

    def _open(self) -> BinaryIO:
        try:
            if self.path.exists() and not self.path.is_file():
                raise self._refusal("is not an ordinary file. Name the binlog files themselves")
            return self.path.open("rb")
        except OSError as error:
            raise self._refusal(f"cannot be opened: {error.strerror}") from None

    def _read_at(self, file: BinaryIO, offset: int, size: int) -> bytes:
        try:
            file.seek(offset)
            return file.read(size)
        except OSError as error:
            raise self._refusal(f"cannot be read: {error.strerror}") from None

    def _refusal(self, words: str) -> TailraceError:
        return TailraceError(f"{str(self.path)!r} {words}.")
