"""Keeps or drops rows by their operation or their values."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.rule import Rule, label
from tailrace.actors.handlers.builtin.where import Condition
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.table import Table

_OPS = ("insert", "update", "delete", "read", "truncate", "ddl")


class KeepRows(Rule):
    """An update that takes a row across `where` becomes an insert or a delete, so that a copy stays right."""

    name = "keep-rows"
    keeps: ClassVar[bool] = True

    def __init__(self, tables: object = "*.*", ops: object = None, where: object = None) -> None:
        super().__init__(tables)
        if ops is None and where is None:
            raise ValueError(f"needs ops or where. For whole tables, use {self.name.replace('rows', 'tables')}")
        self._ops = _OPS if ops is None else options.words("ops", ops)
        for op in self._ops:
            if op not in _OPS:
                raise ValueError(f"has {op!r} among its ops, which are: {', '.join(_OPS)}")
        if where is not None and not (isinstance(where, dict) and where):
            raise ValueError('takes a table for where, as in where = { status = "paid" }')
        self._where = [Condition(name.lower(), written) for name, written in (where or {}).items()]
        self._columns = options.Columns("where", [each.column.rstrip("?") for each in self._where]) if where else None
        self.drops_updates = ops is not None and ("update" in self._ops) != self.keeps
        self._shape: Table | None = None

    def shape(self, table: Table) -> Table:
        if self._columns:
            self.require(table, self._columns, "Correct where, or leave that table out of the handler's tables.")
        return table

    def row(self, row: Row) -> Row | None:
        if row.op not in self._ops:
            return None if self.keeps else row
        if not self._where:
            return row if self.keeps else None
        if (shape := self.shape_of(row)) is not self._shape:
            self._shape, self._named = shape, {column.name.lower(): column for column in shape.columns}
        before, after = row.before or {}, row.after or {}
        if row.op != "update":
            return row if self._stays(row, before if row.op == "delete" else after) else None
        after = {**before, **after}
        was, stays = self._stays(row, before), self._stays(row, after)
        if was and not stays:
            row.op, row.after = "delete", None
        elif stays and not was:
            if len(after) < len(shape.columns):
                raise self.needs_full_images(row)
            row.op, row.before, row.after = "insert", None, after
        return row if was or stays else None

    def _stays(self, row: Row, image: Mapping[str, Any]) -> bool:
        for condition in self._where:
            if (column := self._named.get(condition.column)) is None or column.name not in image:
                raise self.needs_full_images(row)
            try:
                if not condition.holds(image[column.name], column.type):
                    return not self.keeps
            except ValueError:
                raise self.error(
                    f"cannot compare the {column.type} column {column.name!r} of {label(self.shape_of(row))} "
                    "with what where gives",
                    "Write text in quotes, a number as a number, and a date as 2026-03-01.",
                ) from None
        return self.keeps

    def ddl(self, ddl: Ddl) -> Ddl | None:
        # The marks around a copy are no operation of the source's.
        if not ddl.sql or not (self.covers(ddl) or (ddl.table is None and self.tables.text == "*.*")):
            return ddl
        if self.keeps:
            return ddl if ddl.op in self._ops else None
        return ddl if self._where or ddl.op not in self._ops else None


class DropRows(KeepRows):
    name = "drop-rows"
    keeps = False
