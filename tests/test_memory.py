"""Rows that are small in the binlog and large when decoded, and one row that is large in both."""

import json
import re
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from tailrace import BinlogReader, FileReader, SnapshotReader, State
from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.batch.events import Events
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.formats import format_for
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.verify.chain import HandlerChain
from tailrace.verify.reading import rows_of
from tests.actors.readers.streams import Stream
from tests.actors.readers.test_transactions import log_file
from tests.actors.source.steps import rotate
from tests.actors.source.test_chunks import table_of
from tests.support import large, servers
from tests.support.cluster import parsed, wait_for

TOUCH = """
from tailrace import Handler

class Touch(Handler):
    def before(self, events):
        for row in events.rows():
            assert row.after["id"]
        return events
"""
ONE_EVENT_A_STATEMENT = "--binlog-row-event-max-size=67108864"


def labels(count, width):
    return ",".join(f"'{n:0{width}}x'" for n in range(count))


def nullable(count):
    return ",".join(f"c{n:063} INT" for n in range(count))


def fill(db, table, count, columns="id", values="n"):
    numbers = "SELECT a.n * 1000 + b.n + 1 AS n FROM numbers a, numbers b WHERE a.n <= %d"
    source = f"({numbers % (count // 1000)}) AS s WHERE n <= {count} ORDER BY n"
    db.sql(f"INSERT INTO {table} ({columns}) SELECT {values} FROM {source}")


def database(server):
    db = server.database()
    db.sql("CREATE TABLE numbers (n INT PRIMARY KEY)")
    db.sql("INSERT INTO numbers VALUES " + ",".join(f"({n})" for n in range(1000)))
    return closing(db)


@pytest.fixture(scope="module")
def server():
    with servers.own("mysql84", ONE_EVENT_A_STATEMENT, full=True) as server:
        yield server


def peak_of(tailrace, db, *arguments):
    cluster = tailrace.start(db.url, "--until-end", "--to", "out.jsonl", *arguments, wait=False)
    peak = large.watch(cluster)
    assert cluster.wait().returncode == 0, cluster.log
    return peak


def lines_in(path):
    with path.open("rb") as lines:
        yield from map(json.loads, lines)
    path.unlink()


def crc(text):
    return zlib.crc32(text.encode())


@pytest.mark.slow
def test_a_set_of_64_labels_and_500_null_columns_keep_the_cluster_under_300_mb(tailrace, server):
    with database(server) as db:
        db.sql(f"CREATE TABLE sets (id INT PRIMARY KEY, v SET({labels(64, 7)}))")
        db.sql(f"CREATE TABLE nulls (id INT PRIMARY KEY, {nullable(500)})")
        start = server.position()
        fill(db, "sets", 100_000, "id, v", "n, ~n")
        fill(db, "nulls", 3000, f"id, c{7:063}", "n, -n")
        sets, nulls = db.sql("SELECT id, CRC32(v) FROM sets ORDER BY id"), db.sql("SELECT * FROM nulls ORDER BY id")
        tailrace.write("touch.py", TOUCH)
        peak = peak_of(tailrace, db, "--from", start, "--to", "sqlite:///copy.db", "--handler", "touch:Touch")
    found = {"sets": [], "nulls": []}
    for event in lines_in(tailrace.folder / "out.jsonl"):
        row = tuple(event["after"].values())
        assert event["id"] == f"{event['tx']}:{row[0] - 1}"
        found[event["table"]].append((row[0], crc(",".join(row[1]))) if event["table"] == "sets" else row)
    assert found == {"sets": sets, "nulls": nulls}
    with closing(sqlite3.connect(tailrace.folder / "copy.db")) as copy:
        assert [(id, crc(v)) for id, v in copy.execute("SELECT * FROM sets ORDER BY id")] == sets
        assert copy.execute("SELECT * FROM nulls ORDER BY id").fetchall() == nulls
    assert 10e6 < peak < 300e6


class Batches(Stream):
    """Checks that no batch is large when decoded, and keeps a checksum of each row in place of its values."""

    def __init__(self):
        super().__init__()
        self.found = []

    def poll(self, reader, until=lambda: False):
        while reader.state is not State.STOPPED and not until():
            if (raw := reader.poll()) is None:
                continue
            batch = Decoder().decode(raw.layouts, raw.records)
            assert len(format_for("tailrace", {}).lines(StoredBatch(1, raw.position, batch))) < 5 << 20
            self.found += [(row.table, row.id, checksum(row.after)) for row in Events.from_batch(batch).rows()]
            self.commit(raw)

    def checksums(self, table):
        return [value for name, _, value in self.found if name == table]

    def ordinals(self, table):
        return [int(id.rpartition(":")[2]) for name, id, _ in self.found if name == table]


def checksum(row):
    """Return the checksum of a row's values, with a SET as the server prints it."""
    values = row.values() if isinstance(row, dict) else row
    return crc(repr([",".join(value) if isinstance(value, list | tuple) else value for value in values]))


def on_server(db, table):
    return list(map(checksum, db.sql(f"SELECT * FROM {table} ORDER BY id")))


@pytest.mark.slow
def test_batches_are_small_when_decoded_from_the_binlog_a_file_and_a_snapshot(server):
    with database(server) as db:
        db.sql(f"CREATE TABLE sets (id INT PRIMARY KEY, v SET({labels(64, 200)}))")
        db.sql(f"CREATE TABLE keyless (id INT, v SET({labels(64, 200)}))")
        db.sql("CREATE TABLE enums (id INT KEY, " + ",".join(f"e{n} ENUM({labels(1, 250)})" for n in range(30)) + ")")
        db.sql("CREATE TABLE padded (id INT KEY, " + ",".join(f"b{n} BINARY(255) DEFAULT ''" for n in range(20)) + ")")
        db.sql("CREATE TABLE tiny (id TINYINT)")
        start = "{0.file}:{0.offset}".format(rotate(server))
        fill(db, "sets", 500, "id, v", "n, ~n")
        db.sql("SET binlog_transaction_compression = ON")
        fill(db, "keyless", 500, "id, v", "n, ~n")
        db.sql("SET binlog_transaction_compression = OFF")
        fill(db, "enums", 800, "id" + "".join(f", e{n}" for n in range(30)), "n" + ", 1" * 30)
        fill(db, "padded", 800)
        fill(db, "tiny", 32_000, values="1")
        whole = Batches().read(BinlogReader(db.url, start=start, until_end=True))
        copied = Batches().read(SnapshotReader(db.url))
        for table in ("sets", "keyless", "enums", "padded", "tiny"):
            assert whole.checksums(table) == copied.checksums(table) == on_server(db, table)
            assert whole.ordinals(table) == list(range(len(whole.checksums(table))))
        assert len({id for _, id, _ in copied.found}) == len(copied.found)
        assert Batches().read(FileReader(log_file(server, start))).found == whole.found


@pytest.mark.parametrize("is_xa", [False, True])
def test_a_stream_resumes_inside_one_rows_event_with_the_same_ids(server, is_xa):
    """The binlog of a prepared XA transaction is purged, so its rows can only come from what the stream saved."""
    with database(server) as db:
        db.sql(f"CREATE TABLE sets (id INT PRIMARY KEY, v SET({labels(64, 200)}))")
        stream = Batches().read(BinlogReader(db.url, until_end=True))
        db.sql("XA START 'sets'" if is_xa else "BEGIN")
        fill(db, "sets", 1000, "id, v", "n, ~n")
        if is_xa:
            db.sql("XA END 'sets'", "XA PREPARE 'sets'")
            file = rotate(server).file
            stream.read(BinlogReader(db.url, until_end=True))
            wait_for(lambda: server.sql(f"PURGE BINARY LOGS TO '{file}'", "SHOW BINARY LOGS")[0][0] == file)
        db.sql("XA COMMIT 'sets'" if is_xa else "COMMIT")
        positions = stream.read_by_single_batches(lambda: BinlogReader(db.url, until_end=True))
        assert sum(position.rows > 0 for position in positions) > 1
        assert stream.checksums("sets") == on_server(db, "sets")
        assert stream.ordinals("sets") == list(range(1000))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_debeziums_row_counts_on_through_the_batches_of_one_event(server, is_compressed):
    with database(server) as db:
        db.sql(f"CREATE TABLE sets (id INT PRIMARY KEY, v SET({labels(64, 200)}))")
        stream = Stream().read(BinlogReader(db.url, until_end=True))
        db.sql(f"SET binlog_transaction_compression = {is_compressed:d}", "BEGIN")
        fill(db, "sets", 1000)
        if is_compressed:  # Its events all have the position of the one that holds them.
            fill(db, "sets", 1000, values="n + 1000")
        db.sql("COMMIT")
        places, batches, debezium = [], 0, format_for("debezium", {})
        with stream.running(BinlogReader(db.url, until_end=True)) as reader:
            while reader.state is not State.STOPPED:
                if (raw := reader.poll()) and raw.layouts:
                    batch, batches = Decoder().decode(raw.layouts, raw.records), batches + 1
                    rewritten = Events(Events.from_batch(batch)).to_batch()
                    lines = debezium.lines(StoredBatch(1, raw.position, batch))
                    assert lines == debezium.lines(StoredBatch(1, raw.position, rewritten))
                    places += [line["source"]["row"] for line in parsed(lines.decode())]
        assert batches > 1
        assert places == list(range(db.sql("SELECT COUNT(*) FROM sets")[0][0]))


def test_verify_decodes_few_such_rows_at_a_time(server):
    with database(server) as db, ChunkReader(SourceUrl.parse(db.url)) as chunks:
        db.sql(f"CREATE TABLE sets (id INT PRIMARY KEY, v SET({labels(64, 200)}))")
        fill(db, "sets", 3000, "id, v", "n, ~n")
        read = rows_of(chunks, table_of(chunks, db, "sets"), HandlerChain(()))
        parts = [list(map(checksum, rows)) for _, rows in read]
        assert max(map(len, parts)) < 1500
        assert [value for part in parts for value in part] == on_server(db, "sets")


def test_a_range_that_has_grown_since_it_was_chosen_is_snapshotted_in_parts(server, monkeypatch):
    monkeypatch.setattr(ChunkReader, "bound", lambda *_: None)  # as if the table had been empty then
    with database(server) as db:
        db.sql(f"CREATE TABLE sets (id INT PRIMARY KEY, v SET({labels(64, 200)}))")
        fill(db, "sets", 1000, "id, v", "n, ~n")
        assert Batches().read(SnapshotReader(db.url)).checksums("sets") == on_server(db, "sets")


def test_chunks_leave_out_every_key_of_a_recent_xa_transaction_that_spans_batches(server, monkeypatch):
    """A server may report its commit before a chunk can see it."""
    monkeypatch.setattr("tailrace.actors.readers.snapshots.chunked._XA_VISIBILITY_DELAY", 3600)
    with database(server) as db:
        db.sql(f"CREATE TABLE sets (id INT PRIMARY KEY, v SET({labels(64, 200)}))")
        fill(db, "sets", 10_000)
        stream = Stream()
        with stream.running(SnapshotReader(db.url, tables=f"{db.name}.sets")) as reader:
            stream.poll(reader, lambda: stream.rows)
            db.sql("XA START 'c'", "UPDATE sets SET v = 1 WHERE id > 9000", "XA END 'c'", "XA PREPARE 'c'")
            db.sql("XA COMMIT 'c'")
            stream.poll(reader)
    assert sorted(stream.ids) == list(range(1, 10_001))
    assert {row.op for row in stream.rows if row.after["id"] > 9000} == {"update"}


def test_mariadbs_compressed_columns_and_events_count_by_their_plain_size():
    with servers.own("mariadb", "--log-bin-compress", ONE_EVENT_A_STATEMENT) as server, database(server) as db:
        db.sql("CREATE TABLE packed (id INT KEY, v TEXT COMPRESSED)", "CREATE TABLE plain (id INT KEY, v TEXT)")
        stream = Batches().read(BinlogReader(db.url, until_end=True))
        for table in ("packed", "plain"):
            fill(db, table, 120, "id, v", "n, RPAD(n, 60000, 'x')")
        stream.read(BinlogReader(db.url, until_end=True))
        for table in ("packed", "plain"):
            assert stream.checksums(table) == on_server(db, table)
            assert stream.ordinals(table) == list(range(120))


def has_delivered(status, end):
    is_stored = "{file}:{offset}".format(**status["position"]) == end
    return is_stored and not any(cursor["batches_behind"] for cursor in status["cursors"])


def high_water_mark(pid):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


@pytest.mark.slow
def test_an_update_of_a_large_row_takes_a_small_multiple_of_it(tailrace, server):
    size = 30_000_000
    with database(server) as db:
        db.sql("CREATE TABLE t (id INT PRIMARY KEY, v LONGTEXT)")
        db.sql(f"INSERT INTO t VALUES (1, LEFT(REPEAT(SHA1('a'), {size // 39}), {size}))")
        start, before = server.position(), db.sql("SELECT CRC32(v) FROM t")
        db.sql("UPDATE t SET v = REVERSE(v)")
        end, after = server.position(), db.sql("SELECT CRC32(v) FROM t")
        destinations = "--to", "out.jsonl", "--to", "other.jsonl", "--to", "sqlite:///copy.db"
        cluster = tailrace.start(db.url, "--from", start, *destinations)
        cluster.wait_for(lambda: (status := cluster.status()) and has_delivered(status, end), seconds=600)
        # The sum of each process's own peak does not depend on how their work overlaps.
        peak = sum(map(high_water_mark, cluster.pids()))
        cluster.stop()
    for name in ("out.jsonl", "other.jsonl"):
        (event,) = lines_in(tailrace.folder / name)
        assert [[(crc(event[image]["v"]),)] for image in ("before", "after")] == [before, after]
    with closing(sqlite3.connect(tailrace.folder / "copy.db")) as copy:
        assert [(crc(v),) for (v,) in copy.execute("SELECT v FROM t")] == after
    assert size < peak < 250e6 + 32 * size
