"""Schemas and bytes beside those of real Debezium with Confluent's AvroConverter."""

import io
import json
import re
from collections import defaultdict
from contextlib import closing

import fastavro
import pytest

from tailrace.actors.sinks.schema_registry.settings import URL, RegistrySettings
from tailrace.actors.sinks.schema_registry.subjects import Subjects
from tailrace.protocol.batch.events import Events
from tailrace.protocol.formats import format_for
from tests.protocol.formats.stored import stored_by
from tests.support import cases, cluster, debezium, schema_registry, servers
from tests.support.errors import raises

pytestmark = pytest.mark.peer

FLAVOUR = "mysql96"
LAST = "case_zz"
UNWRAP = {"delete.tombstone.handling.mode": "rewrite", "add.fields": "op,table,source.ts_ms,gtid"}
RUNS = {
    "avro": "case_.*|1case-odd",
    "avro_unicode": "case_(zz|names|defaults|keys)|1case-odd|twins",
    "none": "case_(zz|defaults|keys)|1case-odd",
}
"""The databases that are compared in each adjustment mode."""

NAMES = """
CREATE TABLE `9 lives-é` (`the-id` INT PRIMARY KEY, `2nd` INT, `a b` TEXT, `größe` INT, `_x_y` INT, `名$` INT)
INSERT INTO `9 lives-é` VALUES (1, 2, 'three', 4, 5, 6)
CREATE TABLE `plain-columns` (id INT PRIMARY KEY, p POINT, q POINT NOT NULL, g GEOMETRY NOT NULL, h POLYGON)
INSERT INTO `plain-columns` VALUES (1, NULL, POINT(1, 2), POINT(3, 4), NULL)
UPDATE `plain-columns` SET id = 2, p = q
CREATE TABLE quoting (id INT PRIMARY KEY, a VARCHAR(9) DEFAULT 'é"/<', b VARBINARY(9) DEFAULT 'é', \
c DOUBLE DEFAULT 1e20, d FLOAT DEFAULT 0.1, e DOUBLE DEFAULT 0.00001, f DECIMAL(9,0) DEFAULT 31, g BIT(1) DEFAULT 1, \
h DECIMAL(9,0) NOT NULL DEFAULT -129, i VARCHAR(9) DEFAULT '', j DOUBLE DEFAULT 5, k TINYINT DEFAULT 0)
INSERT INTO quoting (id) VALUES (1)
CREATE TABLE required (a JSON NOT NULL, b VECTOR(1) NOT NULL, c LINESTRING NOT NULL, d BIT(9) NOT NULL, \
e SET('x') NOT NULL, f TIMESTAMP NOT NULL, g DATE NOT NULL, h BIGINT UNSIGNED NOT NULL, i MEDIUMBLOB NOT NULL)
INSERT INTO required VALUES ('1', TO_VECTOR('[1]'), LINESTRING(POINT(0,0), POINT(1,1)), 1, 1, 20300101, 20300101, 1, 1)
"""

# docs/formats.md lists these faults of Debezium. test_values.py compares our values in these columns with the server's.
SCHEMA = "the column's schema"
FAULTS = {
    ("charsets.t.l", "\ufffd" * 5),
    ("corners.t.a", bytes(10)),
    *(("corners.t.c", theirs) for theirs in (SCHEMA, "a\\\\b")),
    *(("corners.t.d", theirs) for theirs in (SCHEMA, "2,1,\\n", "\\n")),
    *((column, 1900) for column in ("corners.unasked.d", "integers.t.y")),
    ("dates.t.b", 978307200000),
    ("defaults.t.a", 7),
    *((f"{case}.t.e", "a\\,b") for case in ("existing_table", "labels")),
    ("json.t.j", '["00:00:00","04:0-5:0-6.00000-6","2032-02-29",0.250,"AP4="]'),
}


def options_of(mode):
    options = {"schema.name.adjustment.mode": mode, "field.name.adjustment.mode": mode}
    return options | ({"time.precision.mode": "connect"} if mode == "none" else {})


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Debezium's job for each mode, and our batches of the same binlog."""
    debezium.classpath()
    folder = tmp_path_factory.mktemp("avro")
    unwrap = {"transforms": "u", "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState"}
    unwrap |= {f"transforms.u.{key}": value for key, value in UNWRAP.items()}
    both = {"envelope": debezium.AVRO, "unwrapped": debezium.AVRO | unwrap}
    with servers.own(FLAVOUR, full=True) as server, closing(cluster.Tailrace(folder)) as tailrace:
        marker = f"{LAST}.{debezium.MARKER}"
        server.sql(f"CREATE DATABASE {LAST}", f"CREATE TABLE {marker} (id INT PRIMARY KEY)", "FLUSH BINARY LOGS")
        since = server.position()
        scripts = {
            f"case_{case.name[7:].replace('-', '_')}": case.lines
            for case in cases.Case.all(["values"])
            if case.applies(FLAVOUR, "full") and case.name not in ("values/large-row", "values/json-partial")
        }
        scripts["1case-odd"] = NAMES.splitlines()
        scripts["twins"] = "CREATE TABLE t (`a-b` INT PRIMARY KEY, `a b` INT)", "INSERT INTO t VALUES (1, 2)"
        for name, lines in scripts.items():
            with closing(server.database(name)) as db:
                db.sql(*(line for line in lines if line and not line.startswith("--")))
        server.sql(f"INSERT INTO {marker} VALUES (1)")
        jobs = {
            mode: debezium.Job(server, databases, folder / mode, since, properties=options_of(mode), outputs=both)
            for mode, databases in RUNS.items()
        }
        real = debezium.converters(debezium.AVRO["key.converter"], {URL: schema_registry.shared().url})
        jobs["avro_unicode"].outputs = both | {"registered": real}
        debezium.run(*jobs.values())
        batches = stored_by(tailrace, "state", server.url, "--tables", f"*case*.*,twins.*,!{LAST}.*", "--from", since)
    return jobs, batches


def ours_in(batches, options):
    """Each table's messages, and the schema that each id stands for."""
    format, ids, tables = format_for("debezium", {"serializer": "avro", **options}), {}, defaultdict(list)
    format.schema_id = lambda request: ids.setdefault(request.schema, len(ids))
    for batch in batches:
        for message in format.messages(batch._replace(time=1_800_000_000_000_000)):
            tables[message.db, message.table].append(message)
    return tables, list(ids)


def only(batches, databases, *, but=""):
    """The batches without the rows of other databases, and without the table `but`."""
    for batch in batches:
        rows = Events.from_batch(batch.batch).rows()
        if chosen := [row for row in rows if re.fullmatch(databases, row.db) and row.table != but]:
            yield batch if len(chosen) == batch.batch.summary.rows else batch._replace(batch=Events(chosen).to_batch())


def topic_of(db, table):
    return re.sub(r"[^\w.-]", "_", f"tailrace.{db}.{table}", flags=re.A)


def body_of(data, is_envelope):
    """An envelope ends with its three processing times, and its source has the program's version."""
    return re.sub(rb".3\.6\.3\.(Final|Tailrace)", b"", data[5:-26], flags=re.S) if is_envelope else data[5:]


def columns_in(text):
    fields = json.loads(text)["fields"]
    return {
        each["name"]: each for each in (fields[0]["type"][1]["fields"] if fields[0]["name"] == "before" else fields)
    }


def images_in(data, text):
    value = fastavro.schemaless_reader(io.BytesIO(data[5:]), json.loads(text))
    return [value[side] or {} for side in ("before", "after")] if "op" in value else [value]


def faults_in(their, their_text, our, our_text, is_envelope):
    """Each column that differs, with Debezium's value. Where the schema's text or the bytes differ, there is one."""
    if their_text != our_text:
        theirs, ours = columns_in(their_text), columns_in(our_text)
        names = [name for name in ours if theirs[name] != ours[name]]
        assert names, (their_text, our_text)
        yield from ((name, SCHEMA) for name in names)
    if body_of(their, is_envelope) != body_of(our, is_envelope):
        pairs = zip(images_in(their, their_text), images_in(our, our_text), strict=True)
        faults = [(name, theirs[name]) for theirs, ours in pairs for name in ours if theirs[name] != ours[name]]
        assert faults, (their, our)
        yield from faults


@pytest.mark.parametrize("output", ["envelope", "unwrapped"])
@pytest.mark.parametrize("mode", RUNS)
def test_schemas_and_bytes_equal_debeziums_but_for_its_faults(outputs, mode, output):
    jobs, batches = outputs
    options = options_of(mode)
    if output == "unwrapped":
        options |= {"unwrap": "true"} | {f"unwrap.{key}": value for key, value in UNWRAP.items()}
    theirs, found = defaultdict(list), set()
    for record in jobs[mode].records(output):
        if not record.error:
            theirs[record.topic].append(record)
    tables, schemas = ours_in(only(batches, RUNS[mode], but="9 lives-é" * (mode == "none")), options)
    assert {topic_of(*name) for name in tables} == theirs.keys()
    for (db, table), messages in tables.items():
        for their, our in zip(theirs[topic_of(db, table)], messages, strict=True):
            assert (their.key is None, their.value is None) == (our.key is None, our.value is None)
            for part in filter(our._asdict().get, ("key", "value")):
                data, is_envelope = getattr(our, part), (part, output) == ("value", "envelope")
                assert data[0] == 0
                pair = getattr(their, part), getattr(their, f"{part}_schema"), data, schemas[int.from_bytes(data[1:5])]
                found |= {
                    (f"{db.removeprefix('case_')}.{table}.{name}", what) for name, what in faults_in(*pair, is_envelope)
                }
    assert found == {fault for fault in FAULTS if re.fullmatch(RUNS[mode], f"case_{fault[0].partition('.')[0]}")}


@pytest.mark.parametrize(
    ("mode", "database", "code", "way_on"),
    [
        ("none", "1case-odd", "format.avro_name", "mode=avro"),
        ("avro", "twins", "format.duplicate_field", "avro_unicode"),
    ],
)
def test_a_name_that_avro_cannot_have_is_refused_with_the_mode_that_takes_it(outputs, mode, database, code, way_on):
    with raises(code, way_on):
        ours_in(only(outputs[1], database), options_of(mode))


def test_a_subject_that_debezium_filled_gives_the_same_ids_and_gets_no_version(outputs, gateway):
    jobs, batches = outputs
    subjects = Subjects(RegistrySettings({URL: gateway.url}))
    format = format_for("debezium", {"serializer": "avro", **options_of("avro_unicode")})
    format.schema_id = lambda request: subjects.id_of(
        f"{topic_of(request.db, request.table)}-{'key' if request.is_key else 'value'}", request.schema
    )
    ours = [message for batch in only(batches, RUNS["avro_unicode"]) for message in format.messages(batch)]
    theirs = jobs["avro_unicode"].records("registered")
    ids = [[(each.key and each.key[:5], each.value and each.value[:5]) for each in side] for side in (ours, theirs)]
    assert ids[0] == ids[1] != []
    assert {(request.method, request.registers) for request in gateway.requests} == {("POST", False)}
