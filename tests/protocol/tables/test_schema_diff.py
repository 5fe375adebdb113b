from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, apply_as_text, diff_for_ddl, diff_for_rows
from tailrace.protocol.tables.values import check_values


def table(*names):
    return Table("shop", "t", tuple(Column(name, "int", declared="int") for name in names), ("id",))


def test_a_column_that_a_handler_renamed_outlasts_the_first_ddl_of_a_table_known_only_from_rows():
    diff = diff_for_ddl(DestinationTable(("", "t"), table("id", "renamed")), table("id", "v", "new"), ("id", "v", None))
    assert diff.schema == table("id", "new", "renamed")
    assert diff.sources == {"id": "id", "renamed": "renamed"}


def test_a_text_column_gives_a_float_its_own_digits_unless_it_has_stored_the_long_ones():
    def text_of(schema):
        return check_values(schema.columns[0], [0.10000000149011612])[0]

    short, long = (apply_as_text(Table("shop", "t", (Column("v", type),)), ["*"]) for type in ("float", "double"))
    assert (text_of(short), text_of(long)) == ("0.1", "0.10000000149011612")
    # Version 0.1.0 stored the same definition for a FLOAT as for a DOUBLE.
    for old, new in [(long, short), (short, long)]:
        assert diff_for_rows(old, new, lambda _: False).schema == long
        assert diff_for_ddl(DestinationTable(("", "t"), old, old), new, ["v"]).schema == long
