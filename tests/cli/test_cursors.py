import pytest

from tailrace import connect
from tests.support.errors import raises


@pytest.mark.slow
def test_a_drop_says_what_is_lost_and_tells_the_attached_consumer(tailrace, shop):
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    run = (shop.url, "--from", start, "--consumer", "search", "--consumer", "absent")
    cluster = tailrace.start(*run)
    with connect(tailrace.folder / ".tailrace", name="search") as consumer:
        batch = consumer.get(60)
        cluster.wait_for(lambda: any(each["attached"] for each in cluster.status()["cursors"]))
        dropped = tailrace("cursors", "drop", "search")
        assert dropped.stdout == ""
        assert "Dropped 'search'. It loses the 1 batch" in dropped.stderr
        assert "A consumer was attached" in dropped.stderr
        # It learns of the drop even though the cluster ends before it asks again.
        cluster.stop()
        with raises("cursor.dropped", "tailrace cursors add search"):
            batch.ack()

    dropped = tailrace("cursors", "drop", "absent")
    assert "Dropped 'absent'. It loses the 1 batch" in dropped.stderr
    assert "attached" not in dropped.stderr
