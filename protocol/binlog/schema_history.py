"""Matches each table map in the binlog with the table's definition at that position."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping

from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.table_map import TableMap
from tailrace.protocol.binlog.rows.layout import DefinitionMismatchError, IncompleteMetadataError, Layout
from tailrace.protocol.binlog.transactions._scan import MappedTable
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.schema.cascade_planner import CascadePlanner, TableHandling
from tailrace.protocol.schema.catalog import Catalog, Change
from tailrace.protocol.schema.definition import Definition
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.shadow_names import real_names
from tailrace.protocol.schema.table import Table
from tailrace.protocol.table_filter import TableFilter, quote

log = logging.getLogger(__name__)

Recover = Callable[[str, str, Position], Iterator[None]]
"""Tries to put a table into the catalog as it was at a position. It yields whenever it waits."""


class UnknownTableError(TailraceError):
    """The binlog has rows of a captured table whose definition is not known."""

    code = "schema.unknown_table"


class _CapturedTables(TableFilter):
    """A pattern that excludes a table also excludes its shadow tables, which have the same rows."""

    def __init__(self, given: TableFilter) -> None:
        vars(self).update(vars(given))
        self._names = given.table_names()

    def excludes(self, db: str, table: str) -> bool:
        reals = () if table in self._names else real_names(table, self._names)
        return any(TableFilter.excludes(self, db, name) for name in (table, *reals))


class SchemaHistory:
    """Combines the catalog with the table filter. `logged_warnings` can be shared, so that no warning is repeated."""

    def __init__(
        self,
        catalog: Catalog,
        dialect: Dialect,
        tables: TableFilter,
        collations: Mapping[int, str],
        recover: Recover | None = None,
        logged_warnings: set[str] | None = None,
        *,
        handling_of: Callable[[Table], TableHandling] = TableHandling.unchanged,
        has_all_rows: bool = True,
    ) -> None:
        self.catalog = catalog
        self.dialect = dialect
        self.tables: TableFilter = _CapturedTables(tables)
        self.collations = collations
        self.cascades = CascadePlanner(catalog, self.tables.captures, handling_of, has_all_rows=has_all_rows)
        self.seen: set[tuple[str, str]] = set()
        """The captured tables that have had rows."""
        self.unlisted: set[tuple[str, str]] = set()
        """Those of `seen` that the catalog lacked: they are hidden from the account, or were created unlogged."""
        self.skips_unknown: Callable[[], bool] = lambda: False
        """Returns whether to skip the rows of a table whose definition is not known, instead of raising."""
        self.skipped: set[tuple[str, str]] = set()
        """The tables whose rows were skipped for that reason."""
        self._logged_warnings = set() if logged_warnings is None else logged_warnings
        self._recover = recover
        self._numbers = itertools.count()

    def captures_change(self, change: Change) -> bool:
        """Return whether a schema change may affect a captured table."""
        if not change.is_delivered:
            return False
        if change.db is None:
            return True
        if change.table is None:
            return self.tables.may_capture_in(change.db)
        return self.tables.captures(change.db, change.table)

    def unknown_tables(self) -> list[tuple[str, str]]:
        """List the captured tables that may exist, and whose definition is not known."""
        return [
            name for name in self.catalog.names() if self.tables.captures(*name) and not self.catalog.definition(*name)
        ]

    def is_versioned_by_transaction(self, db: str, name: str) -> bool:
        """Return whether the table is known to be system-versioned by transaction id."""
        definition = self.catalog.definition(db, name)
        return definition is not None and definition.is_versioned_by_transaction

    def warn_about_unlogged(self, names: Iterable[tuple[str, str]]) -> None:
        """Warn about each captured table among these whose changes the server does not log in full."""
        for name in names:
            warnings = list(self._merge_warnings(name))
            if self.tables.captures(*name) and (definition := self.catalog.definition(*name)):
                warnings += unlogged_warnings(definition, self.dialect)
            for warning in warnings:
                if warning.message not in self._logged_warnings:
                    self._logged_warnings.add(warning.message)
                    log.warning("%s %s", warning.message, warning.hint)

    def _merge_warnings(self, name: tuple[str, str]) -> Iterator[TailraceError]:
        """Yield a warning for each table that shares rows with this one, if only one of the two is captured."""
        for other in self.catalog.changed_with(*name):
            if (is_captured := self.tables.captures(*name)) != self.tables.captures(*other):
                captured, left_out = (".".join(map(quote, each)) for each in (name, other)[:: 1 if is_captured else -1])
                yield TailraceError(
                    f"{captured} shares rows with {left_out} through a MERGE table, and writes to {left_out} are not "
                    "captured. A table destination then misses those changes.",
                    code="binlog.merge_table_not_captured",
                    hint="Capture both tables with --tables.",
                )

    def resolve(self, body: bytes, position: Position) -> Generator[None, None, MappedTable]:
        """Return the table of the TABLE_MAP_EVENT with this body. Yield while the server is asked for a definition."""
        table_map = TableMap.parse(body, self.dialect)
        db, name = table_map.db, table_map.name
        if not self.tables.captures(db, name):
            return self._with_cascades(MappedTable(self._value_sizes(table_map)), table_map, None)
        self.seen.add((db, name))
        is_unlisted = not self.catalog.lists(db, name)
        try:
            layout = self._layout(table_map, position)
        except IncompleteMetadataError:
            if self._recover:
                yield from self._recover(db, name, position)
            try:
                layout = self._layout(table_map, position)
            except IncompleteMetadataError as error:
                if self.skips_unknown():
                    self.skipped.add((db, name))
                    return self._with_cascades(MappedTable(self._value_sizes(table_map)), table_map, None)
                cause = self.catalog.why_unknown(db, name)
                prefix = f"the definition of {quote(db)}.{quote(name)} is not known ({cause}), and "
                raise UnknownTableError(f"{prefix}{error.message.removesuffix('.')}.") from None
        if is_unlisted:
            self.unlisted.add((db, name))
            if self.catalog.is_free(db, name):
                self.catalog.forget(db, name, "it was made where the log does not show it, or is hidden")
        definition = self.catalog.definition(db, name) if self.dialect.mariadb else None
        unique = sum(index.unique for index in definition.indexes) if definition else 0
        table = layout.table._replace(shadow_of=self.catalog.shadow_of(db, name))
        layout = layout._replace(table=table._replace(has_unique_index=unique > bool(table.key)))
        mapped = MappedTable(layout.value_sizes(), next(self._numbers), layout.pack())
        return self._with_cascades(mapped, table_map, layout)

    def possible_cascades(self, names: Iterable[tuple[str, str]]) -> list[bytes]:
        """Return each packed cascade that a write to these tables may cause."""
        planned = (self.cascades.plan(name, op) for name in names for op in ("delete", "update"))
        return [cascade.pack() for cascade in planned if cascade]

    def _with_cascades(self, mapped: MappedTable, table_map: TableMap, layout: Layout | None) -> MappedTable:
        """Add what the table's deletes and updates cause. `layout` is None if it is not captured."""
        if layout and (repair := self.cascades.plan_outdated_delete(layout.table)):
            mapped.on_outdated_delete = repair.pack()
        for op in ("delete", "update"):
            if cascade := self.cascades.plan((table_map.db, table_map.name), op, layout and layout.table):
                packed = cascade.pack()
                own = layout._replace(table=layout.table._replace(cascade=packed)).pack() if layout else None
                watched = self._watched(table_map, layout, cascade) if op == "update" else None
                mapped.add_cascade(op == "update", packed, next(self._numbers), own, watched)
        return mapped

    def _watched(self, table_map: TableMap, layout: Layout | None, cascade: Cascade) -> set[int] | None:
        """Return the indexes of the columns whose change causes the cascade, or None if any update may cause it."""
        try:
            layout = layout or self._known_layout(table_map)
        except TailraceError:
            return None
        names = {lower(name) for index in cascade.first for name in cascade.steps[index].parent_columns}
        columns = {at: column for at, column in enumerate(layout.table.columns) if lower(column.name) in names}
        is_omitted = self.dialect.mariadb and any(column.generated for column in columns.values())
        if is_omitted or len(columns) < len(names):
            return None
        return {*columns} if layout.row_end is None else {*columns, layout.row_end}

    def _layout(self, table_map: TableMap, position: Position) -> Layout:
        db, name = table_map.db, table_map.name
        try:
            return self._known_layout(table_map)
        except DefinitionMismatchError as error:
            # DDL under sql_log_bin=0 causes this. The binlog is right about its rows, so the definition is dropped.
            log.warning("At %s, %r no longer fits its known definition: %s", position, f"{db}.{name}", error.message)
            self.catalog.forget(db, name, f"the log contradicts it: {error.message.removesuffix('.')}")
            return Layout.of(table_map, None, self.collations)

    def _known_layout(self, table_map: TableMap) -> Layout:
        if definition := self.catalog.definition(table_map.db, table_map.name):
            return Layout.of(table_map, definition.table(), self.collations, definition.indexes)
        return Layout.of(table_map, None, self.collations)

    def _value_sizes(self, table_map: TableMap) -> bytes:
        """Rows that are not captured are only counted, so any source of their value sizes will do."""
        try:
            return (table_map if table_map.value_sizes_are_certain else self._known_layout(table_map)).value_sizes()
        except TailraceError:
            return table_map.value_sizes()


def unlogged_warnings(table: Definition, dialect: Dialect) -> Iterator[TailraceError]:
    """Yield a warning for each kind of change to this table that the server leaves out of its binlog."""
    if table.is_versioned_by_transaction:
        yield errors.transaction_versioned(table.db, table.name)
    if dialect.may_omit_generated_columns and (columns := table.computed_columns()):
        yield TailraceError(
            f"{dialect.label} may log changes to {quote(table.db)}.{quote(table.name)} without its generated columns "
            f"({', '.join(map(quote, columns))}), whatever binlog_row_image is: updates, deletes, and inserts by "
            "REPLACE or ON DUPLICATE KEY UPDATE. Events then lack them, and table destinations read those rows again.",
            code="binlog.generated_columns_not_logged",
            hint="To avoid that, remove those columns with a `drop-columns` handler, and compute them downstream.",
        )
