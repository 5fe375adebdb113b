"""These handlers drop whole tables, rows by their operation or values, and updates that change nothing of interest."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, ClassVar

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler, label
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.cascade_planner import TableHandling
from tailrace.protocol.schema.effects import CASCADES
from tailrace.protocol.schema.shadow_names import real_names
from tailrace.protocol.schema.table import Table

_OPS = ("insert", "update", "delete", "read", "truncate", "ddl")
_TESTS = ("in", "not", "min", "max", "null")
_TEMPORAL_TYPES = ("date", "datetime", "timestamp")


class DropTables(BuiltinHandler):
    """This handler drops the rows and DDL of the matching tables."""

    name = "drop-tables"

    def withholds(self, table: Table) -> bool:
        return self.is_shadow(table)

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

    def names(self, db: str, table: str) -> bool:
        return not self.tables.captures(db, table)

    def _names_real_table(self, db: str, table: str) -> bool:
        """A table that is kept by name stays, unless its real table is excluded with `!`."""
        return any(self.tables.excludes(db, real) for real in real_names(table, self.tables.table_names()))


class DropUnchanged(BuiltinHandler):
    """This drops updates that change no watched column. A key column always counts, as do all if there is no key."""

    name = "drop-unchanged"
    drops_updates = True
    covers_shadows = False

    def __init__(self, tables: object = "*.*", ignore: object = None, watch: object = None) -> None:
        super().__init__(tables)
        if ignore is not None and watch is not None:
            raise ValueError("takes ignore or watch, not both")
        self._ignore = None if ignore is None else options.Columns("ignore", ignore)
        self._watch = None if watch is None else options.Columns("watch", watch)

    def transform_table(self, table: Table) -> Table:
        if (columns := self._ignore or self._watch) and not table.shadow_of:
            self.require(table, columns)
        return table

    def transform_row(self, row: Row) -> Row | None:
        if row.op != "update":
            return row
        key, before = self.definition_of(row).key, row.before or {}
        for name, value in (row.after or {}).items():
            if self._counts(name, key) and (name not in before or _differ(before[name], value)):
                return row
        return None

    def _counts(self, name: str, key: tuple[str, ...]) -> bool:
        is_watched = name in self._watch if self._watch else not (self._ignore and name in self._ignore)
        return is_watched or name in key or not key

    def handling_after(self, handling: TableHandling, table: Table) -> TableHandling:
        outdated = (column.name for column in table.columns if not self._counts(column.name, table.key))
        return handling._replace(changed=handling.changed.union(outdated))


def _differ(old: object, new: object) -> bool:
    """In a JSON document, 1, 1.0 and true are different values, although Python compares them as equal."""
    return old != new or (not isinstance(old, str | bytes) and repr(old) != repr(new))


class Condition:
    """A condition is a value, a list, or a table of tests that all hold. NULL passes only `not` and `null = true`."""

    def __init__(self, column: str, written: object) -> None:
        self.column = column
        tests = written if isinstance(written, dict) else {"in": written}
        if not tests or not set(tests) <= set(_TESTS):
            raise ValueError(f"takes a value, a list or a table of {', '.join(_TESTS)} for where.{column}")
        self._null = options.boolean(f"where.{column}.null", tests["null"]) if "null" in tests else None
        self._tests = {
            test: list(given) if isinstance(given, list | tuple) and test in ("in", "not") else [given]
            for test, given in tests.items()
            if test != "null"
        }
        for given in self._tests.values():
            if not given or not all(isinstance(each, str | int | float | date) and each == each for each in given):
                raise ValueError(f"takes text, numbers, dates, true or false to compare where.{column} with")
        self._converted: dict[tuple[type, str], dict[str, list[Any]]] = {}

    def holds(self, value: Any, declared: str) -> bool:
        """Test a value. Raise ValueError if its column's type cannot be compared with the condition's values."""
        if self._null is not None and self._null != (value is None):
            return False
        if value is None or not self._tests:
            return self._tests.keys() <= {"not"}
        if declared in _TEMPORAL_TYPES and isinstance(value, str):
            # A zero date equals only the same text, and sorts before every other date.
            tests = self._tests
            return "min" not in tests and value in tests.get("in", [value]) and value not in tests.get("not", ())
        if declared == "set":
            return any(self._passes(member, declared, "in") for member in value or [""]) and all(
                self._passes(member, declared, "not", "min", "max") for member in value
            )
        return self._passes(value, declared, *_TESTS)

    def _passes(self, value: Any, declared: str, *which: str) -> bool:
        if (tests := self._converted.get(key := (type(value), declared))) is None:
            tests = {test: [_coerce(value, each) for each in given] for test, given in self._tests.items()}
            self._converted[key] = tests
        return all(_passes(test, value, given) for test, given in tests.items() if test in which)


def _passes(test: str, value: Any, given: list[Any]) -> bool:
    if test in ("in", "not"):
        return (value in given) == (test == "in")
    return bool(value >= given[0] if test == "min" else value <= given[0])


def _coerce(value: object, given: Any) -> object:
    """Convert a condition's value to the type of the column's values."""
    if isinstance(value, int | float | Decimal) and not isinstance(given, date):
        try:
            number = Decimal(int(given) if isinstance(given, bool) else str(given))
        except ArithmeticError:
            raise ValueError from None
        if not number.is_nan():
            return float(number) if isinstance(value, float) else number
    elif isinstance(value, str | bytes) and isinstance(given, str):
        return given if isinstance(value, str) else given.encode()
    elif isinstance(value, date) and isinstance(given, str | date):
        if str(given).startswith("0000-00-00"):
            given = "0001-01-01"
        moment = datetime.fromisoformat(str(given))
        if isinstance(value, datetime) and value.tzinfo:
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        if isinstance(value, datetime) and not moment.tzinfo:
            return moment
        if moment == datetime(moment.year, moment.month, moment.day):
            return moment.date()
    raise ValueError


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
        self.columns = options.Columns("where", [each.column.rstrip("?") for each in self._where]) if where else None
        self.drops_updates = ops is not None and ("update" in self._ops) != self.keeps
        self.drops_ddl = "ddl" not in self._ops if self.keeps else "ddl" in self._ops and not where
        self.drops_truncates = "truncate" not in self._ops if self.keeps else "truncate" in self._ops and not where
        kept = {op for op in ("read", "insert", "update") if (op in self._ops) == self.keeps}
        self.drops_reads = bool(kept) and "read" not in kept
        self._definition: Table | None = None

    def transform_table(self, table: Table) -> Table:
        if self.columns:
            self.require(table, self.columns, "Correct where, or leave that table out of the handler's tables.")
        return table

    def transform_row(self, row: Row) -> Row | None:
        if self.drops_reads and row.op == "delete" and _is_of_snapshot(row):
            return None  # No row would take the place of the deleted one.
        if row.op not in self._ops:
            return None if self.keeps else row
        if not self._where:
            return row if self.keeps else None
        if row.op == "delete" and _is_of_snapshot(row):
            return row  # A repair by key deletes the row before it reads it, and gives only the key's columns.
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

    def handling_after(self, handling: TableHandling, table: Table) -> TableHandling:
        names = [column.name for column in table.columns]
        listed = {op for op in ("insert", "update", "delete", "read") if op in self._ops}
        unlisted = {"insert", "update", "delete", "read"} - listed
        dropped = unlisted if self.keeps else set() if self._where else listed
        # If a filter drops only some of the deletes, a destination cannot tell which of its rows a cascade removes.
        is_selective = bool(not self.keeps and self._where and unlisted and "delete" in listed)
        return handling._replace(
            changed=handling.changed.union(names if self.drops_updates or is_selective else ()),
            tested=handling.tested.union(name for name in names if self.columns and name in self.columns),
            dropped_ops=handling.dropped_ops | dropped,
            is_filtered=handling.is_filtered or bool(self._where or dropped),
        )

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
        # Neither is the notice that a cascade has left a table stale.
        is_internal = not ddl.sql or CASCADES in ddl.effects
        if is_internal or not (self.covers(ddl) or (ddl.table is None and self.tables.text == "*.*")):
            return ddl
        op = ddl.outcome.shard.op if ddl.outcome and ddl.outcome.shard else ddl.op
        if self.drops_reads and op == "truncate" and _is_of_snapshot(ddl):
            return None
        if self.keeps:
            return ddl if op in self._ops else None
        return ddl if self._where or op not in self._ops else None


def _is_of_snapshot(event: Row | Ddl) -> bool:
    return (event.tx or "").startswith("snapshot-")


class DropRows(KeepRows):
    """This handler drops the rows that `KeepRows` would keep."""

    name = "drop-rows"
    keeps = False
