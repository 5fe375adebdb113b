"""One SELECT in the binary protocol, whose rows stay the bytes that the server sent."""

import struct

from pymysql.constants import COMMAND

from tailrace.actors.source import driver
from tailrace.actors.source.connection import MysqlConnection, lost
from tailrace.protocol.binlog.rows._rows import ResultRows
from tailrace.protocol.snapshot.columns import Sent

_READ_SIZE = 1 << 18
_EOF = b"\xfe"


class ResultSet:
    """Its link serves nothing else until it has `ended`."""

    def __init__(self, link: MysqlConnection, sql: str) -> None:
        self._link = link
        link.talk(driver.send_command, COMMAND.COM_STMT_PREPARE, sql.encode())
        self._statement = link.talk(driver.read_packet)[1:5]
        self._columns()
        link.talk(driver.send_command, COMMAND.COM_STMT_EXECUTE, self._statement + struct.pack("<BI", 0, 1))
        link.talk(driver.read_packet)
        self.columns = self._columns()
        self._rows = ResultRows(link.talk(driver.next_sequence))

    @property
    def ended(self) -> bool:
        """Whether every row has been taken."""
        return self._rows.closing is not None and not self._rows.size

    def take(self, most_bytes: int) -> tuple[bytes, int]:
        """The next rows and their count: at least one, unless there is none."""
        rows, link = self._rows, self._link
        while rows.closing is None and rows.size <= most_bytes:
            rows.feed(link.talk(driver.receive, _READ_SIZE))
            if rows.closing is None:
                continue
            if not rows.closing:
                raise lost(link.host, "a packet of a result broke the protocol")
            if not rows.closing.startswith(_EOF):
                link.talk(driver.raise_error, rows.closing)
            link.talk(driver.send_command, COMMAND.COM_STMT_CLOSE, self._statement)
        return rows.take(most_bytes)

    def _columns(self) -> list[Sent]:
        columns = []
        while not (packet := self._link.talk(driver.read_packet)).startswith(_EOF):
            columns.append(Sent.parse(packet))
        return columns
