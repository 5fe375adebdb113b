"""Builds the DDL for a MySQL or MariaDB destination's tables, and keeps their users' indexes valid."""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, starmap
from typing import NamedTuple

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql.mysql_catalog import MysqlIndex, MysqlTable, index_on
from tailrace.actors.sinks.sql.mysql_server import MysqlSession
from tailrace.actors.sinks.sql.mysql_types import MysqlType, has_primary_key, types_of, usual_type
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Table
from tailrace.protocol.table_filter import quote
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableIndex, TableName

logger = logging.getLogger(__name__)

KEY_INDEX = "_tailrace_key"
"""The name of the prefix index on a key that is too long for a primary key. It cannot be unique."""
ROW_IDS = ("_tailrace_row", "my_row_id")
"""The primary key of a table that has no other, where the server requires one. MySQL itself may add the second."""
_ROW_ID = f"{ROW_IDS[0]} bigint unsigned NOT NULL AUTO_INCREMENT /*!80023 INVISIBLE */ /*M!100303 INVISIBLE */"
_MAX_INDEXES = 62
"""A table can have 64 indexes, and a later change of its key may need two."""
_IndexClauses = Callable[[MysqlIndex, MysqlIndex], list[str]]


def column_sql(table: Table, name: str, dialect: Dialect, fill: str | None = None) -> str:
    """Return a column's definition without its name. `fill` is the literal that existing rows get in a new column."""
    type, in_key = types_of(table, dialect)[name], name in table.key
    null = "NOT NULL" if in_key else "NULL"
    if fill is None:
        # Without a default, older servers set a table's first TIMESTAMP themselves.
        return f"{type} {null}" + " DEFAULT 0" * (in_key and type.name == "timestamp")
    if not type.is_large_object or dialect.mariadb:
        return f"{type} {null} DEFAULT {fill}"
    # MySQL gives a large object no literal default, and before 8.0.13 no default at all.
    return f"{type} {null} DEFAULT ({fill})" if dialect.version >= (8, 0, 13) else f"{type} AS ({fill}) STORED {null}"


def _key_index(table: Table, dialect: Dialect) -> MysqlIndex:
    """Return the index on a key that is too long for a primary key. In any other table, it has no parts."""
    return index_on(KEY_INDEX, () if has_primary_key(table) else table.key).fitted(types_of(table, dialect))


def table_sql(server: MysqlSession, table: Table) -> str:
    """Return what follows the table's name in CREATE TABLE."""
    parts = [f"{quote(each.name)} {column_sql(table, each.name, server.dialect)}" for each in table.columns]
    if has_primary_key(table):
        parts.append(str(index_on("", table.key, "PRIMARY")))
    elif server.requires_primary_key():
        parts.append(f"{_ROW_ID} PRIMARY KEY")
    if (index := _key_index(table, server.dialect)).parts:
        parts.append(str(index))
    return f"({', '.join(parts)}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4"


def changes_table(old: Table, diff: SchemaDiff, dialect: Dialect) -> bool:
    """Return whether the destination's table must be altered."""
    new = diff.schema
    if diff.added() or diff.dropped(old) or diff.changes_key(old) or has_primary_key(old) != has_primary_key(new):
        return True
    return any(
        (was.name, column_sql(old, was.name, dialect)) != (column.name, column_sql(new, column.name, dialect))
        for was, column in diff.pairs(old)
    )


class MysqlAlter(NamedTuple):
    """The change that gives a table, as it is now, the schema of `diff`. The values in `diff.fills` are literals."""

    server: MysqlSession
    table: DestinationTable
    diff: SchemaDiff
    found: MysqlTable

    def run(self, comment: str) -> None:
        """Make the change in one statement, which also gives the table or a new column this comment."""
        names, changed = self._new_names(), self._changed_types()

        def index_clauses(old: MysqlIndex, new: MysqlIndex) -> list[str]:
            # The server itself follows a column's name and type, except in an expression.
            is_followed = not old.has_expression or (new == old and changed.keys().isdisjoint(new.columns))
            if is_followed and new == old.renamed(names) and not _loses(old, new):
                return []
            return [f"DROP KEY {quote(old.name)}", *[f"ADD {new}"] * bool(new.parts)]

        self._alter(self.table.name, [*self._column_clauses(comment), *self._key_clauses()], index_clauses)

    def copy_indexes(self, staging: TableName, comment: str) -> None:
        """Leave the table as it is, and give `staging` the indexes that the table would have after the change."""
        exists = self.server.definition_of(staging).has_index
        clauses = [f"COMMENT = '{comment}'"]
        self._alter(staging, clauses, lambda _, new: [f"ADD {new}"] * bool(new.parts and not exists(new.name)))

    def _alter(self, name: TableName, clauses: Sequence[str], index_clauses: _IndexClauses) -> None:
        def attempt(indexes: Sequence[tuple[MysqlIndex, MysqlIndex]]) -> None:
            parts = [*clauses, *chain.from_iterable(starmap(index_clauses, indexes))]
            self.server.query(f"ALTER TABLE {self.server.format_name(name)} {', '.join(parts)}")
            self._warn(indexes)

        try:
            attempt(indexes := self._indexes(keeps_expressions=True))
        except TailraceError as error:
            # Only the server knows whether an index may hold an expression over a column of another type.
            if isinstance(error, UnavailableError) or indexes == (plain := self._indexes(keeps_expressions=False)):
                raise
            attempt(plain)

    def _new_names(self) -> dict[str, str]:
        """Return the new name of each column that stays, which includes those that users have added."""
        own = {column.name for column in self.table.schema.columns}
        names = {name: name for name in self.found.columns if name not in own and name not in ROW_IDS}
        return names | {old: new for new, old in self.diff.sources.items() if old in self.found.columns}

    def _changed_types(self) -> Mapping[str, MysqlType]:
        """Return the columns whose type may change, by their new names."""
        old, new, dialect = self.table.schema, self.diff.schema, self.server.dialect
        types = types_of(new, dialect)
        # An earlier version gave every column its usual type, so the table may have that instead of the expected one.
        return {
            column.name: types[column.name]
            for was, column in self.diff.pairs(old)
            if column_sql(old, was.name, dialect) != column_sql(new, column.name, dialect)
            or types[column.name] != usual_type(column, column.name in new.key, dialect)
        }

    def _column_clauses(self, comment: str) -> list[str]:
        old, new, found, changed = self.table.schema, self.diff.schema, self.found.columns, self._changed_types()
        clauses = [f"DROP COLUMN {quote(each.name)}" for each in self.diff.dropped(old) if each.name in found]
        for name in (column.name for column in new.columns):
            fill = self.diff.fills.get(name)
            sql = f"{quote(name)} {column_sql(new, name, self.server.dialect, None if fill is None else str(fill))}"
            if (source := self.diff.sources.get(name)) is None:
                clauses.append(f"ADD COLUMN {sql} COMMENT '{comment}'")
            elif source != name or name in changed:
                clauses.append(f"CHANGE {quote(source)} {sql}")
        # MySQL does not add a column instantly in a statement that changes the table's comment.
        return clauses if self.diff.added() else [*clauses, f"COMMENT = '{comment}'"]

    def _key_clauses(self) -> list[str]:
        old, new, names, clauses = self.table.schema, self.diff.schema, self._new_names(), []
        existing = self.found.primary_key
        # A table without one of its own keeps any primary key that it was given.
        wanted = new.key if has_primary_key(new) else () if has_primary_key(old) else existing
        if tuple(map(names.get, existing)) != wanted and wanted is not existing:
            clauses += ["DROP PRIMARY KEY"] * bool(existing)
            own = {column.name for column in old.columns}
            clauses += [f"DROP COLUMN {name}" for name in existing if name in ROW_IDS and name not in own]
            clauses += [f"ADD {index_on('', wanted, 'PRIMARY')}"] * bool(wanted)
        if not wanted and self.server.requires_primary_key():
            clauses.append(f"ADD COLUMN {_ROW_ID} PRIMARY KEY")
        index = _key_index(new, self.server.dialect)
        before = next((each for each in self.found.indexes if each.name == KEY_INDEX), index._replace(parts=()))
        if _loses(before, renamed := before.renamed(names)) or renamed.parts != index.parts:
            clauses += [f"DROP KEY {KEY_INDEX}"] * bool(before.parts) + [f"ADD {index}"] * bool(index.parts)
        return clauses

    def _indexes(self, *, keeps_expressions: bool) -> list[tuple[MysqlIndex, MysqlIndex]]:
        """Return each secondary index as it is, and as it will be. One that is to go has no parts."""
        names, changed, types = (
            self._new_names(),
            self._changed_types(),
            types_of(self.diff.schema, self.server.dialect),
        )
        pairs = []
        for old in self.found.indexes:
            new = old.renamed(names)
            if any(name in changed for name in new.columns):
                new = new.fitted(types)
                if not keeps_expressions and new.has_expression:
                    new = new._replace(parts=())
            if old.name != KEY_INDEX:
                pairs.append((old, new))
        return pairs

    def _warn(self, indexes: Sequence[tuple[MysqlIndex, MysqlIndex]]) -> None:
        own = {index.name for index in self.table.indexes}
        for old, new in indexes:
            if old.name not in own and (_loses(old, new) or old.kind != new.kind):
                outcome = f"is now {new}" if new.parts else "was dropped"
                text = "In %s, the index %s of %s %s, because its columns have changed."
                logger.warning(text, self.server.name, old.name, self.server.format_name(self.table.name), outcome)


def _loses(old: MysqlIndex, new: MysqlIndex) -> bool:
    return len(new.parts) < len(old.parts)


def create_index(server: MysqlSession, table: DestinationTable, index: TableIndex) -> None:
    """Create the index, or the nearest one that its columns can have, unless it exists or there is no room for it."""
    found = server.definition_of(table.name)
    fitted = index_on(index.name, index.columns).fitted(types_of(table.schema, server.dialect))
    if not fitted.parts or found.has_index(index.name):
        return
    if sum(each.name != KEY_INDEX for each in found.indexes) < _MAX_INDEXES:
        server.query(f"ALTER TABLE {server.format_name(table.name)} ADD {fitted}")
    else:
        logger.warning("%s has no room for the index %s, since %s has too many.", server.name, index.name, table.source)


def drop_index(server: MysqlSession, table: DestinationTable, index: TableIndex) -> None:
    """Drop the index, if the table has it."""
    if server.has_table(table.name) and server.definition_of(table.name).has_index(index.name):
        server.query(f"ALTER TABLE {server.format_name(table.name)} DROP KEY {quote(index.name)}")
