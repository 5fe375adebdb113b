"""The interface that a table destination implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.tables.settings import TableSettings, fill_template
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint, ResumeState
from tailrace.protocol.tables.column_options import unstorable_error
from tailrace.protocol.tables.payload import Packing
from tailrace.protocol.tables.schema_diff import (
    DestinationTable,
    SchemaDiff,
    TableIndex,
    TableName,
)
from tailrace.protocol.tables.values import Row, RowSet, UnstorableValueError, Values, check_values

ManualStep = Literal["create", "empty", "drop"]


class TableWriter(ABC):
    """Writes tables to one destination. Only the abstract methods are required, and one thread makes every call.

    A change to rows or to the schema is accepted when its method returns, and later calls see it. It becomes durable
    with the next `commit`, and `close` or a kill before that must lose it. Raise an UnavailableError for a failure that
    may pass: the writer is then closed and opened again, and gets again all that it had not committed.
    """

    keyless_tables = False
    """Whether it has `append`, `delete_matching` and `replace_rows`. If not, a table without a key is refused."""
    keeps_sequences = False
    """Whether it has those methods for MariaDB's sequences, which cannot have a key, even without `keyless_tables`."""
    key_purpose = ""
    """Without `keyless_tables`, a sentence for that refusal, which says why the destination needs a key."""
    transactional_ddl = True
    """If False, schema changes get a commit of their own, with no row in it, and `recover` must finish them."""
    fills_columns = False
    """Whether `alter_table` applies `diff.fills`. If not, a new column with a default needs a snapshot."""
    keeps_indexes = False
    """Whether it has `create_index` and `drop_index`, which the option `indexes` needs."""
    commits_indexes_apart = False
    """Whether a new index may be unusable until its commit. If so, a cascade's index gets a commit of its own."""
    applies_cascades = False
    """Whether it has `select_where`, `delete_where` and `update_where`. If not, every cascade needs a snapshot."""
    separates_shards = False
    """Whether it has `delete_shard`, `update_shard` and `replace_shard`. If not, a merged table only takes rows."""
    folds_column_case = True
    """Whether two columns of a table must differ in more than the case of their names."""
    stream_name = ""
    """The stream's `--name`, in a writer that has `other_streams`."""
    packing = Packing.NONE
    """Which whole row images it is offered through `encode_packed` and `load_packed`, the fast path.

    With `ALL`, these include the updates and deletes of a table with a key.
    """
    reserved_names: Sequence[TableName] = ()
    """The names of the writer's own tables, which no source table may take."""
    resume_state: ResumeState | None = None
    """Set before `open` for writing. A writer whose server keeps locks ends the sessions of older generations."""

    def __init__(self, name: str, settings: TableSettings) -> None:
        """`name` stands for the destination in messages, so it must have no secret. Do not connect yet."""
        self.name, self.settings = name, settings

    @abstractmethod
    def open(self, *, write: bool) -> WriterState:
        """Connect, and return the last committed state, or `WriterState()`. Create and change nothing yet.

        The rows that later calls see must be those of that commit. Without `write`, only reads and `close` follow.
        """

    @abstractmethod
    def has_table(self, name: TableName) -> bool:
        """Return whether the destination has this table, whoever created it."""

    @abstractmethod
    def has_rows(self, table: DestinationTable, column: Column | None = None) -> bool:
        """Return whether the table has a row or, if `column` is given, a row in which that column is not NULL."""

    @abstractmethod
    def create_table(self, table: DestinationTable) -> None:
        """Create an empty table named `table.name`, which does not exist, with the columns and key of its schema."""

    @abstractmethod
    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        """Give the table the columns and key of `diff.schema`, and keep its rows.

        A column takes the values of the old column that `diff.sources` names for it. If there is none, it is NULL,
        or its value in `diff.fills`. Users' views, indexes and grants on the table must stay.
        """

    @abstractmethod
    def rename_table(self, old: TableName, new: TableName) -> None:
        """Rename a table. No other table has the new name."""

    @abstractmethod
    def truncate_table(self, name: TableName) -> None:
        """Delete all rows of a table."""

    @abstractmethod
    def drop_table(self, name: TableName) -> None:
        """Drop a table, if it exists."""

    @abstractmethod
    def upsert(self, table: DestinationTable, rows: RowSet) -> None:
        """Insert whole rows, each in place of any row with the same key. No two of them have the same key."""

    @abstractmethod
    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        """Delete the rows that have these keys, and ignore a key that no row has. `keys` has the key's columns."""

    @abstractmethod
    def commit(self, state: WriterState, previous: Checkpoint | None) -> bool:
        """Make the accepted changes and `state` durable in one atomic step, if the stored checkpoint is `previous`.

        Otherwise store nothing, and return False: another writer has opened the destination. The comparison must be
        part of the atomic step, as under a lock.
        """

    def close(self) -> None:  # noqa: B027
        """Discard what is not committed, and disconnect. It may be called when not open, and `open` may follow it."""

    # Optional: checks, names and values

    def check(self, config: PipelineConfig) -> None:  # noqa: B027
        """Raise if this run must not write here. It is called while closed, before each `open` for writing."""

    def name_for(self, db: str, table: str) -> TableName:
        """Return the destination's name for a source table that it does not have yet."""
        return db, fill_template(self.settings.table, db, table)

    def format_name(self, name: TableName) -> str:
        """Return a table's name as one text."""
        return ".".join(filter(None, name))

    def same_name(self, one: TableName, other: TableName) -> bool:
        """Return whether two names mean one table, as they may where case is ignored."""
        return self.format_name(one) == self.format_name(other)

    def is_reserved(self, name: TableName) -> bool:
        """Return whether no source table may take this name."""
        return any(self.same_name(name, each) for each in self.reserved_names)

    def shares_columns(self, table: DestinationTable) -> bool:
        """Return whether the existing table named `table.name`, which a user made, may have one of these columns."""
        return True

    def describe_step(self, step: ManualStep, *tables: DestinationTable) -> str:
        """Return the end of a hint that starts "In the destination,", and tells the user to do this to the tables."""
        return f"{step} {', '.join(self.format_name(table.name) for table in tables)}."

    def needs_alter(self, table: DestinationTable, diff: SchemaDiff) -> bool:
        """Return whether `alter_table` would have anything to do."""
        return diff.schema != table.schema or diff.sources != {each.name: each.name for each in table.schema.columns}

    def stores_alike(self, table: DestinationTable, old: Column, new: Column) -> bool:
        """Return whether the table's column `old` would have the same type here if it were `new`."""
        return False

    def casts_to_text(self, column: Column) -> bool:
        """Return whether `alter_table` turns this column's values into the very texts that `as-text` gives them."""
        return False

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        """Return a column's values as they are to be written, or raise an UnstorableValueError. Never round one."""
        return values

    def encode(self, table: DestinationTable, columns: Sequence[Column], rows: Sequence[Row]) -> RowSet:
        """Check and convert one or more row images, which have these columns. Override `convert_values` instead."""
        encoded = []
        for column, values in zip(columns, zip(*rows, strict=True), strict=True):
            try:
                encoded.append(self.convert_values(table, column, check_values(column, values)))
                if column.name in table.schema.key and None in encoded[-1]:
                    raise UnstorableValueError("NULL in a key")
            except UnstorableValueError as error:
                raise self.unstorable(table, column, error) from None
        return RowSet(columns, encoded)

    def unstorable(self, table: DestinationTable, column: Column, error: UnstorableValueError) -> TailraceError:
        """Return the error for a value that the destination cannot store, with the settings that resolve it."""
        return unstorable_error(self.name, table.source, column, error)

    # Optional: repeated snapshots, and indexes

    def replace_table(self, table: DestinationTable, staging: DestinationTable) -> None:
        """Give `table` the columns, key and rows of `staging`, and drop `staging`, which `create_table` made.

        Readers must see all the old rows or all the new ones. Users' views, indexes and grants on `table` must stay, as
        far as their columns do. Columns are matched by name, and the old values may not fit the new types or key.
        """
        self.drop_table(table.name)
        self.rename_table(staging.name, table.name)

    def create_index(self, table: DestinationTable, index: TableIndex) -> None:
        """Create a non-unique index, which must never make a write fail. Do nothing if its columns cannot have one."""
        raise NotImplementedError

    def drop_index(self, table: DestinationTable, index: TableIndex) -> None:
        """Drop an index for which `create_index` was called, if it exists."""
        raise NotImplementedError

    # Optional: foreign-key cascades. `match` has one or more distinct rows, with some of the table's columns and no
    # NULL. With `keeps_indexes`, the key or an index starts with those columns, and the writer must not scan the table.

    def select_where(
        self, table: DestinationTable, match: RowSet, columns: Sequence[Column], limit: int
    ) -> RowSet | None:
        """Return these columns of up to `limit` rows that equal a row of `match`, as `upsert` got them; or None."""
        raise NotImplementedError

    def delete_where(self, table: DestinationTable, match: RowSet) -> None:
        """Delete every row that equals a row of `match` in its columns."""
        raise NotImplementedError

    def update_where(self, table: DestinationTable, match: RowSet, changed: RowSet) -> None:
        """Give each such row the values of the one row of `changed`, which may be NULL, or be a part of the key."""
        raise NotImplementedError

    # Optional: updates, rare changes, and the fast path

    def update_rows(self, table: DestinationTable, rows: RowSet) -> None:
        """Do what `upsert` does. These rows come from updates, so nearly all of their keys exist."""
        self.upsert(table, rows)

    def update(self, table: DestinationTable, key: RowSet, changed: RowSet) -> None:
        """Set only the columns of `changed`, which may include the key's, in the one row that has `key`."""
        raise TailraceError(
            f"{self.name} cannot apply an update to {table.source} whose row image lacks some columns.",
            code="table.partial_update",
            hint="Set binlog_row_image=FULL on the source.",
        )

    def update_each(self, table: DestinationTable, updates: Sequence[tuple[RowSet, RowSet]]) -> None:
        """Do what `update` does for each key and its changed values, in this order."""
        for key, changed in updates:
            self.update(table, key, changed)

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        """Add rows to a table without a key. Equal rows are all kept."""
        raise NotImplementedError

    def delete_matching(self, table: DestinationTable, row: RowSet, count: int) -> None:
        """Delete up to `count` rows that equal the one given, from a table without a key."""
        raise NotImplementedError

    def delete_each_matching(self, table: DestinationTable, rows: RowSet, counts: Sequence[int]) -> None:
        """Do what `delete_matching` does for each row and its count."""
        for row, count in zip(rows, counts, strict=True):
            self.delete_matching(table, RowSet(rows.columns, list(zip(row))), count)

    def replace_rows(self, table: DestinationTable, rows: RowSet) -> None:
        """Replace all rows of a table without a key. Unlike `truncate_table`, this is never a schema change."""
        raise NotImplementedError

    def encode_packed(self, table: DestinationTable, images: bytes) -> bytes | None:
        """Convert packed row images for `load_packed`. Return None if `encode` would change or refuse a value."""
        raise NotImplementedError

    def load_packed(self, table: DestinationTable, parts: Sequence[bytes]) -> bool:
        """Apply the changes. Or apply none and return False, as when a key exists: the other methods then get them."""
        raise NotImplementedError

    # Optional: the shards of a merged table. A table whose `shard` is set stands for the rows with that value in that
    # column. It has only that shard's columns, perhaps with narrower types. Every method for rows must accept such a
    # table, and `has_rows` must count only its rows. The three changes below are schema changes.

    def delete_shard(self, shard: DestinationTable) -> None:
        """Delete all rows of a shard."""
        raise NotImplementedError

    def update_shard(self, shard: DestinationTable, moved: Mapping[str, str], values: Mapping[str, object]) -> None:
        """In all rows of a shard or its staging table, copy the columns that `moved` names, and then set `values`."""
        raise NotImplementedError

    def replace_shard(self, shard: DestinationTable, staging: DestinationTable) -> None:
        """Replace a shard's rows with those of `staging` in one step, and drop that. `shard` has all the columns."""
        raise NotImplementedError

    def keys_alike(self, one: Table, other: Table) -> bool:
        """Return whether a table that was created with one schema can be written by the other's key."""
        return True

    # Optional: several streams, each with its own `--name`, checkpoint and list of tables

    def lock_schema(self) -> None:
        """Keep other streams from changing the schema or their lists of tables, until the next commit or `close`.

        Call it before looking at a table that another stream may create or change. It may be called repeatedly.
        """
        return

    @contextmanager
    def keeping_schema_lock(self) -> Iterator[None]:
        """Keep that lock over a commit of the rows that precede a schema change, without `transactional_ddl`."""
        yield

    def other_streams(self) -> Mapping[str, Mapping[TableName, DestinationTable]]:
        """Return the latest tables of each other stream by its name, which is empty for a stream without `--name`."""
        return {}

    def has_unfinished_ddl(self, name: TableName) -> bool:
        """Return whether, as of the last `other_streams`, one of them still has to `recover` a change to this table."""
        return False

    def describe_removal(self, stream_name: str) -> str:
        """Return the end of a hint that starts "add takeover=true to the URL, and", about a stream that is gone."""
        raise NotImplementedError

    # Optional: without `transactional_ddl`

    def rollback(self) -> None:
        """Discard what is not committed, and stay open."""
        self.close()
        self.open(write=True)

    def recover(self, state: WriterState) -> WriterState:
        """Finish a commit of schema changes that a kill interrupted, and return the state after it.

        It is called after the first commit that follows `open`, which stored `state` and fenced all other writers.
        """
        return state


class ReadableTableWriter(TableWriter):
    """A writer that `tailrace verify` can read back. Each call must see the latest commit, even another process's."""

    @abstractmethod
    def read_checkpoint(self) -> Checkpoint | None:
        """Return the stored checkpoint, or None if no stream has written here."""

    @abstractmethod
    def read_tables(self) -> Mapping[TableName, DestinationTable]:
        """Return the `tables` of the stored state."""

    @abstractmethod
    def read_rows(self, table: DestinationTable) -> Iterator[RowSet]:
        """Yield all rows as of one moment, in any order, with the columns and values that `upsert` got."""
