"""The demo's workload is a small shop. `python -m tests.demo.record` records shop.binlog again from shop.sql."""

from pathlib import Path
from typing import Any

import pymysql

from tailrace.demo.server import ThrowawayServer

RECORDING = Path(__file__).with_name("shop.binlog")


def steps() -> list[list[str]]:
    """Return each paragraph of shop.sql as its caption and then its statements. The first creates the tables."""
    paragraphs = Path(__file__).with_name("shop.sql").read_text(encoding="utf-8").split("\n\n")
    return [paragraph.removeprefix("-- ").splitlines() for paragraph in paragraphs]


def connect(server: ThrowawayServer) -> pymysql.Connection:
    """Connect as the shop's application."""
    return pymysql.connect(host="127.0.0.1", port=server.port, user="root", autocommit=True, ssl_disabled=True)


def execute(connection: pymysql.Connection, *statements: str) -> list[Any]:
    """Run the statements, and return the rows of the last."""
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall())
