import json
import os
import re
import signal
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tailrace import connect
from tailrace.actors.store import admin
from tests.support import servers
from tests.support.redis import Redis
from tests.support.webhook import Receiver

RETAIN = ("--retain", "1h")
OUT = ("--to", "out.jsonl")
LONG_AGO = 1_700_000_000


def metadata(tailrace):
    return admin.read_metadata(str(tailrace.folder / ".tailrace"))


def insert(db, *ids, size=1):
    db.sql(*(f"INSERT INTO t VALUES ({id}, REPEAT('a', {size}))" for id in ids))
    return db.server.position()


def keys(events):
    return [event["after"]["id"] for event in events]


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def test_a_span_is_sent_again_to_one_cursor_whether_or_not_a_cluster_runs(tailrace, shop):
    run = (shop.url, "--snapshot", "never", *RETAIN, *OUT, "--to", "other.jsonl")
    cluster = tailrace.start(*run)
    start, until, _ = insert(shop, 1), insert(shop, 2, 3), insert(shop, 4)
    cluster.wait_for(lambda: len(tailrace.events()) == 4)
    first = tailrace.events()
    assert "2 changes" in tailrace("replay", "out.jsonl", "--from", start, "--until", until).stderr
    cluster.wait_for(lambda: len(tailrace.events()) == 6)
    cluster.stop()
    tailrace("replay", "file:out.jsonl", "--from", "earliest")
    insert(shop, 5)
    tailrace("run", *run, "--until-end")
    other = tailrace.events("other.jsonl")
    assert keys(other) == [1, 2, 3, 4, 5]
    assert tailrace.events() == first + first[1:3] + other


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_a_time_a_position_and_a_gtid_set_cut_one_batch_between_transactions(tailrace, flavour):
    with closing(servers.shared(flavour, full=True).database()) as db:
        db.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
        run = ("run", db.url, "--from", db.server.position(), "--until-end", *RETAIN, *OUT)
        variable = "@@gtid_binlog_pos" if flavour == "mariadb" else "@@GLOBAL.gtid_executed"
        marks = []
        for number in range(4):
            db.sql(f"SET timestamp = {LONG_AGO + number}", "BEGIN")
            insert(db, 2 * number, 2 * number + 1)
            ((gtids,),) = db.sql("COMMIT", f"SELECT {variable}")
            marks.append((db.server.position(), f"gtid:{gtids}"))
        tailrace(*run)
    first = tailrace.events()
    spans = [
        *zip(marks[0], marks[2], strict=True),
        (first[2]["ts"], first[6]["ts"]),
        ("{file}:{pos}".format(**first[3]), "{file}:{pos}".format(**first[7])),
    ]
    for start, until in spans:
        tailrace("replay", "out.jsonl", "--from", start, "--until", until)
    tailrace(*run)
    assert tailrace.events() == first + first[2:6] * len(spans)


@pytest.mark.slow
def test_each_kind_of_message_destination_gets_the_span_again(tailrace, shop):
    with Redis() as redis, Receiver() as receiver:
        rotated, table = "file:rotated.jsonl?rotate=1KB", "sqlite:///copy.db"
        destinations = [word for url in (redis.url, receiver.url, rotated, table) for word in ("--to", url)]
        cluster = tailrace.start(shop.url, *RETAIN, *destinations, "--consumer", "search")
        cluster.wait_for(lambda: not cluster.status()["snapshot"])
        start = shop.server.position()
        insert(shop, *range(10))

        def received():
            files = [*sorted(tailrace.folder.glob("rotated.0*")), tailrace.folder / "rotated.jsonl"]
            in_redis = [json.loads(entry["value"]) for entry in redis.entries(f"tailrace.{shop.name}.t")]
            return [in_redis, receiver.events(), [event for file in files for event in tailrace.events(file.name)]]

        cluster.wait_for(lambda: all(len(each) == 10 for each in received()))
        first = receiver.events()
        for url in (redis.url, receiver.url, rotated, "search"):
            tailrace("replay", url, "--from", start)
        refusal = tailrace.error("replay", table, "--from", start, status=2)
        assert refusal.code == "replay.table_destination" and "snapshot TABLE... --for sqlite:" in refusal.hint
        ids = []
        with connect(tailrace.folder / ".tailrace", name="search") as consumer:
            while len(ids) < 20:
                batch = consumer.get(30)
                ids += [row.id for row in batch.rows()]
                batch.ack()
        assert ids == [event["id"] for event in first] * 2
        cluster.wait_for(lambda: not any(each["batches_behind"] for each in cluster.status()["cursors"]))
        assert received() == [first * 2] * 3
        assert len({request.headers["webhook-id"] for request in receiver.accepted}) == len(receiver.accepted)


@pytest.mark.slow
def test_a_replay_larger_than_the_free_room_survives_kills_and_precedes_later_changes(tailrace, shop):
    run = (shop.url, "--snapshot", "never", *RETAIN, "--store-size", "4MB", "--format", "maxwell", *OUT)
    cluster = tailrace.start(*run)
    rows = ", ".join(f"({id}, REPEAT('a', 30000))" for id in range(100))
    shop.sql(f"INSERT INTO t VALUES {rows}")
    cluster.wait_for(lambda: len(tailrace.events()) == 100)
    first = tailrace.events()
    os.kill(*cluster.pids("sink"), signal.SIGSTOP)
    tailrace("replay", "out.jsonl", "--from", "earliest")
    insert(shop, *range(100, 200), size=30000)
    cluster.wait_for(lambda: cluster.status()["store"]["full"])
    found = metadata(tailrace)
    assert found.retention.held and found.size + found.retention.held + found.retention.size <= 4 << 20
    cluster.kill()
    tailrace("run", *run, "--until-end")
    assert tailrace.events()[:200] == first * 2
    assert [event["data"]["id"] for event in tailrace.events()[200:]] == list(range(100, 200))
    assert metadata(tailrace).retention.held == 0


@pytest.mark.slow
def test_retained_changes_give_way_and_a_refusal_names_the_oldest_start(tailrace, shop):
    start = shop.server.position()
    run = (shop.url, "--from", start, *RETAIN, "--store-size", "200KB", *OUT)
    cluster = tailrace.start(*run)
    for id in range(20):
        insert(shop, id, size=30000)
        cluster.wait_for(lambda id=id: len(tailrace.events()) > id)
    cluster.stop()
    assert 150_000 < metadata(tailrace).retention.size < 200 << 10
    tailrace("cursors", "add", "late")
    tailrace("cursors", "drop", "late")
    for lost in (start, iso(LONG_AGO), tailrace.events()[13]["ts"]):
        refusal = tailrace.error("replay", "out.jsonl", "--from", lost)
        assert refusal.code == "replay.not_retained"
    for oldest in (*re.search(r"has is (\S+), or the time (\S+)\.", refusal).groups(), "earliest"):
        tailrace("replay", "out.jsonl", "--from", oldest)
    tailrace("run", *run, "--until-end")
    assert keys(tailrace.events()) == [*range(20), *[*range(14, 20)] * 3]


@pytest.mark.slow
def test_retained_changes_expire_on_an_idle_stream(tailrace, shop):
    cluster = tailrace.start(shop.url, "--snapshot", "never", *OUT, env={"TAILRACE_RETAIN": "2s"})
    insert(shop, 1)
    cluster.wait_for(lambda: metadata(tailrace).retention.deleted and not metadata(tailrace).retention.size)
    assert tailrace.error("replay", "out.jsonl", "--from", iso(LONG_AGO)).code == "replay.not_retained"


@pytest.mark.slow
def test_a_replay_that_cannot_be_made_is_refused_with_the_reason(tailrace, shop):
    def code(*arguments, status=1):
        return tailrace.error("replay", *arguments, status=status).code

    assert code("out.jsonl", "--from", "earliest") == "state.not_found"
    run = ("run", shop.url, "--from", shop.server.position(), "--until-end", *OUT)
    start = insert(shop, 1)
    tailrace(*run)
    assert "--retain" in tailrace.error("replay", "out.jsonl", "--from", "earliest").hint
    end = insert(shop, 2)
    tailrace(*run, *RETAIN)
    assert code("out.jsonl", status=2) == "settings.invalid_arguments"
    assert code("out.jsonl", "--from", "yesterday", status=2) == "settings.invalid_start"
    assert code("out.jsonl", "--from", "gtid:0-1-5", status=2) == "settings.invalid_start"
    for span in (["now"], [end], ["2999-01-01"], [start, "--until", start], [start, "--until", "other.000009:4"]):
        assert code("out.jsonl", "--from", *span) == "replay.empty_span", span
    unknown = tailrace.error("replay", "redis://:s3cret@127.0.0.1", "--from", start, status=2)
    assert unknown.code == "cursor.not_found" and "file:out.jsonl" in unknown.hint and "s3cret" not in unknown

    tailrace("replay", "out.jsonl", "--from", start)
    assert "no --retain" in tailrace(*run).stderr
    assert keys(tailrace.events()) == [1, 2, 2]
    found = metadata(tailrace)
    assert (found.size, found.retention.size, found.retention.held, found.retention.replays) == (0, 0, 0, ())
