import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.kafka.creation import TopicCreation
from tailrace.actors.sinks.kafka.names import TopicNames, is_legal
from tailrace.actors.sinks.kafka.settings import KafkaSettings, KafkaUrl
from tailrace.actors.sinks.registry import cursor_of, sink_for
from tailrace.actors.store.location import locate
from tailrace.protocol.errors import UsageError
from tests.support.errors import raises


def client_of(url):
    parsed = KafkaUrl.parse(url)
    return KafkaSettings(parsed, parsed.options, "t", ()).client


def test_a_cursor_is_named_by_its_brokers_in_any_order_and_its_name_alone():
    urls = ("kafka://b,A:9092", "KAFKA://u:p@ss/w@a,b:9092/tailrace?sasl.mechanism=PLAIN&topic=x")
    assert {cursor_of(url, locate(".")) for url in urls} == {"kafka://a:9092,b:9092/tailrace"}
    assert cursor_of("kafka://[::1]:1/shop", locate(".")) == "kafka://[::1]:1/shop"


@pytest.mark.parametrize(
    ("rest", "code", "name"),
    [
        ("", "destination.invalid_url", "kafka://HOST"),
        ("127.0.0.1:0", "destination.invalid_url", "kafka://HOST"),
        ("u:s3cret", "destination.invalid_url", "kafka://HOST"),
        ("u:1?s3cret=1@127.0.0.1", "destination.invalid_url", "%3F"),
        ("127.0.0.1/a/b", "destination.invalid_url", "NAME"),
        ("u:s3cret@127.0.0.1?sasl.password=s3cret", "destination.invalid_option", "sasl.password"),
        ("127.0.0.1?acks=1", "destination.invalid_option", "acks"),
        ("127.0.0.1?topic.request.required.acks=0", "destination.invalid_option", "request.required.acks"),
        ("127.0.0.1?enable.idempotence=false", "destination.invalid_option", "enable.idempotence"),
        ("127.0.0.1?partitioner=random", "destination.invalid_option", "partitioner"),
        ("127.0.0.1?transactional.id=x", "destination.invalid_option", "cursor-topic"),
        ("127.0.0.1?test.mock.num.brokers=1", "destination.invalid_option", "test.mock.num.brokers"),
        ("127.0.0.1?isolation.level=read_uncommitted", "destination.invalid_option", "isolation.level"),
        ("127.0.0.1?error_cb=x", "destination.invalid_option", "error_cb"),
        ("127.0.0.1?batch.size=1MB", "destination.invalid_option", "batch.size"),
        ("127.0.0.1?partitions=0", "destination.invalid_option", "partitions"),
        ("127.0.0.1?takeover=yes", "destination.invalid_option", "takeover"),
        ("127.0.0.1?topic=", "destination.invalid_option", "topic"),
        ("127.0.0.1?topic={schema}", "destination.invalid_option", "{schema}"),
        ("127.0.0.1?topics=shop.t", "destination.invalid_option", "TABLE:TOPIC"),
        ("127.0.0.1?route.regex=a", "destination.invalid_option", "route.1.regex"),
        ("127.0.0.1?route.1.regex=a", "destination.invalid_option", "route.1.replacement"),
        ("127.0.0.1?route.1.regex=(&route.1.replacement=a", "destination.invalid_option", "route.1.regex"),
        ("127.0.0.1?route.1.regex=a&route.1.replacement=$1", "destination.invalid_option", "$1"),
        ("127.0.0.1?route.1.regex=a&route.1.key.field.name=a", "destination.unknown_option", "key.field.name"),
        ("127.0.0.1?route.1.regex=a&route.1.replacement=b&route.1.negate=true", "destination.invalid_option", "pred"),
        ("127.0.0.1?route.1.topic.regex=a&route.1.topic.replacement=b", "destination.invalid_option", "=debezium"),
        ("127.0.0.1?topic.creation.big.partitions=9", "destination.invalid_option", "topic.creation.groups"),
        ("127.0.0.1?topic.creation.default.partitions=0", "destination.invalid_option", "default.partitions"),
        ("127.0.0.1?topic.creation.groups=g&topic.creation.g.include=[", "destination.invalid_option", "g.include"),
        ("127.0.0.1?cursor-topic=a b", "destination.invalid_option", "cursor-topic"),
        ("127.0.0.1?client.id=%00", "destination.invalid_option", "NUL"),
        ("127.0.0.1?config=/nowhere", "destination.invalid_option", "/nowhere"),
        ("127.0.0.1?linger.mss=1", "kafka.invalid_setting", "linger.mss"),
        ("127.0.0.1?sasl.password=a1&s3cret=b", "kafka.invalid_setting", "No such configuration property"),
        ("127.0.0.1?sasl.password=s3cret&compression.type=s3cret", "kafka.invalid_setting", "compression."),
        ("127.0.0.1?max.in.flight=6", "kafka.invalid_setting", "max.in.flight"),
    ],
)
def test_a_wrong_url_is_refused_before_any_connection_and_without_its_secrets(rest, code, name):
    with raises(code, name, kind=UsageError) as caught:
        sink_for(f"kafka://{rest}", PipelineConfig(["binlog"])).check()
    assert "s3cret" not in str(caught.value)


def test_a_password_travels_under_tls_unless_the_user_says_otherwise():
    assert client_of("kafka://u:p@h")["security.protocol"] == "SASL_SSL"
    assert client_of("kafka://u:p@h?security.protocol=SASL_PLAINTEXT")["security.protocol"] == "SASL_PLAINTEXT"
    assert "security.protocol" not in client_of("kafka://h")


def test_the_url_overrides_the_file_and_a_bad_line_is_not_shown(tmp_path):
    path = tmp_path / "kafka.properties"
    path.write_text("linger.ms=1\r\n\n# note\nsasl.password = a=b#c\n")
    client = client_of(f"kafka://h?config={path}&linger.ms=2")
    assert (client["linger.ms"], client["sasl.password"]) == ("2", "a=b#c")
    path.write_text("linger.ms=1\ns3cret\n")
    with raises("destination.invalid_option", "line 2") as caught:
        client_of(f"kafka://h?config={path}")
    assert "s3cret" not in str(caught.value)


def test_different_tables_get_different_legal_topics():
    tables = ["a_b", "a$b", "a b", "a.b", "注文", "顧客", "..", "x" * 300, "x" * 301, "{db}"]
    sources = [("d", table) for table in tables] + [("d.a", "b"), ("d", None), ("", None)]
    for template in ("{name}.{db}.{table}", "{db}.{table}"):
        topics = [TopicNames("n", template, "").topic(*source) for source in sources]
        assert all(map(is_legal, topics)) and len(set(topics)) == len(sources)


def test_topics_follow_the_first_rule_that_fits_and_leave_out_what_a_message_lacks():
    names = TopicNames("n", "{name}.{db}.{table}", "shop.order$x:old.order_x,shop.log_*:{db}-logs")
    assert names.topic("shop", "order$x") == "old.order_x"
    assert names.topic("shop", "log_1") == names.topic("shop", "log_2") == "shop-logs"
    assert [names.topic("shop", "t"), names.topic("shop", None), names.topic("", None)] == ["n.shop.t", "n.shop", "n"]


def test_a_template_that_joins_two_tables_by_accident_is_warned_of(caplog):
    names = TopicNames("n", "{db}_{table}", "logs.*:all")
    for source in (("logs", "a"), ("logs", "b"), ("a", "b_c"), ("a", "b_c")):
        names.topic(*source)
    assert not caplog.text
    names.topic("a_b", "c")
    assert all(name in caplog.text for name in ("a.b_c", "a_b.c", "a_b_c"))


def test_a_new_topic_has_the_settings_of_its_first_group_and_only_the_counts_of_the_default_group():
    groups = {
        "groups": "logs, wide,default",
        "default.replication.factor": "3",
        "default.retention.ms": "1",
        "logs.include": r".*\.log_.*, audit",
        "logs.exclude": ".*_eu",
        "logs.cleanup.policy": "delete",
        "wide.include": "shop.*",
        "wide.partitions": "12",
        "wide.replication.factor": "-1",
    }
    options = {f"topic.creation.{key}": value for key, value in groups.items()}
    spec = TopicCreation(options | {"partitions": "2", "create.cleanup.policy": "compact"}).spec
    assert spec("shop.log_us") == spec("audit") == (2, 3, {"cleanup.policy": "delete"})
    assert spec("shop.log_eu") == (12, -1, {"cleanup.policy": "compact"})
    assert spec("audit2") == (2, 3, {"cleanup.policy": "compact", "retention.ms": "1"})


def test_a_format_option_in_the_file_is_sent_to_the_url(tmp_path):
    (path := tmp_path / "kafka.properties").write_text("schemas=true")
    with raises("destination.invalid_option", "schemas"):
        sink_for(f"kafka://127.0.0.1?format=debezium&config={path}", PipelineConfig(["binlog"]))
