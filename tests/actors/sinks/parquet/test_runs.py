"""Real clusters, judged by the source, by the `tailrace` format and by ClickHouse as a reader."""

import base64
import json
import re
import shutil
import struct
from datetime import datetime
from decimal import Decimal

import pytest

from tests.support import clickhouse, oracle, parquet, servers
from tests.support.cases import Case
from tests.support.crashes import ChangeLog, Crashes, Workload


def assert_same_events(log, lines):
    """The change log has these events of the `tailrace` format, in their order."""
    events = sorted(log.events(), key=lambda event: event["seq"])
    assert [event.pop("seq") for event in events] == list(range(1, len(lines) + 1))
    for event, line in zip(events, lines, strict=True):
        line = line | {"ts": line["ts"] and datetime.fromisoformat(line["ts"])}
        assert event == {name: line.get(name) for name in event}


def test_the_change_log_has_the_events_that_a_file_has(tailrace, db, log):
    run = ("run", db.url, "--until-end", "--to", log.url(), "--to", "out.jsonl")
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b INT)", "INSERT INTO t VALUES (1, 'x', 1), (2, NULL, 2)")
    db.sql("CREATE TABLE keyless (n INT)", "INSERT INTO keyless VALUES (1), (1)")
    tailrace(*run)
    snapshot = log.paths(f"{db.name}/t")
    db.sql("BEGIN", "INSERT INTO t VALUES (3, '', 3), (4, 'y', NULL)", "UPDATE keyless SET n = 2", "UPDATE t SET b = 9")
    db.sql("DELETE FROM t WHERE id < 3", "COMMIT", "SET binlog_row_image = MINIMAL")
    db.sql("UPDATE t SET a = NULL", "DELETE FROM t WHERE id = 3", "SET binlog_row_image = FULL")
    db.sql("ALTER TABLE t ADD INDEX (b)", "INSERT INTO t VALUES (5, 'same file', 5)")
    db.sql("ALTER TABLE t ADD c INT FIRST", "UPDATE t SET c = id", "ALTER TABLE t DROP c", "TRUNCATE t")
    db.sql("INSERT INTO t VALUES (6, 'z', 6)", "RENAME TABLE keyless TO other", "DROP TABLE other")
    db.sql(f"ALTER DATABASE {db.name} COLLATE utf8mb4_bin")
    tailrace(*run)
    assert_same_events(log, tailrace.events())
    files = [log.read(path) for path in log.paths(f"{db.name}/t") if path not in snapshot]
    assert [each.column_names[0] for each in files] == ["id", "c", "id"]
    seqs = [row["_seq"] for row in log.rows(f"{db.name}/t")]
    assert seqs == sorted(seqs)
    query = f"SELECT id, a, _absent, _before.id FROM file('{log.root}/{db.name}/t/*.parquet') WHERE notEmpty(_absent)"
    assert clickhouse.shared().sql(f"{query} ORDER BY _seq") == [
        (None, None, ["id", "b"], 3),
        (None, None, ["id", "b"], 4),
        (3, None, ["a", "b"], None),
    ]


def _comparable(type, value, found):
    """Returns the source's value and ClickHouse's in one form."""
    if value is None or found is None:
        return None if re.match(r"0000-|\d{4}-00|\d{4}-\d\d-00|\d{4}-02-3", str(value)) else value, found
    if type in ("datetime", "timestamp"):
        return datetime.fromisoformat(value.removesuffix("Z")), datetime.fromisoformat(found)
    if type == "time":
        hours, minutes, seconds = map(Decimal, value.removeprefix("-").split(":"))
        return (hours * 3600 + minutes * 60 + seconds) * (-1 if value[0] == "-" else 1) * 10**6, found
    if type == "float":
        return struct.pack("f", value), struct.pack("f", found)
    if type == "vector":
        return struct.pack(f"<{len(value)}f", *value), bytes.fromhex(found)
    if type == "json":
        return value, json.loads(found)
    if type in ("decimal", "set"):
        return (Decimal(value), Decimal(found)) if type == "decimal" else (",".join(value), found)
    if isinstance(value, dict):
        return value["srid"].to_bytes(4, "little") + base64.b64decode(value["wkb"]), bytes.fromhex(found)
    return (base64.b64decode(value), bytes.fromhex(found)) if re.search("blob|binary", type) else (value, found)


@pytest.mark.slow
@pytest.mark.parametrize("flavour", [pytest.param("mysql96", marks=pytest.mark.other_version), "mariadb"])
def test_every_type_reads_back_in_clickhouse_as_the_server_holds_it(tailrace, log, flavour):
    db = servers.shared(flavour).database()
    start = db.server.position()
    wanted = re.compile("values/(?!versioned|existing|large-row)")
    cases = [case for case in Case.all() if wanted.match(case.name) and case.applies(flavour, "default")]
    for number, case in enumerate(cases):
        db.close()
        for line in case.lines:
            if line and not line.startswith(("--", "DELETE", "UPDATE", "REPLACE")):
                db.sql(re.sub(r"(?<=TABLE |.INTO )(\w+)(?= )", rf"\g<1>_{number}", line, count=1))
    tailrace("run", db.url, "--from", start, "--until-end", "--to", log.url("zero-dates=null"))
    with oracle.connect(db.server) as connection:
        tables = {name: table for name, table in oracle.tables(connection, db.name).items() if table.rows}
    assert len(tables) > 15
    schemas = {path: log.read(path).schema for path in log.paths()}
    for name, table in tables.items():
        (path,) = (path for path in schemas if json.loads(schemas[path].metadata[b"tailrace"])["table"] == name)
        fields = list(schemas[path])[: len(table.types)]
        selected = [
            ("hex({})" if each.type == "binary" else "{}").format(clickhouse.quoted(each.name)) for each in fields
        ]
        query = f"SELECT {', '.join(selected)} FROM file('{log.root}/{path}') WHERE _op = 'insert' ORDER BY _seq"
        found = clickhouse.shared().sql(query, session_timezone="UTC")
        assert len(found) == len(table.rows), name
        for row in table.rows:
            pairs = (map(_comparable, table.types.values(), row.values(), each) for each in found)
            equal = [at for at, each in enumerate(pairs) if all(one == other for one, other in each)]
            assert equal, (name, row, found)
            del found[equal[0]]


@pytest.mark.slow
def test_a_recovery_repeats_nothing_and_a_replay_appends_the_same_ids(tailrace, shop, log):
    start = shop.server.position()
    run = ("run", shop.url, "--from", start, "--until-end", "--retain=1h", "--to", log.url(), "--to", "out.jsonl")
    shop.sql("INSERT INTO t VALUES (1, 'one'), (2, 'two')")
    tailrace(*run)
    shutil.rmtree(tailrace.folder / ".tailrace")
    middle = shop.server.position()
    shop.sql("INSERT INTO t VALUES (3, 'three'), (4, 'four')")
    tailrace(*run, "--recover")
    tailrace("replay", log.url(), "--from", middle)
    tailrace(*run)
    lines = tailrace.events()
    assert [line["key"]["id"] for line in lines] == [1, 2, 3, 4]
    assert_same_events(log, lines + lines[2:])


@pytest.mark.slow
def test_each_event_is_there_once_after_kills_under_writes_and_ddl(tailrace, db):
    logs = [ChangeLog(parquet.of_kind(kind, tailrace.folder, tailrace.env)) for kind in parquet.KINDS]
    Crashes(tailrace, Workload(db, 4), logs, ("--snapshot", "never"), 4).run(4)
