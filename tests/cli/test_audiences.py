import os
import signal

import pytest

from tailrace import connect
from tailrace.actors.store import admin
from tailrace.protocol.state.reader_state import SnapshotRequest
from tests.support.redis import Redis
from tests.support.webhook import Receiver

SINK = """
from tailrace import Sink

class Mine(Sink):
    def write(self, events):
        with open("mine.jsonl", "ab") as file:
            file.write(self.lines(events) or b"{}\\n")
"""


def ops(events):
    return [event["op"] for event in events]


def is_delivered(cluster):
    return not any(cursor["batches_behind"] for cursor in cluster.status()["cursors"])


@pytest.mark.slow
def test_a_snapshot_for_one_cursor_passes_every_other_kind_silently(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    tailrace.write("mine.py", SINK)
    with Redis() as redis, Receiver() as receiver:
        urls = ("out.jsonl", "other.jsonl", "mine:Mine", redis.url, receiver.url)
        run = (shop.url, "--snapshot", "never", "--consumer", "search", *(f"--to={url}" for url in urls))
        cluster = tailrace.start(*run)
        unknown = tailrace.error("snapshot", "t", "--for", "missing", status=2)
        assert unknown.code == "cursor.not_found" and "file:out.jsonl" in unknown.hint
        assert tailrace.error("snapshot", "--anew", "--for", "search", status=2).code == "settings.invalid_arguments"
        tailrace("snapshot", "t", "--for", "out.jsonl")
        cluster.wait_for(lambda: ops(tailrace.events()) == ["truncate", "read"])

        def rows_behind():
            return [each["rows_behind"] for each in cluster.status()["cursors"] if each["name"] == "search"]

        with connect(tailrace.folder / ".tailrace", name="search") as consumer:
            cluster.wait_for(lambda: rows_behind() == [0])

            def has_passed():
                assert consumer.get(0.05) is None
                return is_delivered(cluster)

            cluster.wait_for(has_passed)
            shop.sql("INSERT INTO t VALUES (2, 'b')")
            assert [row.after["id"] for row in consumer.get(30).rows()] == [2]
        cluster.wait_for(lambda: all(tailrace.events(name) for name in ("other.jsonl", "mine.jsonl")))
        cluster.stop()
        assert ops(receiver.events()) == ops(tailrace.events("other.jsonl")) == ["insert"]
        assert ops(tailrace.events("mine.jsonl")) == ["insert"]
        assert len(redis.entries(f"tailrace.{shop.name}.t")) == 1


@pytest.mark.slow
def test_a_request_is_saved_while_the_store_is_full_and_served_after_a_kill(tailrace, shop):
    run = (shop.url, "--snapshot", "never", "--store-size", "1KB", "--to", "out.jsonl")
    cluster, state = tailrace.start(*run), str(tailrace.folder / ".tailrace")
    os.kill(*cluster.pids("sink"), signal.SIGSTOP)
    shop.sql("INSERT INTO t VALUES (1, REPEAT('a', 2000))")
    cluster.wait_for(lambda: admin.read_metadata(state).end)
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    cluster.wait_for(lambda: cluster.status()["store"]["full"])
    assert "is saved" in tailrace("snapshot", "t", "--for", "out.jsonl").stderr
    (request,) = admin.read_reader_state(state).snapshot.requests.values()
    assert admin.submit_snapshot_request(state, request)
    cluster.kill()
    tailrace("run", *run, "--until-end")
    assert ops(tailrace.events()).count("truncate") == 1 and ops(tailrace.events()).count("read") == 2
    assert not admin.read_reader_state(state).snapshot.requests
    assert not admin.submit_snapshot_request(state, request := SnapshotRequest.new("*.t"))
    assert list(admin.read_reader_state(state).snapshot.requests.values()) == [request]
