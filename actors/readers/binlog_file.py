"""Reads one binlog file from disk."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tailrace.protocol.binlog.events import header
from tailrace.protocol.binlog.events.header import HEADER, MAGIC, BinlogEvent, EventType, FormatDescription
from tailrace.protocol.binlog.events.transaction_payload import SLICE_SIZE, slice_of
from tailrace.protocol.binlog.transactions._scan import whole_events
from tailrace.protocol.errors import MalformedError, TailraceError

READ_SIZE = 1 << 20

_ENCRYPTED_MAGIC = b"\xfdbin"
_INNODB_MAGIC = b"\xfe\xfe\x0d\x01"
_MAX_FORMAT_EVENT_SIZE = 1024
_COPY_AGAIN = "Copy it from the server again."


class BinlogFile:
    """A binlog file. The constructor reads and checks its first event."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        with self._open() as file:
            head = file.read(_MAX_FORMAT_EVENT_SIZE + HEADER.size)
        if head.startswith(_ENCRYPTED_MAGIC):
            raise self._encrypted()
        if head.startswith(_INNODB_MAGIC):
            hint = "Run the server without binlog_storage_engine, and give the files that it writes from then on."
            raise self._invalid("is in MariaDB's InnoDB-based binlog format, which Tailrace cannot read", hint)
        if not head.startswith(MAGIC):
            hint = "Give the server's own files, uncompressed, and not their index."
            raise self._invalid("is not a binlog file", hint)
        head = head[len(MAGIC) :]
        if not whole_events(head) or head[4] != EventType.FORMAT_DESCRIPTION:
            raise self._invalid("lacks the first event of a binlog file", _COPY_AGAIN)
        event = BinlogEvent.at(head, 0, False)
        try:
            self.format = FormatDescription.of(event)
        except MalformedError as error:
            problem = f"cannot be read: {error.message.removesuffix('.')}"
            raise self._invalid(problem, error.hint, "binlog.damaged") from None
        if event.flags & header.RELAY_LOG_F:
            raise self._invalid("is a relay log", "Give the binlog files of a server instead.")
        if head[event.size + 4 : event.size + 5] == bytes([EventType.START_ENCRYPTION]):
            raise self._encrypted()
        self.description = head[: event.size]
        """The FORMAT_DESCRIPTION_EVENT."""
        self.created = event.seconds
        self.in_use = bool(event.flags & header.BINLOG_IN_USE_F)
        """Whether the server had not closed the file."""
        self.truncated_at: int | None = None
        """After `read`, the offset of the trailing bytes that are not a whole event, if there are any."""

    def read(self, offset: int) -> Iterator[bytes]:
        """Yield runs of whole events, from `offset` to the file's current end."""
        with self._open() as file:
            end = os.fstat(file.fileno()).st_size
            if offset > end:
                raise self._invalid(f"ends at {end}, before the position {offset}", _COPY_AGAIN, "binlog.truncated")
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
                    self.truncated_at = offset
                    return
                offset += size
                yield data[:size]

    def _open(self) -> BinaryIO:
        try:
            if self.path.exists() and not self.path.is_file():
                raise self._invalid("is not a regular file", "Name the binlog files themselves.")
            return self.path.open("rb")
        except OSError as error:
            raise self._invalid(f"cannot be opened: {error.strerror}", code="binlog.unreadable_file") from None

    def _read_at(self, file: BinaryIO, offset: int, size: int) -> bytes:
        try:
            file.seek(offset)
            return file.read(size)
        except OSError as error:
            raise self._invalid(f"cannot be read: {error.strerror}", code="binlog.unreadable_file") from None

    def _encrypted(self) -> TailraceError:
        return self._invalid("is encrypted", "Read it through its server, with a mysql:// URL.", "binlog.encrypted")

    def _invalid(self, problem: str, hint: str = "", code: str = "binlog.invalid_file") -> TailraceError:
        return TailraceError(f"{str(self.path)!r} {problem}.", code=code, hint=hint)
