"""Whole installations, and each kind of setting that hides data."""

import json
from pathlib import Path

import pytest

from tailrace import testing
from tailrace.migrate import debezium
from tailrace.migrate.migration import Migration
from tailrace.protocol.batch.events import Events
from tailrace.protocol.formats import format_for, split_format
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.settings.sources import gather
from tests.migrate.installations import CANAL, CONNECT, CONNECTOR, UNWRAP, chain, topics
from tests.support.errors import raises

SAMPLES = Path(__file__).with_name("samples")
WORKER = "bootstrap.servers=127.0.0.1:9"
ROUTER = {"type": f"{CONNECT}.RegexRouter", "regex": "(.*)", "replacement": "x.$1"}
REPLACE = {"type": f"{CONNECT}.ReplaceField$Value", "exclude": "card"}


def sample(name):
    return (SAMPLES / name).read_text()


def options_of(text):
    return split_format(text)[1]


def needing_action(left):
    return {key for key, why in left.items() if why[:2].isupper() or "does not know" in why}


def delivered(*rows):
    events = testing.run(testing.configured(Path("tailrace.toml").read_text()), rows)
    return [(row.op, row.after) for row in events]


def test_a_connector_with_avro_masks_and_routers_is_carried_over(migrated, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "s3cret")
    monkeypatch.setenv("KAFKA_PASSWORD", "s3cret&@")
    settings, left = migrated(sample("orders-connector.json"), sample("connect-distributed.properties"))
    assert needing_action(left) == {"transforms.stamp.type"}
    assert "ignores" in left["key.converter.schemas.enable"], "the worker names that converter"
    expected = {
        "serializer": "avro",
        "key.serializer": "json",
        "key.schemas": "false",
        "schema.registry.basic.auth.user.info": "key:s3cret&",
        "include.schema.changes": "true",
        "heartbeat.interval.ms": "10000",
        "boolean.selector": "shop.customers.active",
        "unwrap.delete.handling.mode": "rewrite",
    }
    assert options_of(settings["format"]).items() >= expected.items()
    kafka = options_of(gather({})["to"][0])
    expected = {
        "route.1.topic.replacement": "$1.orders",
        "route.2.regex": r"prod\.shop\.(?<table>.+)",
        "route.2.replacement": "cdc.${table}",
        "topic.creation.compacted.cleanup.policy": "compact",
        "sasl.password": "s3cret&@",
    }
    assert kafka.items() >= expected.items()
    row = testing.insert("shop.orders_7", {"id": 1, "card": "4111", "note": "n" * 300})
    assert delivered(row) == [("insert", {"id": 1, "card": "*" * 12, "note": "n" * 200})]


def test_a_strimzi_resource_with_an_outbox_reads_its_secrets_when_it_runs(migrated, monkeypatch, tmp_path):
    monkeypatch.setenv("DB_HOST", "127.0.0.1")
    monkeypatch.setenv("DATABASE_USER", "c@dc")
    (tmp_path / "password").write_text("s3cret\n")
    settings, left = migrated(sample("strimzi-connector.json").replace("/mnt/mysql", str(tmp_path)))
    assert needing_action(left) == {"key.converter"}, "only the outbox's keys are text"
    assert (gather({})["source"], gather({})["password"]) == (["mysql://c%40dc@127.0.0.1:3306"], "s3cret")
    expected = {"outbox.route.topic.replacement": "${routedByValue}.events"}
    expected |= {"unwrap": "true", "key.serializer": "string"}
    assert options_of(settings["format"]).items() >= expected.items()


def test_debezium_server_keeps_its_transforms_and_an_empty_prefix(migrated, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "s3cret")
    monkeypatch.setenv("KAFKA_BROKERS", "127.0.0.1:9")
    settings, left = migrated(sample("application.properties"))
    assert not needing_action(left)
    assert options_of(settings["format"]).items() >= {"unwrap.add.fields.prefix": "", "schemas": "false"}.items()
    assert options_of(settings["to"][0])["route.1.replacement"] == "people.${name}"
    assert delivered(testing.insert("crm.people", {"id": 1, "pin": "1"})) == [("insert", {"id": 1, "pin": "****"})]


@pytest.mark.parametrize("is_like_confluent", [True, False])
def test_apicurios_converter_is_listed_unless_it_writes_as_confluents_does(migrated, is_like_confluent):
    registry = {"url": "http://127.0.0.1:9/apis/registry/v2", "auto-register": "true", "use-id": "contentId"}
    registry |= {"headers.enabled": "false", "as-confluent": is_like_confluent}
    converter = {f"value.converter.apicurio.registry.{key}": value for key, value in registry.items()}
    converter["value.converter"] = "io.apicurio.registry.utils.converter.AvroConverter"
    settings, left = migrated(CONNECTOR | converter, WORKER)
    assert options_of(settings["format"])["schema.registry.url"] == "http://127.0.0.1:9/apis/ccompat/v7"
    assert ("value.converter" in left) != is_like_confluent


@pytest.mark.parametrize(
    ("given", "key"),
    [
        ({"column.exclude.list": r"a\.b\.\p{IsLatin}"}, "column.exclude.list"),
        ({"column.mask.with.4.chars": "${file:/a:masks}"}, "column.mask.with.4.chars"),
        ({"column.mask.with.four.chars": "a.b.c"}, "column.mask.with.four.chars"),
        ({"%prod.column.exclude.list": "a.b.c"}, "%prod.column.exclude.list"),
        ({"column.exclude.list": "a.b.c", "column.blacklist": "a.b.d"}, "column.blacklist"),
        ({"table.include.list": "${TABLES}"}, "table.include.list"),
        ({"table.exclude.list": "a.[b&&c]"}, "table.exclude.list"),
        ({"skipped.operations": "d,x"}, "skipped.operations"),
        ({"snapshot.select.statement.overrides": "a.b"}, "snapshot.select.statement.overrides"),
        ({"gtid.source.excludes": "abc"}, "gtid.source.excludes"),
        ({"converters": "c", "c.type": "com.example.Tokenizer"}, "converters"),
        ({"post.processors": "p", "p.type": "com.example.Scrub"}, "post.processors"),
        ({"transforms": "t"}, "transforms"),
        (chain(t={"type": "com.example.CipherField$Value", "key": "s3cret"}), "transforms.t.type"),
        (chain(t={"type": "com.example.Cast$Value"}), "transforms.t.type"),
        (chain(t={"type": "io.debezium.transforms.Filter", "condition": "value.op == 'u'"}), "transforms.t.type"),
        (chain(t={"type": f"{CONNECT}.MaskField$Key", "fields": "id"}), "transforms.t.type"),
        (chain(t={"type": f"{CONNECT}.ExtractField$Value", "field": "after"}), "transforms.t.type"),
        (chain(t=REPLACE, u=UNWRAP), "transforms.t.type"),
        (chain(u=UNWRAP, r=ROUTER, t=REPLACE | topics("x.eu.a.b")), "transforms.t.type"),
        (chain(u=UNWRAP, r=REPLACE | {"renames": "a:card"}, t=REPLACE), "transforms.t.type"),
        (chain(u=UNWRAP | {"add.fields": "op"}, t=REPLACE | {"exclude": "__op"}), "transforms.t.type"),
        (chain(u=UNWRAP | {"drop.fields.header.name": "h"}), "transforms.u.drop.fields.header.name"),
        (
            chain(t={"type": f"{CONNECT}.Filter"} | {"predicate": {"type": f"{CONNECT}.predicates.HasHeaderKey"}}),
            "transforms.t.type",
        ),
        (CANAL + "canal.instance.filter.black.field=a.b", "canal.instance.filter.black.field"),
        (CANAL + "canal.instance.filter.black.regex=a.(", "canal.instance.filter.black.regex"),
        ("user=cdc\njavascript=/etc/scrub.js", "javascript"),
        ("user=cdc\nencrypt=data\nsecret_key=s3cret", "encrypt"),
        ("user=cdc\nexclude_columns=/(/", "exclude_columns"),
        ("user=cdc\nfilter=exclude: shop.orders.state = 'draft'", "filter"),
        ("user=cdc\nfilter=exclude: *.*, what", "filter"),
    ],
)
def test_a_setting_that_hides_data_and_is_not_converted_stops_the_migration(migrated, given, key):
    with raises("migrate.not_converted", f" {key}: ") as raised:
        migrated(given if isinstance(given, str) else CONNECTOR | given)
    assert "s3cret" not in str(raised.value)
    assert not Path("tailrace.toml").exists()


def test_a_limit_on_the_snapshot_is_only_listed_if_none_is_taken(migrated):
    _, left = migrated(CONNECTOR | {"snapshot.include.collection.list": "a.b"}, **{"from": "binlog.000001:4"})
    assert list(left) == ["snapshot.include.collection.list"]


def test_the_heartbeats_key_is_text_too_and_stays_whole_without_the_extracted_field(migrated):
    keys = chain(t={"type": f"{CONNECT}.ExtractField$Key", "field": "id"}) | {"key.converter": "StringConverter"}
    settings, left = migrated(CONNECTOR | keys | {"heartbeat.interval.ms": 1000}, WORKER)
    assert (format_for(*split_format(settings["format"])).heartbeat(0).key, left) == (b"Struct{serverName=eu}", {})


def test_a_filter_on_the_heartbeat_topic_turns_heartbeats_off(migrated):
    dropped = chain(t={"type": f"{CONNECT}.Filter"} | topics("__debezium-heartbeat.*"))
    settings, left = migrated(CONNECTOR | dropped | {"heartbeat.interval.ms": 1000}, WORKER)
    assert "heartbeat" not in settings["format"]
    assert not left


def test_canals_filters_of_columns_and_operations_become_handlers(migrated):
    filters = {"field": "a.kept:id/Name", "black.field": "a.kept:name,a.other:card/gone", "dml.delete": "true"}
    assert not migrated(CANAL + "".join(f"canal.instance.filter.{key}={value}\n" for key, value in filters.items()))[1]
    row = {"id": 1, "name": "n", "card": "c"}
    rows = testing.insert("a.kept", row), testing.insert("a.other", row), testing.delete("a.other", row)
    assert delivered(*rows) == [("insert", {"id": 1, "name": "n"})] * 2


@pytest.mark.parametrize(
    ("given", "partitions"),
    [
        ("user=cdc\nproducer=kafka", "producer_partition_by=database&partition_hash=maxwell"),
        ("user=cdc\nproducer=kafka\nkafka_partition_by=table", "producer_partition_by=table&partition_hash=maxwell"),
        ("user=cdc\nproducer=kafka\nkafka_partition_hash=murmur3", None),
        ("user=cdc\nproducer=kafka\nproducer_partition_by=column", None),
        (CANAL + "canal.mq.partitionHash=.*\\\\..*:$pk$\ncanal.mq.partitionsNum=3", "primary_key&partition_hash=canal"),
        (CANAL + "canal.mq.partitionHash=a.b:name\ncanal.mq.partitionsNum=3", None),
    ],
)
def test_partitions_are_kept_or_listed(migrated, given, partitions):
    mode = "canal.serverMode=kafka\n" * given.startswith("canal")
    settings, left = migrated(given, f"{mode}kafka.bootstrap.servers=127.0.0.1:9")
    assert bool(needing_action(left)) == (partitions is None) == ("partition_hash" not in settings["format"])
    assert settings["format"].endswith(partitions or "")


def test_every_setting_of_debeziums_connector_is_known():
    """The file lists the names in MySqlConnectorConfig.ALL_FIELDS of Debezium 3.6."""
    old = Migration("Debezium", "old", [dict.fromkeys(sample("connector-settings.txt").split(), "1") | CONNECTOR])
    debezium.convert(old)
    assert [key for key, why in old.unmigrated().items() if "does not know" in why] == []


OLD = {key: value for key, value in CONNECTOR.items() if key != "topic.prefix"} | {"database.server.name": "eu"}


def test_debezium_1_keeps_its_defaults_and_its_added_fields(migrated):
    settings, left = migrated(OLD | chain(u=UNWRAP | {"add.source.fields": "table, ts_ms"}), WORKER)
    rows = testing.insert("a.b", {"id": 1}), testing.delete("a.b", {"id": 1})
    format = format_for(*split_format(settings["format"].replace("schemas=true", "schemas=false")))
    (message,) = format.messages(StoredBatch(1, None, Events(rows).to_batch()))
    assert list(json.loads(message.value)) == ["id", "__table", "__ts_ms"]
    assert (message.headers, left) == ((), {})


@pytest.mark.parametrize(
    ("rows", "stream", "mode"), [(False, True, "never"), (True, False, "only"), (True, True, None)]
)
def test_a_snapshot_mode_that_other_settings_define_is_converted(migrated, rows, stream, mode):
    given = {"snapshot.data": rows, "start.stream": stream}
    given = {f"snapshot.mode.configuration.based.{key}": value for key, value in given.items()}
    settings, left = migrated(CONNECTOR | given | {"snapshot.mode": "configuration_based"})
    assert (settings.get("snapshot"), left) == (mode, {})


def test_the_tls_settings_of_the_history_count_if_its_brokers_are_used(migrated):
    given = {"security.protocol": "SSL", "ssl.keystore.location": "a.jks", "ssl.endpoint.identification.algorithm": ""}
    history = {f"database.history.producer.{key}": value for key, value in given.items()}
    settings, left = migrated(OLD | history | {"database.history.kafka.bootstrap.servers": "127.0.0.1:9"})
    assert options_of(settings["to"][0])["ssl.endpoint.identification.algorithm"] == "none"
    assert "PEM" in left["database.history.producer.ssl.keystore.location"]


def test_two_connectors_are_not_merged(migrated):
    with raises("migrate.not_one_connector", "old-0 and old-1"):
        migrated(CONNECTOR, CONNECTOR | {"table.include.list": "a.b"})


@pytest.mark.parametrize(
    ("keys", "is_exposed"),
    [
        (chain(t={"type": f"{CONNECT}.ExtractField$Key", "field": "id"}), True),
        (chain(t={"type": f"{CONNECT}.ValueToKey", "fields": "id"}), False),
        ({"message.key.columns": r"a.\p{L}+:id"}, False),
    ],
)
def test_a_key_shows_a_hidden_column_only_if_debeziums_did(migrated, keys, is_exposed):
    settings, _ = migrated(CONNECTOR | keys | {"column.exclude.list": ".*email"})
    assert ("expose-keys" in settings["handler"][0]) == is_exposed
