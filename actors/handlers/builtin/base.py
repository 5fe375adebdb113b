"""All built-in handlers derive from the base class in this module."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.handler import Handler
from tailrace.protocol.batch.definitions import column_for
from tailrace.protocol.batch.events import Ddl, Event, Events, Row
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table

_MAX_CACHED_TABLES = 4096


class BuiltinHandlerError(TailraceError):
    """A built-in handler refuses to continue. Unlike a user's exception, its text is safe to save."""


def label(table: Table) -> str:
    """Return a table's quoted name, for an error."""
    return repr(f"{table.db}.{table.name}")


def images(row: Row) -> list[dict[str, object]]:
    """Return the row's before and after images, where it has them."""
    return [image for image in (row.before, row.after) if image is not None]


class BuiltinHandler(Handler):
    """A built-in handler applies to some tables. A batch with neither their rows nor DDL passes without being decoded.

    The constructor's keywords are the options. For an invalid one it raises `ValueError(clause)` or `(clause, hint)`.
    """

    name: ClassVar[str]
    external_options: ClassVar[tuple[str, ...]] = ()
    """`resolved` consumes these options, so the constructor never gets them."""
    drops_updates = False
    """The handler may drop an update of a row that destinations keep, so a snapshot cannot rely on that update."""
    drops_ddl = False
    """The handler may drop an ALTER TABLE or its outcome, so destinations cannot fill a new column by themselves."""

    def __init__(self, tables: object) -> None:
        self.tables = options.patterns(tables)
        self.applies = lru_cache(_MAX_CACHED_TABLES)(self._applies)
        self._definitions: dict[tuple[int, str, str], tuple[Table, Table]] = {}
        self.later: list[BuiltinHandler] = []
        """These built-in handlers follow this one in the chain."""

    @classmethod
    def resolved(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the options as the config carries them to the workers."""
        return given

    def _applies(self, db: str, table: str) -> bool:
        return self.tables.captures(db, table)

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

    def check_rename(self, old: Name, new: Name) -> None:
        """Raise if the stream must not continue after DDL has renamed this table."""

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
        if not summary.ddl and not any(self.applies(*table) for table in summary.tables):
            return events
        return Events(filter(None, map(self._transform, events)))

    def _transform(self, event: Event) -> Event | None:
        if isinstance(event, Row):
            return self.transform_row(event) if self.applies(event.db, event.table) else event
        if isinstance(event, Ddl):
            self._check_renames(event)
            return self.transform_ddl(event)
        return event

    def covers(self, ddl: Ddl) -> bool:
        """Return whether this DDL concerns a table that the handler applies to."""
        return ddl.db is not None and ddl.table is not None and self.applies(ddl.db, ddl.table)

    def definition_of(self, row: Row) -> Table:
        """Return the transformed definition of a row's table, with the columns that earlier handlers added."""
        key = id(row.definition), row.db, row.table
        if known := self._definitions.get(key):
            return known[1]
        table = row.definition._replace(db=row.db, name=row.table)
        values = {**(row.before or {}), **(row.after or {})}
        declared = {column.name for column in table.columns}
        added = tuple(column_for(name, value) for name, value in values.items() if name not in declared)
        result = self.transform_table(table._replace(columns=table.columns + added))
        assert result is not None
        if not added:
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
