"""Rules that hide data also cover shadow tables and generated columns."""

import pytest

from tailrace import Ddl, Row
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.testing import configured, insert, run
from tests.actors.handlers.test_builtin import files_with, toml
from tests.support.errors import raises

MASK = 'use = "mask"; tables = "s.t"; columns = "email"'
ROW = {"id": 1, "email": "SECRET"}
LONG = "x" * 60 + "_pii"


def shadow(name, values=ROW, real="t"):
    row = insert(f"s.{name}", values)
    return Row(after=row.after, definition=row.definition._replace(shadow_of=real))


def ddl_of(row, sql="CREATE TABLE x", sources=None):
    outcome = DdlOutcome(row.definition, sources=sources, shadow_of=row.definition.shadow_of)
    return Ddl(db=row.db, table=row.table, sql=sql, outcome=outcome)


def through(rules, *events):
    return list(run(configured(toml(*rules)), *events))


@pytest.mark.parametrize("real", ["t", None])
@pytest.mark.parametrize("name", ["_t_gho", "_t_del", "__t_new", "_t_old", "lhmn_t", "lhma_2026_03_01_12_30_59_123_t"])
@pytest.mark.parametrize(
    "rules",
    [
        [MASK],
        ['use = "drop-columns"; tables = "s.t"; columns = "email"'],
        ['use = "keep-columns"; tables = "s.t"; columns = "id"'],
        ['use = "drop-tables"; tables = "s.t"'],
        ['use = "keep-tables"; tables = "s.*, !s.t"'],
        ['use = "keep-rows"; tables = "s.t"; where = { id = 2 }'],
        ['use = "drop-rows"; tables = "s.t"; ops = "insert, read"'],
        ['use = "outbox"; tables = "s.t"; route = "email"; key = "id"'],
        ['use = "rename"; tables = "s.t"; to = "crm.u"', MASK.replace("s.t", "crm.u")],
        ['use = "rename"; tables = "s.*"; to = "crm.{db}_{table}"', MASK.replace("s.t", "crm.s_t")],
        ['use = "merge"; tables = "s.t*"; to = "s.all"', MASK.replace("s.t", "s.all")],
    ],
)
def test_no_hidden_value_passes_in_a_shadow_table(rules, name, real):
    assert "SECRET" not in repr(through(rules, shadow(name, real=real)))


def test_a_shadow_tables_rows_and_ddl_are_masked_and_other_tables_are_not():
    row = shadow("_t_gho")
    altered = ddl_of(row, "ALTER TABLE _t_gho ALTER email SET DEFAULT 'SECRET'")
    ddl, masked, other = through([MASK], [altered, row, shadow("_u_gho", real="u")])
    assert (masked.after["email"], masked.definition.shadow_of, other.after) == ("***", "t", ROW)
    assert ddl.sql.endswith("DEFAULT '?'") and ddl.outcome.definition.shadow_of == "t"


@pytest.mark.parametrize(("pattern", "real"), [(LONG, None), ("*_pii", LONG)])
def test_a_truncated_name_is_covered(pattern, real):
    (row,) = through([MASK.replace("s.t", f"s.{pattern}")], shadow(f"_{LONG[:59]}_gho", real=real))
    assert row.after["email"] == "***"


@pytest.mark.parametrize("tables", ["s.t", "s.*"])
@pytest.mark.parametrize(
    "rule",
    [
        'use = "mask"; columns = "email"',
        'use = "mask"; columns = "email?"',
        'use = "keep-columns"; columns = "email"',
        'use = "keep-rows"; where = { email = "a" }',
        'use = "outbox"; route = "email"; key = "id"',
    ],
)
def test_a_shadow_table_that_lacks_a_named_column_is_dropped(rule, tables):
    rows = [
        shadow("_t_ghc", {"id": 1, "hint": "state"}),
        shadow("_t_del", {"id": 1}),
        shadow("_t_gho", {"id": 1, "mail": "SECRET"}),
        shadow("_spirit_checkpoint", {"id": 1, "copier_watermark": "SECRET"}, "_spirit_checkpoint"),
    ]
    assert through([f'{rule}; tables = "{tables}"'], *rows) == []
    assert len(through([f'{rule}; tables = "{tables}"'], *map(ddl_of, rows))) == 0


def test_a_lone_table_with_a_shadow_name_is_an_ordinary_table():
    lone = shadow("_settings_new", {"id": 1}, real=None)
    rules = 'use = "mask"; tables = "s.*"; columns = "email?"', 'use = "rename"; tables = "s.*"; to = "a.x{table}"'
    assert [row.table for row in through(rules, lone)] == ["x_settings_new"]
    assert len(through(['use = "keep-tables"; tables = "s._settings_new"'], lone)) == 1


def test_a_shadow_table_is_no_shard_and_keeps_its_mark_through_a_rename():
    row = shadow("_t_gho")
    dropped = Ddl(db="s", table="_t_gho", sql="DROP TABLE _t_gho", outcome=DdlOutcome(exists=False, shadow_of="t"))
    assert through(['use = "merge"; tables = "s.*"; to = "a.all"'], [row, dropped]) == []
    renamed, ddl = through(['use = "rename"; tables = "s.*"; to = "a.x{table}"'], [row, dropped])
    assert renamed.definition.shadow_of == ddl.outcome.real_table == "xt"
    assert len(through(['use = "drop-unchanged"; ignore = "note"'], ddl_of(row), row)) == 2


def test_a_hidden_column_may_not_be_renamed_in_a_shadow_table():
    with raises("handler.column_renamed", "s._t_gho", "mail"):
        through([MASK], ddl_of(shadow("_t_gho", {"id": 1, "mail": ""}), sources=("id", "email")))


def generated_row():
    text = Column("email", "longtext", charset="utf8mb4")
    columns = (
        text,
        text._replace(name="low", generated="virtual", inputs=("email",)),
        text._replace(name="host", generated="stored", inputs=("low",)),
    )
    return Row(after={column.name: "SECRET" for column in columns}, definition=Table("s", "t", columns))


def rule(use, columns, more=""):
    return f'use = "{use}"; tables = "s.t"; columns = "{columns}"; {more}'


@pytest.mark.parametrize(
    ("rules", "column"),
    [
        ([MASK], "low"),
        ([rule("mask", "email, low")], "host"),
        ([rule("mask", "email", 'expose = "low"')], "host"),
        ([rule("keep-columns", "email, host"), MASK], "host"),
        ([MASK, 'use = "mask"; tables = "s.other"; columns = "low, host"'], "low"),
    ],
)
def test_a_column_that_is_computed_from_a_hidden_one_is_refused(rules, column):
    for event in (generated_row(), ddl_of(generated_row())):
        with raises("handler.generated_column", "s.t", f"column '{column}' is computed"):
            through(rules, event)


@pytest.mark.parametrize(
    ("rules", "exposed"),
    [
        ([rule("mask", "email, low, host")], []),
        ([MASK, rule("drop-columns", "low, host")], []),
        ([rule("drop-columns", "low, host"), MASK], []),
        ([MASK, 'use = "rename"; tables = "s.t"; to = "s.u"', rule("keep-columns", "email").replace("s.t", "s.u")], []),
        ([rule("mask", "email, low", 'expose = ["HOST"]')], ["host"]),
        ([rule("mask", "low", 'expose = "host"'), MASK], ["host"]),
        ([rule("keep-columns", "host")], ["host"]),
    ],
)
def test_any_rule_of_the_chain_can_name_a_generated_column(rules, exposed):
    (row,) = through(rules, generated_row())
    assert [name for name, value in row.after.items() if value == "SECRET"] == exposed


@pytest.mark.slow
def test_a_generated_column_is_refused_at_the_start_and_at_its_ddl_and_the_stream_goes_on(db, tailrace):
    def configure(columns):
        tailrace.write("tailrace.toml", toml(f'use = "mask"; tables = "{db.name}.t"; columns = "{columns}"'))

    db.sql("CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(50), a TEXT AS (TRIM(email)))")
    db.sql("INSERT INTO t (id, email) VALUES (1, 'SECRET')")
    command = ("run", db.url, "--until-end", "--to", "out.jsonl")
    configure("email")
    assert tailrace.error(*command, status=2).code == "handler.generated_column"
    configure("email, a")
    tailrace(*command)
    db.sql("ALTER TABLE t ADD b TEXT AS (TRIM(a))", "INSERT INTO t (id, email) VALUES (2, 'SECRET')")
    db.sql("ALTER TABLE t DROP b")
    error = tailrace.error(*command)
    assert error.code == "handler.generated_column" and '"b?"' in error
    configure("email, a, b?")
    tailrace(*command)
    assert [event["after"] for event in tailrace.events() if event["op"] == "insert"] == [
        {"id": 2, "email": "***", "a": "***", "b": "***"}
    ]
    assert files_with(tailrace, "SECRET") == []
