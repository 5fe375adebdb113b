"""A repeated snapshot fills a staging table, while the table itself stays whole and current."""

import pytest

from tests.support import replicas

ROWS = 600
NUMBERS = f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {ROWS}) SELECT n, n, n FROM s"


@pytest.fixture
def filled(db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b DECIMAL(9,3))", f"INSERT INTO t {NUMBERS}")
    return db


def staged(destination, db):
    return [name for name in destination.tables(db.name) if name.startswith("_tailrace_staging_")]


def value(destination, db, select, where="TRUE"):
    return destination.sql(f"SELECT {select} FROM {destination.name(db.name, 't')} WHERE {where}")[0][0]


def start_slow_snapshot(tailrace, db, every):
    """Return a cluster that is in a repeated snapshot of `t`, and the arguments that complete it."""
    run = (db.url, *replicas.arguments(every))
    tailrace("run", *run, "--until-end")
    tailrace("snapshot", "t")
    cluster = tailrace.start(*run, "--snapshot-rate", 5)
    cluster.wait_for(lambda: all(staged(destination, db) for destination in every))
    return cluster, ("run", *run, "--until-end")


@pytest.mark.slow
def test_the_table_takes_changes_and_ddl_during_the_snapshot_which_resumes_after_a_kill(tailrace, filled):
    every = replicas.every(tailrace.folder)
    cluster, run = start_slow_snapshot(tailrace, filled, every)
    filled.sql("ALTER TABLE t ADD c INT NOT NULL DEFAULT 7, CHANGE a z BIGINT", "DELETE FROM t WHERE id IN (1, 500)")
    filled.sql("UPDATE t SET id = 1000 WHERE id = 2", "UPDATE t SET b = 0 WHERE id = 400")
    for destination in every:
        cluster.wait_for(lambda each=destination: value(each, filled, "COUNT(*)", "id = 1000"))
        cluster.wait_for(lambda each=destination: float(value(each, filled, "b", "id = 400")) == 0)
        assert value(destination, filled, "SUM(c)") == 7 * (ROWS - 2) and staged(destination, filled)
    cluster.kill()
    tailrace(*run)
    for destination in every:
        destination.check(filled)


@pytest.mark.slow
@pytest.mark.parametrize(
    "statements",
    [
        ["UPDATE t SET b = 1.255", "ALTER TABLE t CHANGE b narrow DECIMAL(5,1)", "ALTER TABLE t ADD c INT DEFAULT 1"],
        ["ALTER TABLE t ADD u INT AS (id * 2) STORED NOT NULL", "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (u)"],
        ["RENAME TABLE t TO other", "TRUNCATE other", "INSERT INTO other VALUES (1, 1, 1)"],
    ],
    ids=["narrowed", "new key", "renamed"],
)
def test_ddl_that_rewrites_or_moves_the_table_during_the_snapshot_leaves_it_exact(tailrace, filled, statements):
    every = replicas.every(tailrace.folder)
    cluster, run = start_slow_snapshot(tailrace, filled, every)
    filled.sql(*statements)
    cluster.stop()
    tailrace(*run)
    for destination in every:
        destination.check(filled)


@pytest.mark.slow
def test_a_table_or_a_staging_table_that_a_user_dropped_is_filled_again(tailrace, filled):
    every = replicas.every(tailrace.folder)
    cluster, run = start_slow_snapshot(tailrace, filled, every)
    cluster.stop()
    for destination in every:
        destination.sql(f"DROP TABLE {destination.name(filled.name, *staged(destination, filled))}")
    tailrace(*run)
    for destination in every:
        destination.check(filled)
        destination.sql(f"DROP TABLE {destination.name(filled.name, 't')}")
    filled.sql("UPDATE t SET a = 0 WHERE id = 1")
    tailrace(*run)
    for destination in every:
        destination.check(filled)


@pytest.mark.slow
def test_dropping_a_database_of_many_tables_fits_in_postgresqls_locks(tailrace):
    with replicas.servers.own("mariadb") as server, replicas.postgres.Postgres() as own:
        own.sql("postgres", "ALTER SYSTEM SET max_locks_per_transaction = 10")
        own.stop()
        own.start()
        db, destination = server.database(), replicas.Postgres(own)
        db.sql(*(f"CREATE TABLE t{n} (id INT PRIMARY KEY, v TEXT) ENGINE = MyISAM" for n in range(1000)))
        run = ("run", server.url, "--until-end", "--tables", f"{db.name}.*", *destination.to())
        tailrace(*run)
        assert len(destination.tables(db.name)) == 1000
        db.sql(f"DROP DATABASE {db.name}")
        tailrace(*run)
        assert not destination.tables(db.name)
