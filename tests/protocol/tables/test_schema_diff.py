from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, diff_for_ddl


def table(*names):
    return Table("shop", "t", tuple(Column(name, "int", declared="int") for name in names), ("id",))


def test_a_column_that_a_handler_renamed_outlasts_the_first_ddl_of_a_table_known_only_from_rows():
    diff = diff_for_ddl(DestinationTable(("", "t"), table("id", "renamed")), table("id", "v", "new"), ("id", "v", None))
    assert diff.schema == table("id", "new", "renamed")
    assert diff.sources == {"id": "id", "renamed": "renamed"}
