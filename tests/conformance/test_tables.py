"""The conformance suite on each built-in table destination."""

import sqlite3
from contextlib import closing

import psycopg
import pymysql
import pytest

from tailrace.testing import TableDestinationSuite
from tests.conformance.support import BehindProxy, OnSharedSource, back_up_files
from tests.release import source
from tests.support import postgres, servers

pytestmark = pytest.mark.slow


def select(connection, table, missing):
    with closing(connection), closing(connection.cursor()) as cursor:
        try:
            cursor.execute(f"SELECT * FROM {table}")
        except missing:
            return None
        return [dict(zip([column[0] for column in cursor.description], row, strict=True)) for row in cursor.fetchall()]


class TestSqlite(OnSharedSource, TableDestinationSuite):
    remote = False

    def create(self):
        return "sqlite:///shop.db"

    def rows(self, table):
        return select(sqlite3.connect(self.folder / "shop.db", timeout=30), table, sqlite3.OperationalError)

    def back_up(self):
        return back_up_files(self.folder, "shop.db*")


class TestPostgresql(BehindProxy, TableDestinationSuite):
    def create(self):
        self.server = postgres.shared()
        self.name = self.server.database()
        return f"postgresql://postgres:{postgres.PASSWORD}@{self.proxied(self.server)}/{self.name}"

    def rows(self, table):
        connection = psycopg.connect(self.server.url(self.name))
        return select(connection, f"{self.database}.{table}", psycopg.errors.UndefinedTable)

    def back_up(self):
        backup = f"{self.name}_backup"
        self.server.sql("postgres", f"CREATE DATABASE {backup} TEMPLATE {self.name}")
        restore = (f"DROP DATABASE {self.name} WITH (FORCE)", f"ALTER DATABASE {backup} RENAME TO {self.name}")
        return lambda: self.server.sql("postgres", *restore)


class TestMysql(BehindProxy, TableDestinationSuite):
    def create(self):
        self.server = servers.shared()
        self.name = self.server.database().name
        return f"mysql://root@{self.proxied(self.server)}/{self.name}?ssl-mode=DISABLED"

    def rows(self, table):
        return select(self.server.connect(), f"{self.name}.{table}", pymysql.ProgrammingError)

    def back_up(self):
        dump = source.dump(self.server, self.name)

        def restore():
            self.server.sql(f"DROP DATABASE {self.name}")
            source.load(self.server, self.name, dump)

        return restore
