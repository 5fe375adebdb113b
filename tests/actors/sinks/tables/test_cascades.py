"""Cascades under handlers, options and other sources. tests/cases/copies has the plain cases."""

import re
from contextlib import closing

import pytest

from tailrace.actors.sinks.tables import cascades
from tests.actors.readers.test_file import closed, rotate
from tests.support import replicas, servers
from tests.support.replicas import assert_error

pytestmark = pytest.mark.slow

CASCADE = "ON DELETE CASCADE ON UPDATE CASCADE"


def chain(db, prefix="", key="INT"):
    """Create the tables a, b and c, in which each row has two children in the next, and return the delete of an a."""
    a, b, c = (prefix + name for name in "abc")
    db.sql(
        f"CREATE TABLE {a} (id {key} PRIMARY KEY, v INT)",
        f"CREATE TABLE {b} (id INT PRIMARY KEY, a {key}, v INT, FOREIGN KEY (a) REFERENCES {a} (id) {CASCADE})",
        f"CREATE TABLE {c} (id INT PRIMARY KEY, b INT, v INT, FOREIGN KEY (b) REFERENCES {b} (id) {CASCADE})",
        f"INSERT INTO {a} VALUES (1, 0), (2, 0)",
        f"INSERT INTO {b} VALUES (11, 1, 0), (12, 1, 1), (21, 2, 0), (22, 2, 1)",
        f"INSERT INTO {c} SELECT id * 10 + n, id, n FROM {b}, (SELECT 0 AS n UNION SELECT 1) AS two",
    )
    return f"DELETE FROM {a} WHERE id = '1'"


def read_again(done):
    return set(re.findall(r"The snapshot of '\w+\.(\w+)'", done.stderr))


def ids(database, table):
    return [each for (each,) in database.sql(f"SELECT id FROM {table} ORDER BY id")]


HANDLERS = """
handler = [
  { use = "rename", tables = "DB.named_b", to = "DB.other_b" },
  { use = "mask", tables = "DB.named_*", columns = "v" },
  { use = "mask", tables = "DB.masked_b", columns = "a" },
  { use = "drop-tables", tables = "DB.dropped_b" },
  { use = "keep-rows", tables = "DB.leaf_c,DB.middle_b", where = { v = 1 } },
  { use = "drop-rows", tables = "DB.archive_c,DB.kept_a", ops = ["delete"] },
  { use = "merge", tables = "DB.one_b,DB.two_b", to = "DB.all_b" },
  { use = "merge", tables = "DB.one_c,DB.two_c", to = "DB.all_c" },
]
"""


def test_built_in_handlers_cause_a_repair_only_where_they_hide_what_a_cascade_needs(tailrace, db):
    prefixes = ("named", "masked", "dropped", "leaf", "middle", "archive", "kept", "one")
    deletes, _ = [chain(db, f"{prefix}_") for prefix in prefixes], chain(db, "two_")
    tailrace.write("tailrace.toml", HANDLERS.replace("DB", db.name))
    copy = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", *copy.to())
    tailrace(*run)
    archive = ids(db, "archive_c")
    db.sql(*deletes)
    assert read_again(tailrace(*run)) == {
        "masked_b",
        "masked_c",
        "dropped_c",
        "middle_c",
        "kept_b",
        "kept_c",
    }
    for table in ("named_c", "masked_b", "masked_c", "dropped_c", "middle_c", "archive_b", "kept_b", "kept_c"):
        assert ids(copy, table) == ids(db, table), table
    assert ids(copy, "other_b") == ids(db, "named_b")
    assert ids(copy, "archive_c") == archive
    for table in ("leaf_c", "middle_b"):
        assert ids(copy, table) == ids(db, f"{table} WHERE v = 1")
    for shard, table in ((shard, table) for shard in ("one", "two") for table in "bc"):
        assert ids(copy, f"all_{table} WHERE _shard = '{db.name}.{shard}_{table}'") == ids(db, f"{shard}_{table}")


SHIFT = """
from tailrace import Handler

class Shift(Handler):
    def before(self, events):
        for row in events.rows("*.b"):
            for image in filter(None, (row.before, row.after)):
                image["a"] += 1
        return events
"""


def test_a_users_handler_that_changes_the_foreign_key_gets_a_repair(tailrace, db):
    """The rows with a = 2 in the destination are the children of parent 1."""
    chain(db)
    tailrace.write("shift.py", SHIFT)
    copy = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", *copy.to(), "--handler", "shift:Shift")
    tailrace(*run)
    db.sql("DELETE FROM a WHERE id = 2")
    assert read_again(tailrace(*run)) == {"b", "c"}
    assert copy.sql("SELECT id, a FROM b ORDER BY id") == list(db.sql("SELECT id, a + 1 FROM b ORDER BY id"))
    assert ids(copy, "c") == ids(db, "c")


def test_a_users_handler_that_names_its_columns_causes_a_repair_only_for_those(tailrace, db):
    chain(db)
    tailrace.write("shift.py", SHIFT)
    tailrace.write("tailrace.toml", '[[handler]]\nuse = "shift:Shift"\nchanges-only = "A"\n')
    copy = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", *copy.to())
    tailrace(*run)
    db.sql("DELETE FROM b WHERE id = 11")
    assert not read_again(tailrace(*run))
    assert ids(copy, "c") == ids(db, "c")
    db.sql("DELETE FROM a WHERE id = 2")
    assert read_again(tailrace(*run)) == {"b", "c"}
    assert [ids(copy, table) for table in "bc"] == [ids(db, table) for table in "bc"]


def test_a_destination_can_ignore_cascades(tailrace, db):
    deletes = chain(db), chain(db, "text_", "VARCHAR(9)")
    archive, copy = replicas.Sqlite(tailrace.folder), replicas.Postgres()
    run = ("run", db.url, "--until-end", *archive.to("cascades=false"), *copy.to())
    tailrace(*run)
    before = ids(db, "c")
    db.sql(*deletes)
    tailrace(*run)
    copy.check(db)
    assert ids(archive, "a") == ids(db, "a")
    assert ids(archive, "c") == ids(archive, "text_c") == before != ids(db, "c")
    tailrace("run", db.url, "--until-end", *archive.to(), *copy.to())
    archive.check(db)


def test_a_repair_leaves_the_rows_whose_deletes_a_filter_drops(tailrace, db):
    chain(db, key="VARCHAR(9)")
    db.sql("CREATE TABLE bag (a VARCHAR(9), FOREIGN KEY (a) REFERENCES a (id) ON DELETE SET NULL)")
    db.sql("INSERT INTO bag VALUES (1), (2)")
    tailrace.write("tailrace.toml", f'[[handler]]\nuse = "drop-rows"\ntables = "{db.name}.b*"\nops = ["delete"]\n')
    copy = replicas.Sqlite(tailrace.folder)
    tailrace(*(run := ("run", db.url, "--until-end", *copy.to())))
    db.sql("DELETE FROM b WHERE id = 21", "DELETE FROM bag WHERE a = '2'", "UPDATE a SET id = 'new' WHERE id = '2'")
    kept = db.sql("SELECT id, a FROM b")
    db.sql("DELETE FROM a WHERE id = '1'")
    assert read_again(tailrace(*run)) == {"b", "c"}
    assert sorted(copy.sql("SELECT id, a FROM b WHERE id <> 21")) == sorted(kept)
    assert ids(copy, "b") == [11, 12, 21, 22]
    assert copy.sql("SELECT COUNT(*) FROM bag") == [(2,)]


ONLY_ROWS = """
from tailrace import Handler

class Rows(Handler):
    def before(self, events):
        return events.rows()
"""


def test_a_repair_that_cannot_replace_rows_says_so_and_doubles_none(tailrace, db):
    delete = chain(db)
    db.sql("CREATE TABLE bag (b INT, FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE)")
    db.sql("INSERT INTO bag VALUES (11), (21)")
    tailrace.write("only.py", ONLY_ROWS)
    copy, run = replicas.Sqlite(tailrace.folder), ("run", db.url, "--until-end", "--handler", "only:Rows")
    tailrace(*run, *copy.to())
    db.sql(delete)
    assert_error(error := tailrace.error(*run, *copy.to()), "table.rows_not_logged", f"{db.name}.bag", "stale=accept")
    assert f"may keep rows of '{db.name}.bag'" in tailrace(*run, *copy.to("stale=accept")).stderr
    assert "Ddl events" in error.hint
    assert copy.sql("SELECT b FROM bag ORDER BY b") == [(11,), (21,)]


def test_a_key_that_the_destination_spells_differently_gets_a_repair(tailrace, db):
    delete = chain(db)
    db.sql(
        "SET sql_mode = ''",
        "CREATE TABLE days (id INT PRIMARY KEY, day DATE UNIQUE)",
        f"CREATE TABLE shifts (id INT PRIMARY KEY, day DATE, FOREIGN KEY (day) REFERENCES days (day) {CASCADE})",
        "INSERT INTO days VALUES (1, '0000-00-00'), (2, '2026-01-01')",
        "INSERT INTO shifts VALUES (1, '0000-00-00'), (2, '2026-01-01'), (3, NULL)",
    )
    copy = replicas.Postgres()
    run = ("run", db.url, "--until-end", *copy.to(f"zero-dates=null&as-text={db.name}.c.b"))
    tailrace(*run)
    db.sql(delete, "DELETE FROM days WHERE id = 1")
    assert read_again(tailrace(*run)) == {"c", "shifts"}
    for table in ("b", "c", "shifts"):
        assert ids(copy, copy.name(db.name, table)) == ids(db, table)


def test_a_row_that_waits_to_be_read_by_key_does_not_hide_its_children(tailrace, db):
    delete = chain(db)
    db.sql("ALTER TABLE b ADD at TIMESTAMP NULL DEFAULT '2020-01-01'")
    copy = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", *copy.to())
    tailrace(*run)
    db.sql("SET binlog_row_image = MINIMAL", "INSERT INTO b (id, a) VALUES (13, 1)")
    db.sql("INSERT INTO c VALUES (130, 13, 0)", delete)
    assert "c" in read_again(tailrace(*run))
    copy.check(db)
    db.sql("DELETE FROM a WHERE id = 2")
    assert not read_again(tailrace(*run))
    copy.check(db)


def test_a_parent_with_more_children_than_the_limit_repairs_only_the_tables_below_them(tailrace, db):
    _, digits = chain(db), " UNION ".join(f"SELECT {n} AS n" for n in range(10))
    number = " + ".join(f"d{at}.n * {10**at}" for at in range(5))
    assert cascades.MAX_ROWS == 10**5
    db.sql(f"INSERT INTO b SELECT 100 + {number}, 1, 0 FROM {', '.join(f'({digits}) AS d{at}' for at in range(5))}")
    copy = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", *copy.to())
    tailrace(*run)
    db.sql("DELETE FROM a")
    assert read_again(tailrace(*run)) == {"c"}
    copy.check(db)


def test_the_children_change_in_the_transaction_of_their_parent(tailrace, db):
    """A refused row ends the transaction, so a cascade that had its own commit would stay."""
    delete, copy = chain(db), replicas.Mysql()
    run = ("run", db.url, "--until-end", *copy.to())
    tailrace(*run)
    before = [ids(db, table) for table in "abc"]
    copy.sql(f"ALTER TABLE {copy.name(db.name, 'a')} ADD CONSTRAINT small CHECK (v < 5)")
    db.sql("BEGIN", "INSERT INTO c VALUES (1, 21, 0)", delete, "INSERT INTO b VALUES (23, 2, 0)")
    db.sql("UPDATE a SET v = 9", "COMMIT")
    tailrace.error(*run)
    assert [ids(copy, copy.name(db.name, table)) for table in "abc"] == before
    copy.sql(f"ALTER TABLE {copy.name(db.name, 'a')} DROP CHECK small")
    assert not read_again(tailrace(*run))
    copy.check(db)


def test_a_prepared_xa_transaction_cascades_when_it_commits_in_a_later_run(tailrace, db):
    deletes = chain(db), chain(db, "hidden_")
    copy = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", *copy.to(), "--tables", f"{db.name}.*,!{db.name}.hidden_a")
    tailrace(*run)
    db.sql(f"XA START '{db.name}'", *deletes, f"XA END '{db.name}'", f"XA PREPARE '{db.name}'")
    try:
        assert not read_again(tailrace(*run))
    finally:
        db.sql(f"XA COMMIT '{db.name}'")
    assert read_again(tailrace(*run)) == {"hidden_b", "hidden_c"}
    for table in ("b", "c", "hidden_b", "hidden_c"):
        assert ids(copy, table) == ids(db, table)


@pytest.mark.parametrize("flavour", ["mysql57"])
def test_a_row_that_the_server_fails_to_delete_is_kept(tailrace, flavour):
    with closing(servers.shared(flavour).database()) as db:
        db.sql(
            "CREATE TABLE p (id INT PRIMARY KEY) ENGINE=InnoDB",
            "CREATE TABLE t (id INT PRIMARY KEY, x INT, y INT, CONSTRAINT a FOREIGN KEY (x) REFERENCES p (id) "
            "ON DELETE CASCADE, CONSTRAINT b FOREIGN KEY (y) REFERENCES p (id) ON DELETE SET NULL) ENGINE=InnoDB",
            "INSERT INTO p VALUES (9)",
            "INSERT INTO t VALUES (1, 9, 9)",
        )
        copy = replicas.Sqlite(tailrace.folder)
        tailrace(*(run := ("run", db.url, "--until-end", *copy.to())))
        db.sql("DELETE FROM p")
        assert read_again(tailrace(*run)) == {"t"}
        assert copy.sql("SELECT * FROM t") == list(db.sql("SELECT * FROM t"))


@pytest.mark.parametrize("flavour", ["mysql57", "mysql96"])
def test_a_row_without_a_key_that_is_logged_as_it_was_before_a_cascade_is_deleted(tailrace, flavour):
    with closing(servers.shared(flavour).database()) as db:
        db.sql(
            "CREATE TABLE p (id INT PRIMARY KEY) ENGINE=InnoDB",
            "CREATE TABLE bag (p INT, v INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL) ENGINE=InnoDB",
            "INSERT INTO p VALUES (1), (2), (3)",
            "INSERT INTO bag VALUES (1, 1), (2, 2), (3, 3)",
        )
        copy = replicas.Sqlite(tailrace.folder)
        tailrace(*(run := ("run", db.url, "--until-end", *copy.to())))
        db.sql("BEGIN", "DELETE FROM p WHERE id = 3", "DELETE FROM bag WHERE v = 3", "COMMIT")
        assert not read_again(tailrace(*run))
        db.sql("DELETE p, bag FROM p JOIN bag ON bag.p = p.id WHERE p.id = 1")
        assert read_again(tailrace(*run)) == {"bag"}
        copy.check(db)


def test_binlog_files_cascade_and_refuse_what_needs_a_repair(tailrace, tmp_path):
    server, copy = servers.shared(), replicas.Sqlite(tailrace.folder)
    rotate(server)
    with closing(server.database()) as db:
        db.sql(chain(db))
        files = [closed(server, tmp_path)]
        options = ("--tables", f"{db.name}.*", "--to", "out.jsonl")
        tailrace("run", *files, *options, *copy.to())
        copy.check(db)
        db.sql(chain(db, "text_", "VARCHAR(9)"))
        files.append(closed(server, tmp_path))
        error = tailrace.error("run", *files, *options, *copy.to())
        assert_error(error, "table.rows_not_logged", "cascade", f"{db.name}.text_", "stale=accept")
        tailrace("run", *files, *options, *copy.to("stale=accept"))
        copy.check(db)
    assert all("cascades" not in event.get("effects", ()) for event in tailrace.events())
