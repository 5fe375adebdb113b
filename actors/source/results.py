"""This module runs one SELECT in the binary protocol, and keeps its rows as the bytes that the server sent."""

import struct

from pymysql.constants import COMMAND

from tailrace.actors.source import driver
from tailrace.actors.source.connection import MysqlConnection, connection_lost
from tailrace.protocol.binlog.rows._rows import ResultRows
from tailrace.protocol.snapshot.columns import ResultColumn

_READ_SIZE = 1 << 18
_EOF = b"\xfe"


class ResultSet:
    """The result of one SELECT. Its connection can do nothing else until `ended` is true."""

    def __init__(self, connection: MysqlConnection, sql: str) -> None:
        self._connection = connection
        connection.call(driver.send_command, COMMAND.COM_STMT_PREPARE, sql.encode())
        self._statement = connection.call(driver.read_packet)[1:5]
        self._columns()
        connection.call(driver.send_command, COMMAND.COM_STMT_EXECUTE, self._statement + struct.pack("<BI", 0, 1))
        connection.call(driver.read_packet)
        self.columns = self._columns()
        self._rows = ResultRows(connection.call(driver.next_sequence))

    @property
    def ended(self) -> bool:
        """Whether every row has been taken."""
        return self._rows.closing is not None and not self._rows.size

    def take(self, max_bytes: int) -> tuple[bytes, int]:
        """Return the next rows and their count. The count is 0 only if no row is left."""
        rows, connection = self._rows, self._connection
        while rows.closing is None and rows.size <= max_bytes:
            rows.feed(connection.call(driver.receive, _READ_SIZE))
            if rows.closing is None:
                continue
            if not rows.closing:
                raise connection_lost(connection.host, "it sent a malformed result packet")
            if not rows.closing.startswith(_EOF):
                connection.call(driver.raise_error, rows.closing)
            connection.call(driver.send_command, COMMAND.COM_STMT_CLOSE, self._statement)
        return rows.take(max_bytes)

    def _columns(self) -> list[ResultColumn]:
        columns = []
        while not (packet := self._connection.call(driver.read_packet)).startswith(_EOF):
            columns.append(ResultColumn.parse(packet))
        return columns
