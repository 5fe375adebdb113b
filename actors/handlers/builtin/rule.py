"""What the built-in handlers share."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.handler import Handler, RuleError
from tailrace.protocol.batch.definitions import column_for
from tailrace.protocol.batch.events import Ddl, Event, Events, Row
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table

_MOST_SHAPES = 4096


def label(table: Table) -> str:
    return repr(f"{table.db}.{table.name}")


def images(row: Row) -> list[dict[str, object]]:
    return [image for image in (row.before, row.after) if image is not None]


class Rule(Handler):
    """Applies to some tables. A batch with neither their rows nor DDL is passed on unopened.

    The constructor's keywords are the options, and it raises ValueError for a wrong one.
    """

    name: ClassVar[str]
    outside_options: ClassVar[tuple[str, ...]] = ()
    """Those that `resolved` takes away."""
    drops_updates = False
    """It may drop an update of a row that destinations are to have, so a copy cannot count on that update."""

    def __init__(self, tables: object) -> None:
        self.tables = options.patterns(tables)
        self.applies = lru_cache(_MOST_SHAPES)(self._applies)
        self._shapes: dict[tuple[int, str, str], tuple[Table, Table]] = {}
        self.later: list[Rule] = []
        """The built-in handlers after it in the chain."""

    @classmethod
    def resolved(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The options as they are to travel in the plan."""
        return given

    def _applies(self, db: str, table: str) -> bool:
        return self.tables.captures(db, table)

    def shape(self, table: Table) -> Table | None:
        """What becomes of a table that it applies to; None if nothing does. Raises RuleError if it does not fit."""
        return table

    def row(self, row: Row) -> Row | None:
        """For each row of a table that it applies to. None drops it."""
        return row

    def ddl(self, ddl: Ddl) -> Ddl | None:
        """For the DDL of any table."""
        return ddl

    def name_for(self, db: str, table: str) -> Name | None:
        """The name under which a table goes on to the next handler; None if it does not."""
        return db, table

    def check_rename(self, old: Name, new: Name) -> None:
        """Raises RuleError if the stream must not go on past a table's new name."""

    def _check_renames(self, ddl: Ddl) -> None:
        """For the later handlers too, since the DDL may be dropped before it reaches them."""
        old = ddl.outcome.renamed_from if ddl.outcome else None
        new: Name | None = (ddl.db or "", ddl.table or "")
        for rule in (self, *self.later):
            if old and new:
                rule.check_rename(old, new)
                old, new = rule.name_for(*old), rule.name_for(*new)

    def before(self, events: Events) -> Iterable[Event]:
        summary = events.summary
        if not summary.ddl and not any(self.applies(*table) for table in summary.tables):
            return events
        return Events(filter(None, map(self._take, events)))

    def _take(self, event: Event) -> Event | None:
        if isinstance(event, Row):
            return self.row(event) if self.applies(event.db, event.table) else event
        if isinstance(event, Ddl):
            self._check_renames(event)
            return self.ddl(event)
        return event

    def covers(self, ddl: Ddl) -> bool:
        return ddl.db is not None and ddl.table is not None and self.applies(ddl.db, ddl.table)

    def shape_of(self, row: Row) -> Table:
        """`shape`, with the columns that earlier handlers added. It is worked out once for a definition."""
        key = id(row.definition), row.db, row.table
        if known := self._shapes.get(key):
            return known[1]
        table = row.definition._replace(db=row.db, name=row.table)
        values = {**(row.before or {}), **(row.after or {})}
        declared = {column.name for column in table.columns}
        added = tuple(column_for(name, value) for name, value in values.items() if name not in declared)
        shaped = self.shape(table._replace(columns=table.columns + added))
        assert shaped is not None
        if not added:
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes.clear()
            # Holding the definition keeps its id from being used again.
            self._shapes[key] = row.definition, shaped
        return shaped

    def error(self, cause: str, hint: str) -> RuleError:
        return RuleError(f"the handler {self.name} {cause}", hint)

    def require(self, table: Table, columns: options.Columns, hint: str = "") -> None:
        for name in columns.missing_from(table):
            close = options.hint(name, (column.name for column in table.columns))
            hint = hint or f'If only some tables have it, or DDL adds, drops or renames it, write "{name}?".'
            raise self.error(f"names the column {name!r}, which {label(table)} lacks", f"{close} {hint}".strip())

    def needs_full_images(self, row: Row) -> RuleError:
        return self.error(
            f"needs columns that the log lacks in a row of {f'{row.db}.{row.table}'!r}",
            "Set binlog_row_image=FULL on the source, then run `tailrace snapshot --anew` to go on past such rows.",
        )
