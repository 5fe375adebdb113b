"""These handlers keep or drop rows by their operation or their values."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler, label
from tailrace.actors.handlers.builtin.where import Condition
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.table import Table

_OPS = ("insert", "update", "delete", "read", "truncate", "ddl")


class KeepRows(BuiltinHandler):
    """An update that moves a row across `where` becomes an insert or a delete, so that destinations stay correct."""

    name = "keep-rows"
    keeps: ClassVar[bool] = True

    def __init__(self, tables: object = "*.*", ops: object = None, where: object = None) -> None:
        super().__init__(tables)
        if ops is None and where is None:
            raise ValueError("needs ops or where", f"For whole tables, use {self.name.replace('rows', 'tables')}.")
        self._ops = _OPS if ops is None else options.words("ops", ops)
        for op in self._ops:
            if op not in _OPS:
                raise ValueError(f"has {op!r} among its ops, which are: {', '.join(_OPS)}")
        if where is not None and not (isinstance(where, dict) and where):
            raise ValueError('takes a table for where, as in where = { status = "paid" }')
        self._where = [Condition(name.lower(), written) for name, written in (where or {}).items()]
        self._columns = options.Columns("where", [each.column.rstrip("?") for each in self._where]) if where else None
        self.drops_updates = ops is not None and ("update" in self._ops) != self.keeps
        self._definition: Table | None = None

    def transform_table(self, table: Table) -> Table:
        if self._columns:
            self.require(table, self._columns, "Correct where, or leave that table out of the handler's tables.")
        return table

    def transform_row(self, row: Row) -> Row | None:
        if row.op not in self._ops:
            return None if self.keeps else row
        if not self._where:
            return row if self.keeps else None
        if (definition := self.definition_of(row)) is not self._definition:
            self._definition, self._by_name = definition, {column.name.lower(): column for column in definition.columns}
        before, after = row.before or {}, row.after or {}
        if row.op != "update":
            return row if self._is_kept(row, before if row.op == "delete" else after) else None
        after = {**before, **after}
        was, stays = self._is_kept(row, before), self._is_kept(row, after)
        if was and not stays:
            row.op, row.after = "delete", None
        elif stays and not was:
            if len(after) < len(definition.columns):
                raise self.partial_image_error(row)
            row.op, row.before, row.after = "insert", None, after
        return row if was or stays else None

    def _is_kept(self, row: Row, image: Mapping[str, Any]) -> bool:
        for condition in self._where:
            if (column := self._by_name.get(condition.column)) is None or column.name not in image:
                raise self.partial_image_error(row)
            try:
                if not condition.holds(image[column.name], column.type):
                    return not self.keeps
            except ValueError:
                table = label(self.definition_of(row))
                problem = f"cannot compare the {column.type} column {column.name!r} of {table} with the value in where"
                hint = "Write text in quotes, a number as a number, and a date as 2026-03-01."
                raise self.error("handler.type_mismatch", problem, hint) from None
        return self.keeps

    def transform_ddl(self, ddl: Ddl) -> Ddl | None:
        # DDL without SQL marks the start or end of a snapshot. It is not an operation on the source.
        if not ddl.sql or not (self.covers(ddl) or (ddl.table is None and self.tables.text == "*.*")):
            return ddl
        if self.keeps:
            return ddl if ddl.op in self._ops else None
        return ddl if self._where or ddl.op not in self._ops else None


class DropRows(KeepRows):
    """This handler drops the rows that `KeepRows` would keep."""

    name = "drop-rows"
    keeps = False
