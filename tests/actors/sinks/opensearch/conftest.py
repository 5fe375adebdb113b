"""Drives writers as a sink does, each test in a prefix of its own."""

import itertools
from contextlib import ExitStack, closing

import pytest

from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, diff_by_name
from tailrace.verify.comparison import readable_writer
from tests.support import opensearch

_writers = itertools.count()


class Stream:
    """An open writer. Each method commits."""

    def __init__(self, writer):
        self.writer = writer
        previous, tables = writer.open(write=True)
        state = WriterState((previous or Checkpoint("s", 0))._replace(writer=str(next(_writers))), tables)
        assert writer.commit(state, previous)
        self.state = writer.recover(state)

    def commit(self, *tables):
        assert self.try_commit(*tables)

    def try_commit(self, *tables):
        previous, known = self.state
        known = {**known, **{each.schema[:2]: each for each in tables}}
        self.state = WriterState(previous._replace(seq=previous.seq + 1), known)
        return self.writer.commit(self.state, previous)

    def encode(self, table, rows):
        return self.writer.encode(table, table.schema.columns, rows)

    def create(self, schema, *rows):
        self.writer.create_table(table := DestinationTable(schema[:2], schema))
        self.commit(table)
        if rows:
            self.upsert(table, *rows)
        return table

    def upsert(self, table, *rows):
        self.writer.upsert(table, self.encode(table, rows))
        self.commit()

    def delete(self, table, *keys):
        self.writer.delete(table, self.writer.encode(table, table.key_columns, keys))
        self.commit()

    def alter(self, table, schema, **fills):
        self.writer.alter_table(table, diff_by_name(table.schema, schema)._replace(fills=fills))
        self.commit(table := table._replace(schema=schema))
        return table


class Place:
    """One destination. Its methods take names without the prefix."""

    def __init__(self, stack):
        self.server, self._stack = opensearch.shared(), stack
        self.prefix = self.server.prefix()
        stack.callback(self.server.delete, self.prefix)

    def open(self, name=""):
        return Stream(self._stack.enter_context(closing(readable_writer(self.server.url(self.prefix), name))))

    def call(self, method, path, body=None):
        return self.server.call(method, f"/{self.prefix}.{path}", body)

    def rows(self, name="d.t"):
        return sorted(tuple(row[each] for each in sorted(row)) for row in self.server.rows(f"{self.prefix}.{name}"))

    def index(self, name="d.t"):
        (index,) = self.server.indexes(f"{self.prefix}.{name}")
        return index

    def indexes(self):
        return {each.removeprefix(f"{self.prefix}.") for each in self.server.indexes(f"{self.prefix}.*")}

    def template(self, **template):
        path = f"/_index_template/{self.prefix}"
        self.server.call("PUT", path, {"index_patterns": [f"{self.prefix}.d.t-*"], "template": template})


@pytest.fixture
def place():
    with ExitStack() as stack:
        yield Place(stack)
