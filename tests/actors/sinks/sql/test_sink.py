import shutil

import pytest

from tailrace.actors.sinks.registry import cursor_of
from tailrace.actors.store.location import locate
from tailrace.protocol.errors import UsageError
from tests.support import postgres, replicas
from tests.support.cluster import error_of
from tests.support.crashes import Crashes, Replica, Workload
from tests.support.replicas import assert_error

STREAM = ("--snapshot", "never")
RUN = (*STREAM, "--until-end")


def count(destination, db):
    if "t" not in destination.tables(db.name):
        return 0
    return destination.sql(f"SELECT COUNT(*) FROM {destination.name(db.name, 't')}")[0][0]


@pytest.mark.slow
def test_destinations_are_exact_after_kills_under_writes_and_ddl(tailrace, db):
    destinations = [Replica(each) for each in replicas.every(tailrace.folder)]
    Crashes(tailrace, Workload(db, 4), destinations, STREAM, 4).run(4)


@pytest.mark.slow
def test_no_reader_sees_half_of_a_transaction_that_is_larger_than_the_store(tailrace, shop):
    every = replicas.every(tailrace.folder)
    cluster = tailrace.start(shop.url, *STREAM, "--store-size", "1MB", *replicas.arguments(every))
    rows = (
        "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 800) SELECT n + %d, REPEAT('x', 8000)"
    )
    shop.sql("INSERT INTO t VALUES (0, '')", *(f"INSERT INTO t {rows % first} FROM s" for first in (0, 800)))
    seen = set()

    def done():
        seen.update(counts := [count(destination, shop) for destination in every])
        return counts == [1601] * 3

    cluster.wait_for(done)
    assert seen <= {0, 1, 801, 1601}


@pytest.mark.slow
def test_a_destination_notices_a_lost_or_restored_state_folder_and_its_own_loss(tailrace, shop):
    destination, state = replicas.Sqlite(tailrace.folder), tailrace.folder / ".tailrace"
    run = ("run", shop.url, *RUN, *destination.to())
    tailrace(*run)
    shutil.copytree(state, tailrace.folder / "older")
    shutil.copy(destination.path, tailrace.folder / "older.db")
    shop.sql("INSERT INTO t VALUES (1, 'one')")
    tailrace(*run)
    assert tailrace.error(*run, "--state", "new").code == "destination.foreign"
    assert tailrace.error(*run, "--state", "older").code == "destination.ahead"
    destination.check(shop)
    shutil.copy(tailrace.folder / "older.db", destination.path)
    assert_error(tailrace.error(*run), "destination.behind", "stale=accept")
    destination.path.unlink()
    assert_error(tailrace.error(*run), "destination.behind", "takeover=true")


@pytest.mark.slow
@pytest.mark.parametrize("kind", replicas.KINDS)
def test_a_second_writer_fences_the_first(tailrace, shop, kind):
    destination = replicas.of_kind(kind, tailrace.folder)
    first = tailrace.start(shop.url, *STREAM, *destination.to())
    first.wait_for(lambda: first.status()["state"] == "RUNNING")
    second = ("run", shop.url, *RUN, *destination.to("takeover=true"), "--state", "second")
    tailrace(*second)
    shop.sql("INSERT INTO t VALUES (1, 'one')")
    assert error_of(first.wait()).code == "destination.fenced"
    assert count(destination, shop) == 0


@pytest.mark.slow
def test_a_destination_on_the_source_is_refused_where_it_would_loop_and_is_quiet_elsewhere(tailrace, shop):
    destination = replicas.Mysql()
    for tables in ("*.*", f"{destination.database}.t"):
        assert (
            tailrace.error("run", shop.url, *RUN, *destination.to(), "--tables", tables, status=2).code
            == "destination.loop"
        )
    assert not destination.tables(shop.name)
    cluster = tailrace.start(shop.url, *STREAM, *destination.to())
    shop.sql("INSERT INTO t VALUES (1, 'one')")
    cluster.wait_for(lambda: count(destination, shop))
    end = shop.server.position()
    cluster.wait_for(lambda: "{file}:{offset}".format(**cluster.status()["position"]) == end)
    cluster.stop()
    assert shop.server.position() == end


@pytest.mark.slow
def test_an_unavailable_destination_shows_in_status_holds_nobody_up_and_catches_up(tailrace, shop):
    destination = replicas.Postgres()
    cluster = tailrace.start(shop.url, *STREAM, *destination.to(), "--to", "out.jsonl")
    cluster.wait_for(lambda: cluster.status()["state"] == "RUNNING")

    def outage():
        return any("unavailable" in cursor for cursor in cluster.status()["cursors"])

    try:
        for number in (1, 2):
            destination.server.stop()
            shop.sql(f"INSERT INTO t VALUES ({number}, 'v')")
            cluster.wait_for(lambda number=number: outage() and len(tailrace.events()) == number)
            if number == 1:
                shown = tailrace("status").stdout
                destination.server.start()
                cluster.wait_for(lambda: count(destination, shop) == 1 and not outage())
        cluster.stop()
    finally:
        destination.server.stop()
        destination.server.start()
    assert "unavailable" in shown and "is killed" not in cluster.log
    tailrace("run", shop.url, *RUN, *destination.to(), "--to", "out.jsonl")
    destination.check(shop)
    kept = b"".join(path.read_bytes() for path in (tailrace.folder / ".tailrace").iterdir() if path.is_file())
    assert postgres.PASSWORD not in shown + cluster.log + kept.decode("latin1")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:s3cret@h/",
        "postgresql://u:s3cret",
        "postgresql://u:s3cret@h/d?s3cret",
        "postgresql://h/d?password=a@s3cret/x",
        "postgresql:/u:s3cret@h/d",
        "mysql://u:s3cret@h:port/d",
        "mysql://u:s3cret@h/d?takeover=s3cret",
        "sqlite://s3cret.db",
        "sqlite:///a.db?table=s3cret",
        "u:s3cret@h://x",
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(url):
    with pytest.raises(UsageError) as caught:
        cursor_of(url, locate(".tailrace"))
    assert "s3cret" not in str(caught.value)
