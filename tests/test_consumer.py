import pytest

import tailrace as package
from tailrace import connect
from tests.support.errors import raises

RUN = ("--snapshot", "never", "--consumer", "search")


def ids(batch):
    return [row.after["id"] for row in batch.rows()]


def test_every_public_name_can_be_imported():
    assert all(getattr(package, name) is not None for name in package.__all__)


def test_a_batch_comes_again_until_it_is_acknowledged(tailrace, shop):
    cluster = tailrace.start(shop.url, *RUN)
    state = tailrace.folder / ".tailrace"
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    with connect(state, name="search") as consumer:
        assert ids(consumer.get(30)) == [1]
        consumer.rollback()
        assert ids(consumer.get(30)) == [1]
    with connect(state, name="search") as consumer:
        batch = consumer.get(30)
        assert (ids(batch), str(batch.position)) == ([1], shop.server.position())
        batch.ack()
        assert consumer.get(0.05) is None
    cluster.kill()
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    cluster = tailrace.start(shop.url, *RUN)
    with connect(state, name="search") as consumer:
        assert ids(consumer.get(30)) == [2]
    assert cluster.events() == []


@pytest.mark.slow
def test_until_end_waits_for_a_consumer_whose_loop_then_ends(tailrace, shop):
    start = shop.server.position()
    shop.sql(*(f"INSERT INTO t VALUES ({number}, 'a')" for number in range(5)))
    cluster = tailrace.start(shop.url, "--from", start, "--until-end", "--consumer", "search")
    cluster.wait_for(lambda: cluster.status()["state"] == "STOPPING")
    seen = []
    with connect(tailrace.folder / ".tailrace", name="search") as consumer:
        for batch in consumer:
            seen += ids(batch)
            batch.ack()
    assert seen == list(range(5))
    assert cluster.wait().returncode == 0


@pytest.mark.slow
def test_a_consumer_is_told_when_its_cursor_is_taken_or_the_cluster_is_gone(tailrace, shop):
    state = tailrace.folder / ".tailrace"
    with raises("cluster.not_running", "--consumer search"):
        connect(state, name="search", timeout=0)
    cluster = tailrace.start(shop.url, *RUN)
    with connect(state, name="search") as first, connect(state, name="search") as second:
        with raises("cursor.taken_over"):
            first.get(30)
        cluster.kill()
        with raises("cluster.gone"):
            second.get(30)


@pytest.mark.slow
def test_a_slow_consumer_s_loop_ends_cleanly_when_the_cluster_is_stopped(tailrace, shop):
    cluster = tailrace.start(shop.url, *RUN)
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    acknowledged = []
    with connect(tailrace.folder / ".tailrace", name="search") as consumer:
        for batch in consumer:
            cluster.stop()
            acknowledged.append(batch.ack())
    assert acknowledged == [False]
