"""Whole runs from a real source."""

import re
from collections import Counter

import pytest

from tailrace.protocol.tables.values import RowSet
from tests.support import oracle, replicas, servers
from tests.support.cases import Case
from tests.support.copies import without_zero_dates
from tests.support.replicas import assert_error

pytestmark = pytest.mark.slow


@pytest.mark.other_version
@pytest.mark.parametrize("flavour", ["mysql96", "mariadb"])
def test_every_type_is_stored_exactly_and_can_be_looked_up(tailrace, place, flavour):
    server, copy = servers.shared(flavour), replicas.OpenSearch(place.prefix)
    wanted = "values/(mariadb-|floats)" if flavour == "mariadb" else "values/(?!versioned|existing|large-row|no-key)"
    cases = [case for case in Case.all() if re.match(wanted, case.name) and case.applies(flavour, "default")]
    draft, db = server.database(), server.database()
    for number, case in enumerate(cases):
        draft.close()
        for line in case.lines:
            if line and not line.startswith(("--", "DELETE")):
                draft.sql(re.sub(r"(?<=TABLE |.INTO |PDATE )(\w+)(?= )", rf"\g<1>_{number}", line, count=1))
    db.sql("SET sql_mode = ''")
    for (name,) in draft.sql("SHOW TABLES"):
        select = f"SELECT * FROM {draft.name}.{servers.quoted(name)}"
        db.sql(f"CREATE TABLE {servers.quoted(name)} (_n INT AUTO_INCREMENT PRIMARY KEY) {select}")
    url = copy.to("zero-dates=null")[1]
    tailrace("run", db.url, "--until-end", "--to", url)
    with oracle.connect(server) as connection:
        tables = oracle.tables(connection, db.name)
    assert len(tables) >= len(cases) >= 2
    copy.check(db, tables=tables, expect=without_zero_dates)
    tailrace("verify", db.url, url)

    with replicas.reading(url) as writer:
        for table in writer.read_tables().values():
            rows = [row for some in writer.read_rows(table) for row in some]
            one_of_each = {(each.type, each.unsigned): (at, each) for at, each in enumerate(table.schema.columns)}
            for at, column in one_of_each.values():
                if values := [row[at] for row in rows if row[at] is not None]:
                    distinct = list({repr(value): value for value in values}.values())
                    found = writer.select_where(table, RowSet([column], [distinct]), [column], 10**6)
                    assert Counter(found.values[0]) == Counter(values), (table.name, column)


def test_a_sequence_is_one_document_although_it_has_no_key(tailrace, place):
    db = servers.shared("mariadb").database()
    db.sql("CREATE SEQUENCE s NOCACHE")
    for statements in (["DO NEXTVAL(s)"], ["DO NEXTVAL(s)", "ALTER SEQUENCE s INCREMENT 5", "DO NEXTVAL(s)"]):
        db.sql(*statements)
        tailrace("run", db.url, "--until-end", "--to", place.server.url(place.prefix))
        (row,) = place.server.rows(f"{place.prefix}.{db.name}.s")
        assert [(row["next_not_cached_value"], row["increment"])] == list(
            db.sql("SELECT next_not_cached_value, increment FROM s")
        )


def test_a_refusal_names_a_way_on_that_works(tailrace, place, db):
    copy = replicas.OpenSearch(place.prefix)
    run = ("run", db.url, "--until-end")
    db.sql("SET sql_mode = ''", "CREATE TABLE t (id INT PRIMARY KEY, day DATE, paid TINYINT(1), u BINARY(16))")
    db.sql("INSERT INTO t VALUES (1, '2031-00-09', 1, 'sixteen letters.')")
    assert_error(tailrace.error(*run, *copy.to()), "table.unstorable_value", f"{db.name}.t.day", "as-text")
    run += copy.to("as-text=*.t.day&as-boolean=*&as-uuid=*")
    db.sql("CREATE TABLE log (id INT NOT NULL)", "INSERT INTO log VALUES (1)", "ALTER TABLE log ADD PRIMARY KEY (id)")
    assert_error(tailrace.error(*run), "table.no_key", f"{db.name}.log", "_id", f"snapshot {db.name}.log")
    tailrace("snapshot", f"{db.name}.log", "--for", copy.url)
    tailrace(*run)
    assert place.rows(f"{db.name}.t") == [("2031-00-09", 1, True, "73697874-6565-6e20-6c65-74746572732e")]
    assert place.rows(f"{db.name}.log") == [(1,)]

    place.call("PUT", f"{db.name}.t/_doc/1", {"id": 1, "paid": False})
    place.server.call("DELETE", f"/{place.index(f'{db.name}.log')}")
    db.sql("INSERT INTO log VALUES (2)")
    tailrace(*run)
    assert place.rows(f"{db.name}.log") == [(1,), (2,)]
    verified = tailrace("verify", db.url, run[-1], check=False)
    assert verified.returncode == 1 and f"{db.name}.t" in verified.stdout
