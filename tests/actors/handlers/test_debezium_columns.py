"""What real Debezium cannot show. tests/migrate/test_debezium_peer.py compares the values and schemas."""

import itertools
import random
import re

import pytest

from tailrace import testing
from tailrace.actors.handlers.builtin.debezium_columns import DebeziumColumns
from tailrace.actors.handlers.builtin.redacting import Mask
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.formats.debezium.table_changes import table_change
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tests.support.errors import raises

ID, EMAIL = Column("id", "int", nullable=False), Column("email", "varchar", length=9, charset="utf8mb4")
PEOPLE = Table("shop", "people", (ID, EMAIL), ("id",))
BY_EMAIL = PEOPLE._replace(key=("email",))
MASK = [{"mask": 3, "columns": r"shop\.people\.email"}]


def through(handler, table=PEOPLE, **values):
    row = Row(op="insert", after={"id": 1, "email": "a@b.c"} | values, definition=table)
    return [each.after for each in testing.run(handler, row)]


def altered(table, sql="ALTER TABLE people", **outcome):
    return Ddl(op="ddl", db=table.db, table=table.name, sql=sql, outcome=DdlOutcome(definition=table, **outcome))


def test_no_table_that_an_expression_can_match_is_passed_unread():
    chance, skipped = random.Random(1), 0
    pieces = ["a", "B", ".", r"\.", r"\.", ".*", "b?", "a+", "a{0,1}", "(a|b)", "|", "[|a]", r"\w", "(?:a|)", r"\Qa\E"]
    names = list(itertools.product(["a", "b", "ab", "Ba"], repeat=3))
    for _ in range(1500):
        handler = DebeziumColumns(exclude="".join(chance.choices(pieces, k=chance.randint(1, 6))))
        for db, table, column in names:
            assert handler.applies(db, table) or not handler.hides((db, table), column)
            skipped += not handler.applies(db, table)
    assert skipped > 10_000


@pytest.mark.parametrize(
    ("options", "table", "copy"),
    [({}, BY_EMAIL, "_key_email"), ({"keys": "shop.people.email"}, PEOPLE, "_message_key_email")],
)
def test_a_hidden_column_stays_in_the_key_only_if_that_is_asked_for(options, table, copy):
    with raises("handler.key_changed", "email", "expose-keys"):
        through(DebeziumColumns(rules=MASK, **options), table)
    handlers = [DebeziumColumns(expose_keys=True, **options, **each) for each in ({"rules": MASK}, {"include": ".*id"})]
    assert through(handlers[0], table) == [{"id": 1, "email": "***", copy: "a@b.c"}]
    assert through(handlers, table) == [{"id": 1, copy: "a@b.c"}]


def test_a_later_mask_does_not_overlook_the_copy_in_the_key():
    with raises("handler.generated_column", "_key_email"):
        through([DebeziumColumns(rules=MASK, expose_keys=True), Mask("shop.people", "email")], BY_EMAIL)


def test_a_column_with_the_name_of_a_copy_is_refused():
    table = BY_EMAIL._replace(columns=(ID, EMAIL, Column("_key_email", "int")))
    with raises("handler.key_changed", "_key_email"):
        through(DebeziumColumns(rules=MASK, expose_keys=True), table, _key_email=1)


@pytest.mark.parametrize("options", [{"rules": MASK}, {"exclude": ".*email"}])
def test_a_schema_change_has_the_key_under_its_own_name(options):
    table = BY_EMAIL._replace(columns=(ID, EMAIL._replace(default="'boss@b.c'")))
    (ddl,) = testing.run(DebeziumColumns(expose_keys=True, **options), altered(table, sources=("id", "email")))
    assert ddl.outcome.sources[-1] == "_key_email"
    described = table_change("ALTER", "shop", "people", ddl.outcome.definition, None)["table"]
    assert described["primaryKeyColumnNames"] == ["email"]
    assert [(each["name"], each["defaultValueExpression"]) for each in described["columns"]] == [
        ("id", None),
        ("email", None),
    ]


@pytest.mark.parametrize("options", [{"exclude": r"shop\.people\.email"}, {"include": r"shop\.people\.id"}])
def test_a_shadow_table_has_the_rules_of_its_real_table(options):
    shadow = PEOPLE._replace(name="_people_gho", shadow_of="people")
    assert through(handler := DebeziumColumns(**options), shadow) == [{"id": 1}]
    assert len(testing.run(handler, altered(PEOPLE, renamed_from=shadow[:2]))) == 1


@pytest.mark.parametrize(
    "ddl",
    [
        altered(PEOPLE._replace(columns=(ID, EMAIL._replace(name="mail"))), sources=("id", "email")),
        altered(PEOPLE._replace(name="users"), renamed_from=("shop", "people")),
    ],
)
def test_a_rename_that_would_expose_a_column_halts_until_it_is_covered_or_exposed(ddl):
    with raises("handler.column_renamed", "shop.people.email"):
        testing.run(DebeziumColumns(rules=MASK), ddl)
    assert testing.run(DebeziumColumns(rules=[{"mask": 3, "columns": ".*mail"}]), ddl)
    assert testing.run(DebeziumColumns(rules=MASK, expose=["mail", "email"]), ddl)


def test_a_generated_column_must_be_hidden_or_exposed():
    table = PEOPLE._replace(columns=(ID, EMAIL, EMAIL._replace(name="domain", generated="stored", inputs=("email",))))
    with raises("handler.generated_column", "domain"):
        through(DebeziumColumns(rules=MASK), table, domain="b.c")
    assert through(DebeziumColumns(rules=MASK, exclude=".*domain"), table, domain="b.c") == [{"id": 1, "email": "***"}]
    assert through(DebeziumColumns(rules=MASK, expose="domain"), table, domain="b.c")[0]["domain"] == "b.c"


def test_ddl_shows_no_value_of_a_hidden_column():
    ddl = altered(PEOPLE, "ALTER TABLE people ADD CHECK (`Email` <> 'boss@b.c')", sources=("id", "email"))
    assert [each.sql for each in testing.run(DebeziumColumns(rules=MASK), ddl)] == [ddl.sql.replace("boss@b.c", "?")]


def test_a_mask_on_a_column_that_is_not_text_warns_once(caplog):
    table = PEOPLE._replace(key=())
    assert through(DebeziumColumns(rules=[{"mask": 3, "columns": ".*"}]), table) == [{"id": 1, "email": "***"}]
    assert len(re.findall("'id' .* is not masked", caplog.text)) == 1


def test_truncation_leaves_no_half_of_a_character():
    assert through(DebeziumColumns(rules=[{"truncate": 2, "columns": ".*"}]), email="a😀b") == [{"id": 1, "email": "a"}]


def test_a_replacement_that_the_column_cannot_hold_is_refused():
    with raises("handler.type_mismatch", "'id'"):
        through(DebeziumColumns(rules=[{"replace": "x", "columns": ".*"}]))


@pytest.mark.parametrize(
    "option",
    [
        "",
        "exclude = '('",
        "exclude = []",
        "rules = []",
        "rules = [1]",
        "rules = [{ mask = 3 }]",
        "rules = [{ mask = -1, columns = 'a' }]",
        "rules = [{ mask = 3, truncate = 3, columns = 'a' }]",
        "rules = [{ hash = 'SHA-256', columns = 'a' }]",
        "rules = [{ hash = 'CRC', salt = 's3cret', columns = 'a' }]",
        "rules = [{ hash = 'MD5', salt = 's3cret', version = 3, columns = 'a' }]",
    ],
)
def test_a_wrong_option_is_refused(option):
    with raises("handler.invalid_option") as raised:
        testing.configured(f'[[handler]]\nuse = "debezium-columns"\n{option}')
    assert "s3cret" not in str(raised.value)
