"""Debezium hides a column only in a message's value, so a handler keeps the key's value in a copy of the column.

The `debezium` format writes a copy only in the key, under the name of the original column.
"""

from tailrace.protocol.schema.table import Column, Table

TABLE_KEY, MESSAGE_KEY = "_key_", "_message_key_"
"""A copy is for the table's key or for `message.key.columns`. Its name starts with its kind."""


def copy_of(column: Column, kind: str) -> Column:
    """Return a copy. It counts as computed from the column, so that no later handler hides only the original."""
    return column._replace(name=kind + column.name, inputs=(column.name,), parameters=((kind, column.name),))


def original_of(column: Column, kind: str | None = None) -> str | None:
    """Return the name of the column that this one is a copy of, if it is a copy, and of this kind."""
    kinds = (kind,) if kind else (TABLE_KEY, MESSAGE_KEY)
    return next((name for each, name in column.parameters if each in kinds), None)


def without_copies(table: Table) -> Table:
    """Return the table under the source's names. A copy stays only in place of a key's column that was removed."""
    names = {column.name: original_of(column) or column.name for column in table.columns}
    columns = (
        column._replace(name=names[column.name], default=None) if original_of(column) else column
        for column in table.columns
        if not original_of(column) or (column.name in table.key and names[column.name] not in names)
    )
    return table._replace(columns=tuple(columns), key=tuple(names[name] for name in table.key))
