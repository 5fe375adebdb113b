"""A destination that starts on a new cursor gets a full snapshot if it needs one, and each refusal's hint works."""

import re
import shlex
import shutil

import pytest

from tests.support import replicas
from tests.support.replicas import assert_error

pytestmark = pytest.mark.slow

NAME = "sqlite:///copy.db"


@pytest.fixture
def filled(shop):
    shop.sql("CREATE TABLE bag (v INT)", "INSERT INTO bag VALUES (1)", "INSERT INTO t VALUES (1, 'one')")
    return shop


def contents(destination, db):
    """With Tailrace's own tables."""
    own = "tailrace." if isinstance(destination, replicas.Postgres) else ""
    names = [own + name for name in sorted(replicas.OWN_TABLES)]
    names += [destination.name(db.name, name) for name in sorted(destination.tables(db.name) - replicas.OWN_TABLES)]
    return [list(destination.sql(f"SELECT * FROM {name}")) for name in names]


def obey(tailrace, message):
    for command in re.search("run: (tailrace .*)", message)[1].split(" && "):
        tailrace(*shlex.split(command)[1:])


def drop_as_told(destination, message):
    for statement in re.search("in the destination, run: (.*);", message)[1].split("; "):
        destination.sql(statement)


@pytest.mark.parametrize("kind", replicas.KINDS)
def test_a_takeover_with_from_is_refused_and_one_with_a_snapshot_is_exact(tailrace, filled, kind):
    destination = replicas.of_kind(kind, tailrace.folder)
    run = ("run", filled.url, "--until-end")
    tailrace(*run, *destination.to())
    shutil.rmtree(tailrace.folder / ".tailrace")
    before, start = contents(destination, filled), filled.server.position()
    filled.sql("INSERT INTO t VALUES (2, 'two')", "DROP TABLE bag")
    run += destination.to("takeover=true")
    assert_error(tailrace.error(*run, "--from", start), "table.takeover_needs_snapshot", "--from")
    message = tailrace.error(*run)
    assert_error(message, "table.leftover_tables", "bag")
    assert contents(destination, filled) == before
    drop_as_told(destination, message)
    tailrace(*run)
    destination.check(filled)


def test_no_other_takeover_goes_ahead_without_a_full_snapshot(tailrace, filled):
    destination = replicas.Sqlite(tailrace.folder)
    tailrace("run", filled.url, "--until-end", *destination.to(), "--state", "lost")
    before, to = contents(destination, filled), destination.to("takeover=true")
    log = filled.sql("SELECT CONCAT(@@log_bin_basename, '.000001')")[0][0]
    assert_error(tailrace.error("run", log, *to), "table.takeover_needs_snapshot", "--to")
    assert tailrace.error("run", filled.url, "--until-end", "--tables", "*.t", *to).code == "table.leftover_tables"
    run = ("run", filled.url, "--until-end", "--snapshot", "never", "--to", "out.jsonl")
    assert tailrace.error(*run, *to).code == "table.takeover_needs_snapshot"

    tailrace(*run)
    filled.sql("INSERT INTO t VALUES (2, 'two')")
    tailrace(*run)
    message = tailrace.error(*run, *to)
    assert contents(destination, filled) == before
    obey(tailrace, message)
    filled.sql("INSERT INTO bag VALUES (2)")
    tailrace(*run, *to)
    destination.check(filled)

    # The first stream takes it back.
    run = ("run", filled.url, "--until-end", *to, "--state", "lost")
    filled.sql("INSERT INTO bag VALUES (3)")
    obey(tailrace, tailrace.error(*run))
    tailrace(*run)
    destination.check(filled)


def test_a_loaded_dump_is_not_taken_over_without_a_snapshot(tailrace, filled):
    every = replicas.every(tailrace.folder)
    every[1].sql(f"CREATE SCHEMA {filled.name}")
    start = filled.server.position()
    filled.sql("INSERT INTO t VALUES (2, 'two')")
    for number, destination in enumerate(every):
        table, state = destination.name(filled.name, "t"), ("--state", f"state{number}")
        destination.sql(f"CREATE TABLE {table} AS SELECT 1 AS id, 'one' AS v")
        run = ("run", filled.url, "--from", start, "--until-end", *destination.to("takeover=true"), *state)
        message = tailrace.error(*run)
        assert list(destination.sql(f"SELECT * FROM {table}")) == [(1, "one")]
    drop_as_told(destination, message)
    tailrace("snapshot", "t", *state)
    tailrace(*run)
    assert list(destination.sql("SELECT * FROM t ORDER BY id")) == filled.sql("SELECT * FROM t ORDER BY id")


def test_a_destination_whose_cursor_was_dropped_is_backfilled(tailrace, filled):
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", filled.url, "--until-end", "--to", "out.jsonl")
    tailrace(*run, *destination.to())
    tailrace("cursors", "drop", NAME)
    filled.sql("DELETE FROM t", "DROP TABLE bag")
    tailrace(*run)
    before = contents(destination, filled)
    message = tailrace.error(*run, *destination.to())
    assert contents(destination, filled) == before
    drop_as_told(destination, message)
    tailrace(*run, *destination.to())
    destination.check(filled)
    tailrace("verify", filled.url, NAME)


def test_a_seek_made_while_a_destination_had_no_cursor_does_not_double_its_rows(tailrace, filled):
    destination, start = replicas.Sqlite(tailrace.folder), filled.server.position()
    filled.sql("INSERT INTO bag VALUES (2)")
    run = ("run", filled.url, "--until-end")
    tailrace(*run, *destination.to())
    tailrace("cursors", "drop", NAME)
    tailrace("seek", start)
    tailrace(*run, "--to", "none")
    tailrace(*run, *destination.to())
    destination.check(filled)


def test_a_restored_destination_is_snapshotted_again_or_goes_on_stale_as_its_hint_says(tailrace, filled):
    destination, backup = replicas.Sqlite(tailrace.folder), tailrace.folder / "backup.db"
    run = ("run", filled.url, "--until-end")
    tailrace(*run, *destination.to())
    shutil.copy(destination.path, backup)
    filled.sql("INSERT INTO bag VALUES (2)")
    tailrace(*run, *destination.to())
    shutil.copy(backup, destination.path)
    obey(tailrace, tailrace.error(*run, *destination.to()))
    tailrace(*run, *destination.to())
    destination.check(filled)

    shutil.copy(backup, destination.path)
    tailrace("cursors", "add", NAME)
    filled.sql("INSERT INTO bag VALUES (3)")
    assert "stale=accept" in tailrace(*run, *destination.to("stale=accept")).stderr
    assert destination.sql("SELECT v FROM bag ORDER BY v") == [(1,), (3,)]


def test_a_destination_that_is_ahead_of_a_restored_state_folder_is_backfilled_as_its_hint_says(tailrace, filled):
    destination, run = replicas.Sqlite(tailrace.folder), ("run", filled.url, "--until-end")
    tailrace(*run, *destination.to())
    shutil.copytree(tailrace.folder / ".tailrace", tailrace.folder / "restored")
    for value in (2, 3):
        filled.sql(f"INSERT INTO bag VALUES ({value})")
        tailrace(*run, *destination.to())
    destination.sql("CREATE INDEX mine ON bag (v)")
    run += ("--state", "restored")
    assert_error(error := tailrace.error(*run, *destination.to()), "destination.ahead", "takeover=true")
    obey(tailrace, error)
    tailrace(*run, *destination.to("takeover=true"))
    destination.check(filled)
    assert destination.sql("SELECT tbl_name FROM sqlite_master WHERE name = 'mine'") == [("bag",)]


def test_a_snapshot_requested_while_the_cluster_ran_admits_a_new_destination(tailrace, filled):
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", filled.url, "--to", "out.jsonl")
    tailrace(*run, "--until-end")
    cluster = tailrace.start(*run[1:])
    cluster.wait_for(lambda: cluster.status()["state"] == "RUNNING")
    tailrace("cursors", "add", NAME)
    tailrace("snapshot", "*")
    cluster.stop()
    tailrace(*run, "--until-end", *destination.to())
    destination.check(filled)


@pytest.mark.parametrize("tables", ["t", "{db}.*"])
def test_a_new_destination_is_backfilled_unless_a_request_covers_every_captured_table(tailrace, filled, tables):
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", filled.url, "--until-end", "--to", "out.jsonl")
    tailrace(*run)
    tailrace("cursors", "add", NAME)
    tailrace("snapshot", tables.format(db=filled.name))
    assert ("snapshot of every table" in tailrace(*run, *destination.to()).stderr) == (tables == "t")
    destination.check(filled)


@pytest.mark.parametrize("is_requested", [False, True], ids=["from the first batch", "after an ordered copy"])
def test_a_destination_that_joins_behind_ddl_which_changed_rows_is_backfilled(tailrace, filled, is_requested):
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", filled.url, "--to", "out.jsonl")

    def count(op):
        return (tailrace.folder / "out.jsonl").read_text().count(f'"op":"{op}"')

    cluster = tailrace.start(*run[1:], "--consumer", "idle")
    cluster.wait_for(lambda: count("read") == 2)
    if is_requested:
        tailrace("cursors", "add", NAME)
        tailrace("snapshot", "*")
        cluster.wait_for(lambda: count("read") == 4)
    filled.sql("ALTER TABLE t ADD w INT NOT NULL DEFAULT (id + 7)", "INSERT INTO bag VALUES (2)")
    cluster.wait_for(lambda: count("insert"))
    cluster.stop()
    run += ("--until-end", *destination.to())
    tailrace(*run)
    destination.check(filled)


@pytest.mark.parametrize("kind", replicas.KINDS)
@pytest.mark.parametrize(
    ("dropped", "code"),
    [("_tailrace_cursor", "table.takeover_needs_snapshot"), ("_tailrace_tables", "destination.foreign")],
)
def test_dropping_one_of_tailraces_tables_does_not_let_a_new_stream_in(tailrace, filled, kind, dropped, code):
    destination = replicas.of_kind(kind, tailrace.folder)
    run = ("run", filled.url, "--until-end")
    tailrace(*run, *destination.to(), "--state", "lost")
    destination.sql(f"DROP TABLE {'tailrace.' * (kind == 'postgresql')}{dropped}")
    filled.sql("DELETE FROM t")
    assert tailrace.error(*run, *destination.to(), "--snapshot", "never").code == code
    tailrace(*run, *destination.to("takeover=true"))
    destination.check(filled)
