from tailrace.actors.sinks.sql.schema_diff import DestinationTable, after_ddl
from tailrace.protocol.schema.table import Column, Table


def table(*names):
    return Table("shop", "t", tuple(Column(name, "int", declared="int") for name in names), ("id",))


def test_a_column_that_a_handler_renamed_outlasts_the_first_ddl_of_a_table_known_only_from_rows():
    change = after_ddl(DestinationTable(("", "t"), table("id", "renamed")), table("id", "v", "new"), ("id", "v", None))
    assert change.shape == table("id", "new", "renamed")
    assert change.sources == {"id": "id", "renamed": "renamed"}
