"""The options of the `debezium` format beside real Debezium, with its transform and with Kafka Connect's converters."""

import json
import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

from tailrace.protocol.formats import split_format
from tests.protocol.formats.keys import write_keys
from tests.protocol.formats.stored import stored_by
from tests.protocol.formats.test_debezium_encodings import AvroFormat, read_avro
from tests.protocol.formats.test_debezium_peer import by_table, differences
from tests.support import cases, cluster, debezium, servers

pytestmark = [pytest.mark.peer, pytest.mark.timeout(400)]

WORKLOAD = Path(__file__).with_name("debezium_options.sql")
AS_IN_CONNECT = "snapshot.markers=true&timestamp.defaults=true&extended.headers.enabled=true&header.serializer=simple"
KEEPS_NULL = {f"{part}.converter.replace.null.with.default": "false" for part in ("key", "value")}
ENCODINGS = {
    "serializer=json": debezium.JSON | KEEPS_NULL,
    "serializer=json&schemas=true": debezium.JSON_SCHEMAS | KEEPS_NULL,
    "serializer=avro": debezium.AVRO,
}
FIELDS = (
    "op,table,db,ts_ms,ts_us,ts_ns,source.ts_ms,source.ts_ns:NANOS, snapshot ,gtid,file,pos,row,thread,query,name,"
    "connector,server_id,sequence,id:tx,total_order,transaction.data_collection_order,lsn,source.schema,source.op"
)
DELETE_MODES = ("drop", "tombstone", "rewrite", "rewrite-with-tombstone", "delete-to-tombstone")
REWRITES = "unwrap=true&unwrap.delete.tombstone.handling.mode=rewrite-with-tombstone"
UNWRAPS = (
    "unwrap=true",
    *(
        f"unwrap=true&unwrap.delete.tombstone.handling.mode={mode}&unwrap.add.fields=op,table&unwrap.add.headers=db,op"
        for mode in DELETE_MODES
    ),
    f"{REWRITES}&unwrap.add.fields={FIELDS}&unwrap.add.fields.prefix=&unwrap.add.headers={FIELDS}"
    "&unwrap.add.headers.prefix=cdc.",
    "unwrap=true&unwrap.route.by.field=dest",
    "unwrap=true&unwrap.route.by.field=dest&unwrap.delete.tombstone.handling.mode=rewrite",
)


class Run(NamedTuple):
    """One connector, on the stream and for a snapshot. `transforms` has the options of each of its outputs."""

    databases: str
    options: str
    transforms: tuple = ("",)
    encodings: tuple = tuple(ENCODINGS)
    flavour: str = "mysql84"


def _wide(mode):
    return Run("wide", f"time.precision.mode={mode}", encodings=("serializer=json",))


RUNS = {
    "unwrap": Run("shop", "skipped.operations=none", UNWRAPS),
    "no_tombstones": Run("shop", "tombstones.on.delete=false", ("unwrap=true", REWRITES)),
    "key_columns": Run("shop", "message.key.columns=shop.t:n, de.*;SHOP.KEYLESS:b,a;shop.emptied:none", ("", REWRITES)),
    "key_headers": Run("keyed", "", encodings=("serializer=json",)),
    "connect": Run("times|bin|bool", "time.precision.mode=connect&binary.handling.mode=hex&boolean=true"),
    "isostring": Run("times|bin", "time.precision.mode=isostring&binary.handling.mode=base64", ("", REWRITES)),
    "microseconds": Run("times|bin|wide", "time.precision.mode=microseconds&binary.handling.mode=base64-url-safe"),
    "nanoseconds": Run("times", "time.precision.mode=nanoseconds"),
    "selector": Run("times|bool", r"boolean=true&boolean.length.checker=false&boolean.selector=bool\.t\.[b-d], .*\.K"),
    "column_types": Run("types|bool", "column.propagate.source.type=types.*,bool.t.[a-f]", ("", "unwrap=true")),
    "data_types": Run("types", r"datatype.propagate.source.type=.+\.INT,types.t.varchar,TEXT,.*DECIMAL UNSIGNED"),
    **{f"wide_{mode}": _wide(mode) for mode in ("connect", "isostring", "nanoseconds")},
    "mariadb": Run("case_.*", "connector=mariadb", encodings=tuple(ENCODINGS)[1:2], flavour="mariadb"),
}
MARIADB_CASES = ("binary", "bits", "dates", "decimals", "defaults", "fractions", "keys", "labels", "no-key", "times")

# docs/formats.md lists these. Each is a field, what Debezium writes, and what Tailrace writes.
JSON_NULL = ("value", "['null']", None)
NULL_AS_DEFAULT = ("n", 7, None)
NO_TIME_OF_DAY = {("t", None, "838:59:59.0"), ("t", None, "-01:02:03.5")}
FAULTS = {
    "unwrap": {JSON_NULL, NULL_AS_DEFAULT},
    "no_tombstones": {JSON_NULL, NULL_AS_DEFAULT},
    "key_columns": {
        NULL_AS_DEFAULT,
        ("__debezium.newkey", b'{"n":7,"dest":"two"}', b'{"n":null,"dest":"two"}'),
        ("__debezium.oldkey", b'{"n":7,"dest":"one"}', b'{"n":null,"dest":"one"}'),
        *(("key_bytes", b"\0\x0e\2\6" + dest, b"\2\2\6" + dest) for dest in (b"one", b"two")),
    },
    "key_headers": {("k", 1.4e-45, 1e-45)},  # Two spellings of the smallest FLOAT, in a value.
    "connect": {("a", False, True)},
    "selector": {("c", False, True)},
    "wide_connect": NO_TIME_OF_DAY,
    "wide_isostring": {*NO_TIME_OF_DAY, ("t", "00:00:00Z", "24:00:00.0")},
    "wide_nanoseconds": {("dt", None, "9999-12-31T23:59:59"), ("dt", None, "1000-01-01T00:00:00")},
    "mariadb": {("b", 978307200000, -62135596800000), ("e", "a\\,b", "a,b")},
}


def options_of(*texts):
    return split_format("debezium?" + "&".join(texts))[1]


def connector_properties(options):
    """Debezium has most options under the same name."""
    properties = {name.replace("boolean.", "flags."): value for name, value in options.items() if name != "boolean"}
    converter = "io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter"
    return properties | ({"converters": "flags", "flags.type": converter} if "boolean" in options else {})


def transform_properties(options):
    if not options.pop("unwrap", None):
        return {}
    options |= {
        "unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "unwrap.replace.null.with.default": False,
    }
    return {"transforms": "unwrap"} | {f"transforms.{name}": value for name, value in options.items()}


def job_of(run, server, out, since):
    outputs = {
        f"{transform}&{encoding}": transform_properties(options_of(transform)) | ENCODINGS[encoding]
        for transform in run.transforms
        for encoding in run.encodings
    }
    properties, connector = (
        connector_properties(options_of(run.options)),
        "MariaDb" if run.flavour == "mariadb" else "MySql",
    )
    return debezium.Job(server, f"{run.databases}|zz", out, since, "", properties, outputs, connector)


def write_mysql(server):
    """Return the position after the definitions. From there on, both programs have the server's spelling of them."""
    lines = [line for line in WORKLOAD.read_text().splitlines() if line and not line.startswith("--")]
    definitions = [line for line in lines if re.match("USE|CREATE TABLE (?!live)", line)]
    server.sql(*(f"CREATE DATABASE {line[4:]}" for line in lines if line.startswith("USE")))
    server.sql("SET sql_mode=''", *definitions, "FLUSH BINARY LOGS")
    since = server.position()
    server.sql("SET sql_mode=''", *(line for line in lines if line not in definitions or line.startswith("USE")))
    with closing(server.database("keyed")) as db:
        write_keys(db)
        for (table,) in db.sql("SHOW TABLES WHERE Tables_in_keyed RLIKE '^k[0-9]'"):
            change = f"ALTER TABLE {table} ADD z INT DEFAULT 0, DROP PRIMARY KEY, ADD PRIMARY KEY (k, z)"
            db.sql(change, f"UPDATE {table} SET z=1", f"DROP TABLE {table}")
    return since


def write_mariadb(server):
    with closing(server.database("case_long")) as db:  # Its statements and its commit are in different seconds.
        db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "BEGIN", "INSERT INTO t VALUES (1)")
        db.sql("DO SLEEP(1)", "INSERT INTO t VALUES (2)", "DO SLEEP(1)", "COMMIT")
    server.sql("FLUSH BINARY LOGS")
    since = server.position()
    for case in cases.Case.all():
        if case.name.removeprefix("values/") in MARIADB_CASES:
            with closing(server.database(f"case_{case.name[7:].replace('-', '_')}")) as db:
                db.sql(*(line for line in case.lines if line and not line.startswith("--")))
    with closing(server.database("case_json")) as db:
        db.sql("CREATE TABLE t (id INT PRIMARY KEY, j JSON, b BOOLEAN)", """INSERT t VALUES (1, '{"a": 1}', TRUE)""")
    return since


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """For each run, its jobs on the stream and for a snapshot, each with our batches of the same."""
    debezium.classpath()
    folder, utc = tmp_path_factory.mktemp("debezium"), "--default-time-zone=+00:00"
    found = {name: [] for name in RUNS}
    with (
        servers.own("mysql84", utc, full=True) as mysql,
        servers.own("mariadb", utc) as mariadb,
        closing(cluster.Tailrace(folder)) as tailrace,
    ):
        for server, write in ((mysql, write_mysql), (mariadb, write_mariadb)):
            server.sql("CREATE DATABASE zz", f"CREATE TABLE zz.{debezium.MARKER} (id INT PRIMARY KEY)")
            position = write(server)
            server.sql(f"INSERT zz.{debezium.MARKER} VALUES (1)")
            for kind, since in (("stream", position), ("snapshot", None)):
                start = ("--from", since) if since else ("--snapshot", "only")
                marked = f"file:{server.flavour}-marked-{kind}.jsonl?snapshot.markers=true"
                batches = stored_by(tailrace, f"{server.flavour}-{kind}", server.url, *start, "--to", marked)
                for name, run in RUNS.items():
                    if run.flavour == server.flavour:
                        found[name].append((job_of(run, server, folder / f"{name}.{kind}", since), batches))
        debezium.run(*(job for pairs in found.values() for job, _ in pairs))
    return found


def decoded(data, avro_schema):
    """Return a key or a value with its schema. Unlike a missing value, JSON's null is a list."""
    if data is None:
        return None
    if avro_schema:
        return {"schema": json.loads(avro_schema), "payload": read_avro(data, avro_schema)}
    found = json.loads(data)
    return ["null"] if found is None or found.get("payload", ...) is None else found


def comparable(topic, key, value, headers, key_schema, value_schema):
    """Keys must have the same bytes, but for the id of an Avro schema."""
    key_bytes = key and key[5 * bool(key_schema) :]
    message = {"key": decoded(key, key_schema), "key_bytes": key_bytes, "value": decoded(value, value_schema)}
    return topic, message | {"headers": dict(headers)}


def theirs_in(job, output):
    for record in job.records(output):
        assert record.error is None
        yield comparable(*record[:4], record.key_schema, record.value_schema)


def ours_in(batches, options, databases):
    avro = AvroFormat(options)

    def schema_of(data):
        return avro.requests[int.from_bytes(data[:5])].schema if data and options["serializer"] == "avro" else None

    for batch in batches:
        if any(re.fullmatch(databases, db) for db, _ in batch.batch.summary.tables) or batch.batch.summary.ddl:
            for each in avro.format.messages(batch):
                if re.fullmatch(databases, each.db):
                    topic = each.topic or f"tailrace.{each.db}.{each.table}"
                    yield comparable(topic, each.key, each.value, each.headers, *map(schema_of, (each.key, each.value)))


def is_expected(path, theirs, ours, *, is_snapshot):
    """Processing times, and what names the program and its run. Two snapshots differ in time and in their order."""
    name = str(path[-1]).removeprefix("cdc.")
    if name in ("version", "__debezium.context.runId"):
        return type(theirs) is type(ours) and type(ours) in (str, bytes)
    if name in ("ts_ms", "ts_us", "ts_ns", "source_ts_ms", "NANOS"):
        if "source" in path or not name.startswith("ts"):
            return is_snapshot and 0.999 < int(theirs) / int(ours) < 1.001
        return int(theirs) > 0 and int(ours) == 0  # A consumer does not learn when its batches were stored.
    if path[-2:] == ("source", "snapshot") and theirs is None:
        return ours == "false"  # This is the field's default, which the converter writes unless it has KEEPS_NULL.
    markers = {each.decode() if isinstance(each, bytes) else each for each in (theirs, ours)}
    return name == "snapshot" and is_snapshot and bool(markers & {"first", "last"}) and "true" not in markers


def faults_in(theirs, ours, *, is_snapshot):
    assert theirs and sorted(theirs) == sorted(ours)
    for topic, messages in theirs.items():
        assert len(ours[topic]) == len(messages), topic
        for their, our in zip(messages, ours[topic], strict=True):
            for path, *values in differences(their, our):
                values = [repr(value) if isinstance(value, dict | list) else value for value in values]
                if not is_expected(path, *values, is_snapshot=is_snapshot):
                    yield path[-1], *values


@pytest.mark.parametrize("name", RUNS)
def test_every_message_equals_real_debeziums_but_for_its_listed_faults(captured, name):
    run, found = RUNS[name], set()
    for job, batches in captured[name]:
        for output in job.outputs:
            ours = by_table(ours_in(batches, options_of(AS_IN_CONNECT, run.options, output), run.databases))
            found.update(faults_in(by_table(theirs_in(job, output)), ours, is_snapshot=not job.since))
    assert found == FAULTS.get(name, set())
