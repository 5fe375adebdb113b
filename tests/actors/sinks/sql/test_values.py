import re

import pytest

from tests.support import oracle, replicas, servers
from tests.support.cases import Case
from tests.support.copies import in_postgres
from tests.support.replicas import assert_error

RUN = ("--snapshot", "never", "--until-end")


@pytest.mark.other_version
@pytest.mark.parametrize("flavour", ["mysql96", "mariadb"])
def test_every_type_reaches_each_destination_as_the_server_holds_it(tailrace, flavour):
    server = servers.shared(flavour)
    cases = [
        case
        for case in Case.all()
        if re.match("values/(?!versioned|existing|large-row)", case.name) and case.applies(flavour, "default")
    ]
    db, lite, postgres = server.database(), replicas.Sqlite(tailrace.folder), replicas.Postgres()
    mysqls = [replicas.Mysql(server)]
    if flavour == "mariadb":
        mysqls.append(replicas.Mysql(servers.shared(servers.NEWER_MARIADB)))
    run = ("run", db.url, *RUN, *lite.to(), *replicas.arguments(mysqls), *postgres.to("zero-dates=null&nul=replace"))
    tailrace(*run)
    for number, case in enumerate(cases):
        db.close()
        for line in case.lines:
            if line and not line.startswith(("--", "DELETE")):
                db.sql(re.sub(r"(?<=TABLE |.INTO |PDATE )(\w+)(?= )", rf"\g<1>_{number}", line, count=1))
    # A table with no key has its rows found by every column.
    db.sql("SET sql_mode = ''")
    for (name,) in db.sql("SHOW TABLES"):
        if name.startswith("t_"):
            db.sql(
                f"CREATE TABLE keyless_{name} SELECT * FROM {name}", f"INSERT INTO keyless_{name} SELECT * FROM {name}"
            )
    tailrace(*run)
    for (name,) in db.sql("SHOW TABLES LIKE 'keyless%'"):
        db.sql(f"DELETE FROM {name} LIMIT {db.sql(f'SELECT COUNT(*) FROM {name}')[0][0] // 2}")
    tailrace(*run)
    with oracle.connect(server) as connection:
        tables = oracle.tables(connection, db.name)
    assert len(tables) > len(cases) > 15
    lite.check(db, tables=tables)
    for mysql in mysqls:
        mysql.check(db, tables=tables)
    postgres.check(db, tables=tables, expect=in_postgres)

    # What is read back is in the form that is written.
    for url in (f"sqlite:///{lite.path}", *(mysql.url for mysql in mysqls), postgres.url):
        with replicas.reading(url) as writer:
            for (_, name), table in writer.read_tables().items():
                rows = [row for some in writer.read_rows(table) for row in some]
                assert len(rows) == len(tables[name].rows)
                if rows and all(column.type != "json" for column in table.schema.columns):
                    assert list(writer.encode(table, table.schema.columns, rows)) == rows


@pytest.mark.slow
def test_a_value_that_postgresql_cannot_hold_halts_until_a_setting_decides_it(tailrace, db):
    destination = replicas.Postgres()
    run = ("run", db.url, *RUN)
    tailrace(*run, *destination.to())
    db.sql("SET sql_mode = ''", "CREATE TABLE t (id INT PRIMARY KEY, day DATE, note TEXT)")
    db.sql("INSERT INTO t VALUES (1, '2031-00-09', 'private\\0words')")
    error = tailrace.error(*run, *destination.to())
    assert_error(error, "table.unstorable_value", f"{db.name}.t.day", "zero-dates=null")
    assert "2031" not in error
    error = tailrace.error(*run, *destination.to("as-text=*.t.day"))
    assert_error(error, "table.unstorable_value", f"{db.name}.t.note", "nul=replace")
    assert "private" not in error
    tailrace(*run, *destination.to("as-text=*.t.day&nul=drop"))
    assert destination.sql(f"SELECT * FROM {db.name}.t") == [(1, "2031-00-09", "privatewords")]


@pytest.mark.slow
def test_a_float_under_as_text_is_its_exact_value_so_a_delete_finds_it_after_the_column_is_widened(tailrace, db):
    every = replicas.every(tailrace.folder)
    run = ("run", db.url, "--until-end", *replicas.arguments(every, "as-text=*"))
    db.sql("CREATE TABLE t (f FLOAT)", "INSERT INTO t VALUES " + ",".join(["(0.1)"] * 40))
    for statements in (["DELETE FROM t LIMIT 38"], ["ALTER TABLE t MODIFY f DOUBLE", "DELETE FROM t LIMIT 1"]):
        tailrace(*run)
        db.sql(*statements)
        tailrace(*run)
        expected = list(db.sql("SELECT CAST(CAST(f AS DOUBLE) AS CHAR) FROM t"))
        for destination in every:
            assert list(destination.sql(f"SELECT * FROM {destination.name(db.name, 't')}")) == expected
    tailrace("verify", db.url, every[0].url)
