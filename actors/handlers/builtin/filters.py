"""These handlers drop whole tables, or updates that change nothing of interest."""

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.table import Table


class DropTables(BuiltinHandler):
    """This handler drops the rows and DDL of the matching tables."""

    name = "drop-tables"

    def transform_table(self, table: Table) -> None:
        return None

    def name_for(self, db: str, table: str) -> tuple[str, str] | None:
        return None if self.applies(db, table) else (db, table)

    def transform_row(self, row: Row) -> None:
        return None

    def transform_ddl(self, ddl: Ddl) -> Ddl | None:
        return None if self.covers(ddl) else ddl


class KeepTables(DropTables):
    """This handler drops the rows and DDL of all other tables."""

    name = "keep-tables"

    def _applies(self, db: str, table: str) -> bool:
        return not self.tables.captures(db, table)


class DropUnchanged(BuiltinHandler):
    """A column that identifies the row always counts: a key column, or any column of a table without a key."""

    name = "drop-unchanged"
    drops_updates = True

    def __init__(self, tables: object = "*.*", ignore: object = None, watch: object = None) -> None:
        super().__init__(tables)
        if ignore is not None and watch is not None:
            raise ValueError("takes ignore or watch, not both")
        self._ignore = None if ignore is None else options.Columns("ignore", ignore)
        self._watch = None if watch is None else options.Columns("watch", watch)

    def transform_table(self, table: Table) -> Table:
        if columns := self._ignore or self._watch:
            self.require(table, columns)
        return table

    def transform_row(self, row: Row) -> Row | None:
        if row.op != "update":
            return row
        key, before = self.definition_of(row).key, row.before or {}
        for name, value in (row.after or {}).items():
            counts = name in self._watch if self._watch else not (self._ignore and name in self._ignore)
            if (counts or name in key or not key) and (name not in before or _differ(before[name], value)):
                return row
        return None


def _differ(old: object, new: object) -> bool:
    """In a JSON document, 1, 1.0 and true are different values, although Python compares them as equal."""
    return old != new or (not isinstance(old, str | bytes) and repr(old) != repr(new))
