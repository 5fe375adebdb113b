"""The `debezium` format beside real Debezium, on one log and one set of tables."""

import json
import random
import re
from contextlib import closing
from typing import NamedTuple

import pytest

from tailrace.protocol.formats import format_for
from tests.protocol.formats.keys import write_keys, write_pairs
from tests.protocol.formats.stored import stored_by
from tests.support import cases, cluster, debezium, servers

pytestmark = pytest.mark.peer

FLAVOUR = "mysql96"
LAST = "case_zz"
SMALL = "case_(decimal.*|defaults|integers|keyed|keys|orders|zz)"


class Run(NamedTuple):
    options: dict
    databases: str = "case_.*"
    is_snapshot: bool = False


RUNS = {
    "stream": Run({}),
    "snapshot": Run({}, "case_(?!large).*", is_snapshot=True),
    "doubles": Run({"decimal.handling.mode": "double", "bigint.unsigned.handling.mode": "precise"}, SMALL),
    "strings": Run(
        {"decimal.handling.mode": "string", "skipped.operations": "none", "tombstones.on.delete": "false"}, SMALL
    ),
}

# docs/formats.md lists these. Each is a case, a column, what Debezium writes, and what the case stored.
FAULTS = {
    ("charsets", "l", "\ufffd" * 5, "\x81\x8d\x8f\x90\x9d"),
    ("corners", "a", "AAAAAAAAAAAAAA==", ""),
    ("corners", "allowed", ",1,0, x,a\\\\b", ",1,0, x,a\\b"),
    ("corners", "allowed", "2,1,\\n", "2,1,\n"),
    ("corners", "c", "a\\\\b", "a\\b"),
    ("corners", "d", "2,1,\\n", "2,1,\n"),
    ("corners", "d", "\\n", "\n"),
    *(("corners", "m", None, label) for label in ("", "a", "b")),
    ("dates", "b", 978307200000, -62135596800000),
    ("defaults", "a", 7, None),
    ("floats", "b", 16777200.0, 16777215.0),
    ("floats", "b", 1.23457, 1.2345678),
    ("keyed", "k", "CAE=", "AQg="),
    *((case, "e", "a\\,b", "a,b") for case in ("existing_table", "labels")),
    *((*column, year, 0) for column in (("corners", "d"), ("integers", "y")) for year in (1900, 2000)),
    (
        "json",
        "j",
        '["00:00:00","04:0-5:0-6.00000-6","2032-02-29",0.250,"AP4="]',
        '["00:00:00.000000","-03:04:05.600000","2032-02-29",0.250,"base64:type15:AP4="]',
    ),
}


def write_orders(db):
    """Transactions that span several events, then many of one row."""
    dice = random.Random(5)
    db.sql(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, state ENUM('open','done') NOT NULL, total DECIMAL(12,2) NOT NULL, "
        "weight DOUBLE, note VARCHAR(99), extra JSON, due DATE, placed DATETIME(6) NOT NULL, seen TIMESTAMP(3) NULL)"
    )
    for start in (0, 300):
        values = []
        for key in range(start, start + 300):
            day = f"{dice.randint(1971, 2037)}-{dice.randint(1, 12)}-{dice.randint(1, 28)}"
            moment = f"{day} 1:2:{dice.randrange(10**5) / 2000}"
            extra = json.dumps({"bin": key, "tags": ['a, "b": c\\', None], "gift": key % 2 == 0})
            total, note = dice.randint(-(10**7), 10**7) / 100, dice.choice(["größer", "快递", None])
            values += key, dice.choice(["open", "done"]), total, dice.random(), note, extra, day, moment, moment
        db.sql((f"INSERT INTO orders VALUES {','.join(['(%s,%s,%s,%s,%s,%s,%s,%s,%s)'] * 300)}", values))
    for key in dice.sample(range(600), 100):
        db.sql((f"{dice.choice(['UPDATE orders SET total=total+1', 'DELETE FROM orders'])} WHERE id=%s", [key]))
    db.sql("CREATE TABLE emptied (id INT PRIMARY KEY)", "INSERT INTO emptied VALUES (1)", "TRUNCATE emptied")


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The folder with Debezium's files and ours, and our batches of the stream and of the snapshot."""
    debezium.classpath()
    folder = tmp_path_factory.mktemp("debezium")
    with servers.own(FLAVOUR, full=True) as server, closing(cluster.Tailrace(folder)) as tailrace:
        marker = f"{LAST}.{debezium.MARKER}"
        server.sql(f"CREATE DATABASE {LAST}", f"CREATE TABLE {marker} (id INT PRIMARY KEY)", "FLUSH BINARY LOGS")
        since = server.position()
        for case in cases.Case.all():
            if case.name.startswith("values/") and case.applies(FLAVOUR, "full"):
                with closing(server.database(f"case_{case.name[7:].replace('-', '_')}")) as db:
                    db.sql(*(line for line in case.lines if line and not line.startswith("--")))
        with closing(server.database("case_orders")) as db:
            write_orders(db)
        with closing(server.database("case_keyed")) as db:
            write_keys(db)
            write_pairs(db)
        server.sql(f"INSERT INTO {marker} VALUES (1)")
        debezium.run(
            *(
                debezium.Job(server, databases, folder / name, None if is_snapshot else since, "messages", options)
                for name, (options, databases, is_snapshot) in RUNS.items()
            )
        )
        tables = server.url, "--tables", f"case_*.*,!{LAST}.*"
        streamed = stored_by(tailrace, "streamed", *tables, "--from", since)
        copied = stored_by(tailrace, "copied", *tables, "--snapshot", "only")
    return folder, streamed, copied


def by_table(named):
    tables = {}
    for name, message in named:
        tables.setdefault(name, []).append(message)
    return tables


def theirs_in(path, *, schemas):
    """Each message with its table. A tombstone's is that of the delete before it."""
    with path.open(encoding="utf-8") as lines:
        for line in lines:
            bare, wrapped = json.loads(line)
            if bare["value"]:
                name = bare["value"]["source"]["db"], bare["value"]["source"]["table"]
            yield name, wrapped if schemas else bare


def ours_in(batches, options):
    format = format_for("debezium", options)
    for message in (message for batch in batches for message in format.messages(batch)):
        key, value = (json.loads(text or "null") for text in (message.key, message.value))
        headers = {name: json.loads(text) for name, text in message.headers}
        yield (message.db, message.table), {"key": key, "value": value, "headers": headers}


def differences(theirs, ours, path=()):
    """Where two values differ, in type, value or the order of their fields."""
    if type(theirs) is type(ours) is dict and list(theirs) == list(ours):
        for name in theirs:
            yield from differences(theirs[name], ours[name], (*path, name))
    elif type(theirs) is type(ours) is list and len(theirs) == len(ours):
        for their, our in zip(theirs, ours, strict=True):
            yield from differences(their, our, (*path, their.get("field")) if type(their) is dict else path)
    elif type(theirs) is not type(ours) or theirs != ours:
        yield tuple(step for step in path if step != "payload"), theirs, ours


def is_expected(path, theirs, ours, *, is_snapshot):
    """Processing times and the program's name. Two snapshots also have times of their own, and ours marks no ends."""
    match path:
        case ("value", "ts_ms" | "ts_us" | "ts_ns") | ("value", "source", "version"):
            return type(theirs) is type(ours)
        case ("value", "source", "ts_ms" | "ts_us" | "ts_ns"):
            return is_snapshot and theirs < 1.001 * ours < 1.002 * theirs
        case ("value", "source", "snapshot"):
            return ours == "true" and theirs.startswith(("first", "last"))
        case ("value", "after", "k"):
            return (theirs, ours) == (1.4e-45, 1e-45)  # Two spellings of the smallest FLOAT.
    return False


def row_of(message):
    return json.dumps(message["value"].get("payload", message["value"])["after"])


def faults_in(theirs, ours, *, is_snapshot):
    for (db, table), messages in theirs.items():
        mine = ours[db, table]
        if db == "case_json_partial" and not is_snapshot:
            mine = mine[:1]  # Debezium drops the updates.
        if is_snapshot and not mine[0]["key"]:
            messages, mine = sorted(messages, key=row_of), sorted(mine, key=row_of)
        assert len(mine) == len(messages), f"{db}.{table}"
        for their, our in zip(messages, mine, strict=True):
            for path, *values in differences(their, our):
                if not is_expected(path, *values, is_snapshot=is_snapshot):
                    values = (repr(value) if isinstance(value, dict | list) else value for value in values)
                    yield db.removeprefix("case_"), path[-1], *values


@pytest.mark.timeout(400)
def test_every_message_equals_real_debeziums_but_for_its_listed_faults(outputs):
    folder, streamed, copied = outputs
    found = set()
    for name, run in RUNS.items():
        for schemas in (False, True):
            theirs = by_table(theirs_in(folder / name, schemas=schemas))
            ours = by_table(ours_in(copied if run.is_snapshot else streamed, run.options | {"schemas": str(schemas)}))
            assert set(theirs) == {table for table in ours if re.fullmatch(run.databases, table[0])}
            found.update(faults_in(theirs, ours, is_snapshot=run.is_snapshot))
    assert found == FAULTS


def raw_keys_in(path, *, schemas):
    """Each message's table, with the bytes of its key and of the keys in its headers."""
    for line in path.read_bytes().splitlines():
        if value := json.loads(line)[0]["value"]:
            name = value["source"]["db"], value["source"]["table"]
        if name[0] == "case_keyed":
            key, header = re.findall(rb'\{"key":(.*?),"value":.*?,"headers":\{(?:"[\w.]+":(.*?\}))?\}\}', line)[schemas]
            yield name, (key, header)


@pytest.mark.timeout(400)
def test_every_key_has_the_bytes_of_real_debeziums(outputs):
    folder, streamed, copied = outputs
    for name, run in RUNS.items():
        for schemas in (False, True):
            format = format_for("debezium", run.options | {"schemas": str(schemas)})
            messages = (each for batch in (copied if run.is_snapshot else streamed) for each in format.messages(batch))
            ours = by_table(
                ((each.db, each.table), (each.key or b"null", b"".join(text for _, text in each.headers)))
                for each in messages
                if each.db == "case_keyed"
            )
            theirs = by_table(raw_keys_in(folder / name, schemas=schemas))
            assert len(theirs) > 20 and theirs.keys() == ours.keys()
            for table, keys in theirs.items():
                # In a snapshot, Debezium reverses the two bytes of this BIT(12): see FAULTS.
                assert [(key.replace(b'"CAE="', b'"AQg="'), header) for key, header in keys] == ours[table]


@pytest.mark.timeout(400)
def test_a_line_in_a_file_is_the_bare_value_and_a_tombstone_makes_none(outputs):
    folder, streamed, _ = outputs
    values = [message["value"] for _, message in ours_in(streamed, {}) if message["value"]]
    lines = cluster.parsed((folder / "streamed.jsonl").read_text("utf-8"))
    assert {path for path, _, _ in differences(values, lines)} == {(None, f"ts_{unit}") for unit in ("ms", "us", "ns")}
    assert all(line["ts_us"] >= line["source"]["ts_us"] for line in lines)
