"""A real cluster fails over to a promoted replica, refuses a binlog that is not its own, and is moved by `seek`."""

import functools
import json
import os
import re
import shlex
from contextlib import ExitStack, closing

import pytest

from tests.actors.readers.folding import assert_exact, fill, reads
from tests.actors.readers.streams import gtids, insert, insert_many
from tests.actors.readers.test_reconnect import TO_FILE, delivered, source_is, table_on
from tests.actors.readers.test_unknown_foreign_keys import started, table
from tests.actors.source.steps import purge, rotate, until
from tests.support import servers
from tests.support.cluster import error_of
from tests.support.proxy import Proxy

GTIDS = ("--gtid-mode=ON", "--enforce-gtid-consistency=ON")


class Pair:
    """A primary and its replica, with GTIDs and no row metadata, and a table on both. The primary dies by its proxy."""

    def __init__(self, primary, replica, stack):
        self.primary, self.replica = primary, replica
        for server in (replica, primary):
            server.sql("STOP SLAVE" if server.flavour == "mariadb" else "STOP REPLICA")
            reset(server)
        # Their files and offsets differ.
        rotate(replica)
        if primary.flavour == "mariadb":
            change = f"MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT={primary.port}, MASTER_USER='root'"
            replica.sql("SET GLOBAL gtid_slave_pos = ''", f"CHANGE {change}, MASTER_USE_GTID=slave_pos")
        else:
            change = f"SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT={primary.port}, SOURCE_USER='root'"
            replica.sql(f"CHANGE REPLICATION {change}, SOURCE_AUTO_POSITION=1")
        replica.sql("START REPLICA")
        self.db = stack.enter_context(table_on(primary))
        self.proxy = stack.enter_context(Proxy(primary))
        self.url = f"mysql://root@127.0.0.1:{self.proxy.port},127.0.0.1:{replica.port}/{self.db.name}"
        self.catch_up()

    def catch_up(self):
        until(lambda: gtids(self.primary) in gtids(self.replica))

    def promote(self):
        """From here on, `db` is the replica's."""
        self.replica.sql("STOP REPLICA", "RESET REPLICA ALL")
        self.db.close()
        self.db.server = self.replica


def reset(server):
    server.sql("RESET MASTER" if server.flavour == "mariadb" else "RESET BINARY LOGS AND GTIDS")


@pytest.fixture(scope="module")
def two_servers():
    def two(flavour):
        options = ("--log-slave-updates", *(() if flavour == "mariadb" else GTIDS))
        return [stack.enter_context(servers.own(flavour, *options)) for _ in range(2)]

    with ExitStack() as stack:
        yield functools.cache(two)


@pytest.fixture(params=["mysql84", "mariadb"])
def pair(request, two_servers):
    with ExitStack() as stack:
        yield Pair(*two_servers(request.param), stack)


def run_seek(tailrace, message, code):
    """Check an error's code, and run the `seek` that its hint names."""
    assert message.code == code
    tailrace(*shlex.split(re.search(r"run: tailrace (seek .*)", message)[1]))


def test_a_lost_state_is_recovered_on_a_promoted_replica(tailrace, pair):
    db, files = pair.db, ("--to", "a.jsonl", "--to", "b.jsonl")
    for n, outputs in enumerate((files, files, files[:2])):
        insert(db, n)
        tailrace("run", pair.url, *outputs, "--until-end")
    insert(db, 3)
    pair.catch_up()
    pair.promote()
    pair.proxy.refuse()
    insert(db, 4)
    tailrace("run", pair.url, *files, "--until-end", "--recover", "--state", "new")
    for name in files[1::2]:
        assert [event["key"]["id"] for event in tailrace.events(name)] == list(range(5))


def test_the_stream_continues_from_a_promoted_replica_with_the_same_ids_and_definitions(tailrace, pair):
    db = pair.db
    cluster = tailrace.start(pair.url, *TO_FILE)
    insert(db, 1)
    delivered(tailrace, cluster, db)
    pair.proxy.mute()
    insert(db, 2)
    db.sql("DROP TABLE t", "CREATE TABLE t (id INT PRIMARY KEY, w INT)")
    insert(db, 3)
    pair.catch_up()
    pair.promote()
    insert(db, 4)
    pair.proxy.refuse()
    cluster.wait_for(lambda: len(tailrace.events()) >= 6)
    events = tailrace.events()
    afters = [{"id": 1, "v": None}, {"id": 2, "v": None}, None, None, {"id": 3, "w": None}, {"id": 4, "w": None}]
    assert [event["after"] for event in events] == afters
    cluster.wait_for(lambda: source_is(cluster, connected=True)["host"] == f"127.0.0.1:{pair.replica.port}")
    cluster.stop()

    whole = ("--from", "earliest", "--until-end", "--state", "whole", "--to", "whole.jsonl")
    tailrace("run", db.url, *whole)
    assert [event["id"] for event in tailrace.events("whole.jsonl")[2:]] == [event["id"] for event in events[:5]]

    # The old primary is back, first in the list, and has nothing of what followed.
    pair.proxy.mend()
    insert(db, 5)
    tailrace("run", pair.url, *TO_FILE, "--until-end")
    assert [event["key"] for event in tailrace.events()[6:]] == [{"id": 5}]


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["mariadb"], indirect=True)
def test_a_snapshot_continues_from_a_promoted_replica_after_its_last_chunk(tailrace, pair):
    db = pair.db
    fill(db, "t", ((n, "old") for n in range(1200)))
    pair.catch_up()
    cluster = tailrace.start(pair.url, "--to", "out.jsonl", "--snapshot-rate", 200)
    cluster.wait_for(tailrace.events)
    pair.proxy.refuse()
    pair.promote()
    db.sql("UPDATE t SET v = 'new' WHERE id % 100 = 0")
    cluster.wait_for(lambda: "is complete" in cluster.log)
    cluster.stop()
    assert cluster.log.index("another server") < cluster.log.index("is complete")
    tailrace("run", pair.url, "--to", "out.jsonl", "--until-end")
    assert_exact(db, tailrace.events())
    keys = [event["key"]["id"] for event in reads(tailrace.events())]
    assert keys == sorted(set(keys))


def stopped_inside_a_transaction(tailrace, pair, before=("BEGIN",), after=("COMMIT",)):
    """A small store that nobody empties stops the stream there."""
    cluster = tailrace.start(pair.url, *TO_FILE, "--consumer", "absent", "--store-size", "1MB")
    pair.db.sql(*before)
    insert_many(pair.db, "t", 0, 4000)
    pair.db.sql(*after)
    cluster.wait_for(lambda: cluster.status()["store"]["full"])
    cluster.kill()
    tailrace("cursors", "drop", "absent")
    assert 0 < json.loads(tailrace("status", "--json").stdout)["position"]["rows"] < 4000
    pair.proxy.refuse()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pair", "is_xa"), [("mysql84", False), ("mariadb", False), ("mysql84", True)], indirect=["pair"]
)
def test_a_large_transaction_that_the_primary_began_to_give_is_finished_by_the_replica(tailrace, pair, is_xa):
    around = (["XA START 'x'"], ["XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'"]) if is_xa else ()
    stopped_inside_a_transaction(tailrace, pair, *around)
    source, last = re.fullmatch(r"(.*-)(\d+)", gtids(pair.primary)).groups()
    name = f"{source.replace(':1-', ':')}{int(last) - is_xa}"
    pair.catch_up()
    pair.promote()
    insert(pair.db, 4000)
    events = delivered(tailrace, tailrace.start(pair.url, *TO_FILE), pair.db)
    assert [event["id"] for event in events[:-1]] == [f"{name}:{number}" for number in range(4000)]
    assert events[0]["file"] != events[-2]["file"]


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["mysql84"], indirect=True)
def test_rows_of_a_half_delivered_transaction_are_never_counted_off_another(tailrace, pair):
    pair.replica.sql("STOP REPLICA")
    stopped_inside_a_transaction(tailrace, pair)
    pair.promote()
    insert(pair.db, 7000)
    message = tailrace.error("run", pair.url, *TO_FILE, "--until-end")
    run_seek(tailrace, message, "source.missing_transactions")
    tailrace("run", pair.url, *TO_FILE, "--until-end")
    ids = [event["after"]["id"] for event in tailrace.events()]
    assert ids == [*range(len(ids) - 1), 7000]


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["mariadb"], indirect=True)
def test_nor_are_they_when_the_server_itself_lost_that_transaction_in_a_crash(tailrace, pair):
    pair.replica.sql("STOP REPLICA")
    stopped_inside_a_transaction(tailrace, pair)
    file = pair.primary.position().split(":")[0]
    inside = pair.primary.sql(f"SHOW BINLOG EVENTS IN '{file}' LIMIT 100, 1")[0][1]
    pair.db.close()
    pair.primary.kill()
    os.truncate(pair.primary.datadir / file, inside)
    pair.primary.start()
    insert(pair.db, 7000)
    assert tailrace.error("run", pair.db.url, *TO_FILE, "--until-end").code == "binlog.transaction_lost"


@pytest.mark.slow
@pytest.mark.waits
def test_a_replica_that_is_behind_is_awaited_and_fails_the_stream_once_it_is_promoted_so(tailrace, pair):
    db = pair.db
    cluster = tailrace.start(pair.url, *TO_FILE)
    with pair.replica.connect() as blocker:
        servers.execute(blocker, [f"LOCK TABLES {db.name}.t READ"])
        insert(db, 1)
        delivered(tailrace, cluster, db)
        pair.proxy.refuse()
        cluster.wait_for(lambda: str(pair.replica.port) in source_is(cluster, connected=False)["error"])
    source_is(cluster, connected=True)
    cluster.stop()

    pair.replica.sql("STOP REPLICA")
    pair.proxy.mend()
    cluster = tailrace.start(pair.proxy.url(db.name), *TO_FILE)
    insert(db, 2)
    delivered(tailrace, cluster, db)
    cluster.stop()
    cluster = tailrace.start(pair.url, *TO_FILE)
    cluster.wait_for(lambda: "Resuming" in cluster.log)
    pair.promote()
    insert(db, 3, 4)
    pair.proxy.refuse()
    message = error_of(cluster.wait())
    assert gtids(pair.primary) in message
    assert len(tailrace.events()) == 2
    run_seek(tailrace, message, "source.missing_transactions")
    tailrace("run", pair.url, *TO_FILE, "--until-end")
    assert [event["after"]["id"] for event in tailrace.events()] == [1, 2, 3, 4]


@pytest.mark.slow
@pytest.mark.parametrize(("pair", "is_whole"), [("mysql84", True), ("mariadb", False)], indirect=["pair"])
def test_until_end_across_a_failover_ends_well_only_with_all_that_was_committed(tailrace, pair, is_whole):
    start = pair.primary.position()
    insert(pair.db, 0)
    pair.catch_up()
    if not is_whole:
        pair.replica.sql("STOP REPLICA")
    insert_many(pair.db, "t", 1, 3000)
    if is_whole:
        pair.catch_up()
    pair.promote()
    # Searches read the binlog first, each as far as buffers take it. Only the stream asks for it under this id.
    server_id = 0x12345678
    pair.proxy.refuse_after(1_500_000, since=server_id.to_bytes(4, "little") + b"binlog.")
    options = ("--from", start, "--to", "out.jsonl", "--until-end", "--server-id", server_id)
    done = tailrace("run", f"{pair.url}?ssl-mode=DISABLED", *options, check=is_whole)
    assert "is disconnected" in done.stderr
    if is_whole:
        assert [event["after"]["id"] for event in tailrace.events()] == list(range(3001))
    else:
        assert error_of(done).code == "source.missing_transactions"


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["mariadb"], indirect=True)
def test_a_file_and_offset_count_only_on_the_first_host_or_the_one_last_read(tailrace, pair):
    on_primary, on_replica = pair.primary.position(), pair.replica.position()
    insert(pair.db, 1)
    pair.catch_up()
    run = ("run", pair.url, *TO_FILE, "--until-end")
    assert tailrace.error(*run, "--from", on_replica).code == "binlog.unknown_file"
    assert "FAIL" in tailrace("doctor", pair.url, "--from", on_replica, check=False).stdout
    assert "FAIL" not in tailrace("doctor", pair.url, "--from", on_primary).stdout
    pair.proxy.refuse()
    assert f"127.0.0.1:{pair.proxy.port}" in tailrace.error(*run, "--from", "binlog.000001:4").hint
    assert not tailrace.events()

    tailrace(*run)
    pair.proxy.mend()
    tailrace("seek", on_primary)
    assert f"127.0.0.1:{pair.replica.port}" in tailrace.error(*run).hint
    tailrace("seek", on_replica)
    tailrace(*run)
    assert [event["key"] for event in tailrace.events()] == [{"id": 1}]


@pytest.mark.parametrize("pair", ["mysql84"], indirect=True)
def test_what_a_replica_wrote_by_itself_before_ddl_is_not_read_with_the_later_definition(tailrace, pair):
    db = pair.db
    cluster = tailrace.start(pair.url, *TO_FILE)
    domain = ["SET gtid_domain_id = 5"] if pair.primary.flavour == "mariadb" else []
    pair.replica.sql(*domain, f"INSERT INTO {db.name}.t VALUES (1, 'own')")
    db.sql("DROP TABLE t", "CREATE TABLE t (id INT PRIMARY KEY, w TEXT)", "INSERT INTO t VALUES (2, 'b')")
    delivered(tailrace, cluster, db)
    pair.catch_up()
    pair.promote()
    pair.proxy.refuse()
    error = error_of(cluster.wait())
    assert error.code == "schema.unknown_table" and "`t`" in error
    assert [event["after"] for event in tailrace.events() if event["after"]] == [{"id": 2, "w": "b"}]


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["mysql84"], indirect=True)
def test_keys_that_were_unknown_before_a_failover_that_reloads_all_definitions_still_get_their_repair(pair):
    db = pair.db
    stream = started(db, table("top"), table("middle", "top"), address=pair.url)
    stream.lose_keys("middle")
    pair.catch_up()
    pair.replica.sql(f"INSERT INTO {db.name}.t VALUES (1, 'own')")
    db.sql("INSERT INTO top VALUES (1, 1)")
    stream.run(has_replica=False)
    pair.catch_up()
    pair.promote()
    pair.proxy.refuse()
    assert stream.run() == ["middle"]


@pytest.mark.slow
def test_a_replicas_server_id_is_refused_and_the_replica_left_alone(tailrace, pair):
    message = tailrace.error("run", pair.db.url, *TO_FILE, "--server-id", pair.replica.port)
    assert message.code == "source.server_id_in_use" and str(pair.replica.port) in message
    insert(pair.db, 1)
    pair.catch_up()


@pytest.mark.other_version
def test_without_gtids_another_host_fails_the_stream_until_it_is_moved_there(tailrace):
    first, second = servers.shared("mysql84"), servers.shared("mysql80")
    with table_on(first) as db, closing(second.database(db.name)) as other, Proxy(first) as proxy:
        other.sql("CREATE TABLE t (id INT PRIMARY KEY, w TEXT)")
        url = f"mysql://root@127.0.0.1:{proxy.port},127.0.0.1:{second.port}/{db.name}"
        cluster = tailrace.start(url, *TO_FILE)
        insert(db, 1)
        delivered(tailrace, cluster, db)
        assert tailrace.error("seek", "now").code == "state.locked"
        proxy.refuse()
        message = error_of(cluster.wait())
        run_seek(tailrace, message, "source.no_gtids")
        insert(other, 2)
        tailrace("run", url, *TO_FILE, "--until-end")
        insert(other, 3)
        tailrace("run", url, *TO_FILE, "--until-end")
        assert [event["after"] for event in tailrace.events()] == [{"id": 1, "v": None}, {"id": 3, "w": None}]


@pytest.mark.slow
def test_a_purged_or_reset_binlog_fails_and_the_printed_command_continues_with_fresh_ids(tailrace, two_servers):
    server = two_servers("mariadb")[0]
    with table_on(server) as db:
        run = ("run", db.url, *TO_FILE, "--until-end")
        reset(server)
        tailrace(*run)
        insert(db, 1)
        tailrace(*run)
        db.sql("ALTER TABLE t CHANGE v w TEXT", "INSERT INTO t VALUES (2, 'lost')")
        purge(server)
        insert(db, 3)
        run_seek(tailrace, tailrace.error(*run), "source.binlog_purged")
        tailrace(*run)
        assert [event["id"] for event in tailrace.events()] == [f"{event['tx']}:0" for event in tailrace.events()]

        reset(server)
        insert(db, 4)
        run_seek(tailrace, tailrace.error(*run), "source.binlog_purged")  # The reset has removed the stream's file.
        tailrace(*run)

        # The same names, sizes and GTIDs again: only the file's creation time differs.
        server.sql("DO SLEEP(1)")
        reset(server)
        insert(db, 5)
        run_seek(tailrace, tailrace.error(*run), "binlog.file_replaced")
        tailrace(*run)
    events = tailrace.events()
    assert [event["after"] for event in events] == [{"id": 1, "v": None}, *({"id": n, "w": None} for n in (3, 4, 5))]
    assert events[0]["tx"] == events[2]["tx"] == events[3]["tx"]
    assert len({event["id"] for event in events}) == 4


@pytest.mark.slow
def test_a_seek_back_gives_changes_again_under_new_ids_and_a_bad_one_can_be_replaced(tailrace, shop):
    assert tailrace.error("seek", "now").code == "state.not_found"
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES (1, 'é')", "CREATE TABLE u (id INT)")
    run = ("run", shop.url, "--from", start, "--to", "out.jsonl", "--until-end")
    tailrace(*run)
    error = tailrace.error("seek", "soon", status=2)
    assert error.code == "settings.invalid_start" and "tailrace seek 'soon'" in error
    file, offset = start.split(":")
    tailrace("seek", f"{file}:{int(offset) + 1}")
    assert f"tailrace seek {start}" in tailrace.error(*run)
    tailrace("seek", start)
    tailrace(*run)
    tailrace(*run)
    events = tailrace.events()
    assert len({event.pop("id") for event in events}) == 4
    assert events[:2] == events[2:]


@pytest.mark.slow
def test_a_seek_that_the_server_cannot_read_halts_the_next_run_and_shows_in_status(tailrace, pair):
    run = ("run", pair.db.url, *TO_FILE, "--until-end")
    tailrace(*run)
    is_mariadb = "MariaDB" in pair.db.sql("SELECT @@version")[0][0]
    tailrace("seek", "gtid:11111111-1111-1111-1111-111111111111:5" if is_mariadb else "gtid:0-1-5")
    assert tailrace.error(*run, status=1).code == "settings.invalid_start"
    assert "settings.invalid_start" in tailrace("status", "--json", check=False).stdout
    tailrace("seek", "now")
    tailrace(*run)
