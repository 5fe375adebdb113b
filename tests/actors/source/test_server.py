import threading
from contextlib import closing

import pytest

from tailrace.actors.source.errors import PurgedError
from tailrace.protocol.binlog.gtid import parse_gtids
from tests.actors.source.steps import INSERT, connect, here, purge, until, write
from tests.support import servers
from tests.support.errors import raises


def test_a_server_as_it_comes_tells_what_it_is_and_where_its_binlog_ends(any_db):
    mariadb = any_db.server.flavour == "mariadb"
    with connect(any_db.url) as source:
        source.check()
        assert (source.dialect.mariadb, source.server_id) == (mariadb, any_db.server.port)
        assert (source.collations[8], source.collations[63]) == ("latin1", "binary")
        assert source.collations.get(2304) == ("utf8mb4" if mariadb else None)
        end = source.end()
        assert str(end) == any_db.server.position()
        assert source.logs()[-1] == end[:2]
        assert (end.gtids is not None) == (mariadb or any_db.server.flavour == "mysql96")  # its default is ON


@pytest.mark.slow
def test_the_end_has_exactly_the_gtids_before_it_while_commits_and_rotations_go_on(scratch):
    def commit(statement):
        with scratch.connect() as connection:
            while not done.is_set():
                servers.execute(connection, [statement])

    done, ends = threading.Event(), []
    writers = [threading.Thread(target=commit, args=[INSERT]) for _ in range(3)]
    with connect(scratch.url) as source:
        for writer in writers:
            writer.start()
        try:
            for turn in range(15):
                ends.append(source.end())
                if turn % 5 == 2:
                    scratch.sql("FLUSH BINARY LOGS")
        finally:
            done.set()
            for writer in writers:
                writer.join()
    files = [row[0] for row in scratch.sql("SHOW BINARY LOGS")]
    openings = [row[:2] for file in files for row in scratch.sql(f"SHOW BINLOG EVENTS IN '{file}'") if row[2] == "Gtid"]
    for end in ends:
        count = sum(opening < end[:2] for opening in openings)
        ranges = parse_gtids(end.gtids, mariadb=scratch.flavour == "mariadb").ranges()
        assert [each[1:] for each in ranges] == ([(1, count)] if count else [])
    assert ends[0] != ends[-1]


def test_the_end_counts_a_logged_commit_that_is_not_yet_executed_and_no_gtid_that_is_merely_owned():
    semi_sync = ["--plugin-load=semisync_source.so", "--rpl-semi-sync-source-timeout=100000"]
    with servers.own("mysql84", *semi_sync, full=True) as server, closing(server.database("shop")) as owner:
        before = write(server, "CREATE TABLE shop.t (v TEXT)", "SET GLOBAL rpl_semi_sync_source_enabled = ON")
        owner.sql("SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1'")
        (writer := threading.Thread(target=server.sql, args=[INSERT])).start()
        until(lambda: here(server).offset > before.offset)
        with connect(server.url) as source:
            end = source.end()
            source.confirm(end)
        assert here(server).gtids == before.gtids
        server.sql("SET GLOBAL rpl_semi_sync_source_enabled = OFF")
        writer.join()
        assert end == here(server)


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_identity_outlasts_a_restart_and_tells_servers_apart(scratch_of, flavour):
    def identity(server):
        with connect(server.url) as source:
            return source.identity

    server = scratch_of(flavour)
    first = identity(server)
    server.kill()
    server.start()
    assert first == identity(server) != identity(servers.shared(flavour))


def test_a_saved_position_is_confirmed_only_by_the_binlog_that_it_came_from(scratch, scratch_of):
    write(scratch)
    saved = write(scratch)
    with connect(scratch.url) as source:
        source.confirm(saved)
        scratch_of(scratch.flavour)
        for _ in range(2):  # while the new log is shorter, and once it is longer
            with raises("source.binlog_mismatch", str(saved)):
                source.confirm(saved)
            write(scratch, "INSERT INTO shop.t VALUES (REPEAT('x', 2000))")
        purge(scratch)
        with raises("source.binlog_purged", "binlog.000002", kind=PurgedError):
            source.confirm(saved)
