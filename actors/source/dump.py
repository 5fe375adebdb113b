"""The server's log as a stream of bytes, on a connection of its own."""

import os
import selectors
import ssl
import struct
import time
from typing import NamedTuple, Self

from tailrace.actors.source import session
from tailrace.actors.source.connection import LOST, MysqlConnection, lost
from tailrace.actors.source.errors import (
    PurgedError,
    ServerError,
    SourceConnectionError,
    TruncatedBinlogError,
    printable,
    seek,
)
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog._packets import Packets
from tailrace.protocol.binlog.gtid import parse_gtids
from tailrace.protocol.binlog.seek import large_offset
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.position import Position

__all__ = ["BinlogDump", "PurgedError", "SourceConnectionError"]

READ_SIZE = 1 << 20
SILENCE = 30.0
"""Seconds of waiting, without even a heartbeat, after which the link counts as lost."""

COM_BINLOG_DUMP = 0x12
COM_BINLOG_DUMP_GTID = 0x1E
BINLOG_DUMP_NON_BLOCK = 1
BINLOG_SEND_ANNOTATE_ROWS_EVENT = 2  # MariaDB; without it the stream has holes where the file has none
BINLOG_THROUGH_GTID = 4
ER_MASTER_FATAL_ERROR_READING_BINLOG = 1236
ER_SLAVE_SAME_ID = 4052  # MariaDB; MySQL says it in the words of an error 1236
DENIED = (1045, 1227)
OTHER_ID = "Give this run a number of its own with --server-id, or leave that out to have one drawn at random."

_GONE = ("could not find first log file", "purged", "could not find gtid state")


def random_id() -> int:
    """A server drops the older of two replicas with one id. People number theirs low, so ours has the top bit set."""
    return int.from_bytes(os.urandom(4)) | 1 << 31


class Replica(NamedTuple):
    """How a dump presents itself, and how long it bears silence; None leaves each to the default."""

    server_id: int | None = None
    silence: float | None = None


class BinlogDump:
    checksum: bool
    """Whether the first, artificial ROTATE event ends with a checksum."""
    ended: bool
    """Without `follow`: the server has said that it sent all, and all was read."""

    def __init__(
        self, link: MysqlConnection, position: Position, follow: bool, by_gtids: bool, replica: Replica
    ) -> None:
        self._link = link
        self._id = replica.server_id or random_id()
        self._silence = replica.silence or SILENCE
        self._from = f"the GTID set {position.gtids!r}" if by_gtids else f"{position.file}:{position.offset}"
        self._follow = follow
        self._packets = Packets()
        self._far_start: large_offset.LargeOffsetStart | None = None
        self._buffer = memoryview(bytearray(READ_SIZE))
        self._failure: TailraceError | None = None
        self._waited = 0.0
        self.ended = False
        checked, version, server_id = link.query("SELECT @master_binlog_checksum <> 'NONE', @@version, @@server_id")[0]
        self.checksum = bool(checked)
        self._socket = link.stream(*self._request(position, "mariadb" in version.lower(), server_id, by_gtids))
        self._socket.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    @classmethod
    def open(
        cls,
        source: SourceUrl,
        position: Position,
        *,
        follow: bool,
        by_gtids: bool = False,
        replica: Replica | None = None,
    ) -> Self:
        """Ask for the log from the position's file and offset or, `by_gtids`, for all that is not in its set."""
        link = MysqlConnection.open(source, session.DUMP)
        try:
            return cls(link, position, follow, by_gtids, replica or Replica())
        except BaseException:
            link.close()
            raise

    def _request(self, position: Position, mariadb: bool, server_id: int, by_gtids: bool) -> tuple[int, bytes]:
        while self._id == server_id:
            self._id = random_id()
        replica_id = self._id
        flags = (0 if self._follow else BINLOG_DUMP_NON_BLOCK) | (BINLOG_SEND_ANNOTATE_ROWS_EVENT if mariadb else 0)
        if by_gtids:
            gtids = parse_gtids(position.gtids or "", mariadb=mariadb).encode()
            if not mariadb:
                head = struct.pack("<HIIQI", flags | BINLOG_THROUGH_GTID, replica_id, 0, FIRST_OFFSET, len(gtids))
                return COM_BINLOG_DUMP_GTID, head + gtids
            self._link.query("SET @slave_connect_state = %s", (gtids.decode(),))
            position = Position("", FIRST_OFFSET)
        if position.offset >= large_offset.FAR:
            self._far_start = large_offset.LargeOffsetStart(position, self.checksum)
            position = Position(position.file, FIRST_OFFSET)
        return COM_BINLOG_DUMP, struct.pack("<IHI", position.offset, flags, replica_id) + position.file.encode()

    def read(self, timeout: float) -> bytes:
        """Whole events back to back, as soon as there are any; b"" if none came within `timeout` seconds.

        A failure is raised only after all the events before it were returned.
        """
        deadline = time.monotonic() + timeout
        while not self.ended:
            if self._failure:
                raise self._failure
            size = self._receive()
            events = self._packets.feed(self._buffer[:size])
            if self._far_start:
                events = self._far_start.feed(events)
            if (closing := self._packets.closing) is not None:
                self._failure = self._explain(closing)
                self.ended = self._failure is None and not events
            if events:
                return events
            if self._failure or self.ended:
                continue
            now = time.monotonic()
            if self._waited >= self._silence:
                self._failure = lost(self._link.host, f"it sent nothing, not even a heartbeat, for {self._silence:g} s")
                continue
            if now >= deadline:
                break
            if not size:
                self._selector.select(min(deadline - now, self._silence))
                self._waited += time.monotonic() - now
        return b""

    def _receive(self) -> int:
        """Fill the buffer until the socket runs dry. TLS gives one record, of at most 16 KB, a call."""
        size = 0
        try:
            while size < READ_SIZE:
                count = self._socket.recv_into(self._buffer[size:])
                if not count:
                    self._failure = lost(self._link.host, "the server closed it")
                    break
                size += count
                self._waited = 0.0
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError as error:
            self._failure = lost(self._link.host, error.strerror or error)
        return size

    def _explain(self, closing: bytes) -> TailraceError | None:
        host = self._link.host
        if not closing:
            return MalformedError(
                f"the server at {host} sent a packet that is not a binlog event, in the log from {self._from}.\n"
                "If a proxy stands between, connect to the server itself."
            )
        if closing[0] == 0xFE:
            return lost(host, "the server stopped sending its log") if self._follow else None
        code = int.from_bytes(closing[1:3], "little")
        words = printable(closing[9 if closing[3:4] == b"#" else 3 :].decode(errors="replace")).rstrip(".")
        if code == ER_SLAVE_SAME_ID or "same server_uuid/server_id" in words:
            return ServerError(
                f"another client of the server at {host} has the same server_id, {self._id}, "
                f"so the server dropped this one.\n{OTHER_ID}",
                code,
            )
        if code in LOST:
            return lost(host, words)
        if code == ER_MASTER_FATAL_ERROR_READING_BINLOG and any(phrase in words.lower() for phrase in _GONE):
            return PurgedError(
                f"the server at {host} no longer has its log from {self._from} (it was purged or reset).\n"
                + seek("earliest", "The changes in between cannot be read. To go on without them")
            )
        hint = (
            "The account needs: GRANT REPLICATION SLAVE ON *.* TO ...;"
            if code in DENIED
            else "Check that this is the server the position came from, and that its log was not reset or damaged.\n"
            + seek("now", "To go on from its present, giving up all in between")
        )
        message = f"the server at {host} cannot send its log from {self._from}: {words} (error {code})."
        kind = TruncatedBinlogError if "truncated in the middle of event" in words else ServerError
        return kind(f"{message}\n{hint}", code)

    def close(self) -> None:
        self._selector.close()
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
