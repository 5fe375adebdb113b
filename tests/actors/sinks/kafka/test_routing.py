"""Topics, keys and the names of schemas, beside real Debezium with Kafka Connect's transforms. No broker is needed."""

import json
from contextlib import closing
from itertools import count

import pytest

from tailrace.actors.sinks.kafka.settings import KafkaSettings, KafkaUrl
from tailrace.protocol.batch.format import Op
from tailrace.protocol.formats import format_for
from tests.protocol.formats.stored import stored_by
from tests.protocol.formats.test_debezium import stored
from tests.protocol.payloads import ORDERS, order, payload, rows
from tests.support import cluster, debezium, servers
from tests.support.errors import raises

TABLES = ("log_1", "log_22", "Order$x", "a.b c", "注文é_ж")
REWRITES = [
    (r"([^.]+)\.([^.]+)\.([^.]+)", "$3"),
    (r"(?<all>tailrace\.(?<db>\p{Lower}+))\Q.log_\E(\d{1,2})\z", r"${db}\-$3.${all}"),
    (r"(?i)TAILRACE\.(.*?)", "new.$1"),
    (r"tailrace\.shop\.log_2|.*", "$0_x"),
    (r"(.*)\.(?:(log)|Order)_(\w)\3?", "$2$10$3"),
    (r"^[\w&]++\.(?!other)(?>shop)\.[]\p{Alpha}-]+(?<=g)_(?<n>.)\k<n>$", "twice"),
    (r"log", "partial"),
]
SHARDS = {"topic.regex": r"(.*)\.log_\d+", "topic.replacement": "$1.all-logs"}
NAMED = {"key.field.name": "shard", "key.field.regex": r".*_(\d)", "key.field.replacement": "é$1"}
EVERY = {"topic.regex": "(.*)", "topic.replacement": "$1_2", "key.field.name": "origin"}
AVRO_NAMES = {"schema.name.adjustment.mode": "avro"}
UNWRAP = {"delete.tombstone.handling.mode": "rewrite"}
CHAINS = {f"regex{at}": [{"regex": regex, "replacement": new}] for at, (regex, new) in enumerate(REWRITES)} | {
    "shards": [SHARDS],
    "every": [{"topic.regex": r"(tailrace__(?:transaction|shop__log.*))", "topic.replacement": "all.$1"} | AVRO_NAMES],
    "named": [SHARDS | NAMED | AVRO_NAMES],
    "not unique": [SHARDS | {"key.enforce.uniqueness": "false", "schema.name.adjustment.mode": "avro_unicode"}],
    "mixed": [
        {"regex": "tailrace(.*)", "replacement": "eu$1"},
        SHARDS,
        EVERY,
        {"regex": "eu.(.*)", "replacement": "$1"},
    ],
    "predicates": [
        EVERY | {"predicate": ".*log.*"},
        {"regex": ".*", "replacement": "rest", "predicate": ".*2", "negate": "true"},
    ],
    "before unwrap": [SHARDS | AVRO_NAMES, UNWRAP],
    "after unwrap": [UNWRAP, SHARDS | AVRO_NAMES],
}
CONNECTORS = {
    "plain": AVRO_NAMES,
    "delimited": {"topic.delimiter": "__", "provide.transaction.metadata": "true"},
    "unicode": {"topic.naming.strategy": "io.debezium.schema.DefaultUnicodeTopicNamingStrategy"},
}
ENCODINGS = {
    "bare": (debezium.JSON, {}),
    "schemas": (debezium.JSON_SCHEMAS, {"schemas": "true"}),
    "avro": (debezium.AVRO, {"serializer": "avro"}),
}
CASES = [
    *(("plain", chain, "schemas") for chain in CHAINS),
    *(("plain", chain, encoding) for chain in ("named", "before unwrap") for encoding in ("bare", "avro")),
    *((connector, "regex6", "schemas") for connector in ("delimited", "unicode")),
    ("delimited", "every", "schemas"),
]


def transforms_of(chain):
    properties, predicates = {"transforms": ",".join(f"t{at}" for at in range(len(chain)))}, []
    for at, step in enumerate(chain):
        kind = "org.apache.kafka.connect.transforms.RegexRouter"
        if "regex" not in step:
            kind = f"io.debezium.transforms.{'ExtractNewRecordState' if step is UNWRAP else 'ByLogicalTableRouter'}"
        properties |= {f"transforms.t{at}.{key}": value for key, value in (step | {"type": kind}).items()}
        if "predicate" in step:
            predicates.append(name := f"p{at}")
            properties[f"predicates.{name}.type"] = "org.apache.kafka.connect.transforms.predicates.TopicNameMatches"
            properties |= {f"predicates.{name}.pattern": step["predicate"], f"transforms.t{at}.predicate": name}
    return properties | ({"predicates": ",".join(predicates)} if predicates else {})


def routed(chain, options):
    """The format and the topic names, as the Kafka sink sets them up."""
    routes = {}
    for number, step in enumerate(chain, 1):
        if step is UNWRAP:
            options = options | {"unwrap": "true"} | {f"unwrap.{key}": value for key, value in step.items()}
        else:
            step = step | ({"after.unwrap": "true"} if "unwrap" in options else {})
            routes |= {f"route.{number}.{key}": value for key, value in step.items()}
    format = format_for("debezium", options)
    names = KafkaSettings(KafkaUrl.parse("kafka://127.0.0.1"), routes, format.topic, ()).names
    names.attach(format)
    return format, names


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """Debezium's job for each of `CONNECTORS`, and our batches of the same changes."""
    folder = tmp_path_factory.mktemp("routing")
    with (
        servers.own(full=True) as server,
        closing(server.database("shop")) as db,
        closing(cluster.Tailrace(folder)) as tailrace,
    ):
        for table in (*TABLES, debezium.MARKER):
            db.sql(f"CREATE TABLE `{table}` (id INT, code VARCHAR(9), PRIMARY KEY (id, code))")
        db.sql("CREATE TABLE log_3 (id INT)", "FLUSH BINARY LOGS")
        since = server.position()
        for table in (*TABLES, "log_3"):
            db.sql(f"INSERT `{table}` VALUES (1{', 7' * (table in TABLES)})", f"UPDATE `{table}` SET id = 2")
        db.sql(f"INSERT {debezium.MARKER} VALUES (1, '')")
        jobs = {
            name: debezium.Job(server, "shop", folder / name, since, properties=it) for name, it in CONNECTORS.items()
        }
        jobs["unicode"].properties = CONNECTORS["unicode"] | {"driver-marker": "zz_u005fend"}
        for connector, chain, encoding in CASES:
            jobs[connector].outputs[f"{chain} {encoding}"] = transforms_of(CHAINS[chain]) | ENCODINGS[encoding][0]
        debezium.run(*jobs.values())
        tables = f"shop.*,!shop.{debezium.MARKER}"
        return jobs, stored_by(tailrace, "streamed", server.url, "--tables", tables, "--from", since)


def value_schema(value):
    return value and json.loads(value).get("schema")


@pytest.mark.peer
@pytest.mark.parametrize(("connector", "chain", "encoding"), CASES)
def test_topics_keys_and_schemas_are_debeziums(played, connector, chain, encoding):
    jobs, batches = played
    strategy = {"topic.naming.strategy": "debezium_unicode" if connector == "unicode" else "debezium"}
    format, names = routed(CHAINS[chain], CONNECTORS[connector] | strategy | ENCODINGS[encoding][1])
    schemas, ids = {}, count()

    def register(request):
        schemas[(number := next(ids)).to_bytes(5)] = json.loads(request.schema)
        return number

    format.schema_id = register
    ours = [message for batch in batches for message in format.messages(batch)]
    theirs = jobs[connector].records(f"{chain} {encoding}")
    if "provide.transaction.metadata" in CONNECTORS[connector]:
        theirs.pop()  # The start of the marker's transaction.
    assert len(ours) > 2 * len(TABLES)
    for message, record in zip(ours, theirs, strict=True):
        assert (names.topic(message.db, message.table, message.topic), None) == (record.topic, record.error)
        assert set(message.headers) == {each for each in record.headers if "context" not in each[0]}
        if encoding != "avro":
            assert (message.key, value_schema(message.value)) == (record.key, value_schema(record.value))
            continue
        assert (message.key and message.key[5:]) == (record.key and record.key[5:])
        for data, schema in ((message.key, record.key_schema), (message.value, record.value_schema)):
            assert (data and schemas[data[:5]]) == (schema and json.loads(schema))


def test_a_router_that_would_repeat_a_field_of_the_key_is_an_error():
    format, _ = routed([EVERY | {"key.field.name": "id"}], {})
    with raises("format.duplicate_field", "key.field.name"):
        format.messages(stored(payload([ORDERS], rows(Op.INSERT, None, order(1)))))
