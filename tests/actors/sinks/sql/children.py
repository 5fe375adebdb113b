"""Child tables in any SQL destination, on which a test makes the calls of a cascade."""

import itertools
import os
from contextlib import closing

import pytest

from tailrace.actors.sinks.sql.mysql import MysqlWriter
from tailrace.actors.sinks.sql.postgres import PostgresWriter
from tailrace.actors.sinks.sql.sqlite import SqliteWriter
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, TableIndex, diff_by_name
from tests.actors.sinks.sql.mysql_writers import DESTINATIONS
from tests.actors.sinks.sql.writers import Copy
from tests.support import replicas, servers


def only(*kinds):
    return pytest.mark.parametrize("children", kinds, indirect=True)


KINDS = only("sqlite", "postgresql", "mysql84")
ALL_KINDS = only("sqlite", "postgresql", *DESTINATIONS)


def text(length):
    return Column("", "varchar", length=length, charset="utf8mb4")


class Child:
    """One table. Columns are named in one text, with spaces between them. Nothing commits by itself."""

    def __init__(self, copy, table):
        self.copy, self.writer, self.table = copy, copy.writer, table

    def columns(self, names):
        by_name = {column.name: column for column in self.table.schema.columns}
        return [by_name[name] for name in names.split()]

    def encode(self, names, *rows):
        return self.writer.encode(self.table, self.columns(names), rows)

    def add(self, rows):
        (self.writer.upsert if self.table.schema.key else self.writer.append)(
            self.table, self.copy.encode(rows, self.table)
        )

    def create_index(self, names):
        index = TableIndex(f"_tailrace_index_{os.urandom(6).hex()}", tuple(names.split()))
        self.writer.create_index(self.table, index)
        return index

    def alter(self, definition, **renamed):
        diff = diff_by_name(self.table.schema, definition)
        self.writer.alter_table(self.table, diff._replace(sources=diff.sources | renamed))
        self.table = self.table._replace(schema=definition)
        self.copy.commit()

    def select(self, names, rows, selected, limit=10**6):
        found = self.writer.select_where(self.table, self.encode(names, *rows), self.columns(selected), limit)
        return found and sorted(found)

    def delete(self, names, rows):
        self.writer.delete_where(self.table, self.encode(names, *rows))

    def update(self, names, rows, **changed):
        values = self.encode(" ".join(changed), tuple(changed.values()))
        self.writer.update_where(self.table, self.encode(names, *rows), values)

    def rows(self):
        """Commits, and returns all rows."""
        self.copy.commit()
        return sorted(row for rows in self.writer.read_rows(self.table) for row in rows)


class Children(Copy):
    """A destination. Calling it creates and commits one more table."""

    def __init__(self, kind, replica, writer):
        self.kind, self._numbers = kind, itertools.count()
        super().__init__(replica, writer)

    def __call__(self, definition, rows=(), index="", name=None):
        name = name or f"t{next(self._numbers)}"
        child = Child(self, DestinationTable(self.writer.name_for("public", name), definition._replace(name=name)))
        self.writer.create_table(child.table)
        if index:
            child.create_index(index)
        self.commit()
        if rows:
            child.add(rows)
            self.commit()
        return child


@pytest.fixture
def children(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = request.param
    replica = replicas.Mysql(servers.shared(kind)) if kind in DESTINATIONS else replicas.of_kind(kind, tmp_path)
    writer = {"sqlite": SqliteWriter, "postgresql": PostgresWriter}.get(kind, MysqlWriter)(SqlUrl.parse(replica.url))
    with closing(writer):
        yield Children(kind, replica, writer)
