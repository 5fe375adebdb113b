import random
from fnmatch import fnmatchcase

import pytest

from tailrace.protocol.errors import UsageError
from tailrace.protocol.table_filter import TableFilter, quote
from tests.support.errors import raises


@pytest.mark.parametrize(
    ("text", "db", "table", "captured"),
    [
        ("", "shop", "orders", True),
        ("", "mysql", "user", False),
        ("*.*", "mysql", "user", False),
        ("mysql.*", "mysql", "user", True),
        ("performance_schema.x", "performance_schema", "x", True),
        ("shop.*,!shop.tmp_*", "shop", "orders", True),
        ("shop.*,!shop.tmp_*", "shop", "tmp_1", False),
        ("!shop.tmp_*,shop.*", "shop", "tmp_1", False),
        ("shop.*", "shop2", "orders", False),
        ("!shop.tmp", "other", "tmp", True),
        (" shop . * , ! shop . secret ,", "shop", "secret", False),
        (" shop . * , ! shop . secret ,", "shop", "orders", True),
        ("my shop.order lines", "my shop", "order lines", True),
        ("shop.a_%", "shop", "abc", False),
        ("shop.a+[b]", "shop", "a+[b]", True),
        ("shop.`*`", "shop", "orders", False),
        ("shop.`a.b,`*", "shop", "a.b,c", True),
        ("shop.Orders", "shop", "orders", False),
    ],
)
def test_a_table_is_captured_if_a_pattern_takes_it_and_none_excludes_it(text, db, table, captured):
    assert TableFilter(text).captures(db, table) is captured


def test_case_is_ignored_where_the_server_ignores_it():
    assert TableFilter("Shop.ORD*", ignore_case=True).captures("shop", "orders")


def test_wildcards_mean_what_they_mean_in_a_shell():
    rng = random.Random(1)
    for _ in range(3000):
        pattern, name = ("".join(rng.choices(letters, k=rng.randint(1, 6))) for letters in ("ab**?", "ab"))
        assert TableFilter(f"d.{pattern}").captures("d", name) == fnmatchcase(name, pattern), (pattern, name)


def test_a_quoted_name_matches_itself_alone():
    rng = random.Random(2)
    for _ in range(1000):
        db, table, other = ("".join(rng.choices("a`.,!*? \n\\é", k=rng.randint(1, 4))) for _ in range(3))
        tables = TableFilter(f"{quote(db)}.{quote(table)}")
        assert tables.captures(db, table)
        assert tables.captures(db, other) == (other == table)


@pytest.mark.parametrize(
    "text", ["shop", "shop.", ".t", " .t", "!.t", "!!a.b", "a. ", "a.b.c", "a.`b", "a.b,,", "a.b c.d"]
)
def test_what_is_no_pattern_is_a_usage_error(text):
    with raises("settings.invalid_table_pattern", "DATABASE.TABLE", kind=UsageError):
        TableFilter(text)


def test_many_stars_or_backticks_do_not_take_for_ever():
    assert not TableFilter("d." + "*a" * 30 + "*b").captures("d", "a" * 64)
    with pytest.raises(UsageError):
        TableFilter("`a`" * 200)


def test_a_database_is_ruled_out_only_if_none_of_its_tables_can_be_captured():
    tables = TableFilter("s*.orders,!sales.**,!shop.tmp*")
    assert [db for db in ("shop", "sales", "sys", "other") if tables.may_capture_in(db)] == ["shop"]


def test_patterns_that_match_nothing_are_listed():
    assert TableFilter("shop.*,shop.later,!shop.x").unmatched([("shop", "orders")]) == ["shop.later"]


def test_an_exclusion_may_be_a_regular_expression_which_ignores_case():
    chosen = TableFilter(r"shop.*, !regex:`SHOP\.log_\d{1,2}|.*``` ,crm.a")
    names = ("shop.log_1", "shop.log_123", "shop.a`", "crm.a", "crm.b")
    assert [name for name in names if chosen.captures(*name.split("."))] == ["shop.log_123", "crm.a"]
    by_topic = TableFilter(r"!topic:`eu`:`eu\.shop\.a_b`")
    assert [name for name in ("a_b", "a$b", "A_b") if by_topic.captures("shop", name)] == ["A_b"]
    with raises("settings.invalid_table_pattern"):
        TableFilter("!regex:`(`")
