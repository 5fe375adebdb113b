import re
from datetime import date

import pyarrow as pa
import pytest

from tailrace.protocol.schema.table import Column
from tests.actors.sinks.iceberg.lakes import configured, lake_at
from tests.actors.sinks.sql.writers import schema
from tests.support import clickhouse, iceberg, oracle, replicas, servers
from tests.support.cases import Case
from tests.support.replicas import assert_error


@pytest.fixture(scope="module")
def engine():
    with clickhouse.ClickHouse(working_folder=iceberg.shared().folder) as server:
        yield server


def in_java_forms(rows):
    def plain(array):
        if pa.types.is_temporal(array.type):
            array = array.cast(f"int{array.type.bit_width}")
        return [replicas.plain("blob", value) for value in array.to_pylist()]

    return sorted(
        (dict(zip(rows.column_names, row, strict=True)) for row in zip(*map(plain, rows.columns), strict=True)),
        key=repr,
    )


def is_storable(value, type, scale):
    if type == "time":
        return "00" <= value < "24" and value[2] == ":"
    return type != "decimal" or len(value.lstrip("-0").partition(".")[0]) + scale <= 38


def without_invalid_dates(value, type):
    if value is not None and type in ("date", "datetime", "timestamp"):
        try:
            date.fromisoformat(value[:10].replace("0000-", "0001-"))
        except ValueError:
            return None
    return value


@pytest.mark.peer
@pytest.mark.parametrize("flavour", ["mysql96", "mariadb"])
def test_every_type_reads_back_equal_through_pyiceberg_clickhouse_and_java(tailrace, flavour, monkeypatch, engine):
    server, rest = servers.shared(flavour), iceberg.shared()
    db, start = server.database(), server.position()
    for number, case in enumerate(Case.all(["values"])):
        if not re.match("values/(versioned|existing|large-row)", case.name) and case.applies(flavour, "default"):
            db.close()
            for line in case.lines:
                if line and not line.startswith(("--", "DELETE")):
                    db.sql(re.sub(r"(?<=TABLE |.INTO |PDATE )(\w+)(?= )", rf"\g<1>_{number}", line, count=1))
    with oracle.connect(server) as connection:
        tables = oracle.tables(connection, db.name)
    columns = (
        "SELECT TABLE_NAME, COLUMN_NAME, NUMERIC_SCALE FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE()"
    )
    as_text = [
        f"*.{name}.{column}"
        for name, column, scale in db.sql(columns)
        if any(
            row[column] and not is_storable(row[column], tables[name].types[column], scale) for row in tables[name].rows
        )
    ]
    settings = {"uri": f"http://127.0.0.1:{rest.port}"}
    lake = configured(monkeypatch, tailrace.folder, settings, flavour)
    to = lake.to(f"zero-dates=null&as-text={','.join(as_text)}")
    tailrace("run", db.url, "--from", start, "--until-end", *to, env=iceberg.environment("lake", settings))
    assert len(tables) > 15
    lake.check(db, tables=tables, expect=without_invalid_dates)
    for name in tables:
        stored = lake.table(db.name, name)
        expected = stored.scan().to_arrow()
        assert in_java_forms(iceberg.in_clickhouse(engine, stored).cast(expected.schema)) == in_java_forms(expected), (
            name
        )
        assert sorted(rest.engine("rows", flavour, name), key=repr) == in_java_forms(expected), name


@pytest.mark.peer
def test_clickhouse_and_java_follow_deletes_and_schema_changes(tmp_path, monkeypatch, engine):
    rest, money = iceberg.shared(), Column("", "decimal", length=5, scale=2)
    replica = configured(monkeypatch, tmp_path, {"uri": f"http://127.0.0.1:{rest.port}"}, "readers")
    with lake_at(replica) as lake:
        wider = schema(n="int", id="bigint", **{"a b": "varchar"}, m=money._replace(length=30))
        for step in (
            lambda: lake.create(schema(id="int", v="varchar", m=money), *((n, "old", "1.50") for n in range(6))),
            lambda: (lake.change([(0, "new", "-2.00")], [(1,)]), lake.commit()),
            lambda: lake.alter(wider, {"a b": "v"}),
            lambda: lake.write("upsert", (7, 2, "newer", "3.00")),
            lambda: lake.replace(schema(id="varchar"), ("x",)),
        ):
            step()
            stored = lake.stored()
            expected = stored.scan().to_arrow()
            assert in_java_forms(iceberg.in_clickhouse(engine, stored).cast(expected.schema)) == in_java_forms(expected)
            assert sorted(rest.engine("rows", "readers", "t"), key=repr) == in_java_forms(expected)


@pytest.mark.slow
def test_a_value_that_iceberg_cannot_hold_halts_until_a_setting_decides_it(tailrace, db):
    lake, huge = iceberg.Iceberg(tailrace.folder), "123456789." + "1" * 30
    run = ("run", db.url, "--until-end")
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, span TIME, amount DECIMAL(65,30))")
    db.sql("INSERT INTO t VALUES (1, '23:59:59', -99999999.5)")
    tailrace(*run, *lake.to())
    lake.check(db)
    db.sql(f"INSERT INTO t VALUES (2, '24:00:00', {huge})")
    assert_error(tailrace.error(*run, *lake.to()), "table.unstorable_value", f"as-text={db.name}.t.span")
    error = tailrace.error(*run, *lake.to("as-text=*.t.span"))
    assert_error(error, "table.unstorable_value", f"as-text={db.name}.t.amount", "more than 8 digits")
    assert "123456789" not in error
    tailrace(*run, *lake.to("as-text=*.t.span,*.t.amount"))
    assert lake.arrow(db.name, "t").sort_by("id").to_pylist()[1] == {"id": 2, "span": "24:00:00", "amount": huge}
    lake.check(db)
    tailrace("verify", db.url, lake.url)
