"""After a seek or a skip, a destination is equal to the source again."""

import re
import shlex
from contextlib import closing

import pytest

from tests.support import replicas, servers

TABLES = (
    "CREATE TABLE bag (v INT)",
    "CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT)",
    "INSERT INTO bag VALUES (0)",
    "INSERT INTO t VALUES (1, 1, 1)",
)


def command(pattern, message):
    return shlex.split(re.search(rf"tailrace ({pattern}[^`\n]*)", message)[1])


def test_a_seek_back_over_moved_keys_and_ddl_leaves_every_destination_exact(tailrace):
    with closing(servers.shared(full=True).database()) as db:
        db.sql(*TABLES, "CREATE TABLE old (id INT PRIMARY KEY)", "CREATE TABLE retyped (id INT PRIMARY KEY, v TEXT)")
        db.sql("CREATE TABLE emptied (v INT)", "CREATE TABLE remade (v INT)", "INSERT INTO old VALUES (1)")
        every = replicas.every(tailrace.folder)
        run = ("run", db.url, "--until-end", *replicas.arguments(every), "--to", "out.jsonl")
        tailrace(*run)
        start = db.server.position()
        db.sql("INSERT INTO bag VALUES (1), (1)", "INSERT INTO retyped VALUES (1, 'text')")
        db.sql("SET binlog_row_image = MINIMAL", "UPDATE t SET id = 2", "SET binlog_row_image = FULL")
        db.sql("INSERT INTO t VALUES (1, 5, 5)", "UPDATE retyped SET v = '7'", "ALTER TABLE retyped MODIFY v INT")
        db.sql("INSERT INTO old VALUES (2)", "RENAME TABLE old TO new", "INSERT INTO new VALUES (3)")
        db.sql("INSERT INTO emptied VALUES (1)", "TRUNCATE emptied", "INSERT INTO emptied VALUES (2)")
        db.sql("DROP TABLE remade", "CREATE TABLE remade (other TEXT)", "INSERT INTO remade VALUES ('x')")
        tailrace(*run)
        said = tailrace("seek", start).stderr
        tailrace(*run)
        for destination in every:
            destination.check(db)
        assert "stale=accept" in said
        ids = [event["id"] for event in tailrace.events()]
        assert len(ids) == len(set(ids))


@pytest.mark.slow
def test_a_seek_is_repaired_in_a_destination_that_was_left_out_of_the_run(tailrace, db):
    db.sql(*TABLES[:2], "CREATE TABLE gone (id INT)")
    destination, start = replicas.Sqlite(tailrace.folder), db.server.position()
    run = ("run", db.url, "--from", start, "--until-end", "--to", "out.jsonl")
    db.sql(*TABLES[2:], "INSERT INTO gone VALUES (1)")
    tailrace(*run, *destination.to())
    tailrace("seek", start)
    tailrace(*run)
    tailrace(*run, *destination.to())
    destination.check(db)

    db.sql("DELETE FROM t", "DROP TABLE gone", "CREATE TABLE fresh AS SELECT 1 AS v", "ALTER TABLE bag ADD w INT")
    tailrace("seek", "now")
    tailrace(*run, *destination.to())
    destination.check(db)


@pytest.mark.slow
def test_ddl_that_changes_rows_is_repaired_in_a_destination_that_was_left_out_of_the_run(tailrace, db):
    db.sql(*TABLES)
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", "--to", "out.jsonl")
    tailrace(*run, *destination.to())
    db.sql("ALTER TABLE t ADD filled INT NOT NULL DEFAULT (id + 7)")
    tailrace(*run)
    tailrace(*run, *destination.to())
    destination.check(db)


@pytest.mark.slow
def test_a_seek_back_that_halts_on_an_unknown_definition_is_repaired_by_its_hint(tailrace, db):
    db.sql(*TABLES)
    destination, start = replicas.Sqlite(tailrace.folder), db.server.position()
    db.sql("INSERT INTO bag VALUES (1)", "ALTER TABLE bag ADD w INT")
    run = ("run", db.url, "--until-end", *destination.to())
    tailrace(*run)
    tailrace("seek", start)
    tailrace(*command("seek", tailrace.error(*run)))
    tailrace(*run)
    destination.check(db)


@pytest.mark.slow
def test_a_seek_to_another_server_gives_the_destination_that_servers_tables(tailrace, db):
    db.sql(*TABLES, "CREATE TABLE only_here (id INT)")
    destination = replicas.Sqlite(tailrace.folder)
    tailrace("run", db.url, "--until-end", *destination.to())
    with closing(servers.shared(full=True).database(db.name)) as other:
        other.sql(*TABLES[:2])
        start = other.server.position()
        other.sql("INSERT INTO bag VALUES (7)")
        tailrace("seek", start)
        tailrace("run", other.url, "--until-end", *destination.to())
        destination.check(other)


@pytest.mark.slow
def test_a_skipped_transaction_arrives_by_a_snapshot_unless_stale_rows_are_accepted(tailrace):
    with servers.own("mariadb") as server, closing(server.database()) as db:
        db.sql(*TABLES, "SET binlog_format = STATEMENT")
        destination = replicas.Sqlite(tailrace.folder)
        run = ("run", db.url, "--until-end")
        tailrace(*run, *destination.to())
        db.sql("UPDATE t SET v = 2")
        tailrace(*command("skip", tailrace.error(*run, *destination.to())))
        tailrace(*run, *destination.to())
        destination.check(db)

        db.sql("UPDATE t SET v = 3")
        tailrace(*command("skip", tailrace.error(*run, *destination.to())))
        assert "may differ from the source" in tailrace(*run, *destination.to("stale=accept")).stderr
        assert destination.sql("SELECT v FROM t") == [(2,)]

        log = db.sql("SELECT CONCAT(@@log_bin_basename, '.000001')")[0][0]
        message = tailrace.error("run", log, "--tables", f"{db.name}.*", "--to", "sqlite:///b.db", "--state", "files")
        assert "sqlite:///b.db will differ from the source" in tailrace(*command("skip", message)).stderr


@pytest.mark.slow
def test_a_seek_that_the_account_cannot_repair_is_refused_with_ways_on(tailrace):
    with closing(servers.shared(full=True).database()) as db:
        user = db.name
        db.sql(*TABLES[:2], f"CREATE USER {user}", f"GRANT SELECT ON t TO {user}")
        db.sql(f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
        destination, start = replicas.Sqlite(tailrace.folder), db.server.position()
        run = ("run", f"mysql://{user}@127.0.0.1:{db.server.port}/{db.name}", "--from", start, "--until-end")
        run += destination.to()
        db.sql(*TABLES[2:])
        tailrace(*run)
        for way_on in ("stay", "grant"):
            tailrace("seek", start)
            message = tailrace.error(*run)
            destination.check(db)
            if way_on == "stay":
                tailrace(*command("seek", message))
            else:
                db.sql(re.search("GRANT .*", message)[0])
            db.sql("INSERT INTO bag VALUES (1)")
            tailrace(*run)
            destination.check(db)
        db.sql(f"DROP USER {user}")
