import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.kafka.names import TopicNames, is_legal
from tailrace.actors.sinks.kafka.settings import KafkaSettings
from tailrace.actors.sinks.kafka.url import KafkaUrl
from tailrace.actors.sinks.registry import cursor_of, sink_for
from tailrace.protocol.errors import UsageError


def client_of(url):
    address = KafkaUrl.parse(url)
    return KafkaSettings.of(address, address.options, "t").client


def test_a_cursor_is_named_by_its_brokers_in_any_order_and_its_name_alone():
    urls = ("kafka://b,A:9092", "KAFKA://u:p@ss/w@a,b:9092/tailrace?sasl.mechanism=PLAIN&topic=x")
    assert {cursor_of(url, StateFolder(".")) for url in urls} == {"kafka://a:9092,b:9092/tailrace"}
    assert cursor_of("kafka://[::1]:1/shop", StateFolder(".")) == "kafka://[::1]:1/shop"


@pytest.mark.parametrize(
    ("rest", "why"),
    [
        ("", "write a Kafka destination as"),
        ("127.0.0.1:0", "write a Kafka destination as"),
        ("u:s3cret", "write a Kafka destination as"),
        ("u:1?s3cret=1@127.0.0.1", "%3F"),
        ("127.0.0.1/a/b", "The name has"),
        ("u:s3cret@127.0.0.1?sasl.password=s3cret", "twice"),
        ("127.0.0.1?acks=1", "acks must be all"),
        ("127.0.0.1?topic.request.required.acks=0", "must be all"),
        ("127.0.0.1?enable.idempotence=false", "must be true"),
        ("127.0.0.1?partitioner=random", "out of order"),
        ("127.0.0.1?transactional.id=x", "cursor-topic"),
        ("127.0.0.1?test.mock.num.brokers=1", "the URL names the brokers"),
        ("127.0.0.1?isolation.level=read_uncommitted", "a consumer's"),
        ("127.0.0.1?error_cb=x", "Tailrace sets it"),
        ("127.0.0.1?batch.size=1MB", "whole number"),
        ("127.0.0.1?partitions=0", "from 1 to"),
        ("127.0.0.1?takeover=yes", "true or false"),
        ("127.0.0.1?topic=", "needs a value"),
        ("127.0.0.1?topic={schema}", "cannot name a topic"),
        ("127.0.0.1?topics=shop.t", "TABLE:TOPIC"),
        ("127.0.0.1?cursor-topic=a b", "cursor-topic takes"),
        ("127.0.0.1?client.id=%00", "NUL"),
        ("127.0.0.1?config=/nowhere", "cannot be read"),
        ("127.0.0.1?linger.mss=1", 'No such configuration property: "linger.mss"'),
        ("127.0.0.1?sasl.password=a1&s3cret=b", "No such configuration property"),
        ("127.0.0.1?sasl.password=s3cret&compression.type=s3cret", "Invalid value"),
        ("127.0.0.1?max.in.flight=6", "max.in.flight"),
    ],
)
def test_a_wrong_url_is_refused_before_any_connection_and_without_its_secrets(rest, why):
    with pytest.raises(UsageError, match=why) as caught:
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
    with pytest.raises(UsageError, match="line 2") as caught:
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
    assert "a.b_c and a_b.c share the topic a_b_c" in caplog.text


def test_a_format_option_in_the_file_is_sent_to_the_url(tmp_path):
    (path := tmp_path / "kafka.properties").write_text("schemas=true")
    with pytest.raises(UsageError, match=r"schemas is not read from the file.*in the URL"):
        sink_for(f"kafka://127.0.0.1?format=debezium&config={path}", PipelineConfig(["binlog"]))
