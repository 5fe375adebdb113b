"""Calls the Iceberg writer directly, and looks at the result through pyiceberg."""

from contextlib import closing, contextmanager

import pytest

from tailrace.actors.sinks.iceberg.url import IcebergUrl
from tailrace.actors.sinks.iceberg.writer import IcebergWriter
from tailrace.actors.sinks.tables.state import WriterState
from tests.actors.sinks.sql.writers import Copy, schema
from tests.support import iceberg

ROWS = schema(id="int", v="varchar")


class Killed(BaseException):
    """Stands for the end of the process."""


class Lake(Copy):
    """A destination with one table, `public.t`."""

    def commit(self):
        super().commit()
        self.writer.recover(WriterState(self.checkpoint))

    def make(self, name, definition, rows):
        table = super().make(name, definition, ())
        if rows:
            self.writer.upsert(table, self.encode(rows, table))
            self.commit()
        return table

    def stored(self, name="t"):
        return self.replica.table("public", name)

    def read(self, name="t"):
        """Returns the rows as pyiceberg reads them."""
        return sorted((tuple(row.values()) for row in self.stored(name).scan().to_arrow().to_pylist()), key=repr)

    def count(self, what):
        return int(self.stored().current_snapshot().summary[f"total-{what}"])

    def change(self, upserts=(), deletes=()):
        """Accepts changes, without a commit."""
        if upserts:
            self.writer.upsert(self.table, self.encode(upserts))
        if deletes:
            self.writer.delete(self.table, self.writer.encode(self.table, self.table.key_columns, deletes))

    @contextmanager
    def before_apply(self, action):
        """Calls `action(intent)` once an intent is stored, and before it is applied."""
        apply = self.writer.apply
        self.writer.apply = lambda intent: (action(intent), apply(intent))
        try:
            yield
        finally:
            del self.writer.apply


def writer_of(url, stream=""):
    return closing(IcebergWriter(IcebergUrl.parse(url), stream))


@contextmanager
def lake_at(replica, options=""):
    with writer_of(replica.to(options)[1]) as writer:
        yield Lake(replica, writer)


def configured(monkeypatch, folder, settings, namespace=None):
    """Returns the destination `iceberg://lake`, which this process's environment then describes."""
    for name, value in iceberg.environment("lake", settings).items():
        monkeypatch.setenv(name, value)
    return iceberg.Iceberg(folder, settings, namespace)


@pytest.fixture
def lake(request, tmp_path):
    """Its parameter is the URL's options."""
    with lake_at(iceberg.Iceberg(tmp_path), getattr(request, "param", "")) as opened:
        yield opened
