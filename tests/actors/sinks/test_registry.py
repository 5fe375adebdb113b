import json
import re
import shlex

import pytest

from tailrace import Sink
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Capabilities
from tailrace.actors.sinks.options import format_choice
from tailrace.actors.sinks.registry import capabilities_of, cursor_of, owner_of, table_cursors
from tailrace.actors.sinks.url import split_options
from tailrace.actors.store.location import locate
from tailrace.protocol.errors import UsageError
from tests.actors.sinks.batches import sink_at
from tests.support import replicas
from tests.support.errors import raises
from tests.support.redis import Redis
from tests.support.webhook import Receiver


@pytest.mark.slow
def test_destinations_that_are_down_show_in_status_and_hold_up_the_others_only_once_the_store_is_full(tailrace, shop):
    with Redis() as server, Receiver() as receiver:
        server.kill()
        receiver.stop()
        destinations = ("file:out%3F.jsonl?format=tailrace", f"{receiver.url}/s3cret", f"{server.url}?stream=all")
        cluster = tailrace.start(shop.url, "--from=now", "--store-size=200KB", *(f"--to={to}" for to in destinations))
        shop.sql("INSERT INTO t (id) VALUES (0)")
        cluster.wait_for(lambda: tailrace.events("out?.jsonl"))
        cluster.wait_for(lambda: sum("unavailable" in cursor for cursor in cluster.status()["cursors"]) == 2)
        text, status = tailrace("status").stdout, json.loads(tailrace("status", "--json").stdout)
        down = [cursor for cursor in status["cursors"] if "unavailable" in cursor]
        assert [cursor["name"].partition(":")[0] for cursor in down] == ["http", "redis"]
        for cursor in down:
            assert cursor["batches_behind"]
            assert "Connection refused" in cursor["unavailable"]["error"]
            assert cursor["unavailable"]["error"] in text
        assert not status["store"]["full"]

        shop.sql(*(f"INSERT INTO t VALUES ({id}, REPEAT('x', 50000))" for id in range(1, 30)))
        cluster.wait_for(lambda: cluster.status()["store"]["full"])
        assert len(tailrace.events("out?.jsonl")) < 30
        server.start()
        receiver.start()
        cluster.wait_for(lambda: len(receiver.events()) == server.client.xlen("all") == 30)
        cluster.wait_for(lambda: not any("unavailable" in cursor for cursor in cluster.status()["cursors"]))
        cluster.stop()
        assert [event["key"]["id"] for event in receiver.events()] == list(range(30))
        assert receiver.events() == tailrace.events("out?.jsonl")
        assert [json.loads(entry["value"]) for entry in server.entries("all")] == receiver.events()
        assert "s3cret" not in text + cluster.log


@pytest.mark.parametrize(
    ("destination", "declared"),
    [
        ("out.jsonl", {"uses_local_disk": True}),
        ("-?format=canal", {"writes_stdout": True}),
        ("file:/dev/fd/3", {"inherits_descriptors": True}),
        ("kafka://127.0.0.1", {}),
        ("mysql://me@127.0.0.1", {"keeps_tables": True}),
        ("sqlite:///copy.db?stale=accept", {"keeps_tables": True, "accepts_stale": True, "uses_local_disk": True}),
        ("canal://127.0.0.1/a?clients=2,1", {"serves_clients": True, "client_cursors": ("canal:a/1", "canal:a/2")}),
    ],
)
def test_a_destination_declares_its_capabilities(destination, declared):
    assert capabilities_of(destination) == Capabilities(**declared)


def test_a_cursors_name_tells_whether_it_keeps_tables_or_belongs_to_a_server():
    names = ["-", "mysql", "file:sqlite:/a", "sqlite:///copy.db", "redis://127.0.0.1:6379/0", "canal:a/1"]
    assert table_cursors(names) == ["sqlite:///copy.db"]
    assert [owner_of(name) for name in names] == [*names[:-1], "canal:a"]


def test_options_are_decoded_and_plus_and_hash_stand_for_themselves():
    assert split_options("x?a=1%262+3#4&b==&") == ("x", {"a": "1&2+3#4", "b": "="})


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, ("debezium", {"schemas": "true"})),
        ({"schemas": "false", "topic.prefix": "a"}, ("debezium", {"schemas": "false", "topic.prefix": "a"})),
        ({"format": "Maxwell"}, ("maxwell", {})),
    ],
)
def test_a_destinations_format_and_its_options_beat_those_of_the_run(options, chosen):
    config = PipelineConfig(["binlog"], format="debezium?schemas=true")
    assert format_choice(options | {"own": "1"}, config) == (*chosen, {"own": "1"})


@pytest.mark.parametrize(
    ("destination", "name"),
    [
        ("-?format=canal", "-"),
        ("file:/a%20b.jsonl?rotate=1MB", "file:/a b.jsonl"),
        ("/a:b", "file:/a:b"),
        ("HTTPS://me:s3cret@Hooks.example?token=s3cret#secret=s3cret", "https://hooks.example"),
        ("https://hooks.example/s3cret#name=orders", "webhook:orders"),
        ("rediss://me:s3@cret@[::1]?name=cdc", "redis://[::1]:6379/0/cdc"),
        ("search.sinks:Index?token=s3cret", "search.sinks:Index"),
        ("search:Index?name=second", "sink:second"),
    ],
)
def test_a_cursors_name_has_no_option_and_no_secret(tmp_path, destination, name):
    assert cursor_of(destination, locate(tmp_path / "state")) == name


@pytest.mark.parametrize(
    ("destination", "code", "name"),
    [
        ("out?format=canal", "destination.invalid_url", "file:PATH"),
        ("file:out?format=xml", "format.unknown", "xml"),
        ("file:out?schemas=true", "destination.invalid_option", "format=debezium"),
        ("file:out?rotate=0", "destination.invalid_option", "rotate"),
        ("file:out?rotate=1&rotate=2", "destination.invalid_url", "rotate"),
        ("-?rotate=1MB", "destination.unknown_option", "rotate"),
        ("ftp://me:s3cret@127.0.0.1", "destination.unknown_scheme", "ftp://"),
        ("https:/127.0.0.1/s3cret", "destination.unknown_scheme", "--to"),
        ("http://me:s3cret/@127.0.0.1", "destination.invalid_url", "%2F"),
        ("http://[s3cret", "destination.invalid_url", "HOST"),
        ("http://127.0.0.1/s3cret\n", "destination.invalid_url", "http://"),
        ("http://127.0.0.1#secret=a&s3cret", "destination.invalid_url", "%26"),
        ("http://127.0.0.1#secret=a&s3cret==", "destination.unknown_option", "'secret'"),
        ("http://127.0.0.1#header.A=a&s3cret=b", "destination.unknown_option", "'header.A'"),
        ("http://127.0.0.1#bach=1&secret=s3cret", "destination.unknown_option", "'bach'"),
        ("http://127.0.0.1#secret=", "destination.invalid_option", "secret"),
        ("http://127.0.0.1#secret=whsec_s3cret!", "destination.invalid_option", "whsec_"),
        ("http://127.0.0.1#secret-file=missing/s3cret", "destination.invalid_option", "secret-file"),
        ("http://127.0.0.1#header.A=s3cret%0D%0AB:1", "destination.invalid_option", "header.NAME"),
        ("http://127.0.0.1#header.Content-Length=1", "destination.invalid_option", "Content-Length"),
        ("http://127.0.0.1#batch=0", "destination.invalid_option", "batch"),
        ("http://127.0.0.1#timeout=0", "destination.invalid_option", "timeout"),
        ("http://127.0.0.1#ssl-ca=ca.pem", "destination.invalid_option", "ssl-ca"),
        ("redis://:s3cret@127.0.0.1/orders", "destination.invalid_url", "stream=NAME"),
        ("redis://:s3cret@127.0.0.1?stream={schema}", "destination.invalid_option", "stream"),
        ("redis://:s3cret@127.0.0.1?ssl-ca=ca.pem", "destination.invalid_option", "rediss://"),
    ],
)
def test_a_wrong_destination_is_a_usage_error_that_shows_no_secret(tmp_path, destination, code, name):
    with raises(code, name, kind=UsageError) as raised:
        sink_at(destination, tmp_path)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "destination",
    [
        "-?",
        "file:out?",
        "http://127.0.0.1#",
        "http://127.0.0.1#secret=a&",
        "redis://127.0.0.1?",
        "kafka://127.0.0.1?",
        f"{__name__}:Discard?",
    ],
)
def test_a_mistyped_option_gets_a_list_with_the_options_of_the_format(tmp_path, destination):
    with pytest.raises(UsageError, match=r"format, schemas, topic\.prefix, decimal\.handling\.mode, .*unwrap\.\*,"):
        sink_at(f"{destination}format=debezium&schema=true", tmp_path).check()


class Discard(Sink):
    def write(self, events):
        pass


@pytest.mark.parametrize(
    ("destination", "named"),
    [
        ("file:out?format=debezium&tombstones.on.delete=false", "tombstones.on.delete"),
        ("http://127.0.0.1#format=maxwell&kafka_key_format=array", "kafka_key_format"),
        ("http://127.0.0.1?schemas=true#format=debezium", "schemas"),
        ("redis://127.0.0.1?format=canal&partition_by=table", "partition_by"),
        ("shop.db", "--to sqlite:///shop.db"),
        ("/var/my shop.SQLite3", "--to sqlite:////var/my%20shop.SQLite3"),
        ("out.csv", "CSV"),
        ("file:out.csv.gz?rotate=1MB", "CSV"),
        ("out.parquet", "parquet://./FOLDER"),
        ("out.duckdb", "database files"),
        ("out.tar.zst", "archives"),
        ("out.jsonl.gz", "rotate=100MB"),
        ("kafka//broker:9092", "kafka://HOST:PORT"),
        ("broker:9092,other:9092", "kafka://HOST:PORT"),
        ("redis", "redis://HOST:PORT"),
        ("https;//hooks.example/s3cret", "https://HOST:PORT"),
        ("sqlite3:shop.db", "sqlite:///PATH"),
        ("me:s3cret@db:5432/shop", "postgresql://USER:PASSWORD@HOST/DATABASE"),
        ("me:s3cret@db/shop", "sqlite://, postgresql://"),
        ("kafak:/broker", "sqlite://, postgresql://"),
        ("hooks.example.com/s3cret", "sqlite://, postgresql://"),
        ("stdout", " -."),
    ],
)
def test_a_destination_that_will_not_do_what_it_seems_to_is_warned_of(tmp_path, caplog, destination, named):
    sink_at(destination, tmp_path)
    (warning,) = caplog.messages
    assert named in warning and "s3cret" not in warning


@pytest.mark.parametrize(
    "destination",
    [
        *("out", "out.jsonl", "shop.db.jsonl", "db", "kafka/out.json", "kafka.log", "./redis", "file:redis"),
        *("2026-03-01T09:30.jsonl", "redis://127.0.0.1?format=maxwell&kafka_key_format=array"),
    ],
)
def test_a_usual_destination_gets_no_warning(tmp_path, caplog, destination):
    sink_at(destination, tmp_path)
    assert not caplog.messages


@pytest.mark.slow
def test_a_file_with_a_misleading_name_is_warned_of_once_and_still_gets_its_lines(tailrace, shop, run):
    shop.sql("INSERT INTO t (id) VALUES (1)")
    log = tailrace(*run, "--workers", 1, "--to", "shop.db").stderr
    assert log.count("--to sqlite:///shop.db") == 1
    assert [event["key"] for event in tailrace.events("shop.db")] == [{"id": 1}]
    log = tailrace(*run, "--state", "new", "--to", "postgresql//me:s3cret@127.0.0.1/shop", check=False).stderr
    assert "postgresql://USER" in log and "file.no_folder" in log and "s3cret" not in log


@pytest.mark.slow
def test_the_warning_about_a_file_named_like_a_database_leads_to_a_replica(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    replica, run = replicas.Sqlite(tailrace.folder), ("run", shop.url, "--until-end", "--state", "my state")
    log = tailrace(*run, "--to", replica.path.name).stderr
    url, command = re.search(r"--to (sqlite:\S+)\n.* tailrace (reset.*)", log).groups()
    replica.path.unlink()
    tailrace(*shlex.split(command))
    tailrace(*run, "--to", url)
    replica.check(shop)
