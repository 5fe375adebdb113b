"""The type that a merged table gives a column whose shards differ."""

import pytest

from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.common_types import common_text, common_type


def column(type, length=None, scale=None, **more):
    return Column("c", type, length=length, scale=scale, **more)


@pytest.mark.parametrize(
    ("one", "other", "common"),
    [
        (column("int"), column("bigint"), column("bigint")),
        (column("int"), column("int", unsigned=True), column("bigint")),
        (column("int"), column("bigint", unsigned=True), column("decimal", 20, 0)),
        (column("decimal", 10, 2), column("decimal", 6, 4), column("decimal", 12, 4)),
        (column("decimal", 65, 0), column("decimal", 6, 4), None),
        (column("datetime", scale=0), column("datetime", scale=3), column("datetime", scale=3)),
        (
            column("char", 9, charset="latin1"),
            column("varchar", 5, charset="utf8mb4"),
            column("varchar", 9, charset="utf8mb4"),
        ),
        (column("enum", labels=("a",)), column("char", 1), column("longtext", charset="utf8mb4")),
        (column("binary", 4), column("binary", 8), column("varbinary", 8)),
        (column("float"), column("double"), None),
        (column("datetime"), column("timestamp"), None),
        (column("int"), column("text"), None),
    ],
)
def test_a_common_type_holds_the_values_of_both_columns(one, other, common):
    assert common_type(one, other) == common_type(other, one) == common


def test_labels_are_joined_and_only_some_types_become_text():
    assert common_type(column("enum", labels=("a", "b")), column("enum", labels=("c", "a"))).labels == ("a", "b", "c")
    assert common_text(column("int"), column("text")).type == "longtext"
    assert common_text(column("blob"), column("text")) is None
