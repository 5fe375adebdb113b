"""This module streams the server's binlog as bytes, on a connection of its own."""

import os
import selectors
import ssl
import struct
import time
from typing import NamedTuple

from tailrace.actors.source import driver, session
from tailrace.actors.source.connection import LOST, Closeable, MysqlConnection, connection_lost
from tailrace.actors.source.errors import ServerError, TruncatedBinlogError, printable, purged, seek_hint
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog._packets import Packets
from tailrace.protocol.binlog.seek import large_offset
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.position import Position

READ_SIZE = 1 << 20
READ_TIMEOUT = 30.0
"""The connection counts as lost after this many seconds without data, not even a heartbeat."""

COM_BINLOG_DUMP = 0x12
BINLOG_DUMP_NON_BLOCK = 1
BINLOG_SEND_ANNOTATE_ROWS_EVENT = 2  # Without this flag, MariaDB leaves events of the file out of the stream.
ER_MASTER_FATAL_ERROR_READING_BINLOG = 1236
ER_SLAVE_SAME_ID = 4052  # Only MariaDB has this. MySQL reports it in the text of error 1236.
DUMP_DENIED = (1045, 1227)
SERVER_ID_HINT = "Give this run an unused number with --server-id, or leave that flag out to get a random one."

_PURGED_PHRASES = ("could not find first log file", "purged")


def random_server_id() -> int:
    """Return a server_id with its top bit set. People choose low ids, and a clash disconnects the older replica."""
    return int.from_bytes(os.urandom(4)) | 1 << 31


class ReplicaOptions(NamedTuple):
    """The server_id under which a dump registers, and its read timeout in seconds. None means the default."""

    server_id: int | None = None
    read_timeout: float | None = None


class BinlogDump(Closeable):
    """One COM_BINLOG_DUMP request for the binlog from a file and offset, and the events that answer it.

    `checksum` says whether the first, artificial ROTATE event ends with a checksum. `ended` becomes true, only without
    `follow`, once the server has sent everything and all of it has been read.
    """

    def __init__(
        self, source: SourceUrl, position: Position, *, follow: bool, replica: ReplicaOptions | None = None
    ) -> None:
        replica = replica or ReplicaOptions()
        self._id = replica.server_id or random_server_id()
        self._read_timeout = replica.read_timeout or READ_TIMEOUT
        self._start = f"{position.file}:{position.offset}"
        self._follow = follow
        self._packets = Packets()
        self._large_offset: large_offset.LargeOffsetStart | None = None
        self._buffer = memoryview(bytearray(READ_SIZE))
        self._failure: TailraceError | None = None
        self._waited = 0.0
        self.ended = False
        with MysqlConnection.open(source, session.DUMP).closed_on_error() as self._connection:
            sql = "SELECT @master_binlog_checksum <> 'NONE', @@version, @@server_id"
            has_checksum, version, server_id = self._connection.query(sql)[0]
            self.checksum = bool(has_checksum)
            request = self._request(position, "mariadb" in version.lower(), server_id)
            self._socket = self._connection.call(driver.send_command, COM_BINLOG_DUMP, request)
            self._socket.setblocking(False)
            self._selector = selectors.DefaultSelector()
            self._selector.register(self._socket, selectors.EVENT_READ)

    def _request(self, position: Position, mariadb: bool, server_id: int) -> bytes:
        while self._id == server_id:
            self._id = random_server_id()
        flags = (0 if self._follow else BINLOG_DUMP_NON_BLOCK) | (BINLOG_SEND_ANNOTATE_ROWS_EVENT if mariadb else 0)
        if position.offset >= large_offset.LARGE_OFFSET:
            self._large_offset = large_offset.LargeOffsetStart(position, self.checksum)
            position = Position(position.file, FIRST_OFFSET)
        return struct.pack("<IHI", position.offset, flags, self._id) + position.file.encode()

    def read(self, timeout: float) -> bytes:
        """Return whole events as soon as there are any, or b"" if none arrive within `timeout` seconds.

        A failure is raised only after all the events before it have been returned.
        """
        deadline = time.monotonic() + timeout
        while not self.ended:
            if self._failure:
                raise self._failure
            size = self._receive()
            events = self._packets.feed(self._buffer[:size])
            if self._large_offset:
                events = self._large_offset.feed(events)
            if (packet := self._packets.closing) is not None:
                self._failure = self._closing_error(packet)
                self.ended = self._failure is None and not events
            if events:
                return events
            if self._failure or self.ended:
                continue
            now = time.monotonic()
            if self._waited >= self._read_timeout:
                why = f"it sent nothing, not even a heartbeat, for {self._read_timeout:g} s"
                self._failure = connection_lost(self._connection.host, why)
                continue
            if now >= deadline:
                break
            if not size:
                self._selector.select(min(deadline - now, self._read_timeout))
                self._waited += time.monotonic() - now
        return b""

    def _receive(self) -> int:
        """Fill the buffer until the socket has no more data. With TLS, each call gives one record of at most 16 KB."""
        size = 0
        try:
            while size < READ_SIZE:
                count = self._socket.recv_into(self._buffer[size:])
                if not count:
                    self._failure = connection_lost(self._connection.host, "the server closed it")
                    break
                size += count
                self._waited = 0.0
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError as error:
            self._failure = connection_lost(self._connection.host, error.strerror or error)
        return size

    def _closing_error(self, packet: bytes) -> TailraceError | None:
        host = self._connection.host
        if not packet:
            message = f"the server at {host} sent a packet that is not an event, in the binlog from {self._start}."
            hint = "If there is a proxy in between, connect to the server directly."
            return MalformedError(message, code="source.protocol_error", hint=hint)
        if packet[0] == 0xFE:
            return connection_lost(host, "the server stopped sending its binlog") if self._follow else None
        errno = int.from_bytes(packet[1:3], "little")
        text = printable(packet[9 if packet[3:4] == b"#" else 3 :].decode(errors="replace")).rstrip(".")
        if errno == ER_SLAVE_SAME_ID or "same server_uuid/server_id" in text:
            message = f"the server at {host} disconnected this run: another client has the same server_id, {self._id}."
            return ServerError(message, errno, code="source.server_id_in_use", hint=SERVER_ID_HINT)
        if errno in LOST:
            return connection_lost(host, text)
        if errno == ER_MASTER_FATAL_ERROR_READING_BINLOG and any(each in text.lower() for each in _PURGED_PHRASES):
            return purged(f"the server at {host} no longer has its binlog from {self._start} (it was purged or reset).")
        message = f"the server at {host} cannot send its binlog from {self._start}: {text} (error {errno})."
        if errno in DUMP_DENIED:
            hint = "As an administrator, run: GRANT REPLICATION SLAVE ON *.* TO ...;"
            return ServerError(message, errno, code="source.missing_privileges", hint=hint)
        hint = "Check that the position came from this server, and that its binlog was not reset or damaged.\n"
        hint += seek_hint("now", "To continue from the end of its binlog, and lose the changes in between")
        if "truncated in the middle of event" in text:
            return TruncatedBinlogError(message, errno, hint=hint)
        return ServerError(message, errno, code="source.binlog_unreadable", hint=hint)

    def close(self) -> None:
        self._selector.close()
        self._connection.call(driver.drop)
