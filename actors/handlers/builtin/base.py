"""All built-in handlers derive from the base class in this module."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.handler import Handler
from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.protocol.batch.definitions import column_for
from tailrace.protocol.batch.events import Ddl, Event, Events, Row
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.schema import shadow_names
from tailrace.protocol.schema.cascade_planner import TableHandling
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table

log = logging.getLogger(__name__)

_MAX_CACHED_TABLES = 4096


class BuiltinHandlerError(TailraceError):
    """A built-in handler refuses to continue. Unlike a user's exception, its text is safe to save."""


def label(table: Table) -> str:
    """Return a table's quoted name, for an error."""
    return repr(f"{table.db}.{table.name}")


def images(row: Row) -> list[dict[str, object]]:
    """Return the row's before and after images, where it has them."""
    return [image for image in (row.before, row.after) if image is not None]


def with_added_columns(row: Row) -> Table:
    """Return a row's definition, with the name and the columns that earlier handlers have given the row."""
    values = {**(row.before or {}), **(row.after or {})}
    declared = {column.name for column in row.definition.columns}
    added = tuple(column_for(name, value) for name, value in values.items() if name not in declared)
    return row.definition._replace(db=row.db, name=row.table, columns=row.definition.columns + added)


def link(handlers: Sequence["BuiltinHandler"]) -> None:
    """Tell each built-in handler of a chain which ones precede and follow it."""
    for at, handler in enumerate(handlers):
        handler.earlier, handler.later = list(handlers[:at]), list(handlers[at + 1 :])


def _table_of(ddl: Ddl) -> Table:
    """Return the table that DDL concerns. It has no columns if it is gone or unknown."""
    outcome = ddl.outcome or DdlOutcome()
    columns = outcome.definition.columns if outcome.definition else ()
    return Table(ddl.db or "", ddl.table or "", columns, shadow_of=outcome.real_table)


class BuiltinHandler(Handler):
    """A built-in handler applies to some tables. A batch with neither their rows nor DDL passes without being decoded.

    The constructor's keywords are the options. For an invalid one it raises `ValueError(clause)` or `(clause, hint)`.
    """

    name: ClassVar[str]
    external_options: ClassVar[tuple[str, ...]] = ()
    """`resolved` consumes these options, so the constructor never gets them."""
    drops_updates = False
    """The handler may drop an update of a row that destinations keep, so a snapshot cannot rely on that update."""
    drops_reads = False
    """The handler may drop a snapshot's row although it keeps the changes to that row."""
    drops_truncates = False
    drops_ddl = False
    """The handler may drop an ALTER TABLE or its outcome, so destinations cannot fill a new column by themselves."""
    covers_shadows = True
    """The handler hides or drops data, so it also applies to the shadow tables of the tables that it names."""
    columns: options.Columns | None = None
    """The handler hides these columns, or decides by their values."""

    def __init__(self, tables: object) -> None:
        self.tables = options.patterns(tables)
        self.applies = lru_cache(_MAX_CACHED_TABLES)(self._applies)
        self._definitions: dict[tuple[int, str, str], tuple[Table, Table]] = {}
        self._shadows: dict[tuple[int, str, str], tuple[Table, bool, bool]] = {}
        self._warned: set[Name] = set()
        self.earlier: list[BuiltinHandler] = []
        self.later: list[BuiltinHandler] = []
        """These built-in handlers follow this one in the chain."""
        self.later_specs: Sequence[HandlerSpec] = ()
        """The specs of all handlers that follow this one, including the user's."""

    @classmethod
    def resolved(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the options as the config carries them to the workers."""
        return given

    def _applies(self, db: str, table: str) -> bool:
        return self.names(db, table) or (self.covers_shadows and self._names_real_table(db, table))

    def names(self, db: str, table: str) -> bool:
        """Return whether the handler applies to a table by its own name, and not only as a shadow table."""
        return self.tables.captures(db, table)

    def _names_real_table(self, db: str, table: str) -> bool:
        """Judge by the name alone, since the stream may not know that the real table exists."""
        if table in shadow_names.SHARED_TABLES:
            return self.tables.may_capture_in(db)
        return any(self.names(db, real) for real in shadow_names.real_names(table, self.tables.table_names()))

    def applies_to(self, table: Table) -> bool:
        """This is `applies`, but it also knows the real table of a shadow table whose name is truncated."""
        real = table.shadow_of if self.covers_shadows and shadow_names.is_truncated(table.name) else None
        return self.applies(table.db, table.name) or (real is not None and self.applies(table.db, real))

    def withholds(self, table: Table) -> bool:
        """Return whether this is a shadow table whose events are dropped, since the rule cannot be applied to them.

        A tool's checkpoint may hold values of the key, and a column that a copy lacks may be there under another name.
        """
        if self.columns is None or not self.is_shadow(table):
            return False
        present = {column.name.lower() for column in table.columns}
        lacks_column = bool(table.shadow_of and present and self.columns.names - present)
        return lacks_column or shadow_names.is_bookkeeping(table)

    def is_shadow(self, table: Table) -> bool:
        """Return whether the handler applies to this table, and must treat it as a shadow table."""
        return self.applies_to(table) and (bool(table.shadow_of) or not self.names(table.db, table.name))

    def transform_table(self, table: Table) -> Table | None:
        """Return the new definition of a table that the handler applies to, or None to drop the table."""
        return table

    def transform_row(self, row: Row) -> Row | None:
        """Transform a row of a table that the handler applies to. None drops it."""
        return row

    def transform_ddl(self, ddl: Ddl) -> Ddl | None:
        """Transform the DDL of any table. None drops it."""
        return ddl

    def name_for(self, db: str, table: str) -> Name | None:
        """Return the name under which a table reaches the next handler, or None if it does not reach it."""
        return db, table

    def handling_after(self, handling: TableHandling, table: Table) -> TableHandling:
        """Add what this handler does to the rows of a source table that it applies to. `name_for` gives the name."""
        return handling

    def hides(self, table: Name, column: str) -> bool:
        """Return whether the handler removes or replaces the values of a column, in a table that it applies to."""
        return False

    def check_rename(self, old: Name, new: Name) -> None:
        """Raise if the stream must not continue after DDL has renamed this table."""

    def check_outcome(self, ddl: Ddl) -> None:
        """Raise if the stream must not continue after this DDL, even if the DDL itself is dropped."""

    def _check_renames(self, ddl: Ddl) -> None:
        """Check the later handlers too, since the DDL may be dropped before it reaches them."""
        old = ddl.outcome.renamed_from if ddl.outcome else None
        new: Name | None = (ddl.db or "", ddl.table or "")
        for handler in (self, *self.later):
            if old and new:
                handler.check_rename(old, new)
                old, new = handler.name_for(*old), handler.name_for(*new)

    def before(self, events: Events) -> Iterable[Event]:
        summary = events.summary
        if not summary.ddl and not any(self.may_change(*table) for table in summary.tables):
            return events
        return Events(filter(None, map(self._transform, events)))

    def may_change(self, db: str, table: str) -> bool:
        """Return whether the handler has to look at the rows of a table with this name."""
        return self.applies(db, table) or shadow_names.is_truncated(table)

    def _transform(self, event: Event) -> Event | None:
        if isinstance(event, Row):
            if event.definition.shadow_of or shadow_names.is_shadow_name(event.table):
                return self._transform_shadow_row(event)
            return self.transform_row(event) if self.applies(event.db, event.table) else event
        if isinstance(event, Ddl):
            self._check_renames(event)
            self.check_outcome(event)
            return None if event.table and self.withholds(_table_of(event)) else self.transform_ddl(event)
        return event

    def _transform_shadow_row(self, row: Row) -> Row | None:
        if not (known := self._shadows.get(key := (id(row.definition), row.db, row.table))):
            if len(self._shadows) >= _MAX_CACHED_TABLES:
                self._shadows.clear()
            table = row.definition._replace(db=row.db, name=row.table)
            known = self._shadows[key] = row.definition, self.withholds(table), self.applies_to(table)
            if known[1] and not table.shadow_of and table[:2] not in self._warned:
                self._warned.add(table[:2])
                log.warning(
                    "The handler %s drops the rows of %s, which is named like a shadow table.", self.name, label(table)
                )
        _, is_withheld, applies = known
        return None if is_withheld else self.transform_row(row) if applies else row

    def covers(self, ddl: Ddl) -> bool:
        """Return whether this DDL concerns a table that the handler applies to."""
        return ddl.db is not None and ddl.table is not None and self.applies_to(_table_of(ddl))

    def definition_of(self, row: Row) -> Table:
        """Return the transformed definition of a row's table, with the columns that earlier handlers added."""
        key = id(row.definition), row.db, row.table
        if known := self._definitions.get(key):
            return known[1]
        result = self.transform_table(table := with_added_columns(row))
        assert result is not None
        if len(table.columns) == len(row.definition.columns):
            if len(self._definitions) >= _MAX_CACHED_TABLES:
                self._definitions.clear()
            # Holding the definition keeps its id from being reused.
            self._definitions[key] = row.definition, result
        return result

    def error(self, code: str, problem: str, hint: str) -> BuiltinHandlerError:
        """Return an error whose message is this handler's name, followed by `problem`."""
        return BuiltinHandlerError(f"the handler {self.name} {problem}.", code=code, hint=hint.strip())

    def require(self, table: Table, columns: options.Columns, hint: str = "") -> None:
        """Raise if the table lacks one of these columns."""
        present = {column.name.lower() for column in table.columns}
        for name in (name for name in columns.required if name not in present):
            close = options.suggestion(name, (column.name for column in table.columns))
            hint = hint or f'If only some tables have it, or DDL adds, drops or renames it, write "{name}?".'
            problem = f"names the column {name!r}, which {label(table)} lacks"
            raise self.error("handler.unknown_column", problem, f"{close} {hint}")

    def partial_image_error(self, row: Row) -> BuiltinHandlerError:
        """Return the error for a row whose images lack a column that the handler needs."""
        problem = f"needs columns that the binlog omits from a row of {f'{row.db}.{row.table}'!r}"
        hint = f"Set binlog_row_image=FULL on the source. Then, to get past such rows: {command('snapshot --anew')}"
        return self.error("handler.partial_row_image", problem, hint)
