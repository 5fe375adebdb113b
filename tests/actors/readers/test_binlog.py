import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.protocol.lifecycle import Reason, State
from tests.actors.readers.streams import (
    Stream,
    gtids,
    has_metadata,
    insert,
    insert_many,
    next_second,
    shop_fixture,  # noqa: F401
)
from tests.actors.source.steps import account, purge, rotate, until, url
from tests.support import servers
from tests.support.errors import raises


def reader(db, **options):
    return BinlogReader(db.url, **{"until_end": True, **options})


def begun(db, **options):
    return Stream().read(reader(db, **options))


def test_committed_changes_come_in_order_and_those_rolled_back_do_not(shop):
    insert(shop, 1)
    stream = begun(shop)
    shop.sql("BEGIN", "INSERT INTO t VALUES (4294967295, 'é😀')", "UPDATE t SET v = 'b' WHERE id = 1", "COMMIT")
    shop.sql("BEGIN", "INSERT INTO t VALUES (3, 'never')", "ROLLBACK", "DELETE FROM t WHERE id = 1")
    stream.read(reader(shop))
    assert stream.kinds == ["begin", "row", "row", "commit", "begin", "row", "commit"]
    assert [(row.op, row.key, row.before, row.after) for row in stream.rows] == [
        ("insert", {"id": 4294967295}, None, {"id": 4294967295, "v": "é😀"}),
        ("update", {"id": 1}, {"id": 1, "v": None}, {"id": 1, "v": "b"}),
        ("delete", {"id": 1}, {"id": 1, "v": "b"}, None),
    ]
    assert stream.place == shop.server.position()
    assert (stream.checkpoint.position.gtids or "") == gtids(shop.server)


def test_until_end_finishes_once_with_what_was_committed_at_the_start(shop):
    start, stream, completions = shop.server.position(), Stream(), []
    insert(shop, 1, 2)
    with stream.running(reader(shop, start=start)) as running:
        running.upon_completion(lambda: completions.append(running.reason))
        assert running.state is State.RUNNING
        stream.poll(running)
        assert running.poll() is None
    assert (stream.ids, completions) == ([1, 2], [Reason.FINISHED])
    assert stream.read(reader(shop)).ids == [1, 2]


def test_a_live_reader_follows_rotations_and_advances_on_other_traffic(shop):
    stream = Stream()
    with closing(shop.server.database()) as other, stream.running(reader(shop, until_end=False)) as running:
        insert(shop, 1)
        rotate(shop.server)
        insert(shop, 2)
        other.sql("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (9)")
        stream.poll(running, lambda: stream.place == shop.server.position())
        assert (stream.ids, stream.ddl) == ([1, 2], [])
        assert stream.rows[0].file < stream.rows[1].file
        rotate(shop.server)
        stream.poll(running, lambda: stream.place == shop.server.position())
        assert (stream.checkpoint.position.gtids or "") == gtids(shop.server)
        running.stop()
        assert (running.state, running.reason) == (State.STOPPED, Reason.STOPPED)
    insert(shop, 3)
    assert stream.read(reader(shop)).ids == [1, 2, 3]


@pytest.mark.slow
def test_an_idle_server_gives_heartbeats_and_the_position_stays(any_db):
    stream = Stream()
    stream.read(reader(any_db, until_end=False), lambda: stream.events)
    assert {(event.kind.value, event.from_server) for event in stream.events} == {("heartbeat", True)}
    assert stream.place == any_db.server.position()


@pytest.mark.slow
def test_every_form_of_from_starts_where_it_says_and_gives_the_same_ids(shop):
    insert(shop, 1)
    starts = [shop.server.position(), next_second(shop.server)]
    starts += [f"gtid:{done}"] if (done := gtids(shop.server)) else []
    insert(shop, 2)
    rotate(shop.server)
    insert(shop, 3)
    streams = [begun(shop, start=start) for start in starts]
    for stream in streams:
        assert stream.ids == [2, 3]
        assert [row.id for row in stream.rows] == [row.id for row in streams[0].rows]
        assert stream.checkpoint.position == streams[0].checkpoint.position
    assert begun(shop, start="now").ids == []


@pytest.mark.slow
@pytest.mark.parametrize("flavour", servers.FLAVOURS)
def test_from_earliest_reads_what_is_left_and_a_purged_position_fails(flavour):
    with servers.own(flavour) as server, closing(server.database()) as db:
        db.sql("CREATE TABLE t (id INT)")
        insert(db, 1)
        first = begun(db, start="earliest")
        assert (first.ids, first.ddl) == ([1], [("ddl", None), ("ddl", "t")])
        insert(db, 2)
        purge(server)
        insert(db, 3)
        least = url(server, account(server), f"/{db.name}")
        assert Stream().read(BinlogReader(least, start="earliest", until_end=True)).ids == [3]
        with raises("source.binlog_purged"):
            first.read(reader(db))


def test_a_stream_resumes_after_any_batch_also_inside_a_large_transaction(shop, tmp_path):
    shop.sql("CREATE TABLE other LIKE t")
    start = shop.server.position()
    shop.sql("BEGIN")
    insert_many(shop, "t", 0, 1300)
    insert_many(shop, "other", 0, 100)
    insert_many(shop, "t", 1300, 3700 if shop.server.flavour == "mysql84" else 300)
    shop.sql("COMMIT")
    insert(shop, 9999)
    options = {"start": start, "tables": f"{shop.name}.t", "folder": tmp_path}
    whole, pieces = begun(shop, **options), Stream()
    positions = pieces.read_by_single_batches(lambda: reader(shop, **options))
    assert sum(position.rows > 0 for position in positions) >= 2
    assert pieces.ids == [each for (each,) in shop.sql("SELECT id FROM t ORDER BY id")]
    assert [row.id for row in pieces.rows] == [row.id for row in whole.rows]
    assert [kind for kind in pieces.kinds if kind != "row"] == ["begin", "commit"] * 2
    assert pieces.rows[1300].id.endswith(":1400")
    assert list(tmp_path.iterdir()) == []


def test_only_chosen_tables_come_and_a_pattern_without_a_table_is_a_warning(shop, caplog):
    shop.sql("CREATE TABLE tmp_a LIKE t")
    tables = f"{shop.name}.t*,!*.tmp_*,{shop.name}.later"
    with caplog.at_level(logging.WARNING):
        stream = begun(shop, tables=tables)
    assert caplog.messages == [f"No table matches '{shop.name}.later' yet."]
    shop.sql("CREATE TABLE later LIKE t", "CREATE TABLE other LIKE t")
    for number, table in enumerate(("tmp_a", "t", "other", "later")):
        insert(shop, number, table=table)
    stream.read(reader(shop, tables=tables))
    assert stream.ids == [1, 3]
    assert stream.kinds == ["ddl", "begin", "row", "commit", "begin", "row", "commit"]


def test_rows_are_read_by_the_definition_of_their_time(shop):
    stream = begun(shop)
    shop.sql(
        "INSERT INTO t VALUES (1, 'a')",
        "DROP TABLE t",
        "CREATE TABLE IF NOT EXISTS t (k TINYINT UNSIGNED, e ENUM('😀', 'é'), w CHAR(3) CHARSET latin1)",
        "CREATE TABLE IF NOT EXISTS t (ignored INT)",
        "INSERT INTO t VALUES (200, '😀', 'é')",
        "CREATE TABLE copy LIKE t",
        "INSERT INTO copy SELECT * FROM t",
        "TRUNCATE t",
        "DROP TABLE t, copy",
    )
    stream.read_by_single_batches(lambda: reader(shop))
    assert stream.afters == [{"id": 1, "v": "a"}, *[{"k": 200, "e": "😀", "w": "é"}] * 2]
    assert stream.ddl == [*[("ddl", "t")] * 2, ("ddl", "copy"), ("truncate", "t"), ("ddl", "t"), ("ddl", "copy")]


def test_a_table_made_from_a_query_comes_with_its_rows(shop):
    if shop.server.flavour == "mysql57" and gtids(shop.server):
        statements = ["CREATE TABLE made LIKE t", "INSERT INTO made SELECT * FROM t"]  # GTIDs forbid the short form
    else:
        statements = ["CREATE TABLE made SELECT * FROM t"]
    shop.sql("INSERT INTO t VALUES (1, 'é')")
    stream = begun(shop)
    shop.sql(*statements, "DROP TABLE made")
    stream.read(reader(shop))
    assert (stream.afters, stream.ddl) == ([{"id": 1, "v": "é"}], [("ddl", "made")] * 2)


def test_an_altered_table_is_read_again_from_the_server(shop):
    stream = begun(shop)
    shop.sql("INSERT INTO t VALUES (1, 'a')", "ALTER TABLE t CHANGE v w TEXT", "INSERT INTO t VALUES (2, 'b')")
    assert stream.read(reader(shop)).afters == [{"id": 1, "v": "a"}, {"id": 2, "w": "b"}]


def test_a_start_before_ddl_never_uses_the_later_definition(shop):
    start, stream = shop.server.position(), Stream()
    shop.sql("INSERT INTO t VALUES (1, 'a')", "ALTER TABLE t CHANGE v w TEXT")
    if has_metadata(shop.server):
        assert stream.read(reader(shop, start=start)).afters == [{"id": 1, "v": "a"}]
        return
    for _ in range(2):
        with raises("schema.unknown_table", "`t`", "DDL", "--tables"):
            stream.read(reader(shop, start=start))
        assert (stream.rows, stream.place) == ([], start)


@pytest.mark.parametrize("flavour", ["mysql57", "mysql84", "mariadb"])
def test_a_rollback_to_a_savepoint_drops_its_rows_and_keeps_those_that_cannot_be_undone(flavour):
    with closing(servers.shared(flavour).database()) as db:
        db.sql("CREATE TABLE t (id INT)", "CREATE TABLE m (id INT) ENGINE = MyISAM")
        stream = begun(db)
        db.sql("BEGIN", "INSERT INTO t VALUES (1)", "SAVEPOINT s", "INSERT INTO t VALUES (2)")
        db.sql("INSERT INTO m VALUES (7)", "ROLLBACK TO S", "INSERT INTO t VALUES (3)", "COMMIT")
        assert sorted(stream.read(reader(db)).ids) == [1, 3, 7]


@pytest.fixture(scope="module", name="server")
def server_for_statements():
    """Its binlog keeps those statements, which would fail other tests' readers."""
    with servers.own("mariadb") as server:
        yield server


@pytest.mark.parametrize("target", ["t", "through"])
def test_a_statement_fails_only_if_it_may_change_a_captured_table(server, target):
    with closing(server.database()) as db:
        db.sql("CREATE TABLE t (id INT)", "CREATE TABLE other (id INT)")
        stream = begun(db, tables=f"{db.name}.t")
        db.sql("CREATE VIEW through AS SELECT * FROM t", "SET binlog_format = STATEMENT")
        insert(db, 1, table="other")
        before = server.position()
        insert(db, 2, table=target)
        with raises("binlog.statement_format", "binlog_format=ROW"):
            stream.read(reader(db, tables=f"{db.name}.t"))
        assert stream.place == before


def test_labels_pass_through_the_connections_character_set(any_db):
    stream = begun(any_db)
    any_db.sql("SET character_set_connection = latin1", "CREATE TABLE t (e ENUM('é', 'ж'))", "SET NAMES utf8mb4")
    any_db.sql("INSERT INTO t VALUES (1), (2)")
    assert stream.read(reader(any_db)).afters == [{"e": label} for (label,) in any_db.sql("SELECT e FROM t")]


@pytest.mark.other_version
def test_a_checkpoint_of_another_server_is_refused(db):
    stream = begun(db)
    with closing(servers.shared("mysql80").database()) as other, raises("source.no_gtids"):
        stream.read(reader(other))


@pytest.mark.slow
@pytest.mark.parametrize(("flavour", "full"), [("mysql57", False), ("mysql84", False), ("mysql84", True)])
def test_a_start_just_after_ddl_that_is_logged_but_not_yet_visible_does_not_use_the_old_definition(flavour, full):
    gtids_only = ["--binlog-row-metadata=MINIMAL"] * full
    with servers.own(flavour, "--sync-binlog=1", *gtids_only, full=full) as server, closing(server.database()) as db:
        db.sql("CREATE TABLE t (old INT)", "SET GLOBAL binlog_group_commit_sync_delay = 1000000")
        before, stream = server.position(), Stream()
        with ThreadPoolExecutor() as pool:
            altered = pool.submit(db.sql, "ALTER TABLE t CHANGE old new INT")
            until(lambda: server.position() != before)
            stream.read(reader(db))
            altered.result()
        db.sql("SET GLOBAL binlog_group_commit_sync_delay = 0", "INSERT INTO t VALUES (1)")
        assert stream.read(reader(db)).afters == [{"new": 1}]


@pytest.mark.parametrize("flavour", ["mysql57", "mariadb"])
def test_a_server_without_checksums_that_folds_names_is_read(flavour):
    options = "--binlog-checksum=NONE", "--lower-case-table-names=1"
    with servers.own(flavour, *options) as server, closing(server.database("Shop")) as db:
        db.sql("CREATE TABLE Early (id INT)")
        stream = begun(db)
        db.sql("CREATE TABLE SHOP.Late (id INT)", "INSERT INTO EARLY VALUES (1)", "SET GLOBAL binlog_checksum = CRC32")
        db.sql("INSERT INTO late VALUES (2)", "DROP TABLE LATE")
        stream.read_by_single_batches(lambda: reader(db))
        assert [(row.db, row.table, row.after["id"]) for row in stream.rows] == [
            ("shop", "early", 1),
            ("shop", "late", 2),
        ]


def test_a_primary_key_that_the_server_made_and_hides_is_a_column(db):
    db.sql("SET sql_generate_invisible_primary_key = ON", "CREATE TABLE early (a INT)")
    db.sql("SET GLOBAL show_gipk_in_create_table_and_information_schema = OFF")
    try:
        stream = begun(db)
    finally:
        db.sql("SET GLOBAL show_gipk_in_create_table_and_information_schema = ON")
    db.sql("CREATE TABLE late (a INT)", "INSERT INTO early VALUES (5)", "INSERT INTO late VALUES (5)")
    db.sql("DROP TABLE early, late")
    rows = stream.read(reader(db)).rows
    assert [(row.key, row.after) for row in rows] == [({"my_row_id": 1}, {"my_row_id": 1, "a": 5})] * 2
