"""tests/actors/sinks/kafka/test_routing.py compares the expressions that are accepted with Java's own results."""

import pytest

from tailrace.protocol.java_regex import Rewrite, compiled


@pytest.mark.parametrize(
    "regex",
    [
        *(r"[a-z&&[^b]]", "[a[b]]", r"\p{L}", r"\P{Alpha}", r"\v", r"\0101", r"\x{41}", r"[\b]", r"(a)\11", "(?x)a b"),
        *(
            "(?u)a",
            "a(?i)b",
            "(?P<n>a)",
            "(?#a)",
            "a{,2}",
            "(",
            "[a",
            "a\\",
            "*",
            "a{99999999999999999999}",
            "(" * 5000,
        ),
    ],
    ids=lambda regex: regex[:20],
)
def test_an_expression_that_could_match_otherwise_than_in_java_is_rejected(regex):
    with pytest.raises(ValueError, match=r"^(has|is not) "):
        compiled(regex)


@pytest.mark.parametrize("replacement", ["$2", "${other}", "$", "$x", "a\\", "${topic"])
def test_a_replacement_on_which_java_would_fail_is_rejected_at_once(replacement):
    with pytest.raises(ValueError, match="replacement"):
        Rewrite("(?<topic>.*)", replacement)


def test_classes_and_case_cover_only_ascii():
    assert compiled(r"\w+é", ignore_case=True).fullmatch("Aé")
    assert not compiled("é", ignore_case=True).fullmatch("É") and not compiled(r"\w").fullmatch("é")
