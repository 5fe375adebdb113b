"""Commits that are interrupted after each of their writes, in a real Iceberg catalog that pyiceberg reads back."""

import itertools
from contextlib import closing, suppress

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tailrace.actors.sinks.arrow import commits
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff
from tailrace.protocol.tables.values import RowSet
from tailrace.verify.comparison import readable_writer
from tests.support.errors import raises

A, B = Column("a", "int"), Column("b", "int")
_writers = itertools.count()


class Killed(BaseException):
    pass


class Stream:
    """Drives a writer as a sink does. It has a table with a key, and one without."""

    def __init__(self, folder, name=""):
        self.folder, self.name = folder, name
        self.keyed, self.keyless = (
            DestinationTable(("d", name + table), Table("d", name + table, (A, B), key))
            for table, key in (("keyed", ("a",)), ("keyless", ()))
        )

    def open(self):
        self.writer = readable_writer(f"iceberg://{self.folder}", self.name)
        previous, tables = self.writer.open(write=True)
        state = WriterState((previous or Checkpoint("s", 0))._replace(writer=str(next(_writers))), tables)
        assert self.writer.commit(state, previous)
        self.state = self.writer.recover(state)
        return self

    def commit(self, *tables):
        previous, known = self.state
        known = {**known, **{each.schema[:2]: each for each in tables}}
        self.state = WriterState(previous._replace(seq=previous.seq + 1), known)
        return self.writer.commit(self.state, previous)

    def fill(self):
        for table in self.keyed, self.keyless:
            self.writer.create_table(table)
        assert self.commit(self.keyed, self.keyless)
        self.writer.upsert(self.keyed, RowSet([A, B], [[1, 2], [10, 20]]))
        self.writer.append(self.keyless, RowSet([A, B], [[1, 1], [10, 10]]))
        assert self.commit()
        return self

    def change_rows(self):
        self.writer.update(self.keyed, RowSet([A], [[1]]), RowSet([A], [[3]]))
        self.writer.update(self.keyed, RowSet([A], [[2]]), RowSet([A], [[1]]))
        self.writer.delete_matching(self.keyless, RowSet([A, B], [[1], [10]]), 1)
        return self.commit()

    def swap_columns(self):
        for table in self.keyed, self.keyless:
            self.writer.alter_table(table, SchemaDiff(table.schema, {"a": "b", "b": "a"}))
        return self.commit()

    def kill_after(self, writes):
        left = itertools.count(writes, -1)

        def counted(write):
            def call(*arguments):
                result = write(*arguments)
                if next(left) == 1:
                    raise Killed
                return result

            return call

        self.writer.store_record, self.writer.apply = counted(self.writer.store_record), counted(self.writer.apply)

    def rows(self):
        with closing(SqlCatalog("tailrace", uri=f"sqlite:///{self.folder}/catalog.db")) as catalog:
            tables = (catalog.load_table(each.name).scan().to_arrow() for each in (self.keyed, self.keyless))
            return [sorted((row["a"], row["b"]) for row in each.to_pylist()) for each in tables]


RESULTS = {
    Stream.change_rows: [[(1, 20), (3, 10)], [(1, 10)]],
    Stream.swap_columns: [[(10, 1), (20, 2)], [(10, 1), (10, 1)]],
}


@pytest.mark.slow
@pytest.mark.parametrize("change", RESULTS)
def test_a_commit_that_a_kill_interrupts_takes_effect_once_even_if_another_stream_finishes_it(
    tmp_path, monkeypatch, change
):
    monkeypatch.setattr(commits, "_PATIENCE", 0)
    for writes in itertools.count(1):
        stream = Stream(tmp_path, f"s{writes}").open().fill()
        stream.kill_after(writes)
        with suppress(Killed), closing(stream.writer):
            change(stream)
            break
        if writes % 2:
            Stream(tmp_path, "other").open().writer.close()
        with closing(stream.open().writer):
            assert stream.state.checkpoint.seq == 3 or change(stream)
        assert stream.rows() == RESULTS[change], f"after {writes} writes"
    assert writes > 4


def test_a_writer_that_another_has_replaced_changes_nothing(tmp_path):
    old = Stream(tmp_path).open().fill()
    before, new = old.rows(), Stream(tmp_path).open()
    with closing(old.writer), closing(new.writer):
        assert not old.change_rows()
        assert old.rows() == before
        assert new.change_rows()
    assert new.rows() == RESULTS[Stream.change_rows]


def test_of_two_streams_that_plan_the_same_table_the_second_must_plan_again(tmp_path):
    one, other = Stream(tmp_path, "one").open(), Stream(tmp_path, "other").open()
    with closing(one.writer), closing(other.writer):
        for stream in one, other:
            stream.writer.lock_schema()
            stream.writer.create_table(one.keyed)
        assert one.commit(one.keyed)
        with pytest.raises(UnavailableError):
            other.commit(one.keyed)


@pytest.mark.parametrize(
    ("text", "code"), [('{"format": 2}', "destination.newer_format"), ('{"format": 1}', "destination.damaged")]
)
def test_a_record_that_cannot_be_read_is_refused_untouched(tmp_path, text, code):
    stream = Stream(tmp_path).open()
    with closing(stream.writer) as writer:
        number = writer.load_record()[0] + 1
        assert writer.store_record(number, text)
        with raises(code):
            stream.open()
        stream.writer.close()
        assert writer.load_record() == (number, text)
