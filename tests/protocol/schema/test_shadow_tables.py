"""The statements are those in the tools' sources. The catalog is restored from its saved state before each one."""

import pytest

from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import DdlContext
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.statement import parse

DIALECT = Dialect(False, (8, 4, 0))
STAMP = "2026_03_01_12_30_59_123"


class History:
    def __init__(self, *statements):
        self.state = {}
        self.run("CREATE DATABASE s", *statements)

    @property
    def catalog(self):
        return Catalog(DIALECT, self.state)

    def run(self, *statements):
        """Return the changes that are delivered, and keep the ordinals of the last statement's."""
        delivered = []
        for sql in statements:
            catalog = self.catalog
            changes = catalog.apply(parse(sql.encode(), DdlContext(DIALECT, "s", 0, "utf8mb4", "utf8mb4")))
            self.state = {key: value for key, value in (self.state | catalog.take_changes()).items() if value}
            self.ordinals = {change.table: at for at, change in enumerate(changes) if change.is_delivered}
            delivered += (change for change in changes if change.is_delivered)
        return delivered


def summary(changes):
    return [(each.table, each.outcome.exists, each.outcome.real_table, each.effects) for each in changes]


def migrating(*clauses, real="t", new="_t_gho"):
    return History(
        f"CREATE TABLE {real} (id INT PRIMARY KEY, a INT, b INT)",
        f"CREATE TABLE {new} LIKE {real}",
        *(f"ALTER TABLE {new} {clause}" for clause in clauses),
    )


def long(size):
    return ("abcdefghij" * 7)[:size]


NAMES = [
    ("t", "_t_gho", "_t_del"),
    ("t", "_t_gho", "_t_20260301123059_del"),
    ("t", "_t_new", "_t_old"),
    ("t", "___t_new", "__t_old"),
    ("_t", "__t_new", "__t_old"),
    ("t", "_t_new", "_t_old_20260301_123059"),
    ("t", "lhmn_t", f"lhma_{STAMP}_t"),
    (long(64), f"_{long(59)}_gho", f"_{long(44)}_20260301123059_del"),
    (long(64), f"_{long(59)}_new", f"_{long(43)}_old_20260301_123059"),
    (long(60), f"_{long(60)}_ne", f"_{long(60)}_ol"),
    (long(62), f"_{long(62)}_", f"__{long(62)}"),
    (long(64), f"_{long(63)}", f"__{long(62)}"),
    (long(64), f"lhmn_{long(59)}", f"lhma_{STAMP}_{long(35)}"),
]


@pytest.mark.parametrize("is_atomic", [True, False])
@pytest.mark.parametrize(("real", "new", "old"), NAMES)
def test_a_cut_over_is_one_alter_of_the_real_table(real, new, old, is_atomic):
    history = migrating("ADD c INT", real=real, new=new)
    assert history.catalog.shadow_of("s", new) == real
    two_steps = f"ALTER TABLE {real} RENAME {old}", f"ALTER TABLE {new} RENAME {real}"
    changes = history.run(*([f"RENAME TABLE {real} TO {old}, {new} TO {real}"] if is_atomic else two_steps))
    assert summary(changes) == [
        (old, True, real, ()),
        (real, True, None, ("fills_column", "converts_values")),
        (new, False, real, ("drops_rows",)),
    ]
    assert history.ordinals == ({old: 0, real: 2, new: 3} if is_atomic else {real: 0, new: 1})
    assert changes[1].outcome.sources == ("id", "a", "b", None)
    assert not any(change.outcome.renamed_from for change in changes)
    assert summary(history.run(f"DROP TABLE {old}")) == [(old, False, real, ("drops_rows",))]
    assert sorted(history.state) == ["schema/s", f"schema/s/{real}"]


@pytest.mark.parametrize(
    ("clauses", "sources", "effects"),
    [
        (["ENGINE=InnoDB"], ("id", "a", "b"), ()),
        (["CHANGE a x INT", "RENAME COLUMN x TO y", "DROP b"], ("id", "a"), ()),
        (["CHANGE a b INT, CHANGE b a INT"], ("id", "a", "b"), ()),
        (["CHANGE a x INT", "ADD a INT"], ("id", "a", "b", None), ("fills_column",)),
        (["ADD UNIQUE (a)"], ("id", "a", "b"), ("drops_rows",)),
        (["CHANGE id pk BIGINT, ADD UNIQUE (a, pk)"], ("id", "a", "b"), ()),
    ],
)
def test_a_cut_over_has_the_sources_and_effects_of_the_shadow_tables_ddl(clauses, sources, effects):
    change = migrating(*clauses).run("RENAME TABLE t TO _t_del, _t_gho TO t")[1]
    assert (change.outcome.sources, change.effects) == (sources, (*effects, "converts_values"))


@pytest.mark.parametrize("name", ["_t_ghc", "_t_ghk", "_t_del", "_t_chkpnt", f"lhma_{STAMP}_t_failed"])
def test_a_tools_other_tables_are_shadow_tables_only_beside_a_real_table(name):
    create = f"CREATE TABLE {name} (id INT)"
    assert History("CREATE TABLE t (id INT)").run(create)[0].outcome.definition.shadow_of == "t"
    assert History().run(create)[0].outcome.real_table is None


def test_spirits_shared_tables_need_no_real_table():
    assert History().run("CREATE TABLE _spirit_sentinel (id INT)")[0].outcome.real_table == "_spirit_sentinel"


def test_a_table_that_was_copied_does_not_become_a_shadow_table():
    history = History("CREATE TABLE t (id INT)")
    renamed, dropped = history.run("RENAME TABLE t TO _t_old")
    assert (renamed.outcome.renamed_from, renamed.effects, dropped.outcome.exists) == (
        ("s", "t"),
        ("brings_rows",),
        False,
    )
    history.run("CREATE TABLE t (id INT)")
    assert history.catalog.shadow_of("s", "_t_old") is None
    history.run("ALTER NONSENSE")  # Every table becomes unknown.
    assert history.catalog.table("s", "t") is None
    assert history.catalog.shadow_of("s", "_t_old") is None
    history.run("DROP TABLE _t_old", "CREATE TABLE _t_old (id INT)")
    assert history.catalog.shadow_of("s", "_t_old") == "t"


def test_a_shadow_table_that_outlives_its_real_table_enters_the_stream_as_a_new_table():
    changes = migrating().run("DROP TABLE t")
    assert summary(changes) == [("t", False, None, ("drops_rows",)), ("_t_gho", True, None, ("converts_values",))]
    assert changes[1].outcome.sources is None


def test_a_cut_over_can_be_undone_after_either_step():
    history = migrating("ADD c INT")
    changes = history.run("ALTER TABLE t RENAME _t_del", "ALTER TABLE _t_del RENAME t")
    assert [each for each in summary(changes) if each[0] == "t"] == [("t", True, None, ("converts_values",))]
    history.run("RENAME TABLE t TO _t_del, _t_gho TO t")
    change = history.run("RENAME TABLE t TO _t_gho, _t_del TO t")[1]
    assert (change.table, change.outcome.sources) == ("t", ("id", "a", "b"))


@pytest.mark.parametrize("sql", ["DROP TABLE _t_gho", "CREATE TABLE IF NOT EXISTS t (z INT)", "DROP DATABASE s"])
def test_the_real_table_is_dropped_once_no_second_step_can_follow(sql):
    history = migrating()
    history.run("RENAME TABLE t TO _t_del")
    assert [each.outcome.exists for each in history.run(sql) if each.table == "t"] == [False] + [True] * ("z" in sql)
    table = history.catalog.table("s", "t")
    assert (table and table.columns[0].name) == ("z" if "z" in sql else None)


def test_a_cut_over_of_unknown_tables_has_every_effect():
    history = History()
    history.state = {}
    changes = history.run("RENAME TABLE t TO _t_del, _t_gho TO t")
    assert summary(changes)[:2] == [
        ("_t_del", True, "t", ()),
        ("t", True, None, ("drops_rows", "fills_column", "converts_values")),
    ]
