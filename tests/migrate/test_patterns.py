import itertools
import random
import re

import pytest

from tailrace.migrate.patterns import RegexGlobs
from tailrace.protocol.table_filter import TableFilter

NAMES = ["".join(letters) for size in (1, 2, 3) for letters in itertools.product("ab1", repeat=size)]
PIECES = ["a", "b", "1", "ab", ".", ".*", ".+", "(a|b1)", "(?:a)?", "[ab]", r"\d", "a+", "[a-z]*", "b{2}", "b?", "[^a]"]


def test_patterns_capture_what_the_expression_matches_and_more_only_if_they_say_so():
    chance, exact = random.Random(1), 0
    for _ in range(120):
        db, table = ("".join(chance.choices(PIECES, k=chance.randint(1, 2))) for _ in range(2))
        text = db + chance.choice([r"\.", r"\.", ".", "[.]"]) + table + chance.choice(["", "", r"|a\.b$"])
        expression = RegexGlobs(text)
        chosen = TableFilter(",".join(map(str, expression.tables())))
        exact += expression.is_exact
        for name in itertools.product(NAMES[:12], NAMES):
            matches = bool(re.fullmatch(text, ".".join(name)))
            assert chosen.captures(*name) == matches or not (matches or expression.is_exact), (text, name)
    assert exact > 15


@pytest.mark.parametrize("text", [r"(?!tmp).*\..*", r"(?i)a\.b", "a)", "(" * 999, "(a|b)" * 40, r"\Qa.b\E", "[", "\\"])
def test_an_expression_that_is_not_understood_takes_every_table(text):
    expression = RegexGlobs(text)
    assert ([str(table) for table in expression.tables()], expression.is_exact) == (["*.*"], False)


def test_signs_in_a_name_are_quoted():
    (table,) = RegexGlobs(r"my db\.a\*\.`b").tables()
    assert TableFilter(str(table)).captures("my db", "a*.`b")
    assert not TableFilter(str(table)).captures("my db", "ax.`b")
