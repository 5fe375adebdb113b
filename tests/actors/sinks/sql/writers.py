"""Calls the writers for SQLite and PostgreSQL directly, and looks at the result as a user does."""

from contextlib import closing, contextmanager

import pytest

from tailrace.actors.sinks.sql.postgres import PostgresWriter
from tailrace.actors.sinks.sql.sqlite import SqliteWriter
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, diff_by_name
from tests.support import replicas

both = pytest.mark.parametrize("copy", ["sqlite", "postgresql"], indirect=True)
in_postgres = pytest.mark.parametrize("copy", ["postgresql"], indirect=True)
in_sqlite = pytest.mark.parametrize("copy", ["sqlite"], indirect=True)


def schema(key="id", **types):
    """A type is a name, or a Column whose name is replaced."""
    columns = (
        Column(name, each) if isinstance(each, str) else each._replace(name=name) for name, each in types.items()
    )
    return Table("public", "t", tuple(columns), tuple(key.split()))


class Copy:
    """A destination with one table, `t`. Each method commits."""

    def __init__(self, replica, writer):
        self.replica, self.writer, self.is_postgres = replica, writer, isinstance(writer, PostgresWriter)
        self.reopen()

    def reopen(self):
        self.writer.close()
        self.checkpoint = self.writer.open(write=True).checkpoint
        self.commit()

    def commit(self):
        previous = self.checkpoint
        self.checkpoint = Checkpoint("stream", previous.seq + 1 if previous else 0)._replace(writer="writer")
        assert self.writer.commit(WriterState(self.checkpoint), previous)

    def sql(self, *statements):
        return [self.replica.sql(statement) for statement in statements][-1]

    def encode(self, rows, table=None):
        table = table or self.table
        return self.writer.encode(table, table.schema.columns, rows)

    def make(self, name, definition, rows):
        table = DestinationTable(self.writer.name_for("public", name), definition)
        self.writer.create_table(table)
        if rows:
            (self.writer.upsert if definition.key else self.writer.append)(table, self.encode(rows, table))
        self.commit()
        return table

    def create(self, definition, *rows):
        self.table = self.make("t", definition, rows)

    def write(self, method, *rows):
        getattr(self.writer, method)(self.table, self.encode(rows))
        self.commit()

    def alter(self, definition, renamed=None, **fills):
        diff = diff_by_name(self.table.schema, definition)
        self.writer.alter_table(self.table, diff._replace(sources=diff.sources | (renamed or {}), fills=fills))
        self.table = self.table._replace(schema=definition)
        self.commit()

    def replace(self, definition, *rows):
        staging = self.make("_tailrace_staging_t", definition, rows)
        self.writer.replace_table(self.table, staging)
        self.table = self.table._replace(schema=definition)
        self.commit()
        assert not self.writer.has_table(staging.name)

    def rows(self):
        """Returns the rows as the writer reads them back."""
        return sorted((row for rows in self.writer.read_rows(self.table) for row in rows), key=repr)

    def indexes(self):
        if self.is_postgres:
            return {name for (name,) in self.sql("SELECT indexname FROM pg_indexes WHERE schemaname = 'public'")}
        return {name for (name,) in self.sql("SELECT name FROM sqlite_master WHERE type = 'index'")}

    def log_changes(self):
        """Adds a user's triggers, whose entries `log` returns."""
        self.sql("CREATE TABLE log (op text, id text)")
        body = "BEGIN INSERT INTO public.log VALUES (tg_op, coalesce(NEW.id, OLD.id)); RETURN coalesce(NEW, OLD); END"
        if self.is_postgres:
            self.sql(f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
        for op, row in {"INSERT": "NEW", "UPDATE": "NEW", "DELETE": "OLD"}.items():
            then = f"BEGIN INSERT INTO log VALUES ('{op}', {row}.id); END"
            then = "EXECUTE FUNCTION note()" if self.is_postgres else then
            self.sql(f"CREATE TRIGGER on_{op} AFTER {op} ON t FOR EACH ROW {then}")

    def log(self):
        entries = sorted(" ".join(row) for row in self.sql("SELECT * FROM log"))
        self.sql("DELETE FROM log")
        return entries


@contextmanager
def copy_at(replica, url):
    parsed = SqlUrl.parse(url)
    with closing((SqliteWriter if parsed.kind == "sqlite" else PostgresWriter)(parsed)) as writer:
        yield Copy(replica, writer)


@pytest.fixture
def copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    replica = replicas.of_kind(request.param, tmp_path)
    with copy_at(replica, replica.url) as opened:
        yield opened
