import json
import re
import shlex

import pytest

from tailrace import Sink
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.options import format_of
from tailrace.actors.sinks.registry import cursor_of
from tailrace.actors.sinks.url import split_options
from tailrace.protocol import formats
from tailrace.protocol.errors import UsageError
from tests.actors.sinks.batches import sink_at
from tests.support import replicas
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
def test_a_destinations_format_and_its_options_beat_those_of_the_run(monkeypatch, options, chosen):
    monkeypatch.setattr(formats, "format_for", lambda *arguments: arguments)
    config = PipelineConfig(["binlog"], format="debezium?schemas=true")
    assert format_of(options | {"own": "1"}, config) == (chosen, {"own": "1"})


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
    assert cursor_of(destination, StateFolder(tmp_path / "state")) == name


@pytest.mark.parametrize(
    ("destination", "said"),
    [
        ("out?format=canal", "written as file:PATH"),
        ("file:out?format=xml", "'xml' is not a format"),
        ("file:out?schemas=true", "Add format=debezium"),
        ("file:out?rotate=0", "rotate takes a size"),
        ("file:out?rotate=1&rotate=2", "twice"),
        ("-?rotate=1MB", "has no option 'rotate'"),
        ("ftp://me:s3cret@127.0.0.1", "ftp:// is not a kind of destination"),
        ("https:/127.0.0.1/s3cret", "not a kind of destination"),
        ("http://me:s3cret/@127.0.0.1", "no valid host"),
        ("http://[s3cret", "no valid host"),
        ("http://127.0.0.1/s3cret\n", "control character"),
        ("http://127.0.0.1#secret=a&s3cret", "NAME=VALUE"),
        ("http://127.0.0.1#secret=a&s3cret==", "unknown option after 'secret'"),
        ("http://127.0.0.1#header.A=a&s3cret=b", "unknown option after 'header.A'"),
        ("http://127.0.0.1#bach=1&secret=s3cret", "has no option 'bach'"),
        ("http://127.0.0.1#secret=", "must have from 1"),
        ("http://127.0.0.1#secret=whsec_s3cret!", "base64"),
        ("http://127.0.0.1#secret-file=missing/s3cret", "cannot be read"),
        ("http://127.0.0.1#header.A=s3cret%0D%0AB:1", "printable ASCII"),
        ("http://127.0.0.1#header.Content-Length=1", "already set"),
        ("http://127.0.0.1#batch=0", "batch takes a whole number"),
        ("http://127.0.0.1#timeout=0", "above zero"),
        ("http://127.0.0.1#ssl-ca=ca.pem", "would ignore ssl-ca"),
        ("redis://:s3cret@127.0.0.1/orders", "stream=NAME"),
        ("redis://:s3cret@127.0.0.1?stream={schema}", "may hold"),
        ("redis://:s3cret@127.0.0.1?ssl-ca=ca.pem", "Write rediss://"),
    ],
)
def test_a_wrong_destination_is_a_usage_error_that_shows_no_secret(tmp_path, destination, said):
    with pytest.raises(UsageError, match=said) as raised:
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
    with pytest.raises(UsageError, match=r"format, schemas, topic\.prefix, decimal\.handling\.mode"):
        sink_at(f"{destination}format=debezium&schema=true", tmp_path).check()


class Discard(Sink):
    def write(self, events):
        pass


@pytest.mark.parametrize(
    ("destination", "said"),
    [
        ("file:out?format=debezium&tombstones.on.delete=false", "tombstones.on.delete has no effect"),
        ("http://127.0.0.1#format=maxwell&kafka_key_format=array", "kafka_key_format has no effect"),
        ("http://127.0.0.1?schemas=true#format=debezium", "schemas in the query"),
        ("redis://127.0.0.1?format=canal&partition_by=table", "partition_by has no effect"),
        ("shop.db", "--to sqlite:///shop.db"),
        ("/var/my shop.SQLite3", "--to sqlite:////var/my%20shop.SQLite3"),
        ("out.csv", "No destination writes CSV"),
        ("file:out.csv.gz?rotate=1MB", "No destination writes CSV"),
        ("out.parquet", "No destination writes Parquet"),
        ("out.duckdb", "No destination writes such database files"),
        ("out.tar.zst", "No destination writes archives"),
        ("out.jsonl.gz", "No destination compresses"),
        ("kafka//broker:9092", "meant kafka://HOST:PORT"),
        ("broker:9092,other:9092", "meant kafka://HOST:PORT"),
        ("redis", "meant redis://HOST:PORT"),
        ("https;//hooks.example/s3cret", "meant https://HOST:PORT"),
        ("sqlite3:shop.db", "meant sqlite:///PATH"),
        ("me:s3cret@db:5432/shop", "meant postgresql://USER:PASSWORD@HOST/DATABASE"),
        ("me:s3cret@db/shop", "meant a URL that starts with one of sqlite://"),
        ("kafak:/broker", "meant a URL that starts with"),
        ("hooks.example.com/s3cret", "meant a URL that starts with"),
        ("stdout", "meant -."),
    ],
)
def test_a_destination_that_will_not_do_what_it_seems_to_is_warned_of(tmp_path, caplog, destination, said):
    sink_at(destination, tmp_path)
    (warning,) = caplog.messages
    assert said in warning and "s3cret" not in warning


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
    assert "meant postgresql://" in log and "does not exist" in log and "s3cret" not in log


@pytest.mark.slow
def test_the_warning_about_a_file_named_like_a_database_leads_to_a_replica(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    replica, run = replicas.Sqlite(tailrace.folder), ("run", shop.url, "--until-end", "--state", "my state")
    log = tailrace(*run, "--to", replica.path.name).stderr
    url, command = re.search(r"write --to (\S+)\n.*delete the file, and run: tailrace (.*)", log).groups()
    replica.path.unlink()
    tailrace(*shlex.split(command))
    tailrace(*run, "--to", url)
    replica.check(shop)
