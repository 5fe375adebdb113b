"""Every case of tests/cases/values goes through real Kafka and the real registry, to two independent readers."""

import base64
import json
import re
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from decimal import Context, Decimal
from itertools import takewhile
from pathlib import Path

import pytest

from tests.support import cases, debezium, kafka, maven, oracle, servers

pytestmark = pytest.mark.peer

EPOCH = datetime(1970, 1, 1)
FORMAT = (
    "debezium?serializer=avro&bigint.unsigned.handling.mode=precise&tombstones.on.delete=false"
    "&field.name.adjustment.mode=avro_unicode&schema.name.adjustment.mode=avro&schema.registry.url="
)


def in_python(registry, values):
    return [registry.decode(value) for value in values]


def in_java(registry, values, readers):
    """`readers` has the id of the schema into which each value is resolved."""
    jars = maven.compiled(Path(__file__).with_name("AvroReader.java"), debezium.classpath())
    lines = b"".join(b"%d %s\n" % (id, base64.b64encode(value)) for id, value in zip(readers, values, strict=True))
    done = subprocess.run([*maven.JAVA, "-cp", jars, "AvroReader", registry.url], input=lines, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()

    def with_bytes(fields):
        return base64.b64decode(fields["$bytes"]) if "$bytes" in fields else fields

    return [json.loads(line, object_hook=with_bytes) for line in done.stdout.splitlines()]


def document(text):
    """Debezium writes a double such as 1e300 without an exponent."""
    return json.loads(text, parse_int=lambda digits: int(digits) if 2**53 < abs(int(digits)) < 2**64 else float(digits))


def comparable(value, column):
    """What a reader gave, in the forms of `expected`."""
    kind, scale, _ = column
    if value is None:
        return None
    if kind == "bit":
        return int.from_bytes(value, "little") if isinstance(value, bytes) else int(value)
    if kind in ("decimal", "bigint") and not isinstance(value, int):
        if isinstance(value, bytes):
            value = Decimal(int.from_bytes(value, signed=True)).scaleb(-scale, Context(prec=99))
        return int(value) if kind == "bigint" else f"{value:f}"
    if isinstance(value, dict):
        return {"srid": value["srid"] or 0, "wkb": base64.b64encode(value["wkb"]).decode()}
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    forms = {"float": oracle._shortest, "json": document, "vector": lambda items: [*map(oracle._shortest, items)]}
    return forms.get(kind, lambda same: same)(value)


def expected(value, column):
    """The server's value, with the numbers that docs/formats.md gives for times, and its rule for zero dates."""
    kind, scale, is_nullable = column
    if value is not None and kind == "json":
        return document(json.dumps(value))
    if value is None or kind not in ("set", "time", "date", "datetime", "timestamp"):
        return value
    if kind == "set":
        return ",".join(value)
    if kind == "time":
        hours, minutes, seconds = value.lstrip("-").split(":")
        return int((int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)) * 10**6) * (-1 if "-" in value else 1)
    try:
        moment = datetime.fromisoformat(value.removesuffix("Z"))
    except ValueError:
        return None if is_nullable else "1970-01-01T00:00:00Z" if kind == "timestamp" else 0
    unit = {"days": 1} if kind == "date" else {"microseconds" if scale > 3 else "milliseconds": 1}
    return value if kind == "timestamp" else (moment - EPOCH) // timedelta(**unit)


def text_of(row):
    """MySQL prints a negative zero as 0, and has its own order for the members of a JSON object."""
    return re.sub(r"-0\.0\b", "0.0", json.dumps(row, sort_keys=True))


class Tables:
    """The columns and rows that the server has now."""

    def __init__(self, databases):
        self.columns, self.rows = {}, {}
        for db in databases:
            with oracle.connect(db.server) as connection:
                for name, table in oracle.tables(connection, db.name).items():
                    query = (
                        "SELECT COLUMN_NAME, COALESCE(NUMERIC_SCALE, DATETIME_PRECISION, 0), IS_NULLABLE = 'YES' "
                        "FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
                    )
                    found = {column: rest for column, *rest in db.sql((query, [db.name, name]))}
                    columns = {column: (kind, *found[column]) for column, kind in table.types.items()}
                    self.columns[db.name, name] = columns
                    self.rows[db.name, name] = Counter(
                        text_of({column: expected(row[column], columns[column]) for column in row})
                        for row in table.rows
                    )

    def assert_equal(self, envelopes):
        """The envelopes, applied in order to empty tables, must give the server's rows."""
        rows = defaultdict(Counter)
        for envelope in envelopes:
            name = envelope["source"]["db"], envelope["source"]["table"]
            for side, change in (("before", -1), ("after", 1)):
                if image := envelope[side]:
                    named = {unescaped(field): value for field, value in image.items()}
                    columns = self.columns[name].items()
                    rows[name][text_of({key: comparable(named.get(key), column) for key, column in columns})] += change
        for name, wanted in self.rows.items():
            found = {row: count for row, count in rows[name].items() if count}
            assert (name, found) == (name, dict(wanted))


def unescaped(field):
    return re.sub(r"_u([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), field)


@pytest.mark.parametrize("flavour", ["mysql96", "mariadb118"])
def test_both_readers_get_the_servers_values_before_and_after_a_migration(flavour, tailrace, registry):
    server, broker = servers.shared(flavour), kafka.shared()
    chosen = [case for case in cases.Case.all(["values"]) if case.applies(flavour, "default") and not case.alone]
    if flavour != "mysql96":
        chosen = [case for case in chosen if not case.applies("mysql96", "default")]
    with ExitStack() as stack:
        names = [f"avro_{case.name[7:].replace('-', '_')}" for case in chosen]
        databases = [stack.enter_context(closing(server.database(name))) for name in names]
        since, topics = server.position(), f"values-{flavour}"
        for case, db in zip(chosen, databases, strict=True):
            lines = takewhile(lambda line: not line.startswith("ALTER"), case.lines)
            # Avro has nothing to do with MySQL's packets, so the large row can be smaller.
            db.sql(*(line.replace("18000000", "1100000") for line in lines if line and not line.startswith("--")))
        before = Tables(databases)
        for db in databases:
            for table in (servers.quoted(name) for owner, name in before.rows if owner == db.name):
                db.sql("SET sql_mode = ''", *["SET system_versioning_alter_history = KEEP"] * (flavour != "mysql96"))
                db.sql(f"ALTER TABLE {table} ADD added DECIMAL(4,1) FIRST", f"UPDATE {table} SET added = 1.5")
        after = Tables(databases)
        # One topic is far quicker to create than one for each table.
        url = f"kafka://{broker.address}/{topics}?topic={{name}}&partitions=1&create.max.message.bytes=9000000"
        url += "".join(f"&{part}.subject.name.strategy=TopicRecordNameStrategy" for part in ("key", "value"))
        arguments = "--tables", "avro_*.*", "--from", since, "--until-end", "--format", FORMAT + registry.url
        tailrace("run", server.url, *arguments, "--to", url)
    values = [message.value() for message in broker.read(topics)]
    python = in_python(registry, values)
    tables = [(envelope["source"]["db"], envelope["source"]["table"]) for envelope in python]
    ids = [int.from_bytes(value[1:5]) for value in values]
    latest = dict(zip(tables, ids, strict=True))
    java = in_java(registry, values * 2, ids + [latest[table] for table in tables])
    for envelopes in (python, java[: len(values)]):
        before.assert_equal(each for each in envelopes if "added" not in (each["after"] or each["before"]))
        after.assert_equal(envelopes)
    after.assert_equal(java[len(values) :])
