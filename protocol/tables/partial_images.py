"""Completes the partial row images that the binlog has unless binlog_row_image is FULL, or says that it cannot."""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.defaults import UNKNOWN, constant_default
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.values import ABSENT, Row


def overlay(row: Row, change: Row) -> Row:
    """Return `change` with each absent value taken from `row`."""
    return tuple(old if new is ABSENT else new for old, new in zip(row, change, strict=True))


def defaults_of(table: Table, is_masked: Callable[[str], bool] = lambda column: False) -> Row:
    """Return the value that each column has if an insert omits it, or ABSENT where that is not known."""
    # A definition from the binlog's metadata has no defaults, and no declarations.
    is_declared = any(column.declared for column in table.columns)
    values = (constant_default(each) if is_declared and not is_masked(each.name) else UNKNOWN for each in table.columns)
    return tuple(ABSENT if value is UNKNOWN else value for value in values)


class PartialImages:
    """Finds the rows of one table that a destination cannot work out from their images, and so must get again."""

    def __init__(
        self, table: Table, is_masked: Callable[[str], bool] = lambda column: False, *, is_mariadb: bool = False
    ) -> None:
        self._table, self._is_mariadb = table, is_mariadb
        self._defaults = defaults_of(table, is_masked)
        self._key = list(map([column.name for column in table.columns].index, table.key))
        self._generated = [at for at, column in enumerate(table.columns) if column.generated]

    def complete_inserts(self, rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
        """Return the inserted rows that have all columns once defaults are filled in, and the keys of the others."""
        rows = [overlay(self._defaults, row) if ABSENT in row else row for row in rows]
        return [row for row in rows if ABSENT not in row], [self.key_of(row) for row in rows if ABSENT in row]

    def doubtful_keys(self, images: Sequence[Any], *, with_moved: bool) -> list[Row]:
        """Return the new key of each update that may have changed a column which its after image lacks.

        `with_moved` adds each row that changed its key, since it may have been requested under the old one.
        """
        keys: list[Row] = []
        for before, after in zip(images[::2], images[1::2], strict=True):
            if before and after and ABSENT in after and (self._is_mariadb or with_moved):
                key = self.key_of(overlay(before, after))
                if self._is_mariadb and (replaced := self._key_if_replaced(key, after)):
                    keys += (key, replaced)
                elif (with_moved and key != self.key_of(before)) or (self._is_mariadb and self._lacks_generated(after)):
                    keys.append(key)
        return keys

    def _key_if_replaced(self, key: Row, after: Row) -> Row | None:
        """Return the row's key if this update was a REPLACE, or None if it cannot have been one.

        MariaDB logs a REPLACE as an update that omits the columns which it reset to their defaults, even in the key.
        A key column whose default is computed, as by AUTO_INCREMENT, is always logged.
        """
        replaced = self.key_of(overlay(self._defaults, after))
        return replaced if ABSENT not in replaced and (replaced == key or self._table.has_unique_index) else None

    def _lacks_generated(self, after: Row) -> bool:
        """MariaDB omits generated columns even if they changed."""
        return any(after[at] is ABSENT for at in self._generated)

    def key_of(self, row: Row) -> Row:
        """Return the values of a row's key."""
        return tuple(map(row.__getitem__, self._key))

    def missing_column(self, rows: Sequence[Row]) -> TailraceError:
        """Return the error for inserted rows of which some cannot be completed, and cannot be read again either."""
        row = next(each for each in (overlay(self._defaults, row) for row in rows) if ABSENT in each)
        table, column = self._table, self._table.columns[row.index(ABSENT)]
        what = "a generated column" if column.generated else "whose default the binlog does not show"
        return TailraceError(
            f"cannot store an insert into {table.db}.{table.name}: its row image lacks {column.name!r}, {what}.",
            code="table.missing_column",
            hint="Only a run from the server, with no row filter that drops snapshots, can read the row again.",
        )
