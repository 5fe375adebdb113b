"""The catalog's foreign keys are compared with the server's after each statement of these scripts."""

from contextlib import closing

import pytest

from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import DdlContext
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.statement import parse
from tests.support import servers
from tests.support.random_foreign_keys import ForeignKeyRun

PARENT = "CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE)"
CHILD = "CREATE TABLE c (a INT, b INT, FOREIGN KEY (a) REFERENCES p (u) ON DELETE CASCADE)"
UNCHECKED = "SET foreign_key_checks=0"
DIALECT = Dialect(False, (8, 4, 0))

# No statement of this script leaves a key unknown. Some servers refuse some of them.
CERTAIN = [
    "CREATE TABLE d (u INT REFERENCES p (id) ON UPDATE SET NULL)",
    "CREATE TABLE e (u INT, FOREIGN KEY (u) REFERENCES p ON DELETE CASCADE)",
    "CREATE TABLE f (a INT, FOREIGN KEY i (A) REFERENCES p (id) MATCH FULL ON DELETE CASCADE ON UPDATE NO ACTION)",
    "CREATE TABLE g (a INT, FOREIGN KEY (a) REFERENCES p (id) ON DELETE SET DEFAULT)",
    "CREATE TABLE h (a INT, FOREIGN KEY (a) REFERENCES p (id)) ENGINE=MyISAM",
    "CREATE TABLE {other}.c (i INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES c (i))",
    "ALTER TABLE c ADD FOREIGN KEY IF NOT EXISTS c_ibfk_1 (b) REFERENCES p (id)",
    "ALTER TABLE c ADD FOREIGN KEY (b) REFERENCES p (id) ON UPDATE CASCADE",
    "ALTER TABLE p CHANGE u v INT",
    "RENAME TABLE c TO {other}.k, p TO q",
    "ALTER TABLE {other}.k DROP FOREIGN KEY k_ibfk_2",
    # This is pt-online-schema-change's cut-over.
    "CREATE TABLE _q_new LIKE q",
    "RENAME TABLE q TO _q_old, _q_new TO q",
    UNCHECKED,
    "DROP TABLE _q_old",
    "RENAME TABLE q TO _q_old",
    "RENAME TABLE _q_old TO p",
]
# On some servers, the text of these does not tell what they do.
UNCERTAIN = [
    ["ALTER TABLE p RENAME q, ADD x INT, ALGORITHM=COPY"],
    ["SET alter_algorithm=COPY", "ALTER TABLE p RENAME q", "SET alter_algorithm=DEFAULT"],
    ["ALTER TABLE c DROP CONSTRAINT c_ibfk_1, ALGORITHM=COPY"],
    ["ALTER TABLE c /*!50001 DROP FOREIGN KEY c_ibfk_1 */, ALGORITHM=COPY"],
    ["CREATE TABLE d (a INT, FOREIGN KEY (a) REFERENCES p (id) /*!50001 ON DELETE CASCADE */)"],
    ["SET sql_mode=''", "CREATE TABLE d (a INT, FOREIGN KEY (a) REFERENCES p (id)) ENGINE=missing"],
    [
        UNCHECKED,
        "ALTER TABLE c ADD CONSTRAINT k FOREIGN KEY i (b) REFERENCES p (id)",
        "ALTER TABLE c DROP FOREIGN KEY i",
    ],
    [UNCHECKED, "ALTER TABLE c ADD FOREIGN KEY (B) REFERENCES p (ID)", "ALTER TABLE c CHANGE b x INT, FORCE"],
    [UNCHECKED, "ALTER TABLE c DROP KEY a, ALGORITHM=COPY"],
]


@pytest.fixture(params=[*servers.FLAVOURS, servers.NEWER_MARIADB])
def run(request):
    with closing(ForeignKeyRun(servers.shared(request.param), 1)) as found:
        yield found


def play(run, statements):
    assert not run.play(PARENT)
    assert not run.play(CHILD)
    for sql in statements:
        run.play(sql.format(other=run.other.name))


def test_keys_follow_ddl_on_the_child_and_the_parent(run):
    play(run, CERTAIN)
    assert (run.tally["unknown"], run.tally["unnamed"]) == (0, 0)
    assert "k" in [child.name for child, _ in run.catalog.children_of(run.db.name, "p")]


@pytest.mark.slow
def test_keys_are_unknown_rather_than_wrong(run):
    for statements in UNCERTAIN:
        play(run, statements)
        run.start_again()


@pytest.mark.slow
def test_a_key_acts_only_on_a_parent_that_fits_it(run):
    play(run, [])
    for body in "(u INT UNIQUE)", "(u INT UNIQUE) ENGINE=MyISAM", "(u INT)", "(u BIGINT UNIQUE)":
        run.db.sql(UNCHECKED)
        run.play("DROP TABLE IF EXISTS p")
        if not run.play(f"CREATE TABLE p {body}"):
            run.db.sql("DELETE FROM c", "INSERT p VALUES (1)", "INSERT c VALUES (1, 1)", "SET foreign_key_checks=1")
            cascades = not run.db.sql("DELETE FROM p", "SELECT * FROM c")
            assert bool(run.catalog.children_of(run.db.name, "p")) == cascades, body


def apply(catalog, sql):
    return catalog.apply(parse(sql.encode(), DdlContext(DIALECT, "db", 0, "utf8mb4", "utf8mb4")))


@pytest.fixture
def catalog():
    """The child comes first, as it can in a dump."""
    found = Catalog(DIALECT)
    found.load_dump(f"CREATE DATABASE db CHARSET latin1; USE db; {CHILD}; {PARENT};".encode())
    return found


def test_a_child_follows_its_parent_in_the_saved_state_and_without_a_change(catalog):
    state = catalog.take_changes()
    assert [change.table for change in apply(catalog, "ALTER TABLE p RENAME COLUMN u TO v, RENAME q")] == ["q", "p"]
    restored = Catalog(DIALECT, {key: value for key, value in (state | catalog.take_changes()).items() if value})
    assert [(child.name, key.parent_columns) for child, key in restored.children_of("db", "q")] == [("c", ("v",))]
    assert restored.children_of("db", "p") == []


def test_a_child_follows_a_parent_whose_definition_is_unknown(catalog):
    catalog.forget("db", "p", "it is hidden", keeps_children=True)
    apply(catalog, "ALTER TABLE p CHANGE u v INT, RENAME q")
    assert [key.parent_columns for _, key in catalog.children_of("db", "q")] == [("v",)]
    assert catalog.with_unknown_foreign_keys() == [("db", "q")]


@pytest.mark.parametrize(
    "lose", [lambda it: apply(it, "ALTER TABLE p NEW CLAUSE"), lambda it: it.forget("db", "p", "DDL was skipped")]
)
def test_ddl_that_is_not_followed_makes_the_keys_of_children_unknown_until_they_are_set(catalog, lose):
    keys = catalog.definition("db", "c").foreign_keys
    lose(catalog)
    apply(catalog, "ALTER TABLE c ADD FOREIGN KEY (b) REFERENCES p (id)")
    assert catalog.definition("db", "c").foreign_keys is None
    assert catalog.with_unknown_foreign_keys() == [("db", "c"), ("db", "p")]
    catalog.set_foreign_keys("db", "c", keys)
    assert catalog.with_unknown_foreign_keys() == [("db", "p")]
    version = catalog.version
    apply(catalog, "DROP DATABASE db")
    assert catalog.version > version
    assert (catalog.with_unknown_foreign_keys(), catalog.children_of("db", "p")) == ([], [])
