"""The demo's workload. `python -m tailrace.demo.shop` records shop.binlog again from shop.sql."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pymysql

from tailrace.demo import programs
from tailrace.demo.server import ThrowawayServer, full_metadata

RECORDING = Path(__file__).with_name("shop.binlog")


class DemoStep(NamedTuple):
    """Statements that the demo runs together, and the caption that it prints for them."""

    caption: str
    statements: list[str]


def steps() -> list[DemoStep]:
    """Parse shop.sql. Each paragraph is a comment, then one statement a line. The first creates the tables."""
    paragraphs = Path(__file__).with_name("shop.sql").read_text(encoding="utf-8").split("\n\n")
    return [
        DemoStep(caption.removeprefix("-- "), statements) for caption, *statements in map(str.splitlines, paragraphs)
    ]


class Shop:
    """The application whose changes the demo shows."""

    def __init__(self, server: ThrowawayServer) -> None:
        self._connection = pymysql.connect(
            host="127.0.0.1", port=server.port, user="root", charset="utf8mb4", autocommit=True, ssl_disabled=True
        )

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def execute(self, step: DemoStep) -> None:
        """Run the statements of one step."""
        for statement in step.statements:
            self._query(statement)

    def binlog_end(self) -> tuple[str, str]:
        """Return the file and offset at which the binlog ends."""
        file, size, *_ = self._query("SHOW BINARY LOGS")[-1]
        return str(file), str(size)

    def has_binlog_reader(self) -> bool:
        """Return whether any client is reading the server's binlog."""
        return any(
            str(command).startswith("Binlog Dump") for _, _, _, _, command, *_ in self._query("SHOW PROCESSLIST")
        )

    def rotate_binlog(self) -> str:
        """Start a new binlog file, and return the name of the finished one."""
        file, _ = self.binlog_end()
        self._query("FLUSH BINARY LOGS")
        return file

    def _query(self, sql: str) -> list[tuple[object, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())


def record(target: Path) -> None:
    """Run every step on MySQL 8.4, and save the binlog at `target`."""
    program = programs.obtain("mysql84", print)
    with ThrowawayServer(program, *full_metadata(program)) as server:
        shop = Shop(server)
        for step in steps():
            shop.execute(step)
        shutil.copyfile(server.datadir / shop.rotate_binlog(), target)
        shop.close()


if __name__ == "__main__":
    record(RECORDING)
