"""The keys and secondary indexes that Tailrace creates in PostgreSQL.

An entry of a b-tree holds at most 2,704 bytes. Each index starts as a plain b-tree, and takes a form without that limit
before a longer entry is written: a key becomes a unique index on digests, and a secondary index becomes a hash index
or loses columns.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from tailrace.actors.sinks.sql.postgres_session import PostgresSession
from tailrace.actors.sinks.sql.postgres_types import column_name, column_sql, qualified, quote, type_of
from tailrace.actors.sinks.sql.writer import OWN_PREFIX, index_name
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, TableIndex, TableName
from tailrace.protocol.tables.values import RowSet, Values

_KEY_PREFIX = f"{OWN_PREFIX}key_"
_MAX_ENTRY_BYTES = 2680
"""The limit of a b-tree, less the header of an entry."""
_MAX_COLUMNS = 32
_BOUNDED_BYTES = 56
"""No number, time or UUID takes more than this in an entry."""
_PADDING = 8
_JSONB_GROWTH = 8
"""A jsonb value takes at most this many times the bytes of its text."""
_BYTES_OF = {
    "bytea": "{}",
    "text": r"decode(replace({}, '\', '\\'), 'escape')",
    "jsonb": r"decode(replace({}::text, '\', '\\'), 'escape')",
}
"""For each type whose values have any length, the SQL for their bytes. An index cannot use `convert_to`."""
_INDEXES = """SELECT relname, indisprimary, indisunique, ARRAY(
        SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey)
        ORDER BY array_position(indkey, attnum))
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
    WHERE indrelid = $1::regclass AND (indisprimary OR starts_with(relname, $2)) AND (amname = 'btree' OR $3)"""
_UNIQUE_COLUMNS = """SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
    WHERE indrelid = $1::regclass AND indisunique AND NOT attnotnull AND (attnum = ANY (indkey) OR attnum IN (
        SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid))"""

Lengths = Callable[[Column], int]
"""Returns the bytes of the longest value that a column is to hold."""


class _Index(NamedTuple):
    """An index as the catalog has it. `columns` omits any that it holds as a digest."""

    name: str
    is_primary: bool
    is_unique: bool
    columns: list[str]


def new_key_name() -> str:
    """Name a key's index at random, because it shares a namespace with the source's tables."""
    return _KEY_PREFIX + os.urandom(6).hex()


def is_unbounded(column: Column) -> bool:
    """Return whether the column can hold values of any length."""
    return type_of(column) in _BYTES_OF


def _digest(column: Column, value: str) -> str:
    return f"sha256({_BYTES_OF[type_of(column)].format(value)})" if is_unbounded(column) else value


def _longest(values: Values) -> int:
    if not (present := list(filter(None, values))) or isinstance(present[0], bytes):
        return max(map(len, present), default=0)
    return max(map(len, map(str.encode, present)))


def _fits(columns: Sequence[Column], lengths: Lengths, *, is_key: bool) -> bool:
    """An update may give only some columns of a secondary index, so each of them has an equal share of an entry."""
    growth = {"jsonb": _JSONB_GROWTH}
    sizes = [
        lengths(each) * growth.get(type_of(each), 1) + _PADDING if is_unbounded(each) else _BOUNDED_BYTES
        for each in columns
    ]
    return (sum(sizes) if is_key else max(sizes) * len(sizes)) <= _MAX_ENTRY_BYTES


class PostgresIndexes:
    """Creates, drops and converts the indexes of one writer's tables, in its open transaction."""

    def __init__(self, session: PostgresSession) -> None:
        self._session = session
        self._known: dict[TableName, list[_Index]] = {}
        self._unique: dict[TableName, set[str]] = {}

    def forget(self) -> None:
        """Forget what was read from the catalog, which DDL or a lost transaction may have changed."""
        self._known.clear()
        self._unique.clear()

    def unique_columns(self, table: DestinationTable) -> list[Column]:
        """Return the columns outside the key that are in a user's unique index."""
        if table.name not in self._unique:
            self._unique[table.name] = {
                name for (name,) in self._session.query(_UNIQUE_COLUMNS, [qualified(table.name)])
            }
        names = self._unique[table.name]
        return [each for each in table.schema.columns if column_name(each.name) in names] if names else []

    def _read(self, name: TableName, *, with_hash: bool) -> list[_Index]:
        return [_Index(*row) for row in self._session.query(_INDEXES, [qualified(name), OWN_PREFIX, with_hash])]

    def _btrees(self, table: DestinationTable) -> list[_Index]:
        """Return the table's own b-trees, or none if it has no column whose values could be too long."""
        if table.name not in self._known:
            is_at_risk = any(map(is_unbounded, table.schema.columns))
            self._known[table.name] = self._read(table.name, with_hash=False) if is_at_risk else []
        return self._known[table.name]

    def has_digest_key(self, table: DestinationTable) -> bool:
        """Return whether a unique index on digests stands in for the table's primary key."""
        return any(index.is_unique and not index.is_primary for index in self._btrees(table))

    def key_equals(self, table: DestinationTable, column: Column, stored: str, value: str) -> str:
        """Return the condition that a key's column, which is `stored` in SQL, has a value. It can use the index."""
        return " AND ".join(map(" = ".join, self.compared(table, column, stored, value)))

    def compared(self, table: DestinationTable, column: Column, stored: str, value: str) -> list[tuple[str, str]]:
        """Return the pairs of expressions that are equal if a column has a value. The key's index may need two."""
        if column.name in table.schema.key and is_unbounded(column) and self.has_digest_key(table):
            return [(stored, value), (_digest(column, stored), _digest(column, value))]
        return [(stored, value)]

    def stored_lengths(self, *tables: DestinationTable) -> Lengths:
        """Return the lengths of the values that these tables have. Each must have the columns that are asked for."""

        def length(column: Column) -> int:
            value = column_sql(column.name) + "::text" * (type_of(column) == "jsonb")
            selects = (f"(SELECT max(octet_length({value})) FROM {qualified(table.name)})" for table in tables)
            return int(self._session.query(f"SELECT greatest(0, {', '.join(selects)})")[0][0])

        return length

    def admit(self, table: DestinationTable, *parts: RowSet) -> None:
        """Convert each index that could not hold these values. Of parts with the same column, the last one counts."""
        given: Mapping[str, Values] = {
            column.name: values for rows in parts for column, values in zip(rows.columns, rows.values, strict=True)
        }
        self.admit_lengths(table, lambda column: _longest(given.get(column.name, ())))

    def may_overflow(self, table: DestinationTable, changed: RowSet) -> bool:
        """Return whether these values share an index entry with other columns, whose lengths `admit` cannot know."""
        given = {column_name(each.name) for each in changed.columns if is_unbounded(each)}
        others = {column_name(each.name) for each in table.schema.columns if is_unbounded(each)} - given
        shares = any(given & set(index.columns) and others & set(index.columns) for index in self._btrees(table))
        return shares and any(map(any, changed.values))

    def admit_beside_stored(self, table: DestinationTable, changed: RowSet) -> None:
        """Convert each index that could not hold these values together with the longest ones of its other columns."""
        given, stored = dict(zip(changed.columns, changed.values, strict=True)), self.stored_lengths(table)
        self.admit_lengths(table, lambda column: _longest(given[column]) if column in given else stored(column))

    def admit_lengths(self, table: DestinationTable, lengths: Lengths) -> None:
        """Convert each index that could not hold values of these lengths."""
        for index in self._btrees(table):
            columns = [
                each for name in index.columns for each in table.schema.columns if column_name(each.name) == name
            ]
            if any(map(is_unbounded, columns)) and not _fits(columns, lengths, is_key=index.is_primary):
                with self._session.untimed():
                    if index.is_primary:
                        self.drop_key(table.name)
                        self._add_digest_key(table)
                    else:
                        self._session.query(f"DROP INDEX IF EXISTS {qualified((table.name[0], index.name))}")
                        self._create_unlimited(table, index.name, columns)
                self.forget()

    def drop_key(self, name: TableName) -> None:
        """Drop a table's key, in either form. Its columns stay NOT NULL."""
        for index in self._read(name, with_hash=True):
            if index.is_primary:
                self._session.query(f"ALTER TABLE {qualified(name)} DROP CONSTRAINT {quote(index.name)}")
            elif index.name.startswith(_KEY_PREFIX):
                self._session.query(f"DROP INDEX {qualified((name[0], index.name))}")
        self.forget()

    def add_key(self, table: DestinationTable, lengths: Lengths) -> None:
        """Give the table the key of its schema, if that has one, in the form that values of these lengths need."""
        if not table.schema.key:
            return
        if _fits(table.key_columns, lengths, is_key=True):
            key = f"CONSTRAINT {new_key_name()} PRIMARY KEY ({', '.join(map(column_sql, table.schema.key))})"
            self._session.query(f"ALTER TABLE {qualified(table.name)} ADD {key}")
        else:
            self._add_digest_key(table)
        self.forget()

    def _add_digest_key(self, table: DestinationTable) -> None:
        query, name, columns = self._session.query, qualified(table.name), table.key_columns
        parts = ", ".join(_digest(each, column_sql(each.name)) for each in columns)
        query(f"CREATE UNIQUE INDEX {new_key_name()} ON {name} ({parts})")
        if len(columns) == 1:  # Users' queries compare the column itself.
            self._create_unlimited(table, new_key_name(), columns)
        # Without a primary key or this, a table in a publication refuses updates.
        query(f"ALTER TABLE {name} REPLICA IDENTITY FULL")

    def create(self, table: DestinationTable, index: TableIndex) -> None:
        """Create a secondary index, in the form that the table's values need."""
        by_name = {column.name: column for column in table.schema.columns}
        columns = [by_name[name] for name in index.columns[:_MAX_COLUMNS]]
        if _fits(columns, self.stored_lengths(table), is_key=False):
            self._create(table, index_name(index), "btree", columns)
        else:
            self._create_unlimited(table, index_name(index), columns)
        self.forget()

    def _create_unlimited(self, table: DestinationTable, name: str, columns: Sequence[Column]) -> None:
        """A hash index takes a value of any length, but only one column."""
        leading = list(takewhile(lambda column: not is_unbounded(column), columns))
        self._create(table, name, "btree" if leading else "hash", leading or columns[:1])

    def _create(self, table: DestinationTable, name: str, method: str, columns: Sequence[Column]) -> None:
        parts = ", ".join(column_sql(column.name) for column in columns)
        self._session.query(
            f"CREATE INDEX IF NOT EXISTS {quote(name)} ON {qualified(table.name)} USING {method} ({parts})"
        )
