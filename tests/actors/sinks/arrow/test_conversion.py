"""The conversion to Arrow. Each destination's tests of values compare it with the server."""

import datetime
import random
from decimal import Decimal

import msgpack
import pytest

from tailrace.actors.sinks.arrow.conversion import ColumnValueError, from_packed, from_rows, to_rows
from tailrace.protocol.batch.format import Ext
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.values import AS_BOOLEAN, AS_UUID, RowSet

ABSENT = msgpack.ExtType(Ext.ABSENT, b"\0")


def packed(*images):
    return b"".join(map(msgpack.packb, images))


def test_decimals_dates_and_times_have_the_values_that_python_gives_their_text():
    rng = random.Random(1)
    for _ in range(200):
        precision = rng.choice((1, 9, 18, 19, 20, 38, 39, 65))
        scale = rng.randrange(min(precision, 30) + 1)
        digits = rng.choice((10**precision - 1, rng.randrange(10**precision), 1))
        number = Decimal(f"{rng.choice('-+')}{digits or 1}E-{scale}")
        moment = datetime.datetime.min + (datetime.datetime.max - datetime.datetime.min) * rng.random()
        hours, micros = rng.randrange(839), rng.randrange(1, 10**6)
        columns = [Column("n", "decimal", length=precision, scale=scale), Column("d", "date")]
        columns += [Column("m", "datetime", scale=6), Column("t", "time", scale=6)]
        text = moment.isoformat(timespec="microseconds")
        row = format(number, "f"), text[:10], text, f"-{hours:02}:59:01.{micros:06}"
        table = from_rows(RowSet(columns, list(zip(row))))
        span = -datetime.timedelta(hours=hours, minutes=59, seconds=1, microseconds=micros)
        assert table.to_pylist() == [{"n": number, "d": moment.date(), "m": moment, "t": span}]
        assert list(to_rows(columns, table)) == [row]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (Column("c", "tinyint"), 128),
        (Column("c", "tinyint"), -129),
        (Column("c", "bigint"), 2**63),
        (Column("c", "bigint", unsigned=True), -1),
        (Column("c", "int"), "masked"),
        (Column("c", "float"), 0.1),
        (Column("c", "decimal", length=4, scale=2), "100.00"),
        (Column("c", "decimal", length=4, scale=2), "1.001"),
        (Column("c", "date"), "0000-00-00"),
        (Column("c", "date"), "2023-02-29"),
        (Column("c", "datetime", scale=0), "2024-01-01T00:00:00.5"),
        (Column("c", "datetime", scale=6), "2024-01-01T24:00:00"),
        (Column("c", "time", scale=6), "00:00:00.0000001"),
        (Column("c", "tinyint", declared=AS_BOOLEAN), 2),
        (Column("c", "uuid", declared=AS_UUID), b"short"),
        (Column("c", "text"), b"\xff"),
    ],
)
def test_a_value_that_its_column_would_change_is_refused(column, value):
    with pytest.raises(ColumnValueError) as refusal:
        from_packed([Column("id", "int"), column], [packed(None, [1, None], None, [2, value])])
    assert refusal.value.column == column


@pytest.mark.parametrize("number", [7, "7"], ids=["as it is", "after a handler"])
def test_each_image_is_a_row_that_knows_its_change_and_the_columns_that_it_lacks(number):
    parts = [packed(None, [1, None]), packed([2, ABSENT], [3, number], [4, 0], None)]
    images = from_packed([Column("id", "int"), Column("n", "int")], parts)
    assert images.rows.to_pydict() == {"id": [1, 2, 3, 4], "n": [None, None, 7, 0]}
    assert images.is_before.to_pylist() == [False, True, False, True]
    assert (images.changes.to_pylist(), images.parts.to_pylist()) == ([0, 1, 1, 2], [0, 1, 1, 1])
    assert {name: rows.to_pylist() for name, rows in images.absent.items()} == {"n": [False, True, False, False]}
