"""`tailrace verify`, against real destinations that a real cluster has written."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pytest

from tests.support import replicas, servers
from tests.support.cases import Case
from tests.support.cluster import error_of


def copy(tailrace, db, *targets, options=""):
    tailrace("run", db.url, "--until-end", *replicas.arguments(targets, options))


def verify(tailrace, db, destination, *flags):
    return tailrace("verify", db.url, destination.url, *flags, check=False)


def differences(done):
    assert error_of(done).code == "verify.differs"
    return sorted(done.stdout.splitlines())


def is_clean(done):
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return "equals the source" in done.stderr


@contextmanager
def writing(db, *settings, rests=False):
    """Row 1 flips between two values, rows 2 and 3 come and go, and others change at random.

    With `rests`, row 3 stays for 20 rounds in 100. A partial image makes the stream read that row again, which
    `verify` waits for, and which otherwise succeeds only when a read happens to fit between two rounds.
    """
    stop, chance, rounds = threading.Event(), random.Random(1), []

    def write():
        with db.server.connect() as connection:
            servers.execute(connection, [f"USE {db.name}", *settings])
            while not stop.wait(0.005):
                move = [
                    "DELETE FROM t WHERE id = 3",
                    "INSERT INTO t VALUES (2, 0, 'new')",
                    "UPDATE t SET id = 3 WHERE id = 2",
                ]
                statements = [
                    "UPDATE t SET v = 1 - v WHERE id = 1",
                    *(() if rests and len(rounds) % 100 >= 80 else move),
                    f"UPDATE t SET v = v + 1 WHERE id BETWEEN {(at := chance.randrange(100, 2000))} AND {at + 3}",
                    "INSERT INTO bag VALUES (1, 'hot')",
                    "UPDATE bag SET n = n + 1 WHERE w = 'hot' LIMIT 1",
                    "DELETE FROM bag WHERE n > 3",
                ]
                rounds.append(servers.execute(connection, statements))

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
        assert thread.is_alive()
        assert len(rounds) > 10
    finally:
        stop.set()
        thread.join()


def stock(db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, w TEXT)", "CREATE TABLE bag (n INT, w VARCHAR(9))")
    db.sql("INSERT INTO t VALUES " + ",".join(f"({n}, 0, 'w')" for n in (1, *range(4, 12_000))))
    db.sql("INSERT INTO bag VALUES (0, 'cold'), (0, 'cold')")


def test_altered_missing_and_extra_rows_and_tables_are_listed(tailrace, db):
    db.sql("CREATE TABLE t (k VARCHAR(9), b VARBINARY(4), v INT, PRIMARY KEY (k, b))", "CREATE TABLE bag (n INT)")
    db.sql("INSERT INTO t VALUES ('a','',1), ('B',x'ff',2), ('é','',3), ('_','',4)", "CREATE TABLE lost (n INT)")
    db.sql("INSERT INTO bag VALUES (1), (1), (1), (2), (NULL)", "CREATE VIEW seen AS SELECT 1")
    copy(tailrace, db, *(targets := replicas.every(tailrace.folder)))
    for destination in targets:
        t, bag, lost = (destination.name(db.name, name) for name in ("t", "bag", "lost"))
        destination.sql(f"UPDATE {t} SET v = NULL WHERE v = 2")
        destination.sql(f"UPDATE {t} SET k = 'A' WHERE v = 1")
        destination.sql(f"UPDATE {bag} SET n = 2 WHERE n IS NULL")
        destination.sql(f"DROP TABLE {lost}")
        assert differences(verify(tailrace, db, destination, "--wait", "0.2s")) == [
            f'altered {db.name}.t {{"k": "B", "b": "0xff"}}',
            f"extra {db.name}.bag (2,)",
            f'extra {db.name}.t {{"k": "A", "b": "0x"}}',
            f"missing {db.name}.bag (None,)",
            f"missing {db.name}.lost the whole table",
            f'missing {db.name}.t {{"k": "a", "b": "0x"}}',
        ]
    assert len(differences(verify(tailrace, db, targets[0], "--wait", "0.2s", "--tables", f"{db.name}.bag"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql96", "mariadb"])
def test_no_value_of_any_type_is_taken_for_a_difference(tailrace, flavour):
    names = "binary bits charsets corners dates decimals floats fractions geometry-plain integers json labels"
    names += " mariadb-types times vector versioned"
    with closing(servers.shared(flavour).database()) as db:
        for number, case in enumerate(Case.all()):
            if case.name.removeprefix("values/") in names.split() and case.applies(flavour, "default"):
                with closing(db.server.database()) as scratch:
                    scratch.sql(*(line for line in case.lines if line.startswith(("SET", "CREATE", "INSERT"))))
                    for (name,) in scratch.sql("SHOW TABLES"):
                        db.sql(f"RENAME TABLE {scratch.name}.{name} TO {name}{number}")
        lite, postgres, mysql = replicas.every(tailrace.folder)
        postgres.url += "?zero-dates=null&nul=replace"
        copy(tailrace, db, lite, postgres, mysql)
        for destination in (lite, postgres, mysql):
            assert is_clean(verify(tailrace, db, destination, "--wait", "0.2s"))


@pytest.mark.slow
def test_under_constant_writes_only_real_differences_show(tailrace, db):
    stock(db)
    copy(tailrace, db, *(targets := replicas.every(tailrace.folder)))
    tailrace.start(db.url, *replicas.arguments(targets))
    with writing(db):
        for destination in targets:
            assert is_clean(verify(tailrace, db, destination))
            t = destination.name(db.name, "t")
            destination.sql(f"UPDATE {t} SET w = 'W' WHERE id = 5")
            destination.sql(f"UPDATE {t} SET id = 20000 WHERE id = 11000")
            assert differences(verify(tailrace, db, destination)) == [
                f'altered {db.name}.t {{"id": 5}}',
                f'extra {db.name}.t {{"id": 20000}}',
                f'missing {db.name}.t {{"id": 11000}}',
            ]


@pytest.mark.slow
def test_under_constant_cascades_only_real_differences_show(tailrace, db):
    digits = ", ".join(f"(SELECT {' UNION SELECT '.join(f'{n} AS n' for n in range(10))}) AS {d}" for d in "abcd")
    db.sql(
        "CREATE TABLE p (id INT PRIMARY KEY)",
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, FOREIGN KEY (id) REFERENCES p (id) ON DELETE CASCADE)",
        f"INSERT INTO p SELECT a.n * 1000 + b.n * 100 + c.n * 10 + d.n FROM {digits}",
        "INSERT INTO t SELECT id, 0 FROM p",
    )
    copy(tailrace, db, destination := replicas.Sqlite(tailrace.folder))
    destination.sql("UPDATE t SET v = 1 WHERE id = 9999")
    tailrace.start(db.url, *destination.to())
    with ThreadPoolExecutor() as pool:
        done = pool.submit(verify, tailrace, db, destination)
        while not wait([done], 0.005).done:
            db.sql("DELETE FROM p WHERE id < 9999 ORDER BY id LIMIT 1")
    assert differences(done.result()) == [f'altered {db.name}.t {{"id": 9999}}']
    assert "cascade" not in done.result().stderr


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql57", "mariadb"])
def test_partial_images_of_hot_rows_are_no_difference(tailrace, flavour):
    with closing(servers.shared(flavour, full=True).database()) as db:
        stock(db)
        copy(tailrace, db, destination := replicas.Sqlite(tailrace.folder))
        tailrace.start(db.url, *destination.to())
        with writing(db, "SET binlog_row_image = MINIMAL", rests=True):
            assert is_clean(verify(tailrace, db, destination))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["UPDATE t SET v = 'new'", "TRUNCATE t"])
def test_a_destination_that_is_behind_and_does_not_advance_gets_no_verdict(tailrace, shop, change):
    shop.sql("INSERT INTO t VALUES (1, 'old')")
    copy(tailrace, shop, destination := replicas.Sqlite(tailrace.folder))
    shop.sql(change)
    done = verify(tailrace, shop, destination, "--wait", "0.2s")
    assert error_of(done).code == "verify.not_advancing"
    assert not done.stdout


def test_what_is_no_table_destination_is_refused(tailrace, shop):
    assert tailrace.error("verify", shop.url, "out.jsonl", status=2).code == "verify.unsupported_destination"
    assert "--wait" in tailrace.error("verify", shop.url, "sqlite:///copy.db", "--wait", "soon", status=2)
    assert "copy.db" in tailrace.error("verify", shop.url, "sqlite:///copy.db")
    assert not (tailrace.folder / "copy.db").exists()
    replicas.Sqlite(tailrace.folder).sql("CREATE TABLE t (id INT)")
    assert tailrace.error("verify", shop.url, "sqlite:///copy.db").code == "verify.no_stream"
