"""`tailrace verify --repair`, with a running cluster and with a stopped one."""

from contextlib import closing

import pytest

from tests.cli.test_verify import differences, is_clean, stock, writing
from tests.cli.test_verify_handlers import configure, sqlite_copy, verify
from tests.support import replicas, servers
from tests.support.cluster import error_of, wait_for


def fill(db):
    db.sql("CREATE TABLE t (k VARCHAR(9), n BIGINT UNSIGNED, v INT, PRIMARY KEY (k, n))", "CREATE TABLE bag (n INT)")
    db.sql("INSERT INTO t VALUES ('a', 1, 1), ('B', ~0, 2), ('é', 3, 3), ('z', 4, 4)")
    db.sql("INSERT INTO bag VALUES (1), (1), (1), (2), (NULL)")


def damage(db, destination):
    t, bag = (destination.name(db.name, name) for name in ("t", "bag"))
    destination.sql(f"UPDATE {t} SET v = NULL WHERE v = 2")
    destination.sql(f"UPDATE {t} SET k = 'A' WHERE v = 1")
    destination.sql(f"UPDATE {bag} SET n = 2 WHERE n = 1")


def repair(tailrace, *flags):
    done = tailrace("verify", "--repair", *flags)
    assert "equals the source" in done.stderr
    return done


@pytest.mark.waits
def test_a_running_cluster_repairs_only_that_destination_and_only_what_differs(tailrace, db):
    fill(db)
    configure(tailrace, db, targets := replicas.every(tailrace.folder))
    tailrace("run", "--until-end")
    sent = tailrace.events()
    tailrace.start()
    for destination in targets:
        damage(db, destination)
    targets[0].sql("CREATE TABLE touched (k)")
    for op, image in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")):
        targets[0].sql(f"CREATE TRIGGER on_{op} AFTER {op} ON t BEGIN INSERT INTO touched VALUES ({image}.k); END")
    assert len(repair(tailrace).stdout.splitlines()) == 5 * len(targets)
    assert set(targets[0].sql("SELECT k FROM touched")) == {("a",), ("A",), ("B",)}
    targets[0].sql("DROP TABLE touched")
    for destination in targets:
        destination.check(db)
    assert tailrace.events() == sent


@pytest.mark.slow
@pytest.mark.waits
def test_a_running_cluster_repairs_hashed_merged_routed_and_lost_tables(tailrace, shop):
    for name in ("people", "a_1", "a_2", "lost"):
        shop.sql(f"CREATE TABLE {name} (id INT PRIMARY KEY, v INT)", f"INSERT INTO {name} VALUES (1, 1), (2, 2)")
    shop.sql("INSERT INTO t VALUES (1, 'a'), (2, 'bb')")
    destination = sqlite_copy(
        tailrace,
        shop,
        'use = "hash"\ntables = "DB.people"\ncolumns = "id"\nkey-file = "hash.key"',
        'use = "merge"\ntables = "DB.a_*"\nto = "DB.a"',
        'use = "own:Measure"',
    )
    names = ("people", "a", "lost", "odd")
    before = [sorted(destination.sql(f"SELECT * FROM {name}")) for name in names]
    tailrace.start()
    for statement in (
        "UPDATE people SET v = 2",
        "DELETE FROM a WHERE id = 1",
        "DROP TABLE lost",
        "DELETE FROM odd",
    ):
        destination.sql(statement)
    repair(tailrace)
    assert [sorted(destination.sql(f"SELECT * FROM {name}")) for name in names] == before


@pytest.mark.slow
@pytest.mark.waits
def test_rows_are_repaired_by_keys_that_the_destination_converts(tailrace, db):
    db.sql("CREATE TABLE t (id BINARY(16), at DATETIME(2), ok BOOL, PRIMARY KEY (id, at))")
    db.sql("INSERT INTO t VALUES " + ",".join(f"(UNHEX(MD5({n})), '2020-01-02', {n % 2})" for n in range(4)))
    (destination := replicas.Postgres()).url += "?as-uuid=*.id&as-boolean=*.ok"
    configure(tailrace, db, [destination])
    tailrace("run", "--until-end")
    select = f"SELECT * FROM {db.name}.t ORDER BY id"
    before = destination.sql(select)
    for is_running in (False, True):
        if is_running:
            tailrace.start()
        destination.sql(f"UPDATE {db.name}.t SET id = md5(id::text)::uuid WHERE ok = '1'")
        destination.sql(f"UPDATE {db.name}.t SET ok = '1'")
        assert len(repair(tailrace).stdout.splitlines()) == 6
        assert destination.sql(select) == before


@pytest.mark.slow
@pytest.mark.waits
def test_what_a_snapshot_would_harm_waits_until_the_cluster_is_stopped(tailrace, db):
    for name, key in (("kept", "PRIMARY KEY"), ("a_1", "PRIMARY KEY"), ("a_2", "PRIMARY KEY"), ("b_1", "")):
        db.sql(f"CREATE TABLE {name} (id INT {key}, v INT)", f"INSERT INTO {name} VALUES (1, 1), (2, 2)")
    destination = sqlite_copy(
        tailrace,
        db,
        'use = "drop-rows"\ntables = "DB.kept"\nops = ["delete"]',
        'use = "merge"\ntables = "DB.a_*"\nto = "DB.a"\nstale = "accept"',
        'use = "merge"\ntables = "DB.b_*"\nto = "DB.b"\nstale = "accept"',
    )
    names = ("kept", "a", "b")
    before = [sorted(destination.sql(f"SELECT * FROM {name}")) for name in names]
    db.sql("DELETE FROM kept WHERE id = 1")
    cluster = tailrace.start()
    for name in names:
        destination.sql(f"UPDATE {name} SET id = 3 WHERE id = 2" if name == "a" else f"UPDATE {name} SET v = 1")
    error = tailrace.error("verify", "--repair")
    replicas.assert_error(error, "verify.differs", f"repair {db.name}.kept", f"repair {db.name}.b", "tailrace stop")
    assert sorted(destination.sql("SELECT * FROM a")) == before[1]
    cluster.stop()
    tailrace("verify", "--repair")
    assert [sorted(destination.sql(f"SELECT * FROM {name}")) for name in names] == before


@pytest.mark.slow
@pytest.mark.waits
def test_with_no_cluster_the_rows_are_written_and_the_stream_goes_on(tailrace, db):
    fill(db)
    configure(tailrace, db, targets := replicas.every(tailrace.folder))
    tailrace("run", "--until-end")
    for destination in targets:
        damage(db, destination)
    repair(tailrace)
    for destination in targets:
        destination.check(db)
    db.sql("UPDATE t SET v = v + 1", "DELETE FROM bag WHERE n = 1 LIMIT 1")
    tailrace("run", "--until-end")
    for destination in targets:
        destination.check(db)


@pytest.mark.slow
@pytest.mark.waits
def test_with_no_cluster_changed_rows_and_lost_tables_are_left_to_the_next_run(tailrace, db):
    fill(db)
    db.sql("CREATE TABLE lost (id INT PRIMARY KEY)", "INSERT INTO lost VALUES (1)")
    destination = sqlite_copy(tailrace, db)
    destination.sql("UPDATE t SET v = 0 WHERE v > 2")
    destination.sql("DROP TABLE lost")
    db.sql("UPDATE t SET v = v * 10 WHERE v IN (1, 4)")
    error = error_of(verify(tailrace, "--repair"))
    replicas.assert_error(error, "verify.differs", f"repairs 1 row of {db.name}.t", f"repairs all of {db.name}.lost")
    assert destination.sql("SELECT v FROM t ORDER BY k") == [(2,), (1,), (0,), (3,)]
    tailrace("run", "--until-end")
    destination.check(db)


@pytest.mark.slow
def test_rows_that_no_snapshot_brought_are_explained_and_can_be_repaired(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'old')")
    run = (
        "run",
        shop.url,
        "--until-end",
        "--snapshot",
        "never",
        *(destination := replicas.Sqlite(tailrace.folder)).to(),
    )
    tailrace(*run)
    shop.sql("INSERT INTO t VALUES (2, 'new')")
    tailrace(*run)
    replicas.assert_error(
        error_of(verify(tailrace, shop.url, destination.url)), "verify.differs", "no snapshot", "--repair"
    )
    elsewhere = verify(tailrace, shop.url, destination.url, "--repair", "--state", "other")
    assert error_of(elsewhere).code == "verify.other_stream"
    assert not (tailrace.folder / "other").exists()
    repair(tailrace, shop.url, destination.url)
    destination.check(shop)


@pytest.mark.slow
def test_a_table_that_the_stream_leaves_out_is_not_requested(tailrace, shop):
    shop.sql("CREATE TABLE other (id INT PRIMARY KEY)")
    tailrace("run", shop.url, "--until-end", "--tables", f"{shop.name}.t", "--to", "sqlite:///copy.db")
    error = error_of(verify(tailrace, shop.url, "sqlite:///copy.db", "--repair"))
    replicas.assert_error(error, "verify.differs", f"does not capture {shop.name}.other")
    assert "next run" not in error


@pytest.mark.slow
def test_a_table_that_the_stream_no_longer_writes_is_only_reported(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    destination = sqlite_copy(tailrace, shop)
    sqlite_copy(tailrace, shop, 'use = "drop-tables"\ntables = "DB.t"')
    done = verify(tailrace, "--repair")
    assert differences(done) == [f"extra {shop.name}.t the whole table"]
    assert destination.sql("SELECT v FROM t") == [("a",)]
    destination.sql(error_of(done).hint.partition("run: ")[2])
    assert is_clean(verify(tailrace))


@pytest.mark.slow
def test_many_rows_are_repaired_under_constant_writes(tailrace):
    with closing(servers.shared("mariadb").database()) as db:
        stock(db)
        destination = sqlite_copy(tailrace, db)
        tailrace.start()
        with writing(db):
            for where, read in (("id % 3 = 0 AND id > 50", " rows of"), ("id > 50", "all of")):
                destination.sql(f"UPDATE t SET w = 'W' WHERE {where}")
                assert f"{read} '{db.name}.t' again" in repair(tailrace).stderr
                assert destination.sql("SELECT count(*) FROM t WHERE w = 'W'") == [(0,)]


@pytest.mark.slow
def test_a_snapshot_that_is_under_way_is_waited_for(tailrace, db):
    stock(db)
    tailrace.start(db.url, *(destination := replicas.Sqlite(tailrace.folder)).to(), "--snapshot-rate", "4000")
    wait_for(lambda: "t" in destination.tables(db.name))
    assert is_clean(tailrace("verify", db.url, destination.url))


@pytest.mark.slow
def test_rows_that_a_cascade_changed_are_neither_reported_nor_repaired(tailrace, db):
    db.sql(
        "CREATE TABLE p (id INT PRIMARY KEY)",
        "CREATE TABLE c (id INT PRIMARY KEY, p INT, "
        "FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE)",
        "INSERT INTO p VALUES (1), (2), (3)",
        "INSERT INTO c VALUES (1, 1), (2, 2), (3, 3)",
    )
    destination, keeping = replicas.Sqlite(tailrace.folder), "sqlite:///kept.db?cascades=false"
    run = ("run", db.url, "--to", destination.url, "--to", keeping, "--until-end")
    tailrace(*run)
    db.sql("UPDATE p SET id = 9 WHERE id = 1", "UPDATE p SET id = 1 WHERE id = 2", "DELETE FROM p WHERE id = 3")
    for later in "DO 1", "ALTER TABLE p COMMENT 'DDL ahead leaves the foreign key uncertain'":
        db.sql(later)
        done = verify(tailrace, db.url, destination.url, "--repair")
        assert error_of(done).code == "verify.not_advancing"
        assert done.stdout.startswith(f"unverified {db.name}.c ")
    tailrace(*run)
    destination.check(db)
    done = verify(tailrace, db.url, keeping, "--repair")
    assert (done.returncode, done.stdout) == (0, "")
