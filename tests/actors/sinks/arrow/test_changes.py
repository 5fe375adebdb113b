"""The buffer of uncommitted changes, against a dict."""

import random
from contextlib import closing

import pyarrow as pa
import pytest

from tailrace.actors.sinks.arrow import changes
from tailrace.actors.sinks.arrow.changes import DELETED, ChangeBuffer
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable

SCHEMA = pa.schema([("a", pa.string()), ("b", pa.string()), ("v", pa.int64())])
TEXTS = ("", ":", "1:", ":1", "1", "a", "A", "a ")


def table_of(rows, schema=SCHEMA):
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def rows_of(pieces):
    return [tuple(row.values()) for piece in pieces for row in piece.to_pylist()]


@pytest.mark.parametrize("key", [("a",), ("a", "b")])
@pytest.mark.parametrize("held", [0, 500, 1 << 20])
def test_lookups_and_pieces_give_the_rows_that_the_changes_leave(monkeypatch, key, held):
    monkeypatch.setattr(changes, "_MAX_HELD_BYTES", held)
    monkeypatch.setattr(changes, "_PIECE_BYTES", max(held // 3, 1))
    rng, size = random.Random(held), len(key)
    table = DestinationTable(("d", "t"), Table("d", "t", tuple(Column(name, "text") for name in SCHEMA.names), key))

    def row():
        return rng.choice(TEXTS), rng.choice(TEXTS), rng.choice((None, 0, 1, 2))

    committed = {each[:size]: each for each in (row() for _ in range(30))}
    wanted = dict(committed)
    with closing(ChangeBuffer()) as buffer:
        for _ in range(50):
            added = [(*row(), rng.random() < 0.4) for _ in range(rng.randrange(6))]
            buffer.add(table, table_of(added, SCHEMA.append(pa.field(DELETED, pa.bool_()))))
            for *values, is_deleted in added:
                wanted.pop(tuple(values[:size]), None)
                wanted |= {} if is_deleted else {tuple(values[:size]): tuple(values)}
            sought = {row()[1:] for _ in range(8)}
            match = table_of(sought, SCHEMA.remove(0))
            found = rows_of(buffer.of(table).applied_to([table_of(committed.values())], match, SCHEMA.names))
            assert sorted(found, key=repr) == sorted((each for each in wanted.values() if each[1:] in sought), key=repr)
        for piece in buffer.of(table):
            rows = {each[:size]: each for each in rows_of([piece])}
            assert len(rows) == piece.num_rows
            committed = {key: each[:3] for key, each in (committed | rows).items() if each[3:] != (True,)}
    assert committed == wanted
