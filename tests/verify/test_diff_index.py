from contextlib import closing

import pytest

from tailrace.verify.diff_index import DiffIndex
from tailrace.verify.row_hashes import RowHash


def row(value):
    return value and RowHash("key", value.encode())


@pytest.mark.parametrize(
    ("source", "replica", "applied", "later", "found"),
    [
        ("a", "b", ["ab"], [], []),
        ("a", "b", [], ["ab", "ba"], []),
        ("a", "-", ["a-"], ["-c"], []),
        ("-", "b", [], ["-b", "b-"], []),
        ("a", "b", ["ab", "bc"], [], ["altered"]),
        ("a", "x", [], ["ab", "ba"], ["altered"]),
        ("a", "-", ["ab"], ["bc"], ["missing"]),
        ("-", "b", ["-b", "b-"], [], ["extra"]),
    ],
)
def test_a_changing_row_must_be_what_the_log_had_when_the_replica_was_read(source, replica, applied, later, found):
    with closing(DiffIndex(has_key=True)) as index:
        for value, in_destination in ((source, False), (replica, True)):
            index.add(filter(None, [row(value.strip("-") or None)]), in_destination=in_destination)
        assert index.find_suspects() == 1
        for changes, late in ((applied, False), (later, True)):
            for change in changes:
                assert index.apply_change(*(row(value.strip("-") or None) for value in change), late=late)
        assert [kind for kind, *_ in index.differences()] == found


@pytest.mark.parametrize(("inserts", "found"), [(1, [("extra", "key", 2)]), (2, [])])
def test_with_no_key_the_log_must_account_for_the_whole_surplus(inserts, found):
    with closing(DiffIndex(has_key=False)) as index:
        index.add([row("a")], in_destination=False)
        index.add([row("a")] * 3, in_destination=True)
        index.find_suspects()
        for _ in range(inserts):
            index.apply_change(None, row("a"), late=False)
        assert [each[:3] for each in index.differences()] == found


def test_a_key_that_differs_in_only_one_of_two_comparisons_is_no_difference():
    with closing(DiffIndex(has_key=True)) as earlier, closing(DiffIndex(has_key=True)) as later:
        for index, keys in ((earlier, "ab"), (later, "bc")):
            index.add([RowHash(key, b"row") for key in keys], in_destination=False)
            index.find_suspects()
        later.keep_only(earlier)
        assert [each.key for each in later.differences()] == ["b"]
