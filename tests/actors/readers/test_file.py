import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.readers.file import FileReader
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.lifecycle import Reason
from tests.actors.readers.streams import (
    Stream,
    gtids,
    has_metadata,
    insert,
    insert_many,
    next_second,
    shop_fixture,  # noqa: F401
)
from tests.actors.source.steps import rotate
from tests.support import servers
from tests.support.errors import raises


def copied(server, name, folder):
    return Path(shutil.copy(Path(server.sql("SELECT @@log_bin_basename")[0][0]).with_name(name), folder))


def closed(server, folder):
    """A copy of the file that the server was writing."""
    name = server.position().split(":")[0]
    rotate(server)
    return copied(server, name, folder)


def read(paths, **options):
    return Stream().read(FileReader(paths, **options))


def with_own_table(server):
    """Starts a file that defines a table `t`."""
    rotate(server)
    db = server.database()
    db.sql("CREATE TABLE t (id INT UNSIGNED PRIMARY KEY, v TEXT)")
    return db


@pytest.fixture
def own(shop):
    db = with_own_table(shop.server)
    yield db
    db.close()


@pytest.fixture
def three(db, tmp_path):
    """Three files, with the rows 1 and 2, then 3, then 4."""
    db, files = with_own_table(db.server), []
    for ids in (1, 2), (3,), (4,):
        insert(db, *ids)
        files.append(closed(db.server, tmp_path))
    db.close()
    return files


def test_files_give_the_same_events_as_their_server(own, tmp_path):
    own.sql("INSERT INTO t VALUES (4294967295, 'é😀')")
    first = closed(own.server, tmp_path)
    own.sql("UPDATE t SET id = 2", "DELETE FROM t", "DROP TABLE t")
    reader = FileReader([first, closed(own.server, tmp_path)])
    stream = Stream().read(reader)
    assert stream.afters == [{"id": 4294967295, "v": "é😀"}, {"id": 2, "v": "é😀"}, None]
    assert reader.reason is Reason.FINISHED
    assert stream.events == Stream().read(BinlogReader(own.url, start=f"{first.name}:4", until_end=True)).events
    assert (stream.checkpoint.position.gtids or "") == gtids(own.server)


def test_a_table_made_before_the_files_is_known_from_metadata_or_a_dump_and_else_fails(shop, tmp_path):
    rotate(shop.server)
    shop.sql("INSERT INTO t VALUES (4294967295, 'é')")
    file, dump = closed(shop.server, tmp_path), tmp_path / "dump.sql"
    dump.write_text(f"USE {shop.name};\nDROP TABLE IF EXISTS t;\n{shop.sql('SHOW CREATE TABLE t')[0][1]};\n")
    expected = [{"id": 4294967295, "v": "é"}]
    assert read(file, schema=dump).afters == expected
    assert read(file, tables="other.*").rows == []
    if has_metadata(shop.server):
        assert read(file).afters == expected
    else:
        with raises("schema.unknown_table", f"{file.name}:", "`t`", "--schema"):
            read(file)


@pytest.mark.slow
def test_every_form_of_from_finds_its_position_and_keeps_the_ddl_before_it(own, tmp_path):
    insert(own, 1)
    starts = [own.server.position(), next_second(own.server)]
    starts += [f"gtid:{done}"] if (done := gtids(own.server)) else []
    insert(own, 2)
    files = [closed(own.server, tmp_path)]
    insert(own, 3)
    files.append(closed(own.server, tmp_path))
    for start in starts:
        stream = read(files, start=start)
        assert stream.ids == [2, 3], start
        assert (stream.checkpoint.position.gtids or "") == gtids(own.server)
    assert read(files, start=f"{files[1].name}:4").ids == [3]
    assert read(files, start="2099-01-01").ids == []


@pytest.mark.slow
def test_a_stream_of_files_resumes_after_any_batch_and_continues_with_later_files(own, tmp_path):
    insert_many(own, "t", 0, 1600)
    files = [closed(own.server, tmp_path)]
    stream = Stream()
    assert any(position.rows for position in stream.read_by_single_batches(lambda: FileReader(files)))
    insert(own, 1600)
    files.append(closed(own.server, tmp_path))
    assert stream.read(FileReader(files)).ids == list(range(1601))
    assert [kind for kind in stream.kinds if kind != "row"] == ["ddl", "ddl", "begin", "commit", "begin", "commit"]


def test_a_file_still_being_written_is_read_to_its_last_whole_transaction(own, tmp_path, caplog):
    insert(own, 1, 2)
    file = copied(own.server, own.server.position().split(":")[0], tmp_path)
    whole = file.read_bytes()
    file.write_bytes(whole[:-10])
    stream = read(file)
    assert stream.ids == [1]
    assert any(record.levelname == "WARNING" and file.name in record.message for record in caplog.records)
    file.write_bytes(whole)
    assert stream.read(FileReader(file)).ids == [1, 2]


def test_a_file_cut_anywhere_fails_rather_than_skip_to_the_next(three):
    whole = three[1].read_bytes()
    for size in range(0, len(whole), 3):
        three[1].write_bytes(whole[:size])
        stream = Stream()
        with pytest.raises(TailraceError):
            stream.read(FileReader(three))
        assert stream.ids in ([], [1, 2], [1, 2, 3])


def test_a_damaged_byte_fails_or_changes_nothing(three):
    whole, expected = three[1].read_bytes(), read(three).events
    for at in range(len(whole)):
        three[1].write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        stream = Stream()
        try:
            stream.read(FileReader(three))
        except TailraceError:
            assert stream.events == expected[: len(stream.events)], at
        else:
            assert stream.events == expected, at


def test_files_out_of_order_or_with_a_gap_are_refused(three):
    with raises("binlog.file_gap", kind=UsageError):
        read([three[0], three[2]])
    with raises("binlog.file_order", kind=UsageError):
        read([three[1], three[0]])
    with raises("binlog.position_not_in_files"):
        read(three[0]).read(FileReader(three[1:]))


def test_a_start_that_the_files_lack_is_refused(three):
    inside = read(three).rows[0]
    for start, code in [
        ("now", "settings.invalid_start"),
        (f"transaction:{inside.file}:{inside.pos}", "settings.invalid_start"),
        ("other.000001:4", "binlog.unknown_file"),
        (f"{three[0].name}:999999", "binlog.past_end"),
        (f"{inside.file}:{inside.pos}", "binlog.inside_transaction"),
        ("gtid:3e11fa47-71ca-11e1-9e33-c80aa9429562:1", "binlog.no_gtids"),
    ]:
        with raises(code, kind=UsageError):
            read(three, start=start)


def test_what_is_no_binlog_or_no_schema_is_refused(three, tmp_path):
    (text := tmp_path / "text").write_text("CREATE TABLE t (id INT);")
    for path, code in (text, "invalid_file"), (tmp_path, "invalid_file"), (tmp_path / "no", "unreadable_file"):
        with raises(f"binlog.{code}", str(path)):
            read(path)
    for path, name in (text, "line 1"), (tmp_path / "no", str(tmp_path / "no")):
        with raises("schema.invalid_file", name):
            read(three, schema=path)


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--no-data"], ["--routines", "--databases"]])
def test_the_schema_may_come_from_mysqldump(any_db, tmp_path, options):
    any_db.sql(
        "CREATE TABLE t (id INT UNSIGNED PRIMARY KEY, e ENUM('it''s;', 'é'), v TEXT CHARSET latin1) COMMENT 'a;b'",
        "CREATE VIEW seen AS SELECT id FROM t",
        "CREATE TRIGGER marks BEFORE INSERT ON t FOR EACH ROW BEGIN SET @a = 1; SET @b = ';'; END",
        "CREATE PROCEDURE p() BEGIN DROP TABLE t; CREATE TABLE t (other INT); END",
        "INSERT INTO t VALUES (1, 2, ');\\nDROP TABLE t;')",
    )
    server, dump = any_db.server, tmp_path / "dump.sql"
    folder = Path(server.sql("SELECT @@basedir")[0][0]) / "bin"
    program = shutil.which("mariadb-dump" if server.flavour == "mariadb" else "mysqldump", path=folder)
    if program is None:
        servers.unavailable(f"no dump program in {folder}")
    login = ["--no-defaults", "-h127.0.0.1", f"-P{server.port}", "-uroot"]
    dump.write_bytes(subprocess.run([program, *login, *options, any_db.name], check=True, capture_output=True).stdout)
    rotate(server)
    any_db.sql("INSERT INTO t VALUES (4294967295, 1, 'é')")
    assert read(closed(server, tmp_path), schema=dump).afters == [{"id": 4294967295, "e": "it's;", "v": "é"}]


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql57", "mysql84", "mariadb"])
def test_files_and_the_server_are_read_across_a_crash(flavour, tmp_path):
    with servers.own(flavour, "--sync-binlog=1") as server, closing(with_own_table(server)) as db:
        insert(db, 1)
        live = Stream().read(BinlogReader(db.url, until_end=True))
        insert(db, 2)
        db.close()
        server.kill()
        server.start()
        insert(db, 3)
        files = [copied(server, name, tmp_path) for name, *_ in server.sql("SHOW BINARY LOGS")]
        assert read(files).ids == [1, 2, 3]
        assert live.read(BinlogReader(db.url, until_end=True)).ids == [2, 3]
