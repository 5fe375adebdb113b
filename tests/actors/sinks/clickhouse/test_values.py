"""Each type's values, from the source to a reader of the view."""

import re
from contextlib import closing

import pytest

from tailrace.protocol.schema.table import Column
from tests.actors.sinks.clickhouse.writers import Writer, rows
from tests.actors.sinks.sql.writers import schema
from tests.support import clickhouse, replicas, servers
from tests.support.cases import Case
from tests.support.copies import without_zero_dates
from tests.support.errors import raises

EDGES = {
    "Int8": (Column("", "tinyint"), -128, 127),
    "UInt32": (Column("", "mediumint", unsigned=True), 0, 2**24 - 1),
    "UInt64": (Column("", "bit", length=64), 0, 2**64 - 1),
    "Float32": (Column("", "float"), -3.4028234663852886e38, 1.401298464324817e-45),
    "Decimal(65, 30)": (Column("", "decimal", length=65, scale=30), f"-{'9' * 35}.{'9' * 30}", f"0.{'0' * 29}1"),
    "Date32": (Column("", "date"), "0001-01-01", "9999-12-31"),
    "DateTime64(0, 'UTC')": (Column("", "datetime", scale=0), "0001-01-01T00:00:00", "9999-12-31T23:59:59"),
    "DateTime64(3, 'UTC')": (Column("", "timestamp", scale=3), "1970-01-01T00:00:01.001Z", "2106-02-07T06:28:15.999Z"),
    "Time64(6)": (Column("", "time", scale=6), "-838:59:59.999999", "838:59:59.999999"),
    "UUID": (Column("", "uuid"), "00000000-0000-0000-0000-000000000001", "ffffffff-0000-1111-2222-333333333333"),
    "String": (Column("", "blob"), b"", b"\xff\0'\\"),
    "LowCardinality(String)": (Column("", "enum", labels=("a ",)), "", "a "),
}
CASES = {
    "mysql96": "binary bits dates decimals floats fractions geometry integers json labels times vector",
    "mariadb": "mariadb-types",
}
"""The other cases differ only in how the binlog is decoded."""


def test_each_type_can_be_a_key_and_finds_its_rows(replica, opened):
    writer, names = opened(), [f"c{index}" for index in range(len(EDGES))]
    columns, low, high = zip(*EDGES.values(), strict=True)
    writer.create(schema(" ".join(names), **dict(zip(names, columns, strict=True))), low, high)
    assert [type for _, type, *_ in replica.sql(f"DESCRIBE {replica.database}.t")] == list(EDGES)
    table = writer.table()
    for column, *values in zip(table.schema.columns, low, high, strict=True):
        for value, row in zip(values, (low, high), strict=True):
            match = writer.writer.encode(table, [column], [(value,)])
            assert list(writer.writer.select_where(table, match, table.schema.columns, 9)) == [row], column
    writer.write(deleted=[low])
    assert writer.read_back() == [high]


def test_a_key_that_changes_from_zero_to_minus_zero_keeps_its_row(replica, opened):
    writer = opened()
    writer.create(schema(id="double"), (0.0,))
    writer.write((-0.0,), deleted=[(0.0,)])
    assert repr(writer.read_back()) == "[(-0.0,)]" and len(rows(replica)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("flavour", CASES)
def test_every_type_reaches_clickhouse_as_the_source_holds_it(tailrace, replica, flavour):
    server = servers.shared(flavour)
    db = server.database()
    run = ("run", db.url, "--snapshot", "never", "--until-end", *replica.to("zero-dates=null"))
    tailrace(*run)
    cases = [each for each in Case.all(["values"]) if each.name.removeprefix("values/") in CASES[flavour].split()]
    assert len(cases) == len(CASES[flavour].split())
    for number, case in enumerate(cases):
        db.close()
        for line in (line for line in case.lines if line and not line.startswith(("--", "DELETE"))):
            db.sql(re.sub(r"(?<=TABLE |.INTO |PDATE )(\w+)(?= )", rf"\g<1>_{number}", line, count=1))
    db.sql("SET sql_mode = ''")
    # Each row of a table without a key is there twice, and a delete finds it by every column.
    for (name,) in db.sql(r"SHOW TABLES LIKE 't\_%'"):
        db.sql(f"CREATE TABLE twice_{name} SELECT * FROM {name}", f"INSERT INTO twice_{name} SELECT * FROM {name}")
    tailrace(*run)
    for (name,) in db.sql("SHOW TABLES LIKE 'twice%'"):
        db.sql(f"DELETE FROM {name} LIMIT {db.sql(f'SELECT COUNT(*) FROM {name}')[0][0] // 2}")
    tailrace(*run)
    assert len(replica.tables(db.name)) > len(cases)
    replica.check(db, expect=without_zero_dates)
    tailrace("verify", db.url, replica.to("zero-dates=null")[1])


@pytest.mark.other_version
def test_a_server_that_would_clamp_a_date_refuses_it_and_takes_all_else():
    with clickhouse.ClickHouse(package=clickhouse.OLDER_PACKAGE) as server:
        replica = replicas.ClickHouse(server)
        with closing(Writer(replica.url)) as writer:
            held = (1, "1900-01-01", "2299-12-31T23:59:59.999999", "-838:59:59.000001")
            writer.create(schema(id="int", day="date", moment="datetime", span="time"), held)
            for name, row in {
                "day": (2, "1899-12-31", None, None),
                "moment": (2, None, "2300-01-01T00:00:00", None),
            }.items():
                with raises("table.unstorable_value", f"as-text=public.t.{name}"):
                    writer.write(row)
            writer.alter(schema(id="bigint", day="date", moment="datetime", span="time"))
            assert writer.read_back() == [held]
            assert rows(replica) == [(1, held[1], held[2].replace("T", " "), held[3])]
