"""Which tables a cascade reaches, and which of them it leaves to a repair. Real servers judge the results elsewhere."""

import pytest

from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.schema.cascade_planner import CascadePlanner
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.dialect import Dialect

BOTH = "ON DELETE CASCADE ON UPDATE CASCADE"
PARENT = "CREATE TABLE p (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE, hash BINARY(8) UNIQUE)"


def child(name, parent="p", rules=BOTH, column="INT", referenced="id", more=""):
    key = f"FOREIGN KEY (up) REFERENCES {parent} ({referenced}) {rules}"
    return f"CREATE TABLE {name} (id INT PRIMARY KEY, up {column}, {key}{more})"


def plan(tables, op="delete", hidden="", version="8.4.0", **options):
    catalog = Catalog(Dialect.of(version))
    catalog.load_dump(";\n".join(["CREATE DATABASE d CHARSET utf8mb4", "USE d", PARENT, *tables]).encode())
    return CascadePlanner(catalog, lambda db, table: table not in hidden, **options).plan(("d", "p"), op)


def outcome(cascade):
    """Return the tables to which steps are applied, and those that are repaired."""
    applied = {step.target[1] for step in cascade.steps if step.target}
    return "".join(sorted(applied)), "".join(sorted(table for _, table in cascade.repairs()))


SHARED = ", FOREIGN KEY (up) REFERENCES a (id) ON DELETE SET NULL"


@pytest.mark.parametrize(
    ("tables", "options", "applied", "repaired"),
    [
        ([child("a"), child("b", "a"), child("c", "b", "ON DELETE SET NULL")], {}, "abc", ""),
        ([child("a"), child("b", "a", "ON UPDATE CASCADE")], {}, "a", ""),
        ([child("a"), child("b", "a")], {"op": "update"}, "a", ""),
        ([child("a", rules="ON DELETE SET NULL"), child("b", "a", referenced="up")], {}, "ab", ""),
        ([child("a", column="VARCHAR(9)", referenced="code"), child("b", "a"), child("c")], {}, "abc", "ab"),
        ([child("a", column="BINARY(8)", referenced="hash")], {}, "a", ""),
        ([child("a", column="BINARY(9)", referenced="hash")], {}, "", "a"),
        ([child("a"), child("b", "a"), child("c", "b")], {"hidden": "a"}, "", "bc"),
        ([child("a"), child("b", "a")], {"hidden": "p"}, "", "ab"),
        ([child("a"), child("b", "a")], {"has_all_rows": False}, "ab", "b"),
        ([child("a"), child("b", more=SHARED)], {}, "a", "b"),
        ([child("a", more=", twice INT AS (up * 2)")], {}, "a", ""),
        ([child("a", more=", twice INT AS (up * 2)")], {"op": "update"}, "a", "a"),
    ],
)
def test_a_step_is_applied_or_repaired_or_both(tables, options, applied, repaired):
    cascade = plan(tables, **options)
    assert outcome(cascade) == (applied, repaired)
    assert Cascade.unpack(cascade.pack()) == cascade


@pytest.mark.parametrize(("version", "outcomes"), [("5.7.20", ("a", "a")), ("8.4.0", ("a", ""))])
def test_a_row_that_moves_and_is_also_updated_is_repaired_only_on_mysql_57(version, outcomes):
    table = child("a", more=f", FOREIGN KEY (id) REFERENCES p (id) {BOTH}")
    assert outcome(plan([table], "update", version=version)) == outcomes


def test_a_tree_without_a_snapshot_is_repaired():
    tree = "ALTER TABLE p ADD up INT, ADD FOREIGN KEY (up) REFERENCES p (id) ON DELETE CASCADE"
    assert outcome(plan([tree])) == ("p", "")
    assert outcome(plan([tree], has_all_rows=False)) == ("p", "p")


@pytest.mark.parametrize("options", [{"op": "update"}, {"hidden": "a"}])
def test_there_is_no_cascade_unless_it_reaches_a_captured_table(options):
    assert plan([child("a", rules="ON DELETE CASCADE")], **options) is None


def test_a_cycle_has_one_step_for_each_foreign_key():
    cascade = plan([child("a", more=f", other INT, FOREIGN KEY (other) REFERENCES a (id) {BOTH}")])
    assert [step.following for step in cascade.steps] == [(1,), (1,)]
    assert cascade.steps_from(cascade.first) == list(cascade.steps)
