"""Drops updates that change nothing of interest."""

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.rule import Rule
from tailrace.protocol.batch.events import Row
from tailrace.protocol.schema.table import Table


class DropUnchanged(Rule):
    """A column that tells which row it is always counts: those of the key, or all in a table without one."""

    name = "drop-unchanged"
    drops_updates = True

    def __init__(self, tables: object = "*.*", ignore: object = None, watch: object = None) -> None:
        super().__init__(tables)
        if ignore is not None and watch is not None:
            raise ValueError("takes ignore or watch, not both")
        self._ignore = None if ignore is None else options.Columns("ignore", ignore)
        self._watch = None if watch is None else options.Columns("watch", watch)

    def shape(self, table: Table) -> Table:
        if columns := self._ignore or self._watch:
            self.require(table, columns)
        return table

    def row(self, row: Row) -> Row | None:
        if row.op != "update":
            return row
        key, before = self.shape_of(row).key, row.before or {}
        for name, value in (row.after or {}).items():
            counts = name in self._watch if self._watch else not (self._ignore and name in self._ignore)
            if (counts or name in key or not key) and (name not in before or _differ(before[name], value)):
                return row
        return None


def _differ(old: object, new: object) -> bool:
    """In a document, 1, 1.0 and true are three values, which Python takes for one."""
    return old != new or (not isinstance(old, str | bytes) and repr(old) != repr(new))
