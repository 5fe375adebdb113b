"""A connection to a state database, with the same behaviour on PostgreSQL and MySQL."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from tailrace.actors.runtime.extras import missing
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.errors import TailraceError

Row = tuple[Any, ...]
Value = int | str | bytes | None

_MIN_SIZE_TO_RECLAIM = 16 << 20
_RECLAIM_TIMEOUT = 0.5
"""A stream reclaims space as it stops, and a standby waits for that stop."""


class StateUnavailableError(TailraceError):
    """The state database cannot be reached, or did not answer in time. A write may or may not have been committed."""

    code = "state.unavailable"
    hint = "Check that the state database is up and can be reached. Nothing is lost."


class StateDisconnectedError(StateUnavailableError):
    """The connection ended before its timeout, so a new one may work at once."""


class MissingTableError(TailraceError):
    """A table of the state database does not exist."""

    code = "state.damaged"
    hint = "Restore the state database from a backup, or choose another one with --state."


class QueryResult(NamedTuple):
    """The rows that a statement returned, and the number that it changed."""

    rows: list[Row]
    changed: int


class StateDatabase(ABC):
    """One connection, for one thread. It connects when it is first used, and again after it was lost or closed.

    Statements have `%s` for each value. Outside a transaction, a statement is one message that commits by itself, so a
    client that freezes holds no lock. It is sent again if the connection turns out to be lost, so it must be safe to
    repeat. Any error ends the open transaction.

    `label` is a short text of letters and digits by which `end_sessions` finds this connection.
    """

    NOW: ClassVar[str]
    """SQL for the database's clock, in microseconds since 1970."""
    TYPES: ClassVar[Mapping[str, str]]
    """The SQL for each placeholder in the definitions of `tables.py`."""

    max_statement = 64 << 20
    """The most bytes of values that one statement may have. It is known once the connection is open."""

    def __init__(self, url: StateUrl, timeout: float, label: str = "") -> None:
        self.url, self.timeout, self.label = url, timeout, label
        self.in_transaction = False
        self._is_open = False

    def query(self, sql: str, *values: Value, extra_time: float = 0) -> list[Row]:
        """Run a statement, and return its rows. The server may be silent for `extra_time` beyond the timeout."""
        return self._run(sql, values, extra_time).rows

    def change(self, sql: str, *values: Value, extra_time: float = 0) -> int:
        """Run a statement, and return the number of rows that it changed."""
        return self._run(sql, values, extra_time).changed

    def begin(self, *, write: bool) -> None:
        """Start a transaction. All reads of a read-only one see the same commit."""
        self._run(self._begin(write), (), 0)
        self.in_transaction = True

    def commit(self, extra_time: float = 0) -> None:
        """Commit the transaction durably."""
        self._run("COMMIT", (), extra_time)
        self.in_transaction = False

    def _run(self, sql: str, values: Sequence[Value], extra_time: float) -> QueryResult:
        may_repeat = self._is_open and not self.in_transaction
        try:
            if not self._is_open:
                self._connect()
                self._is_open = True
            return self._execute(sql, values, self.timeout + extra_time)
        except BaseException as error:
            self.close()
            if not (may_repeat and isinstance(error, StateDisconnectedError)):
                raise
        return self._run(sql, values, extra_time)

    def close(self) -> None:
        """Discard the open transaction, and disconnect. This never waits for the server."""
        self._is_open = self.in_transaction = False
        self._disconnect()

    def insert_missing(self, table: str, values: Mapping[str, Value]) -> None:
        """Insert a row, unless the table has one with its key. The first column is part of that key."""
        sql = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join(['%s'] * len(values))})"
        self.change(f"{sql} {self._on_duplicate(next(iter(values)))}", *values.values())

    def unavailable(self, why: str, *, is_lost: bool = False) -> StateUnavailableError:
        """Return the error for an outage. `is_lost` says that the connection ended without a timeout."""
        kind = StateDisconnectedError if is_lost else StateUnavailableError
        return kind(f"the state database {self.url} is unavailable: {why.rstrip('.')}.")

    def refused(self, why: str, hint: str = "") -> TailraceError:
        """Return the error for a failure that another try would not mend."""
        hint = (
            hint or "Check the URL, that its database exists, and that its account may create and write tables there."
        )
        message = f"the state database {self.url} cannot be used: {why.rstrip('.')}."
        return TailraceError(message, code="state.refused", hint=hint)

    @abstractmethod
    def table(self, name: str) -> str:
        """Return a table's qualified and quoted name, as a statement has it."""

    @abstractmethod
    def create(self, statements: Sequence[str]) -> None:
        """Run CREATE TABLE IF NOT EXISTS statements in order, although other clients may be running the same ones."""

    def tune_queue(self, table: str) -> list[str]:
        """Return the statements that suit a new table to rows whose large column `data` is soon deleted."""
        return []

    def reclaim(self, table: str) -> None:
        """Give the space of a large table's deleted rows back. The server goes on alone if that takes long."""
        if self._size_of(table) > _MIN_SIZE_TO_RECLAIM:
            self._run(self._reclaim(table), (), _RECLAIM_TIMEOUT - self.timeout)

    @abstractmethod
    def _size_of(self, table: str) -> int: ...

    @abstractmethod
    def _reclaim(self, table: str) -> str: ...

    @abstractmethod
    def end_sessions(self, label: str) -> None:
        """End the other sessions that have this label, and so their transactions, if the account may do that."""

    @abstractmethod
    def server_identity(self) -> str | None:
        """Return what `SourceServer.identity` is for this server, or None if it cannot be a source."""

    @abstractmethod
    def _connect(self) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    @abstractmethod
    def _execute(self, sql: str, values: Sequence[Value], timeout: float) -> QueryResult: ...

    @abstractmethod
    def _begin(self, write: bool) -> str: ...

    @abstractmethod
    def _on_duplicate(self, column: str) -> str: ...


def database_for(url: StateUrl, timeout: float, label: str = "") -> StateDatabase:
    """Return a connection that is not yet open. Only its own driver is imported."""
    if url.kind == "mysql":
        from tailrace.actors.store.shared.mysql import MysqlStateDatabase

        return MysqlStateDatabase(url, timeout, label)
    try:
        from tailrace.actors.store.shared.postgres import PostgresStateDatabase
    except ImportError:
        raise missing("postgresql", "a postgresql:// state database needs psycopg") from None
    return PostgresStateDatabase(url, timeout, label)
