"""Which definition each table map stands for, at the present place in the log."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping

from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.table_map import TableMap
from tailrace.protocol.binlog.rows.layout import ConflictError, Layout, UndescribedError
from tailrace.protocol.binlog.transactions._scan import MappedTable
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog, Change
from tailrace.protocol.schema.definition import Definition
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.table_filter import TableFilter, quote

log = logging.getLogger(__name__)

Recover = Callable[[str, str, Position], Iterator[None]]
"""Tries to put a table into the catalog as it was at a position. It yields whenever it has to wait."""


class UnknownTableError(TailraceError):
    """A captured table has rows and no definition. Holds the table and the cause."""


class SchemaHistory:
    """The catalog, and the choice of tables."""

    def __init__(
        self,
        catalog: Catalog,
        dialect: Dialect,
        tables: TableFilter,
        collations: Mapping[int, str],
        recover: Recover | None = None,
    ) -> None:
        self.catalog = catalog
        self.dialect = dialect
        self.tables = tables
        self.collations = collations
        self.seen: set[tuple[str, str]] = set()
        """The captured tables that have had rows."""
        self.strays: set[tuple[str, str]] = set()
        """Those of them that the catalog lacked: hidden from the account, or made without the log."""
        self.warnings: set[str] = set()
        """The warnings that were already logged, so that none is repeated."""
        self._recover = recover
        self._numbers = itertools.count()

    def concerns(self, change: Change) -> bool:
        if change.db is None:
            return True
        if change.table is None:
            return self.tables.may_capture_in(change.db)
        return self.tables.captures(change.db, change.table)

    def is_versioned_by_transaction(self, db: str, name: str) -> bool:
        definition = self.catalog.definition(db, name)
        return definition is not None and definition.is_versioned_by_transaction

    def warn_of_unlogged(self, names: Iterable[tuple[str, str]]) -> None:
        """Warns of each captured table among these whose changes the server does not log in full."""
        for name in names:
            if self.tables.captures(*name) and (definition := self.catalog.definition(*name)):
                for warning in unlogged(definition, self.dialect):
                    if warning not in self.warnings:
                        self.warnings.add(warning)
                        log.warning("%s", warning)

    def resolve(self, body: bytes, position: Position) -> Generator[None, None, MappedTable]:
        """What the TABLE_MAP_EVENT with this body, at this position, stands for."""
        table_map = TableMap.parse(body, self.dialect)
        db, name = table_map.db, table_map.name
        if not self.tables.captures(db, name):
            return MappedTable(self._shape(table_map))
        self.seen.add((db, name))
        is_stray = not self.catalog.lists(db, name)
        try:
            layout = self._layout(table_map, position)
        except UndescribedError:
            if self._recover:
                yield from self._recover(db, name, position)
            try:
                layout = self._layout(table_map, position)
            except UndescribedError as error:
                raise UnknownTableError(
                    f"the definition of {quote(db)}.{quote(name)} is not known ({self.catalog.why_unknown(db, name)}), "
                    f"and {error}"
                ) from None
        if is_stray:
            self.strays.add((db, name))
            if self.catalog.is_free(db, name):
                self.catalog.forget(db, name, "it was made where the log does not show it, or is hidden")
        return MappedTable(layout.shape(), next(self._numbers), layout.pack())

    def _layout(self, table_map: TableMap, position: Position) -> Layout:
        db, name = table_map.db, table_map.name
        try:
            return self._known_layout(table_map)
        except ConflictError as error:
            # As after DDL under sql_log_bin=0. The log is right about its own rows, so it is the history that goes.
            log.warning("At %s, %r no longer fits its known definition: %s", position, f"{db}.{name}", error)
            self.catalog.forget(db, name, f"the log contradicts it: {error}")
            return Layout.of(table_map, None, self.collations)

    def _known_layout(self, table_map: TableMap) -> Layout:
        if definition := self.catalog.definition(table_map.db, table_map.name):
            return Layout.of(table_map, definition.table(), self.collations, definition.indexes)
        return Layout.of(table_map, None, self.collations)

    def _shape(self, table_map: TableMap) -> bytes:
        """Rows that are not captured are only counted, so whatever gives their widths will do."""
        try:
            return table_map.shape() if table_map.shape_is_certain else self._known_layout(table_map).shape()
        except TailraceError:
            return table_map.shape()


def unlogged(table: Definition, dialect: Dialect) -> Iterator[str]:
    """Yields a warning for each kind of change to this table that the server leaves out of its binlog."""
    if table.is_versioned_by_transaction:
        yield ". ".join(errors.versioned_by_transaction(table.db, table.name))
    if dialect.may_omit_generated_columns and (columns := table.computed_columns()):
        yield (
            f"{dialect.label} may log changes to {quote(table.db)}.{quote(table.name)} "
            f"without its generated columns ({', '.join(map(quote, columns))}), whatever binlog_row_image is: updates, "
            "deletes, and inserts by REPLACE or ON DUPLICATE KEY UPDATE. A replica then keeps their old values, or "
            "halts. Remove those columns with a `drop-columns` handler, and compute them in the destination."
        )
