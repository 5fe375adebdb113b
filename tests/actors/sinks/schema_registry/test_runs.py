"""Whole runs that write Avro to real Kafka and real Redis, and read it back with Confluent's deserializer."""

import base64
import json
import re
from pathlib import Path

import pytest
import redis as redis_py

from tests.support import kafka, redis
from tests.support.cluster import error_of

SECRET = "s3cret-of-the-registry"


class KafkaTopics:
    def __init__(self, db):
        self._broker, self.prefix = kafka.shared(), f"avro-{db.name}"
        self.url = f"kafka://{self._broker.address}/{self.prefix}?partitions=1"
        self.cursor = self.url.partition("?")[0]

    def read(self, topic):
        """The key and the value of each message. It fails while a transaction is open."""
        return [(each.key(), each.value()) for each in self._broker.read(topic) if each.topic() == topic]


class RedisStreams:
    def __init__(self, db, server):
        self._client, self.prefix = redis_py.Redis("127.0.0.1", server.port, password=redis.PASSWORD), f"avro-{db.name}"
        self.url = f"{server.url}?name={self.prefix}"

    def read(self, stream):
        return [(fields[b"key"], fields[b"value"] or None) for _, fields in self._client.xrange(stream)]


@pytest.fixture
def target(request, shop):
    if getattr(request, "param", "kafka") == "kafka":
        yield KafkaTopics(shop)
    else:
        with redis.Redis() as server:
            yield RedisStreams(shop, server)


@pytest.fixture
def topic(target, shop):
    return f"{target.prefix}.{shop.name}.t"


@pytest.fixture
def afters(target, registry):
    return lambda topic: [registry.decode(value)["after"] for _, value in target.read(topic)]


def avro(registry):
    return "--format", f"debezium?serializer=avro&schema.registry.url={registry.url}"


def parked(cluster):
    return next((each["parked"] for each in cluster.status()["cursors"] if each.get("parked")), None)


@pytest.mark.parametrize("target", [pytest.param("kafka", marks=pytest.mark.slow), "redis"], indirect=True)
def test_an_incompatible_change_names_its_ddl_in_every_run_and_a_new_topic_goes_on(
    tailrace, shop, run, registry, target, topic, afters
):
    shop.sql("DROP TABLE t", "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
    shop.sql("INSERT INTO t VALUES (1, 'a')", "ALTER TABLE t ADD w INT", "INSERT INTO t VALUES (2, 'b', 3)")
    shop.sql("ALTER TABLE t MODIFY w BLOB COMMENT 'private'", "INSERT INTO t VALUES (3, 'c', x'ff00c3')")
    first, again = (tailrace.error(*run, *avro(registry), "--to", target.url) for _ in range(2))
    assert (first.code, first) == ("registry.incompatible", again)
    for part in (f"{topic}-value", "ALTER TABLE t MODIFY w BLOB", "w was nullable int and is nullable bytes"):
        assert part in first
    assert not re.search("private|ADD w", first)
    old = [{"id": 1, "v": "a"}, {"id": 2, "v": "b", "w": 3}]
    assert afters(topic) == old
    option = re.search(r"(topics|stream)=\S*?(NEW_TOPIC|TEMPLATE)", first.hint)[0]
    tailrace(*run, *avro(registry), "--to", f"{target.url}&{re.sub('NEW_TOPIC|TEMPLATE', f'{topic}2', option)}")
    assert (afters(topic), afters(f"{topic}2")) == (old, [{"id": 3, "v": "c", "w": b"\xff\0\xc3"}])
    assert [registry.decode(key) for key, _ in target.read(f"{topic}2")] == [{"id": 3}]


@pytest.mark.slow
def test_a_topic_that_the_format_names_for_several_tables_has_its_ways_on(tailrace, shop, run, registry, target):
    shop.sql("CREATE TABLE u (other INT PRIMARY KEY, v TEXT)")
    arguments = *run, *avro(registry), "--to"
    url, topic = f"{target.url}&unwrap=true&unwrap.route.by.field=v", f"{target.prefix}.all"
    shop.sql(("INSERT INTO t VALUES (1, %s)", [topic]), ("INSERT INTO u VALUES (2, %s)", [topic]))
    error = tailrace.error(*arguments, url)
    assert f"was tailrace.{shop.name}.t." in error
    url += "&" + re.search(r"key\.subject\S+", error.hint)[0]
    shop.sql("ALTER TABLE u ADD x INT NOT NULL", ("INSERT INTO u VALUES (3, %s, 4)", [topic]))
    option = re.search(r"route\S+NEW_TOPIC", tailrace.error(*arguments, url).hint)[0]
    tailrace(*arguments, f"{url}&{option.replace('NEW_TOPIC', f'{topic}2')}")
    keys = [[registry.decode(key) for key, _ in target.read(each)] for each in (topic, f"{topic}2")]
    assert keys == [[{"id": 1}, {"other": 2}], [{"other": 3}]]


@pytest.fixture
def no_global_rule(registry):
    """Apicurio takes NONE to mean that a subject has no rule of its own, so a global rule would still apply."""
    registry.call("PUT", "config", compatibility="NONE")
    yield
    registry.call("PUT", "config", compatibility="BACKWARD")


@pytest.mark.slow
@pytest.mark.usefixtures("no_global_rule")
def test_a_run_waits_for_the_registry_and_parks_until_the_check_is_off_and_shows_no_secret(
    tailrace, shop, registry, gateway, target, topic, afters
):
    format = f"debezium?serializer=avro&schema.registry.url={gateway.url.replace('//', f'//me:{SECRET}@')}"
    tailrace.env["TAILRACE_FORMAT"] = format
    arguments = shop.url, "--to", target.url, "--to", "file:all.jsonl?format=tailrace"
    cluster, shown = tailrace.start(*arguments, "--retain", "1h", "--from", since := shop.server.position()), []
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    cluster.wait_for(lambda: afters(topic))
    registry.call("PUT", "config", f"{topic}-value", compatibility="BACKWARD")

    seen_meanwhile = []
    gateway.answer = lambda _: seen_meanwhile.append(len(target.read(topic))) or (503, {"message": SECRET})
    shop.sql("INSERT INTO t VALUES (2, 'b')", "ALTER TABLE t ADD w INT", "INSERT INTO t VALUES (3, 'c', 4)")
    cluster.wait_for(
        lambda: len(seen_meanwhile) > 1 and any(each.get("unavailable") for each in cluster.status()["cursors"])
    )
    assert set(seen_meanwhile) == {2}
    shown += tailrace("status").stdout, tailrace("doctor", *arguments, check=False).stdout
    assert all("HTTP 503" in each for each in shown)
    gateway.answer = lambda _: None
    cluster.wait_for(lambda: len(afters(topic)) == 3)

    shop.sql("ALTER TABLE t ADD x INT NOT NULL", "INSERT INTO t VALUES (4, 'd', 5, 6)")
    refusal = cluster.wait_for(lambda: parked(cluster))
    assert refusal["code"] == "registry.incompatible"
    assert re.search(r"x is new and has no default.*ADD x INT NOT NULL", refusal["error"], re.S)
    subject, body = re.search(r"PUT /config/(\S+) with (\{.*\})", refusal["error"]).groups()
    registry.call("PUT", "config", subject, **json.loads(body))
    tailrace("resume")
    cluster.wait_for(lambda: len(afters(topic)) == 4)
    registry.call("PUT", "config", subject, compatibility="BACKWARD")
    rows = [(1, "a"), (2, "b"), (3, "c", 4), (4, "d", 5, 6)]
    assert [tuple(row.values()) for row in afters(topic)] == rows

    tailrace("replay", target.cursor, "--from", since)
    cluster.wait_for(lambda: len(afters(topic)) == 8)
    assert target.read(topic)[4:] == target.read(topic)[:4]
    assert len(registry.versions(subject)) == 3

    shown += (Path(f"/proc/{pid}/cmdline").read_text() for pid in cluster.pids())
    cluster.stop()
    shown += (path.read_text("latin-1") for path in tailrace.folder.rglob("*") if path.is_file())
    assert not [each for each in shown if SECRET in each]
    assert len({request.authorization for request in gateway.requests}) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("no_global_rule")
@pytest.mark.parametrize("target", ["redis"], indirect=True)
def test_a_partial_row_image_is_named_as_the_cause_and_passes_without_the_check(
    tailrace, shop, run, registry, target, topic, afters
):
    arguments = *run, *avro(registry), "--to", target.url
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    tailrace(*arguments)
    registry.call("PUT", "config", f"{topic}-value", compatibility="BACKWARD")
    shop.sql("SET binlog_row_image = MINIMAL", "UPDATE t SET v = NULL")
    tailrace(*arguments)
    shop.sql("UPDATE t SET id = 2")
    error = tailrace.error(*arguments)
    assert (error.code, "binlog_row_image" in error, "new subject" in error) == ("registry.incompatible", True, False)
    registry.call("PUT", "config", f"{topic}-value", compatibility="NONE")
    tailrace(*arguments)
    assert afters(topic) == [{"id": 1, "v": "a"}, {"v": None}, {"id": 2}]


@pytest.mark.slow
def test_a_snapshot_is_delivered_and_a_dead_letter_has_the_exact_bytes(tailrace, shop, registry, target, topic, afters):
    shop.sql("ALTER TABLE t MODIFY v BLOB", "INSERT INTO t VALUES (200, REPEAT(x'ff80', 9000)), (2, 'small')")
    url = f"{target.url}&create.max.message.bytes=9000&dead-letters=dead.jsonl"
    tailrace("run", shop.url, "--until-end", *avro(registry), "--to", url)
    (letter,) = tailrace.events("dead.jsonl")
    key, value = (registry.decode(base64.b64decode(letter[part])) for part in ("key", "value"))
    assert (letter["encoding"], key, value["after"]["v"]) == ("base64", {"id": 200}, b"\xff\x80" * 9000)
    assert afters(topic) == [{"id": 2, "v": b"small"}]


@pytest.mark.slow
def test_a_wrong_setting_ends_the_run_at_its_start_and_shows_no_secret(tailrace, shop, run, gateway, target):
    gateway.answer = lambda _: (401, {})
    options = f"serializer=avro&schema.registry.url={gateway.url}&schema.registry.basic.auth.user.info=me:{SECRET}"
    doctor = tailrace("doctor", shop.url, "--format", f"debezium?{options}", "--to", target.url, check=False)
    assert (doctor.returncode, "HTTP 401" in doctor.stdout, SECRET in doctor.stdout) == (1, True, False)
    for arguments, status, code in (
        (("--format", f"debezium?{options}", "--to", target.url), 1, "registry.access_denied"),
        (("--format", f"debezium?{options}"), 2, "format.not_json"),
        (("--format", f"debezium?{options}&{SECRET}=", "--to", target.url), 2, "format.unknown_option"),
        (("--to", f"{target.url}&format=debezium&{options}&{SECRET}=1"), 2, "kafka.invalid_setting"),
    ):
        done = tailrace(*run, *arguments, check=False)
        assert (error_of(done, status).code, SECRET in done.stderr) == (code, False)
