"""What the SQL writer needs from one kind of database, with defaults in standard SQL."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName
from tailrace.protocol.tables.values import Row, RowSet, Values, kind_of

LOCK_TIMEOUT = 5
"""The seconds to wait for a connection or a lock, before the destination counts as unavailable."""


class DuplicateKeyError(TailraceError):
    """A unique index refused a row."""

    code = "table.duplicate_key"
    hint = "Drop any unique index that was added to the destination, and check that a handler's keys are unique."


class DdlStep(NamedTuple):
    """One DDL statement. Where DDL is not transactional, it can be run twice, or its result shows that it has run."""

    sql: str
    creates: TableName | None = None
    """A table that exists once the statement has run."""
    comment: str | None = None
    """The comment that this table then has."""


def shorten_name(name: str, max_bytes: int) -> str:
    """Return the name, cut and given a checksum if it is too long."""
    if len(encoded := name.encode()) <= max_bytes:
        return name
    return f"{encoded[: max_bytes - 9].decode(errors='ignore')}_{hashlib.sha256(encoded).hexdigest()[:8]}"


class SqlDialect(ABC):
    """One connection to a database, and that database's SQL. Methods named as in `TableWriter` have its contract."""

    transactional_ddl = True
    loads_packed = False
    row_lock = " FOR UPDATE"
    metadata_schema = ""
    """The database or schema of Tailrace's own two tables."""
    retry_hint = ""
    silence_timeout = 30.0
    """The seconds for which the server may be silent. Each expiry doubles it, so a slow statement passes in the end."""
    is_timed = True

    def __init__(self, url: SqlUrl) -> None:
        self.url = url

    @abstractmethod
    def connect(self, *, write: bool) -> None:
        """Connect in autocommit mode, and set the session's variables."""

    @abstractmethod
    def close(self) -> None:
        """Roll back and disconnect, if connected."""

    def check(self, config: PipelineConfig) -> None:  # noqa: B027
        """Raise if this run must not write here."""

    @abstractmethod
    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        """Run a statement, and return its rows."""

    @abstractmethod
    def stream(self, sql: str) -> Iterator[list[Row]]:
        """Yield a query's rows, some at a time. The connection is busy until the last."""

    @abstractmethod
    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        """Return the SQL for a value, and append to `args` what `query` needs for it."""

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """Lift `silence_timeout`, for a statement whose time grows with its table."""
        self.is_timed = False
        try:
            yield
        finally:
            self.is_timed = True

    def begin(self) -> None:
        """Start a transaction."""
        self.query("BEGIN")

    def lock_ddl(self, held: bool) -> None:  # noqa: B027
        """Take or release the lock that keeps other writers out until our DDL has ended, even if we are killed."""

    @abstractmethod
    def name_for(self, db: str, table: str) -> TableName:
        """Return the name for a new table."""

    def same_name(self, one: TableName, other: TableName) -> bool:
        """Return whether two names mean one table."""
        return one == other

    @abstractmethod
    def comment_of(self, name: TableName) -> str | None:
        """Return a table's comment, which may be empty, or None if there is no such table."""

    def columns_of(self, name: TableName) -> list[str]:
        """Return the names of a table's columns."""
        args: list[Any] = []
        where = f"table_schema = {self.bind(args, name[0])} AND table_name = {self.bind(args, name[1])}"
        return [row[0] for row in self.query(f"SELECT column_name FROM information_schema.columns WHERE {where}", args)]

    def quote(self, name: str) -> str:
        """Quote an identifier."""
        return '"' + name.replace('"', '""') + '"'

    def table(self, name: TableName) -> str:
        """Return the SQL for a table's name."""
        return ".".join(map(self.quote, filter(None, name)))

    def column(self, name: str) -> str:
        """Return the SQL for a column's name."""
        return self.quote(name)

    def column_list(self, columns: Sequence[Column]) -> str:
        """Return the SQL for a list of columns."""
        return ", ".join(self.column(column.name) for column in columns)

    @abstractmethod
    def type_of(self, column: Column, table: Table) -> str:
        """Return the SQL for a column's type."""

    def _create_schema(self, name: str) -> list[DdlStep]:
        return []

    def _key_clause(self, schema: Table) -> str:
        return f"PRIMARY KEY ({', '.join(map(self.column, schema.key))})"

    def create(self, name: TableName, schema: Table) -> list[DdlStep]:
        """Return the statements that create a table, and its database or schema if that is missing."""
        parts = [f"{self.column(column.name)} {self.type_of(column, schema)}" for column in schema.columns]
        if schema.key:
            parts.append(self._key_clause(schema))
        return [*self._create_schema(name[0]), DdlStep(f"CREATE TABLE {self.table(name)} ({', '.join(parts)})")]

    @abstractmethod
    def alter(self, table: DestinationTable, diff: SchemaDiff, empty: bool) -> list[DdlStep]:
        """Return the statements that alter a table, if any. Unless it is `empty`, its values can be cast."""

    @abstractmethod
    def rename(self, old: TableName, new: TableName) -> list[DdlStep]:
        """Return the statements that rename a table."""

    def truncate(self, name: TableName) -> list[DdlStep]:
        """Return the statements that empty a table."""
        return [DdlStep(f"TRUNCATE TABLE {self.table(name)}")]

    def drop(self, name: TableName) -> list[DdlStep]:
        """Return the statements that drop a table."""
        return [DdlStep(f"DROP TABLE IF EXISTS {self.table(name)}")]

    def casts_to_text(self, column: Column) -> bool:
        """Return whether a cast to text gives the column's values the spelling of events."""
        return kind_of(column) in ("integer", "decimal", "date", "text") and column.type not in ("bit", "year")

    @abstractmethod
    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        """Return a column's values as this database stores them."""

    @abstractmethod
    def insert(self, table: DestinationTable, rows: RowSet) -> None:
        """Insert whole rows."""

    def insert_new(self, table: DestinationTable, rows: RowSet) -> bool:
        """Insert rows, or return False if some key may exist. Some of the rows may then have been inserted."""
        try:
            self.insert(table, rows)
        except DuplicateKeyError:
            return False
        return True

    def encode_packed(self, table: DestinationTable, images: bytes) -> bytes | None:
        """Convert packed rows for `load_packed`."""
        raise NotImplementedError

    def load_packed(self, table: DestinationTable, parts: Sequence[bytes]) -> bool:
        """Insert all of the rows, or none."""
        raise NotImplementedError

    @abstractmethod
    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        """Delete the rows with these keys."""

    @abstractmethod
    def limited_delete(self, table: DestinationTable, where: str, count: int) -> str:
        """Return the statement that deletes at most `count` rows that meet a condition."""

    def equals(self, table: DestinationTable, column: Column, bound: str) -> str:
        """Return the condition that a column has exactly the bound value."""
        return f"{self.column(column.name)} = {bound}"

    def select_expression(self, column: Column) -> str:
        """Return the SQL that reads a column without loss."""
        return self.column(column.name)

    def decode_values(self, column: Column, values: Values) -> Values:
        """Convert what `select_expression` read to the values that were written."""
        return values

    def _unavailable(self, why: str) -> UnavailableError:
        return UnavailableError(f"{self.url} is unavailable: {' '.join(why.split()).rstrip('.')}.")

    def _timed_out(self) -> UnavailableError:
        self.silence_timeout *= 2
        return self._unavailable(f"it did not answer for {self.silence_timeout / 2:g} s")

    def _refused(self, why: str, hint: str = "", code: str = "destination.refused") -> TailraceError:
        message = f"{self.url} refused: {' '.join(why.split()).rstrip('.')}."
        return TailraceError(message, code=code, hint=hint or self.retry_hint)

    def _duplicate(self, table: DestinationTable | None) -> DuplicateKeyError:
        return DuplicateKeyError(f"{self.url} refused a row{f' of {table.source}' if table else ''} as a duplicate.")
