from contextlib import closing

import pytest

from tests.support import replicas, servers
from tests.support.replicas import assert_error

RUN = ("--snapshot", "never", "--until-end")

ACTS = [
    [
        "INSERT INTO older VALUES (1, 1, 1)",
        "ALTER TABLE older DROP COLUMN gone",
        "CREATE TABLE t (id INT PRIMARY KEY, a TINYINT, b VARCHAR(3), gone INT, e ENUM('x'))",
        "INSERT INTO t VALUES (1, 1, 'one', 1, 'x'), (2, 2, 'two', 2, NULL), (3, 3, NULL, 3, NULL)",
        "ALTER TABLE t ADD c DATE FIRST, DROP gone, MODIFY e ENUM('x', 'y')",
        "ALTER TABLE t CHANGE a b BIGINT, CHANGE b a VARCHAR(300)",
        "INSERT INTO t VALUES ('2030-01-01', 4, 1 << 40, REPEAT('é', 300), 'y')",
        "UPDATE t SET id = id + 1 ORDER BY id DESC",
        "CREATE TABLE empty_one (id INT)",
        "CREATE TABLE words (w VARCHAR(9) COLLATE utf8mb4_0900_as_cs PRIMARY KEY)",
        "INSERT INTO words VALUES ('a'), ('A'), ('a ')",
        "CREATE TABLE long_key (w TEXT, n INT, PRIMARY KEY (w(9)))",
        "INSERT INTO long_key VALUES (REPEAT('w', 2000), 1), ('b', 1)",
        "CREATE TABLE bag SELECT b, a FROM t",
        "INSERT INTO bag SELECT * FROM bag",
    ],
    [
        "DELETE FROM words WHERE w = 'a'",
        "UPDATE long_key SET n = 2",
        "DELETE FROM bag WHERE a IS NULL LIMIT 1",
        "UPDATE bag SET b = 9 WHERE b = 1",
        "ALTER TABLE t DROP PRIMARY KEY",
        "ALTER TABLE t ADD UNIQUE KEY k (id)",
        "DELETE FROM t WHERE id = 2",
        "SET binlog_row_image = MINIMAL",
        "UPDATE t SET b = 70 WHERE id = 3",
        "UPDATE t SET id = 30 WHERE id = 3",
        "DELETE FROM t WHERE id = 4",
        "UPDATE t SET id = 4, c = NULL WHERE id = 5",
        "CREATE TABLE d (id INT PRIMARY KEY, n INT DEFAULT 7, s CHAR DEFAULT 'n', p DEC(4,2) DEFAULT 1.5, x INT)",
        "INSERT INTO d (id) VALUES (1), (2)",
        "UPDATE d SET x = 1 WHERE id = 2",
        "SET binlog_row_image = FULL",
        "TRUNCATE older",
        "INSERT INTO older VALUES (2, 2)",
        "DROP TABLE empty_one",
    ],
]


def test_destinations_follow_columns_keys_truncates_and_partial_images(tailrace, db):
    db.sql("CREATE TABLE older (id INT PRIMARY KEY, gone INT, v INT)")
    every = replicas.every(tailrace.folder)
    run = ("run", db.url, *RUN, *replicas.arguments(every))
    tailrace(*run)
    for act in ACTS:
        db.sql(*act)
        tailrace(*run)
        for destination in every:
            destination.check(db)


@pytest.mark.slow
def test_destinations_snapshot_existing_rows_and_again_after_ddl_that_changes_them(tailrace, db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (1, '10'), (2, '20')")
    db.sql("CREATE TABLE bag (n INT)", "INSERT INTO bag VALUES (1), (1)", "CREATE TABLE vacant (id INT)")
    db.sql("CREATE TABLE a (id INT PRIMARY KEY)", "INSERT INTO a VALUES (1)", "CREATE TABLE b SELECT 2 AS other")
    every = replicas.every(tailrace.folder)
    run = ("run", db.url, "--until-end", *replicas.arguments(every))
    tailrace(*run)
    for destination in every:
        destination.check(db)
    db.sql("ALTER TABLE t MODIFY v DECIMAL(5,1), ADD filled INT NOT NULL DEFAULT 7")
    db.sql("ALTER TABLE bag ADD id INT AUTO_INCREMENT PRIMARY KEY", "RENAME TABLE a TO c, b TO a, c TO b")
    tailrace(*run)
    for destination in every:
        destination.check(db)


HANDLER = """
from tailrace import Handler

class Reshape(Handler):
    def before(self, events):
        for row in events.rows():
            for image in filter(None, (row.before, row.after)):
                del image["secret"]
                image["twice"] = image["id"] * 2 if image["id"] > 1 else None
            if row.table == "moved":
                row.table = "elsewhere"
        return events
"""


@pytest.mark.slow
def test_the_rows_own_definitions_win_over_the_sources(tailrace):
    db = servers.shared(full=True).database()
    db.sql("CREATE TABLE moved (id INT PRIMARY KEY, secret TEXT, gone INT)")
    tailrace.write("reshape.py", HANDLER)
    every = replicas.every(tailrace.folder)
    run = ("run", db.url, *RUN, "--handler", "reshape:Reshape", *replicas.arguments(every))
    tailrace(*run)
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, secret TEXT, v INT)", "INSERT INTO t VALUES (1, 's', 1)")
    tailrace(*run)
    db.sql("BEGIN", "INSERT INTO t VALUES (2, 's', 2)", "INSERT INTO moved VALUES (3, 's', 3)", "COMMIT")
    db.sql("ALTER TABLE t CHANGE v w BIGINT", "UPDATE t SET w = 5 WHERE id = 1")
    tailrace(*run)
    for destination in every:
        assert destination.columns(db.name, "t") == {"id", "w", "twice"}
        assert sorted(destination.sql(f"SELECT id, w, twice FROM {destination.name(db.name, 't')}")) == [
            (1, 5, None),
            (2, 2, 4),
        ]
        assert destination.sql(f"SELECT * FROM {destination.name(db.name, 'elsewhere')}") == [(3, 3, 6)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", replicas.KINDS)
def test_a_table_that_tailrace_did_not_create_is_taken_over_only_when_told(tailrace, shop, kind):
    destination = replicas.of_kind(kind, tailrace.folder)
    if kind == "postgresql":
        destination.sql(f"CREATE SCHEMA {shop.name}")
    destination.sql(f"CREATE TABLE {destination.name(shop.name, 't')} AS SELECT 1 AS mine")
    run = ("run", shop.url, *RUN)
    tailrace(*run, *destination.to())
    shop.sql("INSERT INTO t VALUES (1, 'one')")
    assert_error(tailrace.error(*run, *destination.to()), "table.already_exists", "takeover=true")
    assert destination.sql(f"SELECT mine FROM {destination.name(shop.name, 't')}") == [(1,)]
    tailrace(*run, *destination.to("takeover=true"))
    destination.check(shop)


@pytest.mark.slow
def test_rows_outlast_their_last_column_and_a_snapshot_brings_back_a_dropped_table(tailrace, db):
    db.sql("CREATE TABLE bag (a INT)", "INSERT INTO bag VALUES (1), (2)")
    db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    every = replicas.every(tailrace.folder)
    run = ("run", db.url, "--until-end", *replicas.arguments(every))
    tailrace(*run)
    db.sql("ALTER TABLE bag DROP a, ADD b INT")
    for destination in every:
        destination.sql(f"DROP TABLE {destination.name(db.name, 't')}")
    tailrace("snapshot", "t")
    tailrace(*run)
    for destination in every:
        destination.check(db)


@pytest.mark.slow
def test_a_table_in_which_changes_would_miss_their_rows_is_repaired(tailrace, db):
    db.sql("CREATE TABLE t (at DATETIME PRIMARY KEY, v INT)", "INSERT INTO t VALUES ('2030-01-01', 1), (NOW(), 2)")
    destination = replicas.Postgres()
    run = ("run", db.url, "--until-end", *destination.to("as-text=*.t.at"))
    tailrace("run", db.url, "--until-end", *destination.to())
    db.sql("UPDATE t SET v = 3 WHERE v = 1")
    tailrace(*run)
    destination.check(db)
    destination.sql(f"DROP TABLE {destination.name(db.name, 't')}")
    db.sql("UPDATE t SET v = 4 WHERE v = 3")
    tailrace(*run)
    destination.check(db)


@pytest.mark.slow
def test_a_nul_is_not_dropped_from_a_key(tailrace, db):
    db.sql("CREATE TABLE t (k VARCHAR(3) COLLATE utf8mb4_bin PRIMARY KEY)", "INSERT INTO t VALUES ('ab')")
    destination = replicas.Postgres()
    run = ("run", db.url, "--until-end")
    tailrace(*run, *destination.to("nul=drop"))
    db.sql(r"INSERT INTO t VALUES ('a\0b')")
    assert_error(tailrace.error(*run, *destination.to("nul=drop")), "table.unstorable_value", "nul=replace")
    tailrace(*run, *destination.to("nul=replace"))
    assert sorted(destination.sql(f"SELECT k FROM {destination.name(db.name, 't')}")) == [("ab",), ("a\ufffdb",)]


@pytest.mark.slow
@pytest.mark.parametrize("full", [False, True])
def test_a_sequence_stays_one_row(tailrace, full):
    destination = replicas.Postgres()
    with closing(servers.shared("mariadb", full).database()) as db:
        run = ("run", db.url, "--until-end", *destination.to())
        db.sql("CREATE SEQUENCE older NOCACHE", "DO NEXTVAL(older)")
        tailrace(*run)
        db.sql("CREATE SEQUENCE newer NOCACHE", "CREATE TABLE alike AS SELECT * FROM newer")
        db.sql(*["DO NEXTVAL(older), NEXTVAL(newer)", "INSERT INTO alike SELECT * FROM newer"] * 3)
        db.sql("CREATE SEQUENCE former", "ALTER TABLE former SEQUENCE=0", "INSERT INTO former SELECT * FROM alike")
        tailrace(*run)
        for name in ("older", "newer", "alike", "former"):
            values = "SELECT next_not_cached_value FROM {} ORDER BY 1"
            assert list(destination.sql(values.format(destination.name(db.name, name)))) == list(
                db.sql(values.format(name))
            )
