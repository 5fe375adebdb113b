"""Changes the columns and key of a SQLite table, and replaces its rows with those of a staging table."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tailrace.actors.sinks.base import UnavailableError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.table_filter import quote
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff

if TYPE_CHECKING:
    from tailrace.actors.sinks.sql.sqlite import SqliteWriter

SCRATCH = ("", "_tailrace_scratch")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/|.""", re.S)
_BROKEN_OBJECT = re.compile(r"error in (view|trigger|index) (.*?)(?: after [a-z ]+)?: (.*)", re.S)
_PARTS = (
    "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND type IN ('index', 'trigger') AND sql NOT NULL"
)


def _compiles(writer: "SqliteWriter", view: str) -> bool:
    try:
        writer.query(f"SELECT * FROM {quote(view)} LIMIT 0")
    except UnavailableError:
        raise
    except TailraceError:
        return False
    return True


def views(writer: "SqliteWriter") -> dict[str, bool]:
    """Return the name of each view, and whether it can be queried."""
    names = writer.query("SELECT name FROM sqlite_master WHERE type = 'view'")
    return {name: _compiles(writer, name) for (name,) in names}


@contextmanager
def keeping_views(writer: "SqliteWriter", action: str) -> Iterator[None]:
    """Raise if `action` breaks a view. ALTER TABLE checks every view, so the broken ones are set aside."""
    before, definitions = views(writer), []
    for name in (name for name, works in before.items() if not works):
        definitions += writer.query("SELECT sql FROM sqlite_master WHERE type = 'view' AND name = ?", [name])
        definitions += writer.query(_PARTS, [name])
        writer.query(f"DROP VIEW {quote(name)}")
    with _blaming(writer, action):
        yield
    for (sql,) in definitions:
        writer.query(sql)
    for name, works in before.items():
        if works and not _compiles(writer, name):
            raise writer.blocked_by("view", name, action, f"would no longer work ({writer.last_refusal})")


@contextmanager
def _blaming(writer: "SqliteWriter", action: str) -> Iterator[None]:
    """Report a failed check of the schema as the fault of the object that SQLite names."""
    try:
        yield
    except TailraceError as error:
        if error.code == "destination.refused" and (found := _BROKEN_OBJECT.match(writer.last_refusal)):
            raise writer.blocked_by(found[1], found[2], action, f"would not work ({found[3]})") from None
        raise


def _column_definitions(sql: str) -> list[str]:
    """Split a CREATE TABLE statement's list, in which the columns come first and in order."""
    definitions, depth = [""], 0
    for token in _TOKEN.findall(sql):
        depth -= token == ")"
        if depth == 1 and token == ",":
            definitions.append("")
        elif depth:
            definitions[-1] += token
        depth += token == "("
    return definitions


def _literal(value: object) -> str:
    """Return a value as SQL, or NULL if SQL has no spelling for it."""
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, str):
        return "NULL" if "\0" in value else "'" + value.replace("'", "''") + "'"
    return repr(value) if isinstance(value, int | float) and math.isfinite(value) else "NULL"


class SqliteTableChange:
    """One change to a table, made in the open transaction.

    ALTER TABLE adds and renames columns, which carries their new names into views, indexes and triggers. It cannot
    change a type or the key. For that the table is rebuilt, with the same column names.
    """

    def __init__(self, writer: "SqliteWriter", table: DestinationTable, diff: SchemaDiff) -> None:
        self._writer, self._table, self._diff, self._name = writer, table, diff, writer.format_name(table.name)
        old, pairs = table.schema, diff.pairs(table.schema)
        is_retyped = not all(writer.stores_alike(table, was, new) for was, new in pairs)
        self._rebuilds = is_retyped or diff.changes_key(old)
        self._dropped = {f"_tailrace_dropped_{at}_": each.name for at, each in enumerate(diff.dropped(old))}
        """The columns that go, by the names that they have in the meantime."""
        self._action = f"change {table.source}"
        if len(self._dropped) == 1:
            self._action = f"drop {table.source}.{diff.dropped(old)[0].name}"

    def alter(self) -> None:
        """Give the table its new columns and key, and keep its rows."""
        with keeping_views(self._writer, self._action):
            self._change_columns()
            if self._rebuilds:
                self._rebuild(self._name, "t", "")

    def replace(self, staging: DestinationTable) -> None:
        """Give the table the columns, key and rows of `staging`, which has the new schema."""
        writer, old, staged = self._writer, self._table.schema, self._writer.format_name(staging.name)
        same_key = " AND ".join(f"t.{name} = s.{name}" for name in map(quote, old.key))
        with keeping_views(writer, self._action):
            self._change_columns()
            if not self._rebuilds:
                self._merge(staged, same_key)
            elif not self._users_columns():
                self._put_in_place(staged)
            elif old.key and set(old.key) <= set(self._diff.sources):
                self._rebuild(staged, "s", same_key)
            else:
                self._rebuild(staged, "s", "false")
            writer.query(f"DROP TABLE IF EXISTS {staged}")

    def _alter_table(self, clause: str) -> None:
        self._writer.query(f"ALTER TABLE {self._name} {clause}")

    def _change_columns(self) -> None:
        """Rename and add columns. Drop the others too, unless the table is to be rebuilt."""
        for marker, name in self._dropped.items():
            self._retire(name, marker)
        for clause in self._writer.rename_clauses(self._table.schema, self._diff):
            self._alter_table(clause)
        for column in self._diff.added():
            definition, value = (
                self._writer.column_definition(column, self._diff.schema),
                self._diff.fills.get(column.name),
            )
            self._alter_table(f"ADD COLUMN {definition}" + f" DEFAULT {_literal(value)}" * (value is not None))
            # SQLite does not read every float exactly, and text with a NUL has no literal.
            if self._writer.query(f"SELECT {quote(column.name)} FROM {self._name} LIMIT 1") not in ([], [(value,)]):
                self._writer.query(f"UPDATE {self._name} SET {quote(column.name)} = ?", [value])
        for marker in () if self._rebuilds else self._dropped:
            self._alter_table(f"DROP COLUMN {marker}")

    def _retire(self, name: str, marker: str) -> None:
        """Rename a column that goes. The new name then shows in all that uses it. An index goes with the column."""
        writer, action = self._writer, f"drop {self._table.source}.{name}"
        with _blaming(writer, action):
            self._alter_table(f"RENAME COLUMN {quote(name)} TO {marker}")
        users = "SELECT type, name FROM sqlite_master WHERE type != 'table' AND instr(sql, ?)"
        for kind, user in writer.query(users, [marker]):
            if kind != "index":
                raise writer.blocked_by(kind, user, action)
            writer.query(f"DROP INDEX {quote(user)}")

    def _merge(self, staged: str, same_key: str) -> None:
        """Write only the rows that differ. Without a key, write them all."""
        query, live, names = self._writer.query, self._name, [quote(each.name) for each in self._diff.schema.columns]
        insert = f"INSERT INTO {live} ({', '.join(names)}) SELECT {', '.join(names)} FROM {staged} AS s"
        if not same_key:
            query(f"DELETE FROM {live}")
            query(insert)
            return
        query(f"DELETE FROM {live} AS t WHERE NOT EXISTS (SELECT 1 FROM {staged} AS s WHERE {same_key})")
        # Rows may exchange their values in a user's unique index, so they first give up the old ones.
        unique = [quote(name) for name in self._writer.unique_columns(self._table._replace(schema=self._diff.schema))]
        others = [name for name in names if name not in map(quote, self._diff.schema.key)]
        for columns, value in ((unique, "NULL"), (others, "s.{}")):
            if columns:
                old_row, new_row = (", ".join(f"{alias}.{name}" for name in columns) for alias in "ts")
                sets = ", ".join(f"{name} = {value.format(name)}" for name in columns)
                where = f"{same_key} AND ({old_row}) IS NOT ({new_row})"
                query(f"UPDATE {live} AS t SET {sets} FROM {staged} AS s WHERE {where}")
        if query(f"SELECT (SELECT count(*) FROM {live}) != (SELECT count(*) FROM {staged})") == [(1,)]:
            query(f"{insert} WHERE NOT EXISTS (SELECT 1 FROM {live} AS t WHERE {same_key})")

    def _users_columns(self) -> Mapping[str, tuple[str, str | None]]:
        """Return the definition and default of each column that a user added. A generated one has no default."""
        query, name = self._writer.query, self._table.name[1]
        ((sql,),) = query("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE", [name])
        own = {*self._dropped, *(column.name for column in self._diff.schema.columns)}
        columns = query("SELECT name, dflt_value, hidden FROM pragma_table_xinfo(?)", [name])
        return {
            column: (definition, None if is_generated else default or "NULL")
            for (column, default, is_generated), definition in zip(columns, _column_definitions(sql), strict=False)
            if column not in own
        }

    def _rebuild(self, source: str, alias: str, same_key: str) -> None:
        """Copy the rows of `source` into a new table. Users' columns come from the old row that meets `same_key`."""
        writer, schema, added = self._writer, self._diff.schema, self._users_columns()
        parts = [writer.column_definition(column, schema) for column in schema.columns]
        parts += [f"{definition}\n" for definition, _ in added.values()]
        parts += [f"PRIMARY KEY ({', '.join(map(quote, schema.key))})"] * bool(schema.key)
        writer.query(f"CREATE TABLE {SCRATCH[1]} ({', '.join(parts)})")
        values = {quote(column.name): f"{alias}.{quote(column.name)}" for column in schema.columns}
        for name, (_, default) in added.items():
            if default:
                old_row = f"FROM {self._name} AS t WHERE {same_key}"
                found = f"iif(EXISTS (SELECT 1 {old_row}), (SELECT t.{quote(name)} {old_row}), {default})"
                values[quote(name)] = found if same_key else f"t.{quote(name)}"
        select = f"SELECT {', '.join(values.values())} FROM {source} AS {alias}"
        writer.query(f"INSERT INTO {SCRATCH[1]} ({', '.join(values)}) {select}")
        self._put_in_place(SCRATCH[1])

    def _put_in_place(self, other: str) -> None:
        """Give another table this one's name, indexes and triggers."""
        query = self._writer.query
        parts = query(_PARTS, self._table.name[1:])
        query(f"DROP TABLE {self._name}")
        # The legacy mode neither checks nor rewrites views and triggers, whose table is missing for a moment.
        query("PRAGMA legacy_alter_table=ON")
        query(f"ALTER TABLE {other} RENAME TO {self._name}")
        query("PRAGMA legacy_alter_table=OFF")
        for (sql,) in parts:
            query(sql)
