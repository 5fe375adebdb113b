"""A restored or copied state folder, with destinations that promise each change exactly once."""

import json
import re
import shlex
import shutil

import pytest

from tests.support import kafka
from tests.support.cluster import error_of
from tests.support.redis import Redis

pytestmark = pytest.mark.slow


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


def in_redis(server):
    return [json.loads(entry["value"])["after"]["v"] for entry in server.entries("all")]


def deliver_three_updates_and_restore(tailrace, shop, *run):
    """The updates are delivered by two runs, so one run that reads them again cuts other batches."""
    state, backup = tailrace.folder / ".tailrace", tailrace.folder / "backup"
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    tailrace(*run)
    shutil.copytree(state, backup)
    for values in ("b", "cd"):
        shop.sql(*(("UPDATE t SET v = %s", [value]) for value in values))
        tailrace(*run)
    shutil.rmtree(state)
    shutil.copytree(backup, state)
    shop.sql("UPDATE t SET v = 'e'")


def follow(tailrace, error):
    """Runs the one command that an error names."""
    (command,) = re.findall(r"tailrace ((?:cursors|reset).*)", error)
    tailrace(*shlex.split(command))


def test_redis_refuses_a_restored_folder_and_names_a_way_on(tailrace, shop, run, redis):
    run = (*run, "--workers", 1, "--to", f"{redis.url}?stream=all")
    deliver_three_updates_and_restore(tailrace, shop, *run)
    error = tailrace.error(*run)
    assert error.code == "destination.ahead"
    assert in_redis(redis) == list("abcd")

    assert redis.client.delete(re.search(r"(tailrace:cursor:\w+)", error)[1])
    follow(tailrace, error)
    tailrace(*run)
    assert in_redis(redis) == list("abcdbcde")
    ids = [entry["id"] for entry in redis.entries("all")]
    assert ids[1:4] == ids[4:7]


def test_a_run_on_a_copy_of_the_folder_fences_the_one_that_writes_to_redis(tailrace, shop, redis):
    run = (shop.url, "--snapshot", "never", "--workers", 1, "--to", f"{redis.url}?stream=all")
    tailrace("run", *run, "--until-end")
    shutil.copytree(tailrace.folder / ".tailrace", tailrace.folder / "copy")
    before = redis.client.get("tailrace:cursor:tailrace")
    first = tailrace.start(*run)
    first.wait_for(lambda: redis.client.get("tailrace:cursor:tailrace") != before)
    second = tailrace.start(*run, state="copy")
    assert error_of(first.wait()).code == "destination.fenced"
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    second.wait_for(lambda: in_redis(redis))
    assert tailrace.error("run", *run).code == "destination.ahead"
    shop.sql("UPDATE t SET v = 'b'")
    second.wait_for(lambda: "b" in in_redis(redis))
    second.stop()
    assert in_redis(redis) == ["a", "b"]


def test_kafka_refuses_a_restored_folder_and_names_a_way_on(tailrace, shop):
    broker = kafka.shared()
    name = broker.new_name()
    run, to = ("run", shop.url, "--until-end", "--workers", 1, "--to"), f"kafka://{broker.address}/{name}"
    deliver_three_updates_and_restore(tailrace, shop, *run, to)
    error = tailrace.error(*run, to)
    assert error.code == "destination.ahead" and "cursor-topic=" in error
    follow(tailrace, error)
    tailrace(*run, f"{to}?cursor-topic=second-{name}")
    changes = [(event["op"], event["after"]["v"]) for event in broker.events(f"{name}.")]
    assert changes == [("read", "a"), *(("update", value) for value in "bcdbcde")]


def test_a_file_skips_the_lines_that_it_has_or_else_refuses_and_names_a_way_on(tailrace, shop, run):
    """Debezium's lines hold the time when the store took them, so they are not the same when they are read again."""
    run = (*run, "--workers", 1, "--to", "out.jsonl", "--to", "file:timed.jsonl?format=debezium")
    deliver_three_updates_and_restore(tailrace, shop, *run)
    error = tailrace.error(*run)
    assert "timed.jsonl" in error and error.code == "destination.ahead"
    (tailrace.folder / "timed.jsonl").rename(tailrace.folder / "old.jsonl")
    follow(tailrace, error)
    tailrace(*run)
    held = {name: [line["after"]["v"] for line in tailrace.events(f"{name}.jsonl")] for name in ("out", "old", "timed")}
    assert held == {"out": list("abcde"), "old": list("abcd"), "timed": list("bcde")}


def test_a_run_on_a_copy_of_the_folder_gets_a_file_only_once_the_first_has_stopped(tailrace, shop):
    run = (shop.url, "--snapshot", "never", "--workers", 1, "--to", "out.jsonl")
    tailrace("run", *run, "--until-end")
    shutil.copytree(tailrace.folder / ".tailrace", tailrace.folder / "copy")
    first = tailrace.start(*run)
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    first.wait_for(tailrace.events)
    assert tailrace.error("run", *run, "--state", "copy").code == "destination.fenced"
    first.stop()
    shop.sql("UPDATE t SET v = 'b'")
    tailrace("run", *run, "--state", "copy", "--until-end")
    assert [event["after"]["v"] for event in tailrace.events()] == ["a", "b"]
