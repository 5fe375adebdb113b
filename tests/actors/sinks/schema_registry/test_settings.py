"""What needs no registry: the options, and what is remembered of DDL."""

import pytest

from tailrace.actors.sinks.schema_registry.recent_ddl import RecentDdl
from tailrace.actors.sinks.schema_registry.settings import TOKEN, URL, USER_INFO, RegistrySettings
from tailrace.protocol.batch.format import Batch, Op, Summary
from tailrace.protocol.batch.records import DdlRecord, pack_records
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import SchemaRequest
from tests.actors.sinks.batches import sink_at
from tests.protocol.payloads import ORDERS, order, payload, rows
from tests.support.errors import raises

AVRO = "format=debezium&serializer=avro"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({URL: ""}, URL),
        *(({URL: url}, URL) for url in ("s3cret:8081", "ftp://u:s3cret@r", "http://u:s3cret", "http://r?s3cret=1")),
        *(({URL: url}, URL) for url in ("http://u:s3?cret@r", "http://r,s3cret", "http://r/\ns3cret", "http://r/a,b")),
        ({URL: "http://u:s3cret@r", TOKEN: "t"}, TOKEN),
        ({USER_INFO: "s3cret"}, USER_INFO),
        ({USER_INFO: "u:s3cret", f"{TOKEN}-file": "f"}, TOKEN),
        ({TOKEN: "s3cret\nx: y"}, TOKEN),
        ({f"{TOKEN}-file": "/no/such/file"}, TOKEN),
        ({"schema.registry.ssl-ca": "f"}, "ssl-ca"),
        *(
            ({URL: "https://r", f"schema.registry.ssl-{kind}": __file__}, f"ssl-{kind}")
            for kind in ("ca", "cert", "key")
        ),
        ({"auto.register.schemas": "never"}, "auto.register.schemas"),
        ({"key.subject.name.strategy": "com.example.Mine"}, "key.subject.name.strategy"),
    ],
)
def test_a_wrong_option_is_refused_by_name_without_its_secret(options, name):
    with pytest.raises(UsageError) as caught:
        RegistrySettings({URL: "http://r"} | options)
    assert (caught.value.code.partition(".")[2], name in caught.value.message) == ("invalid_option", True)
    assert "s3" not in str(caught.value)


@pytest.mark.parametrize(
    ("strategy", "subject"),
    [
        ("TopicNameStrategy", "{t}-value"),
        ("io.confluent.kafka.serializers.subject.RecordNameStrategy", "a.Envelope"),
        ("TopicRecordNameStrategy", "{t}-a.Envelope"),
    ],
)
def test_keys_and_values_each_have_their_strategy(strategy, subject):
    settings = RegistrySettings({URL: "http://r", "value.subject.name.strategy": strategy})
    value = SchemaRequest("db", "table", None, is_key=False, record_name="a.Envelope", schema="")
    assert [settings.subject(each, "{t}") for each in (value, value._replace(is_key=True))] == [subject, "{t}-key"]


@pytest.mark.parametrize(
    "destination", ["-?", "file:out.jsonl?", "http://127.0.0.1:1#", "tests.actors.sinks.test_registry:Discard?"]
)
def test_a_destination_that_takes_lines_refuses_avro(destination, tmp_path):
    with raises("format.not_json", "serializer=json", kind=UsageError):
        sink_at(f"{destination}{AVRO}", tmp_path)


@pytest.mark.parametrize("destination", ["redis://127.0.0.1:1", "kafka://127.0.0.1:1"])
def test_avro_needs_a_registry_and_a_registry_needs_avro(destination, tmp_path, caplog):
    with raises("destination.invalid_option", URL, kind=UsageError):
        sink_at(f"{destination}?{AVRO}", tmp_path)
    sink_at(f"{destination}?format=debezium&{URL}=http://r", tmp_path)
    assert URL in caplog.text


def batch(*records):
    parts = [payload([ORDERS])]
    for each in records:
        if each is None:
            parts.append(payload([ORDERS], rows(Op.INSERT, None, order(1))).removeprefix(parts[0]))
        else:
            parts.append(pack_records(DdlRecord("tx", 1, "binlog.000001", 4, 1, 0, "ddl", "shop", "orders", each)))
    summary = Summary(ddl=sum(map(bool, records)), tables=[ORDERS[:2]] * (None in records))
    return Batch(b"".join(parts), summary)


def remembered(*batches):
    recent = RecentDdl()
    for each in batches:
        recent = RecentDdl.unpack(recent.after(each, is_accepted=True).pack())
    return [statement.sql for statement in recent.of("shop", "orders")]


def test_ddl_is_remembered_until_a_row_of_its_table_follows():
    assert remembered(batch("a", None, "b"), batch(), batch("c")) == ["b", "c"]
    assert remembered(batch("a"), batch(None)) == []
    assert remembered(batch(*map(str, range(99)))) == list(map(str, range(79, 99)))


def test_remembered_ddl_has_no_quoted_text():
    sql = "/* it's me */ ALTER TABLE `o'x`\n  ADD a TEXT DEFAULT 'p\\'w' /*!80000 INVISIBLE */, CONNECTION \"u:p\""
    assert remembered(batch(sql)) == [
        "ALTER TABLE `o'x` ADD a TEXT DEFAULT '...' /*!80000 INVISIBLE */, CONNECTION '...'"
    ]
    sql = "ALTER TABLE t -- Bob's\n ADD a TEXT DEFAULT 'private', # it's\n ADD `b#` INT DEFAULT --1 COMMENT '# private'"
    assert remembered(batch(sql)) == ["ALTER TABLE t ADD a TEXT DEFAULT '...', ADD `b#` INT DEFAULT --1 COMMENT '...'"]
