"""Hard transactions, read from real servers and from their files."""

import re
import time
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.readers.file import FileReader
from tailrace.protocol.batch.events import Ddl
from tailrace.protocol.binlog.seek import large_offset
from tailrace.protocol.binlog.transactions import buffer
from tailrace.protocol.lifecycle import State
from tests.actors.readers.streams import Stream, insert, insert_many
from tests.actors.source.steps import rotate
from tests.support import servers
from tests.support.errors import raises

NOISE = "CONCAT(" + ",".join(["TO_BASE64(RANDOM_BYTES(1000))"] * 4) + ")"


def reader(db, **options):
    return BinlogReader(db.url, **{"until_end": True, **options})


def begun(db, **options):
    db.sql("CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY, v TEXT)")
    return Stream().read(reader(db, **options))


def prepare(db, count, first=0):
    db.sql(f"XA START '{db.name}'")
    insert_many(db, "t", first, count)
    db.sql(f"XA END '{db.name}'", f"XA PREPARE '{db.name}'")


def commit(db):
    db.sql(f"XA COMMIT '{db.name}'")


def log_file(server, place):
    return Path(server.sql("SELECT @@log_bin_basename")[0][0]).with_name(place.partition(":")[0])


def error_of(stream, make_reader, code, *names):
    with raises(code, *names) as caught:
        stream.read(make_reader())
    assert re.search(r"\.\d+:\d+", caught.value.message)
    return str(caught.value)


def run_skip(stream, message):
    file, offset = re.search(r"`tailrace skip (\S+):(\d+)`", message).groups()
    assert stream.place == f"{file}:{offset}"
    stream.checkpoint.reader_state.binlog.skip = file, int(offset)


@pytest.mark.parametrize("count", [2, 1500])
def test_xa_rows_have_the_same_ids_whether_kept_resumed_or_looked_up(any_db, count):
    db = any_db
    live, restarted = begun(db), begun(db)
    prepare(db, count)
    assert restarted.read(reader(db)).rows == []
    rotate(db.server)
    late = Stream().read(reader(db))
    commit(db)
    insert(db, 9999)
    live.read(reader(db))
    restarted.read(reader(db))
    resumed = late.read_by_single_batches(lambda: reader(db))
    assert any(position.rows for position in resumed) == (count > 2)
    for stream in live, restarted, late:
        assert stream.ids == [*range(count), 9999]
        assert [row.id for row in stream.rows] == [row.id for row in live.rows]
        assert [kind for kind in stream.kinds if kind != "row"] == ["begin", "commit"] * 2
        assert len({event.tx for event in stream.events if event.tx}) == 2
        assert not stream.checkpoint.reader_state.binlog.prepared_xa


def test_xa_rows_follow_the_tables_that_are_chosen_at_the_commit(db):
    stream = begun(db, tables=f"{db.name}.other")
    prepare(db, 2)
    stream.read(reader(db, tables=f"{db.name}.other"))
    commit(db)
    assert stream.read(reader(db)).ids == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_a_purged_prepare_fails_only_a_stream_that_never_saw_it(flavour):
    with servers.own(flavour) as server, closing(server.database()) as db:
        early = begun(db)
        prepare(db, 2)
        early.read(reader(db))
        rotate(server)
        early.read(reader(db))
        db.close()
        file = server.position().partition(":")[0]
        while len(server.sql(f"PURGE BINARY LOGS TO '{file}'", "SHOW BINARY LOGS")) > 1:
            time.sleep(0.02)
        late = Stream().read(reader(db))
        commit(db)
        insert(db, 7)
        assert early.read(reader(db)).ids == [0, 1, 7]
        run_skip(late, error_of(late, lambda: reader(db), "binlog.xa_not_found"))
        assert late.read(reader(db)).ids == [7]
        assert late.checkpoint.reader_state.binlog.skip is None


def test_a_compressed_xa_prepare_is_found_in_files(db):
    begun(db)
    rotate(db.server)
    first = db.server.position()
    db.sql(
        "SET binlog_transaction_compression = ON",
        "CREATE TABLE x (id INT, v TEXT) CHARSET ascii",
        f"XA START '{db.name}'",
    )
    db.sql("INSERT INTO x VALUES " + ",".join(f"({n}, {NOISE})" for n in range(600)))
    db.sql(f"XA END '{db.name}'", f"XA PREPARE '{db.name}'")
    rotate(db.server)
    second = db.server.position()
    commit(db)
    files = [log_file(db.server, place) for place in (first, second)]
    expected = [{"id": id, "v": v} for id, v in db.sql("SELECT * FROM x ORDER BY id")]
    assert Stream().read(FileReader(files, start=second)).afters == expected
    assert Stream().read(reader(db, start=second)).afters == expected
    error_of(Stream(), lambda: FileReader(files[1]), "binlog.xa_not_found")


@pytest.mark.slow
def test_a_large_compressed_transaction_resumes_anywhere_and_its_checksum_counts(db, tmp_path):
    rotate(db.server)
    start = db.server.position()
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT) CHARSET ascii", "SET binlog_transaction_compression = ON")
    db.sql("INSERT INTO t VALUES " + ",".join(f"({n}, {NOISE})" for n in range(800)))
    insert(db, 9999)
    name = start.partition(":")[0]
    (_, at, _, _, end, _), *_ = (e for e in db.sql(f"SHOW BINLOG EVENTS IN '{name}'") if e[2] == "Transaction_payload")
    assert end - at > 3 << 20
    whole, pieces = Stream().read(FileReader(log_file(db.server, start))), Stream()
    assert sum(p.rows > 0 for p in pieces.read_by_single_batches(lambda: reader(db, start=start))) > 3
    assert pieces.afters == whole.afters == [{"id": id, "v": v} for id, v in db.sql("SELECT * FROM t ORDER BY id")]
    assert [(row.id, row.pos) for row in pieces.rows] == [(row.id, row.pos) for row in whole.rows]
    assert (pieces.rows[0].pos, pieces.place) == (at, db.server.position())
    data = bytearray(log_file(db.server, start).read_bytes())
    data[end - 100] ^= 1
    (tmp_path / name).write_bytes(data)
    damaged = Stream()
    error_of(damaged, lambda: FileReader(tmp_path / name), "binlog.damaged", f"{name}:{at}", "--from")
    assert damaged.rows == []


def test_mariadbs_compressed_events_are_read():
    options = "--log-bin-compress=ON", "--log-bin-compress-min-len=10"
    with servers.own("mariadb", *options) as server, closing(server.database()) as db:
        stream = begun(db)
        db.sql("ALTER TABLE t ADD n INT DEFAULT 5")
        prepare_and_rest = [f"XA START '{db.name}'", "INSERT INTO t (id, v) VALUES (1, REPEAT('a', 500))"]
        db.sql(*prepare_and_rest, f"XA END '{db.name}'", f"XA PREPARE '{db.name}'")
        late = Stream().read(reader(db))
        commit(db)
        db.sql("UPDATE t SET v = REPEAT('b', 500)", "DELETE FROM t")
        a, b = ({"id": 1, "v": letter * 500, "n": 5} for letter in "ab")
        for each in stream, late:
            assert [(row.before, row.after) for row in each.read(reader(db)).rows] == [(None, a), (a, b), (b, None)]


def test_a_column_that_the_binlog_lacks_is_absent_and_never_null(any_db):
    any_db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, v TEXT)", "INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')")
    stream = begun(any_db)
    any_db.sql("SET binlog_row_image = MINIMAL", "UPDATE t SET n = NULL WHERE id = 1", "DELETE FROM t WHERE id = 1")
    any_db.sql("INSERT INTO t (id, v) VALUES (3, NULL)")
    any_db.sql("SET binlog_row_image = NOBLOB", "UPDATE t SET n = 5 WHERE id = 2", "DELETE FROM t WHERE id = 2")
    assert [(row.key, row.before, row.after) for row in stream.read(reader(any_db)).rows] == [
        ({"id": 1}, {"id": 1}, {"n": None}),
        ({"id": 1}, {"id": 1}, None),
        ({"id": 3}, None, {"id": 3, "v": None}),
        ({"id": 2}, {"id": 2, "n": 2}, {"id": 2, "n": 5}),
        ({"id": 2}, {"id": 2, "n": 5}, None),
    ]


@pytest.mark.slow
def test_a_start_that_a_request_cannot_name_is_reached_from_the_start_of_its_file(any_db, monkeypatch):
    stream = begun(any_db)
    insert_many(any_db, "t", 0, 1500)
    stream.read(reader(any_db))
    monkeypatch.setattr(large_offset, "LARGE_OFFSET", 5)
    insert(any_db, 2000)
    stream.read(reader(any_db))
    rotate(any_db.server)
    insert(any_db, 2001)
    assert stream.read(reader(any_db)).ids == [*range(1500), 2000, 2001]
    assert stream.place == any_db.server.position()


@pytest.mark.parametrize(("kind", "code"), [(99, "binlog.unsupported"), (26, "binlog.incident")])
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_an_event_that_cannot_be_read_fails_until_its_transaction_is_skipped(flavour, kind, code, tmp_path):
    with closing(servers.shared(flavour).database()) as db:
        rotate(db.server)
        db.sql("CREATE TABLE t (id INT)")
        insert(db, 1, 2, 3)
        file = log_file(db.server, db.server.position())
        events = db.sql(f"SHOW BINLOG EVENTS IN '{file.name}'")
    at = [event[1] for event in events if event[2].startswith("Write_rows")][1]
    end = min(event[1] for event in events if event[1] > at)  # From 11.4, MariaDB gives no End_log_pos here.
    data = bytearray(file.read_bytes())
    data[at + 4] = kind
    data[end - 4 : end] = zlib.crc32(data[at : end - 4]).to_bytes(4, "little")
    (tmp_path / file.name).write_bytes(data)
    stream = Stream()
    run_skip(stream, error_of(stream, lambda: FileReader(tmp_path / file.name), code))
    assert stream.ids == [1]
    assert stream.read(FileReader(tmp_path / file.name)).ids == [1, 3]


def test_traffic_on_other_tables_gives_a_batch_its_time(any_db):
    stream = begun(any_db, tables=f"{any_db.name}.none")
    any_db.sql("SET timestamp = 1700000000")
    insert(any_db, 1)
    batches = []
    with stream.running(reader(any_db, tables=f"{any_db.name}.none")) as running:
        while running.reason is None:
            batches.append(running.poll())
    last = [batch for batch in batches if batch][-1]
    assert last.records == b""
    if any_db.server.flavour in ("mysql57", "mariadb"):
        assert last.time == 1700000000_000000
    else:
        assert last.time > 1700000001_000000  # MySQL 8 logs the moment of the commit


@pytest.mark.parametrize("flavour", ["mysql57", "mysql84", "mariadb"])
def test_a_statement_that_reaches_a_captured_table_by_a_trigger_is_never_passed_in_silence(flavour, caplog):
    server = servers.shared(flavour)
    with closing(server.database()) as db, closing(server.database()) as other:
        stream = begun(db)
        other.sql("CREATE TABLE plain (id INT)", "CREATE TABLE wired (id INT)", "SET binlog_format = STATEMENT")
        other.sql(f"CREATE TRIGGER w AFTER INSERT ON wired FOR EACH ROW INSERT INTO {db.name}.t (id) VALUES (NEW.id)")
        other.sql(f"INSERT INTO plain SELECT COUNT(*) FROM {db.name}.t", "INSERT INTO plain VALUES (1)")
        stream.read(reader(db))
        assert caplog.text.count("binlog_format=ROW") == 1
        caplog.clear()
        insert(other, 1, table="wired")
        insert(db, 2)
        if flavour != "mariadb":
            run_skip(
                stream, error_of(stream, lambda: reader(db), "binlog.statement_format", f"`{db.name}`", "binlog_format")
            )
        assert stream.read(reader(db)).ids == [2]
        assert ("binlog_format=ROW" in caplog.text) == (flavour == "mariadb")


@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_a_rollback_finds_its_savepoint_under_many_later_ones(flavour, monkeypatch):
    monkeypatch.setattr(buffer, "SAVEPOINTS_PER_PAGE", 2)
    with closing(servers.shared(flavour).database()) as db:
        stream = begun(db)
        # A change that cannot be undone makes the server log each rollback, and the rows before it.
        db.sql("CREATE TABLE m (id INT) ENGINE=MyISAM", "BEGIN")
        for n in range(20):
            db.sql(f"SAVEPOINT s{n}")
            insert(db, n)
        insert(db, 100, table="m")
        db.sql("ROLLBACK TO s15", "SAVEPOINT s1", "INSERT INTO t (id) VALUES (50)", "ROLLBACK TO s1", "ROLLBACK TO s3")
        db.sql("INSERT INTO t (id) VALUES (60)", "COMMIT")
        db.sql("BEGIN", "SAVEPOINT a", "INSERT INTO t (id) VALUES (70)", "INSERT INTO m VALUES (101)", "ROLLBACK TO a")
        db.sql("INSERT INTO t (id) VALUES (80)", "COMMIT")
        assert stream.read(reader(db)).ids == [100, 0, 1, 2, 60, 101, 80]


def test_a_temporary_table_is_not_taken_for_the_table_that_it_hides(any_db):
    db, stream = any_db, begun(any_db)
    db.sql("SET binlog_format = STATEMENT", "CREATE TEMPORARY TABLE x (n INT)", "TRUNCATE x")
    db.sql("CREATE TEMPORARY TABLE t (other INT PRIMARY KEY, w TEXT)", "CREATE TABLE c LIKE t")
    stream.read(reader(db))
    db.sql("TRUNCATE t")
    db.close()
    db.sql("INSERT INTO c VALUES (1, 'a')", "TRUNCATE t")
    run_skip(stream, error_of(stream, lambda: reader(db), "binlog.ambiguous_truncate", "`t`"))
    assert stream.ddl == [("ddl", "c")]
    assert stream.read(reader(db)).afters == [{"other": 1, "w": "a"}]
    assert stream.ddl == [("ddl", "c"), ("truncate", "t")]


def test_ddl_in_a_routine_that_has_used_a_temporary_table_is_delivered_and_marked(any_db):
    stream = begun(any_db)
    body = "CREATE TEMPORARY TABLE x (n INT); INSERT INTO x VALUES (1); TRUNCATE t; ALTER TABLE t ADD n INT DEFAULT 5"
    any_db.sql(f"CREATE PROCEDURE p() BEGIN {body}; END", "CALL p()")
    insert(any_db, 1)
    assert stream.read(reader(any_db)).afters == [{"id": 1, "v": None, "n": 5}]
    assert stream.ddl == [("truncate", "t"), ("ddl", "t")]
    assert [list(event.effects) for event in stream.events if isinstance(event, Ddl)] == [[], ["fills_column"]]


def test_no_batch_has_rows_from_both_sides_of_ddl(db):
    stream, batches = begun(db), []
    db.sql("ALTER TABLE t ADD a INT", "ALTER TABLE t ADD b INT")
    insert(db, 1, 2)
    db.sql("ALTER TABLE t DROP a", "ALTER TABLE t DROP b")
    insert(db, 3)
    with stream.running(reader(db)) as running:
        while running.state is not State.STOPPED:
            if batch := running.poll():
                kinds = (event.kind.value for event in running.decode(batch))
                batches.append("".join({"row": "r", "ddl": "d"}.get(kind, "") for kind in kinds))
    assert "".join(batches) == "ddrrddr"
    assert not any(re.search("rd.", batch) for batch in batches)
