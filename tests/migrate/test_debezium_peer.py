"""What `migrate` writes for a connector gives the messages that real Debezium gives with the same settings."""

import json
from contextlib import chdir, closing
from pathlib import Path

import pytest

from tailrace import testing
from tailrace.actors.sinks.registry import sink_for
from tailrace.cli.commands import Arguments
from tailrace.cli.commands.migrate import migrate
from tailrace.protocol.batch.events import Events
from tailrace.settings.pipeline import config_of
from tailrace.settings.sources import gather
from tests.migrate.installations import CONNECT, UNWRAP, chain, topics
from tests.protocol.formats.stored import stored_by
from tests.support import cluster, debezium, servers

pytestmark = [pytest.mark.peer, pytest.mark.slow]

TYPES = {
    "c": ("CHAR(4)", "'ab'"),
    "v": ("VARCHAR(200) NOT NULL DEFAULT 'none'", "'gr\\0ö😀ße 快递'"),
    "s": ("VARCHAR(10) CHARSET latin1", "'größer'"),
    "tt": ("TINYTEXT", "'tiny text'"),
    "t": ("TEXT", "''"),
    "lt": ("LONGTEXT", "REPEAT('é', 40000)"),
    "e": ("ENUM('pending','done')", "'pending'"),
    "m": ("SET('alpha','beta','gamma','delta')", "'alpha,gamma'"),
    "j": ("JSON", """'{"a": [1, "x"], "bb": null}'"""),
    "b": ("BLOB", "'0123456789'"),
    "vb": ("VARBINARY(20)", "'0123456789'"),
    "i": ("INT", "123456789"),
    "f": ("DOUBLE", "1.5"),
    "n": ("DECIMAL(12,2)", "1234567.89"),
    "d": ("DATE", "'2026-03-01'"),
    "dt": ("DATETIME(3)", "'2026-03-01 09:30:00.120'"),
}
TABLES = ("masked", "hashed", "hashed2", "cut", "first", "Mixed", "odd$name", "plain")
KEYED = ("keyed", "rekeyed")
"""Their columns `id` and `s` are the primary key."""
ALL_BUT_ID = "(?!id$).*"
MASKS = {
    "column.mask.with.5.chars": rf"shop\.masked\.{ALL_BUT_ID},shop.first.(s|t|lt),shop.(re)?keyed.[sv]",
    "column.mask.hash.SHA-256.with.salt.pépper.1": rf"shop\.hashed\.{ALL_BUT_ID}",
    "column.mask.hash.v2.SHA3-512.with.salt.CzQMA0cB5K": rf"shop\.hashed2\.{ALL_BUT_ID}",
    "column.mask.hash.v2.MD5.with.salt.x": "shop.first.(v|lt), SHOP.MIXED.V",
    "column.truncate.to.6.chars": r"shop\.cut\..*,shop.first.t+",
    "column.exclude.list": r".*\.vb,shop\.mixed\.[a-e]{1\,2}",
    "message.key.columns": "shop.odd.name:s,id,n,d,f;shop.rekeyed:v,i,id",
    "table.exclude.list": r"shop\.PLAI[n-o]",
    "tombstones.on.delete": "true",
}
LISTS = {
    "column.include.list": r"shop\.(cut|first)\..*,.*\.(id|v|s|i|f|n|d|dt|e|m)",
    "column.mask.with.2.chars": "shop.hashed.[sie],shop.keyed.s",
    "column.propagate.source.type": "shop.(cut|hashed).*",
    "column.truncate.to.4.chars": "shop.cut.v?b",
    "binary.handling.mode": "hex",
    "table.exclude.list": "shop.rekeyed",
    "tombstones.on.delete": "true",
}
CHANGED = {"column.include.list": r"shop\.(?!plain).*\.s", "skip.messages.without.change": "true"}
STREAM = MASKS | {"column.exclude.list": MASKS["column.exclude.list"] + ",shop.keyed.id,shop.rekeyed.i"}
"""In a snapshot, Debezium does not read an excluded column, and so writes a wrong key."""
JOBS = {"stream": STREAM, "snapshot": MASKS, "lists": LISTS, "changed": CHANGED | {"tombstones.on.delete": "true"}}
ROUTER = {"type": f"{CONNECT}.RegexRouter", "regex": r"([^.]+)\.([^.]+)\.(?<table>.+)", "replacement": "cdc-${table}"}
REWRITE = UNWRAP | {"delete.tombstone.handling.mode": "rewrite", "add.fields": "op,table", "add.fields.prefix": ""}
EXTRACT = {"type": f"{CONNECT}.ExtractField$Key", "field": "id"}
STRING = "org.apache.kafka.connect.storage.StringConverter"
OUTPUTS = {
    "envelope": {},
    "routed": chain(unwrap=REWRITE, route=ROUTER | topics(r".*\.cut", negate=True)),
    "text keys": {"key.converter": STRING},
    "bare keys": chain(key=EXTRACT),
    "other keys": chain(
        unwrap=REWRITE, copy={"type": f"{CONNECT}.ValueToKey", "fields": "v,id"}, key=EXTRACT | {"field": "v"}
    )
    | {"key.converter": STRING},
    "replaced": chain(
        unwrap=REWRITE | {"delete.tombstone.handling.mode": "rewrite-with-tombstone"},
        tombstones={"type": f"{CONNECT}.Filter", "predicate": {"type": f"{CONNECT}.predicates.RecordIsTombstone"}},
        drop={"type": f"{CONNECT}.ReplaceField$Value", "exclude": "s,I"} | topics(r"tailrace\.shop\.(cut|odd_name)"),
        bare={"type": f"{CONNECT}.ReplaceField$Value", "exclude": "id"} | topics(r".*\.(keyed|plain)"),
        keep={"type": f"{CONNECT}.ReplaceField$Value", "include": "id,v,op,table,__deleted"} | topics(r".*\.masked"),
        zero={"type": f"{CONNECT}.MaskField$Value", "fields": "v,i,f,d,dt,e,m"} | topics(".*first"),
        text={"type": f"{CONNECT}.MaskField$Value", "fields": "v,i", "replacement": "77"} | topics(".*Mixed"),
        tables={"type": f"{CONNECT}.Filter"} | topics(r"tailrace.shop.hashed\d"),
    ),
}
CONVERTERS = debezium.JSON_SCHEMAS | {"value.converter.replace.null.with.default": "false"}
AVRO = debezium.AVRO | chain(unwrap=REWRITE, key=EXTRACT)


def write(db):
    for table in KEYED:
        db.sql(
            f"INSERT INTO {table} (id, s, i) VALUES (1, 'one', 10), (2, 'two', 20), (3, 'three', 30)",
            f"UPDATE {table} SET f = 1 WHERE id = 1",
            f"DELETE FROM {table} WHERE id = 3",
        )
    db.sql("UPDATE rekeyed SET s = 'x', id = 4 WHERE id = 1", "UPDATE rekeyed SET v = 'other' WHERE id = 2")
    for table in TABLES:
        db.sql(
            f"INSERT INTO `{table}` VALUES (1, {', '.join(value for _, value in TYPES.values())})",
            f"INSERT INTO `{table}` (id) VALUES (2), (3)",
            f"UPDATE `{table}` SET s = 'x', m = '' WHERE id = 2",
            f"DELETE FROM `{table}` WHERE id = 3",
        )
    db.sql(f"INSERT INTO {debezium.MARKER} VALUES (1)")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Each job of Debezium, with our batches of the same rows before any handler."""
    folder = tmp_path_factory.mktemp("migrated")
    with servers.own("mysql84") as server, closing(cluster.Tailrace(folder)) as tailrace:
        with closing(server.database("shop")) as db:
            columns = ", ".join(f"{name} {kind}" for name, (kind, _) in TYPES.items())
            db.sql(*(f"CREATE TABLE `{table}` (id INT PRIMARY KEY, {columns})" for table in TABLES))
            db.sql(*(f"CREATE TABLE {table} (id INT, {columns}, PRIMARY KEY (s, id))" for table in KEYED))
            db.sql(f"CREATE TABLE {debezium.MARKER} (id INT PRIMARY KEY)", "FLUSH BINARY LOGS")
            since = server.position()
            write(db)
        outputs = {name: CONVERTERS | each for name, each in OUTPUTS.items()} | {"avro": AVRO}
        jobs = {
            name: debezium.Job(
                server, "shop", folder / name, None if name == "snapshot" else since, properties=each, outputs=outputs
            )
            for name, each in JOBS.items()
        }
        debezium.run(*jobs.values())
        tables = server.url, "--tables", f"shop.*,!shop.{debezium.MARKER}"
        streamed = stored_by(tailrace, "streamed", *tables, "--from", since)
        copied = stored_by(tailrace, "copied", *tables, "--snapshot", "only")
        yield {name: (job, copied if name == "snapshot" else streamed) for name, job in jobs.items()}


def migrated(job, output, folder, **more):
    """Write tailrace.toml for a job's connector with the transforms and converters of one output."""
    settings = {key: value for key, value in job.settings(0).items() if not key.startswith("driver-")}
    (folder / "connector.json").write_text(json.dumps(settings | job.outputs[output] | more))
    with chdir(folder):
        migrate(Arguments({"file": ["connector.json"], "output": None, "from": job.since, "force": False}))


def sent(job, output, batches):
    """Yield what the migrated Kafka destination would send: topic, key, value, and the Avro schemas of both."""
    registry = {f"{side}.converter.schema.registry.url": "http://127.0.0.1:9" for side in ("key", "value")}
    migrated(job, output, Path.cwd(), **{"bootstrap.servers": "127.0.0.1:9"}, **registry)
    config = config_of(gather({}))
    sink, schemas = sink_for(config.to[0], config), []
    sink._format.schema_id = lambda request: schemas.append(request.schema) or len(schemas) - 1
    captured = f'[[handler]]\nuse = "keep-tables"\ntables = {json.dumps(config.tables)}\n'
    handlers = testing.configured(captured) + testing.configured(Path("tailrace.toml").read_text())
    for stored in batches:
        kept = testing.run(handlers, Events.from_batch(stored.batch)).to_batch()
        for each in sink._format.messages(stored._replace(batch=kept)):
            used = [schemas[int.from_bytes(data[1:5])] for data in (each.key, each.value) if schemas]
            yield sink._settings.names.topic(each.db, each.table, each.topic), each.key, each.value, *used


def comparable(topic, key, value):
    """A message without the parts that tell when and where its change was read."""
    value = value and json.loads(value)
    for name in ("source", "ts_ms", "ts_us", "ts_ns") if value else ():
        value["payload"].pop(name, None)
    return topic, key, value


def by_topic(messages):
    return sorted((comparable(*each) for each in messages), key=lambda each: each[0])


@pytest.mark.parametrize(
    ("name", "output"),
    [
        *(("stream", "envelope"), ("stream", "text keys"), ("snapshot", "routed"), ("changed", "envelope")),
        *(("lists", each) for each in OUTPUTS),
    ],
)
def test_topics_keys_values_and_schemas_equal_debeziums(recorded, tmp_path, monkeypatch, name, output):
    job, batches = recorded[name]
    monkeypatch.chdir(tmp_path)
    ours = [each[:3] for each in sent(job, output, batches)]
    records = job.records(output)
    assert [each.error for each in records if each.error] == []
    theirs, ours = by_topic(each[:3] for each in records), by_topic(ours)
    assert len(theirs) > 10
    for their, our in zip(theirs, ours, strict=True):
        assert our == their


def test_masked_rows_have_the_same_avro_schemas_and_bytes(recorded, tmp_path, monkeypatch):
    job, batches = recorded["lists"]
    monkeypatch.chdir(tmp_path)
    theirs = [(each.topic, each.key, each.value, each.key_schema, each.value_schema) for each in job.records("avro")]
    assert len(theirs) > 10
    for their, our in zip(theirs, sent(job, "avro", batches), strict=True):
        assert (our[0], our[1][5:], our[2][5:]) == (their[0], their[1][5:], their[2][5:])
        assert list(map(json.loads, our[3:])) == list(map(json.loads, their[3:]))


def test_the_written_file_runs(recorded, tailrace):
    job, _ = recorded["stream"]
    migrated(job, "envelope", tailrace.folder)
    lines = tailrace("run", "--until-end").stdout.splitlines()
    ours = [comparable("", None, line)[2] for line in lines if f'"{debezium.MARKER}"' not in line]
    assert ours == [comparable("", None, each.value)[2] for each in job.records("envelope") if each.value]
