"""The interface of a table destination that has no transaction over several tables and a checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tailrace.actors.sinks.arrow.changes import Changes
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName

Intent = dict[str, Any]
"""A prepared change, in the destination's own terms. It is small, not empty, and stored as JSON."""


class ArrowTables(ABC):
    """What a subclass of `ArrowWriter` implements. One thread makes every call.

    A commit has two phases. The `prepare_` methods do all that readers cannot see, and return intents. These are stored
    in the metadata record, and `apply` then performs them. After a kill, the next writer applies them again.

    Every table here has a key, since one without gets the column `ROW_ID`. Only its `name`, `schema.columns` and
    `schema.key` matter. Arrow tables have the types of `arrow_schema`.

    Raise an UnavailableError for a failure that may pass, and a TailraceError for one that the user must mend.
    """

    name: str
    stream_name: str
    version: int = 0
    """It is above that of all earlier changes to the same rows, across restarts, when a `prepare_` method is called.

    The next 2**20 numbers are free too, and all are below 2**63. Two writers may prepare with the same version.
    """

    @abstractmethod
    def connect(self, *, write: bool) -> None:
        """Connect, and raise if the destination cannot be used. Create nothing."""

    def disconnect(self) -> None:  # noqa: B027
        """Release the connection. It may be called when there is none."""

    @abstractmethod
    def load_record(self) -> tuple[int, str]:
        """Return the number and the text of the metadata record, or (0, ""). All streams share this one record."""

    @abstractmethod
    def store_record(self, number: int, text: str) -> bool:
        """Replace the record in one atomic and durable step, if its number is `number - 1`. This fences other writers.

        True must be certain. False may be wrong, since the record is then read again. The text is ASCII.
        """

    @abstractmethod
    def table_exists(self, name: TableName) -> bool:
        """Return whether the destination has this table, whoever created it."""

    @abstractmethod
    def scan(self, table: DestinationTable, columns: Sequence[Column], where: pa.Table | None) -> Iterator[pa.Table]:
        """Yield these columns of the table's rows as of one moment, a few MB at a time. The caller may stop early.

        `where` has some of these columns, and may have NULLs. Rows that equal none of its rows may be left out.
        """

    @abstractmethod
    def prepare_changes(self, table: DestinationTable, changes: Changes) -> Intent | None:
        """Prepare to upsert and delete rows. If `changes.is_repeatable`, it may instead write them, and return None."""

    @abstractmethod
    def prepare_replace(self, table: DestinationTable, rows: Iterator[pa.Table]) -> Intent:
        """Prepare to create the table with these rows or, if it exists, to replace its columns, key and rows.

        Readers must see all the old rows or all the new ones, and what users added to the table should stay.
        `rows` may come from a `scan` of the same table.
        """

    @abstractmethod
    def prepare_drop(self, name: TableName) -> Intent:
        """Prepare to drop a table, which exists."""

    @abstractmethod
    def prepare_rename(self, old: TableName, new: TableName) -> Intent:
        """Prepare to rename a table, which exists. No other table has the new name."""

    def prepare_alter(self, table: DestinationTable, diff: SchemaDiff) -> Intent | None:
        """Prepare what `TableWriter.alter_table` describes. Or return None, to have the table scanned and replaced."""
        return None

    def prepare_swap(self, table: DestinationTable, staging: DestinationTable) -> Intent | None:
        """Prepare to give `table` the columns, key and rows of `staging`, which is dropped afterwards if it remains.

        Or return None, to have `staging` scanned for `prepare_replace`.
        """
        return None

    @abstractmethod
    def apply(self, intent: Intent) -> None:
        """Perform a prepared change, durably.

        A repeat must be harmless, even at the same time or much later, as by a writer that was frozen. So the change
        should depend on what its preparation saw. If a user has dropped its table since, do nothing.
        """

    def clean_up(self) -> None:  # noqa: B027
        """Remove what this stream's earlier writers prepared in vain. They are fenced, and every intent is applied.

        Remove only what was prepared with a lower `version`, because a later writer may have opened meanwhile.
        """

    def after_commit(self, tables: Sequence[DestinationTable]) -> None:  # noqa: B027
        """Maintain the tables whose rows a commit has changed, as by compacting their files."""

    def check_array(self, table: DestinationTable, column: Column, array: pa.ChunkedArray) -> None:  # noqa: B027
        """Raise an UnstorableValueError for a value that cannot be stored exactly. All values pass here first."""
