"""Against a real broker. These are one file so that they share one."""

import copy
import hashlib
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import quote

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import RewindRequested, UnavailableError
from tailrace.actors.sinks.kafka import topics
from tailrace.actors.sinks.kafka.creation import TopicSpec
from tailrace.actors.sinks.registry import sink_for
from tailrace.protocol.batch.format import Batch
from tailrace.protocol.formats import Message
from tailrace.protocol.position import Position
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.support import kafka, kafka_crashes, oracle, servers
from tests.support.cluster import error_of, wait_for
from tests.support.errors import raises
from tests.support.states import StateServer
from tests.support.takeovers import Takeovers


@pytest.fixture
def broker():
    return kafka.shared()


@pytest.fixture
def name(broker):
    return broker.new_name()


class Writer:
    """A sink without a cluster, given messages as they are."""

    topic = "{name}.{db}.{table}"

    def __init__(self, url, state, stream_name):
        self.sink = sink_for(url, PipelineConfig(["binlog"], state=str(state), name=stream_name))
        self.sink._encoder._format = self

    def messages(self, stored):
        return self._messages

    def open(self, seq=0, token=None, stream="s", end=100, generation=0):
        self._state = ResumeState(stream, seq, token, end, generation)
        self.sink.open(self._state)
        return self

    def write(self, seq, *messages):
        self._messages = list(messages)
        stored = StoredBatch(seq, Position("binlog.000001", seq), Batch(repr(messages).encode(), None))
        try:
            self.sink.write(stored)
        except RewindRequested:
            self.sink.close()
            self.sink.open(self._state)
            self.sink.write(stored)
        return self

    def flush(self):
        return self.sink.flush()


@pytest.fixture
def writer(broker, name, tmp_path):
    with ExitStack() as stack:

        def make(options="", where=broker.address, stream_name=""):
            made = Writer(f"kafka://{where}/{name}?{options}", tmp_path / "state", stream_name)
            stack.callback(made.sink.close)
            return made

        yield make


def row(value, key=b"k", table="t", **rest):
    return Message("tx:1", "d", table, key, value, **rest)


def values(broker, name):
    return [message.value() for message in broker.read(f"{name}.")]


def test_outbox_events_reach_their_route_s_topic_with_their_time_and_partition(tailrace, db, broker, name):
    columns = "id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload JSON, at DATETIME(3), part INT"
    db.sql(f"CREATE TABLE outbox ({columns})")
    since = db.server.position()
    db.sql("INSERT INTO outbox VALUES (1, 'Order', '7', '[1]', UTC_TIMESTAMP(3) - INTERVAL 1 HOUR, 2)")
    ((at,),) = db.sql("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', at) DIV 1000 FROM outbox")
    db.sql("DELETE FROM outbox")
    options = (
        f"format=debezium&outbox=true&serializer=string&outbox.route.topic.replacement={name}.$1",
        "outbox.table.field.event.timestamp=at&outbox.table.fields.additional.placement=part:partition",
        "topic.creation.default.partitions=3",
    )
    url = f"kafka://{broker.address}/{name}?{'&'.join(options)}"
    tailrace("run", db.url, "--from", since, "--until-end", "--to", url)
    (message,) = broker.read(f"{name}.")
    assert (message.topic(), message.partition(), message.timestamp()[1]) == (f"{name}.Order", 2, at)
    assert (message.key(), message.value(), message.headers()) == (b"7", b"[1]", [("id", b"1")])


def test_tables_reach_their_topics_once_and_a_lost_state_folder_is_noticed(tailrace, db, broker, name):
    tables = ("t", "注文", "顧客")
    for table in tables:
        db.sql(f"CREATE TABLE `{table}` (id INT PRIMARY KEY, v TEXT)", f"INSERT INTO `{table}` VALUES (1, '{table}')")
    run = ("run", db.url, "--until-end", "--to", f"kafka://{broker.address}/{name}?partitions=2")
    tailrace(*run)
    db.sql("INSERT INTO t VALUES (2, 'é')")
    tailrace(*run)
    shutil.rmtree(tailrace.folder / ".tailrace")
    assert tailrace.error(*run).code == "destination.foreign"
    assert not StateFolder(tailrace.folder / ".tailrace").has_store()

    held = {}
    for message in broker.read(f"{name}."):
        event = json.loads(message.value())
        assert json.loads(message.key()) == {"id": event["after"]["id"]}
        held.setdefault((event["table"], message.topic()), []).append(event["after"])
    assert broker.topics(f"{name}.") == {topic: 2 for _, topic in held}
    assert len(broker.topics(f"{name}.")) == 3 and ("t", f"{name}.{db.name}.t") in held
    for (table, _), rows in held.items():
        assert sorted(rows, key=lambda each: each["id"]) == oracle.rows(db, table)


@pytest.mark.slow
def test_debeziums_messages_reach_its_topic_with_a_tombstone_after_a_delete(tailrace, shop, broker, name):
    run = (
        "run",
        shop.url,
        "--until-end",
        "--to",
        f"kafka://{broker.address}/{name}?format=debezium&topic.prefix={name}x",
    )
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    assert "warning" not in tailrace(*run).stderr
    shop.sql("DELETE FROM t")
    tailrace(*run)
    messages = broker.read(f"{name}x.{shop.name}.t")
    assert [json.loads(each.key()) for each in messages] == [{"id": 1}] * 3
    assert [each.value() and json.loads(each.value())["op"] for each in messages] == ["r", "d", None]


@pytest.mark.slow
def test_a_run_from_a_copy_of_the_state_folder_fences_the_first(tailrace, shop, broker, name):
    run = (shop.url, "--snapshot", "never", "--to", f"kafka://{broker.address}/{name}")
    tailrace("run", *run, "--until-end")
    shutil.copytree(tailrace.folder / ".tailrace", tailrace.folder / "copy")

    def writers():
        return {cursor["writer"] for cursor in broker.events(f"tailrace-cursor-{name}")}

    first = tailrace.start(*run)
    first.wait_for(lambda: len(writers()) == 2)
    second = tailrace.start(*run, state="copy")
    second.wait_for(lambda: len(writers()) == 3)
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    assert error_of(first.wait()).code == "destination.fenced"
    second.wait_for(lambda: broker.events(f"{name}."))
    second.stop()
    assert [event["after"] for event in broker.events(f"{name}.")] == oracle.rows(shop, "t")


@pytest.mark.slow
def test_keys_go_where_javas_producer_puts_them_and_partition_keys_too(writer, broker, name):
    chance = random.Random(1)
    keys = ["".join(chance.choices('ab{}":1é注', k=size)).encode() for size in range(1, 41)]
    keyed, keyless = [row(key, key) for key in keys], [row(key, None, "u", partition_key=key) for key in keys]
    loose = [row(b"%d" % number, None, "v") for number in range(20)]
    writer("partitions=7").open().write(1, *keyed, *keyless, *loose, row(b"", table="java")).flush()
    tool = ("org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", broker.address, "--topic", f"{name}.d.java")
    lines = "".join(f"{key.decode()}\t{key.decode()}\n" for key in keys)
    broker.java("-Dfile.encoding=UTF-8", *tool, "--reader-property", "parse.key=true", input=lines)

    def partitions(table):
        return {each.value(): each.partition() for each in broker.read(f"{name}.d.{table}") if each.value()}

    expected = partitions("java")
    assert expected.keys() == set(keys) and len(set(expected.values())) == 7
    assert partitions("t") == partitions("u") == expected
    assert list(partitions("v")) == [message.value for message in loose] and len(set(partitions("v").values())) == 1


def test_a_formats_own_hash_chooses_the_partition(writer, broker, name):
    sent = [row(b"%d" % number, partition_key=b"p", partition_hash=number) for number in (0, 8, 2**31)]
    writer("partitions=7").open().write(1, *sent).flush()
    assert [each.partition() for each in broker.read(f"{name}.")] == [0, 1, 2]


def test_a_message_goes_to_the_topic_that_it_names_after_the_routes_and_with_its_groups_settings(writer, broker, name):
    routes = r"route.10.regex=(.*)\.b&route.10.replacement=$1.c&route.9.regex=(.*)\.(a|d\.t)&route.9.replacement=$1.b"
    group = "topic.creation.groups=g&topic.creation.g.include=.*beat&topic.creation.g.retention.ms=77000"
    counts = "topic.creation.g.partitions=3&topic.creation.default.partitions=2"
    named = [row(topic.encode(), topic=f"{{name}}.{topic}") for topic in ("a", "beat", "a b")]
    writer(f"{routes}&{group}&{counts}").open().write(1, row(b"t"), *named, row(b"t")).flush()
    odd = f"{name}.a_b-{hashlib.sha256(f'{name}.a b'.encode()).hexdigest()[:8]}"
    assert broker.topics(f"{name}.") == {f"{name}.c": 2, f"{name}.beat": 3, odd: 2}
    found = [(message.topic().partition(".")[2], message.value()) for message in broker.read(f"{name}.")]
    assert found[1:] == [("beat", b"beat"), ("c", b"t"), ("c", b"a"), ("c", b"t")] and found[0][1] == b"a b"
    assert [broker.settings(f"{name}.{topic}") for topic in ("beat", "c")] == [{"retention.ms": "77000"}, {}]


def test_tombstones_and_headers_arrive_through_a_queue_that_fills(writer, broker, name):
    headers = (("__new", b"1"), ("__new", b"\xff"))
    sent = [row(b"a", headers=headers), row(None), row(None, headers=headers), row(b"b")]
    writer("queue.buffering.max.messages=2&compression.type=zstd").open().write(1, *sent).flush()
    got = [(each.key(), each.value(), tuple(each.headers() or ())) for each in broker.read(f"{name}.")]
    assert got == [(each.key, each.value, each.headers) for each in sent]


def test_what_was_committed_is_skipped_and_what_was_not_is_never_seen(writer, broker, name):
    dying = writer().open()
    dying.write(1, row(b"1")).write(2, row(b"2")).flush()
    dying.write(3, row(b"never")).sink._clients.drain()

    successor = writer().open()
    assert successor.sink.resumes_after(ResumeState("s", 0, None)) == 1
    assert not successor.sink.fence.is_verified
    successor.write(2, row(b"2")).write(3, row(b"3")).flush()
    for attempt in (dying.flush, dying.open):
        with raises("destination.fenced"):
            attempt()
    successor.write(4, row(b"4")).flush()
    assert values(broker, name) == [b"1", b"2", b"3", b"4"]


@pytest.mark.slow
def test_an_older_generation_only_makes_the_newer_one_open_again(writer, broker, name):
    writer().open(generation=1).write(1, row(b"never")).sink._clients.drain()
    late = writer()
    new = writer().open(generation=2)
    token = new.write(1, row(b"1")).flush()
    with raises("destination.fenced"):
        late.open(generation=1)
    late.sink.probe = lambda _: None  # As if it was frozen just after its first look at the checkpoint.
    with raises("destination.fenced"):
        late.open(generation=1)
    with raises("destination.unavailable"):
        new.write(2, row(b"2")).flush()
    new.open(1, token, generation=2).write(2, row(b"2")).flush()
    assert values(broker, name) == [b"1", b"2"]


@pytest.mark.slow
def test_named_streams_share_topics_and_do_not_wait_for_each_other_for_ever(writer, broker, name):
    eu, us = (writer(stream_name=each).open(stream=each) for each in ("eu", "us"))
    eu.write(1, row(b"eu t")).sink._clients.drain()
    us.write(1, row(b"us u", table="u")).sink._clients.drain()
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(lambda each, last: each.write(2, last).flush(), (eu, us), (row(b"eu u", table="u"), row(b"us t")))
        )
    assert values(broker, name) == [b"eu t", b"us t", b"us u", b"eu u"]
    assert broker.topics(f"tailrace-cursor-{name}").keys() == {f"tailrace-cursor-{name}.{x}" for x in ("eu", "us")}


def test_a_store_that_does_not_fit_the_cursor_is_refused_without_fencing_the_writer(writer, broker, name):
    with raises("destination.behind"):
        writer().open(1, b"1")
    first = writer().open()
    token = first.write(1, row(b"1")).flush()
    for state, code in [
        ({"stream": "other"}, "destination.foreign"),
        ({"stream": "other", "token": token}, "destination.foreign"),
        ({"end": 0}, "destination.ahead"),
        ({"seq": 1, "token": b"1"}, "destination.ahead"),
        ({"seq": 2, "token": token}, "destination.behind"),
    ]:
        with raises(code):
            writer().open(**state)
    first.write(2, row(b"2")).flush()
    with raises("destination.ahead"):
        writer().open().write(2, row(b"another 2"))
    writer("takeover=true").open(stream="other").write(1, row(b"new")).flush()
    assert values(broker, name) == [b"1", b"2", b"new"]


def test_the_cursor_is_found_behind_aborted_records_and_a_foreign_record_is_refused(writer, broker, name):
    first, topic = writer().open(), f"tailrace-cursor-{name}"
    token = first.write(1, row(b"1")).flush()
    clients = first.write(2, row(b"never")).sink._clients
    for _ in range(40):
        clients.producer.produce(topic, b"aborted", b"cursor")
    clients.drain()
    assert writer().open(1, token).flush() == token
    producer = Producer(broker.client())
    producer.produce(topic, b"{}", b"cursor")
    producer.flush()
    with raises("kafka.invalid_checkpoint", topic):
        writer().open(1, token)


@pytest.mark.slow
def test_nothing_is_written_on_top_of_a_transaction_whose_outcome_is_unknown(writer, broker, name):
    hanging = writer(f"cursor-topic={name}-other").open().write(1, row(b"0"))
    hanging.sink._clients.drain()
    waiting = writer().open()
    clients = waiting.sink._clients
    patient, hasty = copy.copy(clients), copy.copy(clients)
    hasty._stopping = lambda: True
    clients.attempts = lambda what, hint="": (hasty if "earlier transaction" in what else patient).attempts(what, hint)
    with raises("destination.unavailable", "docs/kafka.md", kind=UnavailableError):
        waiting.write(1, row(b"1"))
    hanging.flush()
    waiting.open().write(1, row(b"1")).flush()
    assert values(broker, name) == [b"0", b"1"]


def test_a_message_over_its_topics_limit_halts_or_becomes_a_dead_letter(writer, broker, name, tmp_path, caplog):
    fitting = [row(b"%d" % number * 300) for number in range(100)] + [row(b"x" * 4899)]
    batch = [*fitting[:50], row(b"y" * 5000, b'{"id":7}'), *fitting[50:]]
    with raises("kafka.message_too_large", "d.t", " 5000") as halt:
        writer("create.max.message.bytes=5000").open().write(1, *batch)
    assert '{"id":7}' in caplog.text and '{"id":7}' not in str(halt.value)
    assert "yyy" not in str(halt.value) + caplog.text and values(broker, name) == []

    path = tmp_path / "dead.jsonl"
    path.write_text('{"torn')
    writer(f"dead-letters={path}").open().write(1, *batch).flush()
    assert values(broker, name) == [message.value for message in fitting]
    _, line = path.read_text().splitlines()
    where = {"id": "tx:1", "db": "d", "table": "t", "topic": f"{name}.d.t"}
    assert json.loads(line) == where | {"key": '{"id":7}', "value": "y" * 5000, "headers": []}


def test_a_topic_whose_limit_was_raised_takes_a_large_message(writer, broker, name):
    writer("create.max.message.bytes=4000000").open().write(1, row(b"x" * 3_000_000)).flush()
    assert values(broker, name) == [b"x" * 3_000_000]


def test_what_a_broker_will_never_take_halts_with_the_topic(writer, name):
    def write(options, *messages):
        writer(options).open().write(1, *messages).flush()

    with raises("kafka.rejected", f"{name}.d.t", "cleanup.policy"):
        write("create.cleanup.policy=compact", row(b"v", None))
    with raises("kafka.topic_missing", f"{name}.d.u"):
        write("create-topics=false", row(b"v", table="u"))
    with raises("kafka.rejected", "replication-factor"):
        write("replication-factor=2", row(b"v", table="u"))
    with raises("kafka.rejected", "topics=TABLE:TOPIC"):
        write("topic={name}_{db}.{table}", row(b"v"))
    with raises("kafka.topic_reserved"):
        write("topic=tailrace-cursor-{name}", row(b"v"))
    topics.create(writer().sink._clients, {f"{name}-uncompacted": TopicSpec(1, 1, {})})
    with raises("kafka.not_compacted", f"{name}-uncompacted"):
        write(f"cursor-topic={name}-uncompacted")


def test_a_broker_that_allows_only_the_topic_settings_of_managed_services_takes_the_stream(writer, broker, name):
    managed = f"cursor-topic={name}-managed&topic={name}.managed"
    with raises("kafka.rejected", "segment.bytes"):
        writer(f"{managed}&create.segment.bytes=20000000").open().write(1, row(b"1"))
    token = writer(managed).open().write(1, row(b"1")).flush()
    writer(managed).open(1, token).write(2, row(b"2")).flush()
    assert values(broker, name) == [b"1", b"2"]


@contextmanager
def broker_defaults(broker, settings):
    def alter(operation):
        entries = [ConfigEntry(key, value, incremental_operation=operation) for key, value in settings.items()]
        resource = ConfigResource("broker", "1", incremental_configs=entries)
        broker.admin.incremental_alter_configs([resource])[resource].result(30)

    def in_force():
        (answer,) = broker.admin.describe_configs([ConfigResource("broker", "1")]).values()
        return [answer.result(30)[key].value == value for key, value in settings.items()]

    alter(AlterConfigOpType.SET)
    try:
        wait_for(lambda: all(in_force()))
        yield
    finally:
        alter(AlterConfigOpType.DELETE)
        wait_for(lambda: not any(in_force()))


def test_defaults_of_the_broker_that_could_drop_changes_are_warned_of_once(writer, broker, name, caplog):
    defaults = {"log.cleanup.policy": "compact", "unclean.leader.election.enable": "true"}
    with broker_defaults(broker, defaults | {"log.message.timestamp.type": "LogAppendTime"}):
        chosen = "create.cleanup.policy=compact&create.unclean.leader.election.enable=false"
        token = writer(chosen).open().write(1, row(b"1", table="chosen")).flush()
        assert "d.chosen" not in caplog.text
        caplog.clear()
        writer().open(1, token).write(2, row(b"2"), row(b"3", table="u")).flush()
    assert values(broker, name) == [b"1", b"2", b"3"]
    assert caplog.text.count("create.cleanup.policy") == 1
    assert caplog.text.count("unclean.leader.election.enable=true") == 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("linger.ms=1&partitions=2&create.retention.ms=-1&format=canal&partition_by=table", []),
        ("heartbeat.interval.ms=1000&fetch.min.bytes=2", ["heartbeat.interval.ms", "fetch.min.bytes"]),
        ("socket.blocking.max.ms=5&statistics.interval.ms=9", ["statistics.interval.ms", "socket.blocking.max.ms"]),
        ("sasl.username=u&sasl.password=s3cret&security.protocol=PLAINTEXT", ["sasl.mechanism"]),
        ("create-topics=false&partitions=2&create.retention.ms=1", ["partitions", "create.retention.ms"]),
    ],
)
def test_options_that_have_no_effect_are_warned_of_and_the_url_still_works(writer, caplog, options, named):
    writer(options).sink.check()
    assert len(caplog.messages) == len(named), caplog.text
    assert all(name in said for name, said in zip(named, caplog.messages, strict=True)), caplog.text
    assert "s3cret" not in caplog.text


def test_tls_checks_the_broker_and_shows_it_a_certificate(writer, broker, name):
    where = f"127.0.0.1:{broker.ports['SSL']}"
    mine = f"ssl.certificate.location={broker.cert}&ssl.key.location={broker.key}"
    with raises("kafka.handshake_failed", "ssl.ca.location"):
        writer(mine, where).open()
    writer(f"{mine}&ssl.ca.location={broker.cert}", where).open().write(1, row(b"1")).flush()
    assert values(broker, name) == [b"1"]


@pytest.mark.slow
def test_sasl_needs_only_the_listed_grants_and_its_password_is_never_shown(tailrace, shop, writer, broker, name):
    where, trust = f"127.0.0.1:{broker.ports['SASL_SSL']}", f"ssl.ca.location={broker.cert}"
    login = f"{kafka.USER}:{quote(kafka.PASSWORD, safe='')}"
    with raises("kafka.handshake_failed", "sasl.password") as refusal:
        writer(trust, f"{login}x@{where}").open()
    assert "s3cret" not in str(refusal.value)
    with raises("kafka.unauthorized"):
        writer(trust, f"{login}@{where}").open()

    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
    credential = UserScramCredentialUpsertion(kafka.USER, scram, kafka.PASSWORD.encode())
    cursor, may = f"tailrace-cursor-{name}", AclOperation
    grants = [(ResourceType.TOPIC, each, to) for each in (cursor, name) for to in (may.CREATE, may.WRITE)]
    grants += [(ResourceType.TOPIC, cursor, may.READ), (ResourceType.TRANSACTIONAL_ID, cursor, may.WRITE)]
    acls = [
        AclBinding(kind, each, ResourcePatternType.PREFIXED, f"User:{kafka.USER}", "*", to, AclPermissionType.ALLOW)
        for kind, each, to in grants
    ]
    for answers in (broker.admin.create_acls(acls), broker.admin.alter_user_scram_credentials([credential])):
        for answer in answers.values():
            answer.result(30)
    wait_for(lambda: kafka.USER in broker.admin.describe_user_scram_credentials().result(30))

    settings = f"sasl.mechanism=SCRAM-SHA-256\nsasl.username={kafka.USER}\nsasl.password = {kafka.PASSWORD}\n{trust}\n"
    tailrace.write("kafka.properties", f"# Ours\n{settings}")
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    cluster = tailrace.start(shop.url, "--to", f"kafka://{where}/{name}?config=kafka.properties")
    cluster.wait_for(lambda: broker.events(f"{name}."))
    status = json.dumps(cluster.status())
    cluster.stop()
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    log = tailrace("run", shop.url, "--until-end", "--to", f"kafka://{login}@{where}/{name}?{trust}").stderr
    assert [event["after"] for event in broker.events(f"{name}.")] == oracle.rows(shop, "t")
    assert log.count("DescribeConfigs") == 1
    state = b"".join(path.read_bytes() for path in (tailrace.folder / ".tailrace").iterdir() if path.is_file())
    assert "s3cret" not in status + cluster.log + log and b"s3cret" not in state


@pytest.mark.slow
def test_kills_of_tailrace_and_of_the_broker_leave_each_change_once_and_in_order_by_key(tailrace, db):
    _, kills = kafka_crashes.run(tailrace, db, kills=4, seed=14)
    assert {"sink", "cluster", "destination"} <= set(kills)


@pytest.mark.slow
def test_takeovers_leave_each_change_once_and_in_order_in_postgresql_kafka_and_redis(tmp_path, broker):
    db = servers.shared(full=True).database()
    with closing(db), Takeovers(tmp_path, db, StateServer("mysql84"), broker, seed=1, lease="2s") as takeovers:
        takeovers.run(4)
        assert {"freeze", "power loss", "cut off"} <= set(takeovers.faults)
        redis = takeovers.checks[-1]
        change = next(each for each in redis.server.entries("changes") if '"op":"insert"' in each["value"])
        redis.server.client.xadd("changes", {"value": change["value"].replace('"id":"', '"id":"again ', 1)})
        with pytest.raises(AssertionError, match="the source has None"):
            redis.check()


@pytest.mark.slow
def test_a_broker_that_is_down_is_shown_in_status_and_fails_a_first_run(tailrace, shop, broker, name):
    """Last, so that the broker need not start again."""
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    to = f"kafka://{broker.address}/{name}"
    cluster = tailrace.start(shop.url, "--to", to)
    cluster.wait_for(lambda: broker.events(f"{name}."))
    broker.kill()
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    assert "Connection refused" in tailrace.error("run", shop.url, "--to", to, "--state", "new")
    cluster.wait_for(
        lambda: any(to in each.get("unavailable", {}).get("error", "") for each in cluster.status()["cursors"])
    )
    cluster.stop()


@pytest.mark.slow
def test_kafka_gets_its_own_replay_and_no_other_cursors_snapshot_or_replay(tailrace, shop, broker, name):
    url = f"kafka://{broker.address}/{name}"
    run = ("run", shop.url, "--until-end", "--retain", "1h", "--to", url, "--to", "out.jsonl")
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    tailrace(*run)
    tailrace("snapshot", "t", "--for", "out.jsonl")
    tailrace("replay", "out.jsonl", "--from", "earliest")
    tailrace("replay", url, "--from", "earliest")
    tailrace(*run)
    assert [event["op"] for event in tailrace.events()] == ["read", "read", "truncate", "read"]
    assert broker.events(f"{name}.") == tailrace.events()[:1] * 2
