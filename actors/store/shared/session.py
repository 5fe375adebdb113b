"""A store's transactions in a state database, and the fencing of its writer."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tailrace.actors.store.shared.database import Row, Value, database_for
from tailrace.actors.store.shared.tables import StateTables
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.errors import TailraceError, command, state_went_back

_TIMEOUT = 10.0
LONG_STATEMENT = 300.0
"""The extra seconds for a statement that may scan every batch. A running stream has none, so it notices silence."""
_BYTES_PER_SECOND, _ROWS_PER_SECOND = 2 << 20, 2000
_MAX_INSERT, _MAX_INSERT_ROWS = 4 << 20, 500
_ROW_OVERHEAD = 128


class _StreamRow(NamedTuple):
    """The columns of a stream's row that fence its writers."""

    generation: int
    writer: str
    commits: int


class StoreSession:
    """The connection of one store. With a lease it is the stream's writer, and otherwise it reads one commit.

    The stream's row names its writer and counts its commits. A transaction first locks that row, and goes on only if
    both are as this writer left them. A new writer ends the old one's session, and then puts its own id in the row. So
    a commit that is in doubt has either happened by then, or never will.
    """

    def __init__(self, url: StateUrl, lease: tuple[int, str] | None) -> None:
        self.url = url
        self.generation = lease[0] if lease else 0
        self._writer = os.urandom(16).hex() if lease else ""
        self.database = database_for(url, _TIMEOUT, self._writer)
        self.tables = StateTables(self.database)
        self._commits = 0
        self._has_begun = False
        self._commit_time = 0.0
        """The extra seconds that the open transaction's commit may take."""
        try:
            self.exists = self.tables.exist()
            """Whether the stream has its tables and its row."""
            if lease:
                self._claim(lease)
            elif self.exists:
                self.database.begin(write=False)
                self._has_begun = True
                self.exists = self._stream_row() is not None
                if not self.exists and self.query(f"SELECT 1 FROM {self.tables.leases} WHERE name = %s", url.name):
                    raise self.damaged("its metadata is missing")
        except BaseException:
            self.database.close()
            raise

    def _claim(self, lease: tuple[int, str]) -> None:
        database, tables, name = self.database, self.tables, self.url.name
        while True:
            # The lease is read after the row, so a run that has lost it never ends a newer writer's session.
            row = self._stream_row() if self.exists else None
            held = row and database.query(f"SELECT generation, run FROM {tables.leases} WHERE name = %s", name)
            if not row or not held or held[0][0] < self.generation:
                raise self._went_back("the lease that this run took")
            if row.writer == self._writer:
                self._commits = row.commits
                return
            if tuple(held[0]) != tuple(lease) or row.generation > self.generation:
                raise self._fenced()
            if row.writer:
                database.end_sessions(row.writer)
            update = f"UPDATE {tables.streams} SET generation = %s, writer = %s WHERE name = %s AND writer = %s"
            database.change(update, self.generation, self._writer, name, row.writer)

    def _stream_row(self, lock: str = "") -> _StreamRow | None:
        select = f"SELECT generation, writer, commits FROM {self.tables.streams} WHERE name = %s {lock}"
        rows = self.query(select, self.url.name)
        return _StreamRow(*rows[0]) if rows else None

    def _check_writer(self, lock: str = "") -> None:
        row = self._stream_row(lock)
        if not row or row.commits < self._commits or row.generation < self.generation:
            raise self._went_back("commits of this run")
        if (row.writer, row.commits) != (self._writer, self._commits):
            raise self._fenced()

    def query(self, sql: str, *values: Value, extra_time: float = 0) -> list[Row]:
        """Run a statement that only reads."""
        self._require_transaction()
        return self.database.query(sql, *values, extra_time=extra_time)

    def change(self, sql: str, *values: Value, extra_time: float = 0) -> None:
        """Run a statement in the writer's transaction, which this begins if necessary."""
        if self._begin():
            self._check_writer("FOR UPDATE")
        self.database.change(sql, *values, extra_time=extra_time)
        self._commit_time += extra_time

    def insert(self, table: str, rows: Iterable[Sequence[Value]]) -> None:
        """Insert rows, in as few statements as the server's limits allow."""
        group: list[Sequence[Value]] = []
        room = limit = min(_MAX_INSERT, self.database.max_statement)
        for row in rows:
            size = _ROW_OVERHEAD + _bytes_in(row)
            if group and (size > room or len(group) == _MAX_INSERT_ROWS):
                self._insert(table, group)
                group, room = [], limit
            group.append(row)
            room -= size
        if group:
            self._insert(table, group)

    def _insert(self, table: str, rows: Sequence[Sequence[Value]]) -> None:
        marks = ", ".join([f"({placeholders(rows[0])})"] * len(rows))
        values = [value for row in rows for value in row]
        self.change(f"INSERT INTO {table} VALUES {marks}", *values, extra_time=time_for(len(rows), _bytes_in(values)))

    def update_stream(self, values: Mapping[str, Value]) -> None:
        """Set columns of the stream's row, and count a commit. Call it once before each `commit`."""
        self._begin()
        assignments = ", ".join(f"{column} = %s" for column in values)
        update = f"UPDATE {self.tables.streams} SET commits = commits + 1, {assignments}"
        own = (self.url.name, self._writer, self._commits)
        if not self.database.change(
            f"{update} WHERE name = %s AND writer = %s AND commits = %s", *values.values(), *own
        ):
            self._check_writer("FOR UPDATE")
            raise self._fenced()
        self._commits += 1

    def commit(self) -> None:
        """Commit the writer's transaction."""
        self._require_transaction()
        self.database.commit(self._commit_time)
        self._has_begun, self._commit_time = False, 0.0

    def _begin(self) -> bool:
        """Begin a transaction, and return True, unless one is open."""
        assert self._writer, "A read-only store cannot change."
        self._require_transaction()
        if self._has_begun:
            return False
        self.database.begin(write=True)
        self._has_begun = True
        return True

    def _require_transaction(self) -> None:
        """A new connection must not go on with the rest of a transaction that was lost."""
        if self._has_begun and not self.database.in_transaction:
            raise self.database.unavailable("its transaction was interrupted")

    def damaged(self, detail: str) -> TailraceError:
        """Return the error for data that is missing or wrong. Raise instead if another writer explains that."""
        if self._writer and not self._has_begun:
            self._check_writer()
        message = f"the store in {self.url} is damaged: {detail}. Nothing damaged was delivered."
        reset = command("reset", str(self.url))
        hint = (
            "To rebuild it from the destinations' checkpoints, run with --recover.\n"
            f"Or restore the state database from a backup. Or discard the stream, and start a new one: {reset}"
        )
        return TailraceError(message, code="state.damaged", hint=hint)

    def _fenced(self) -> TailraceError:
        self.database.close()
        message = f"another run has taken over the stream in {self.url}."
        return TailraceError(message, code="state.fenced", hint="Leave the stream to that run. Nothing is lost.")

    def _went_back(self, lost: str) -> TailraceError:
        self.database.close()
        return state_went_back(str(self.url), f"it has lost {lost}")

    def reclaim(self, table: str) -> None:
        """Give a table's free space back, between transactions. This changes no row, so it needs no fencing."""
        with suppress(TailraceError):
            self.database.reclaim(table)

    def close(self) -> None:
        """Discard the open transaction, and disconnect."""
        self.database.close()


def time_for(rows: int, size: int = 0) -> float:
    """Return the seconds that a slow server may need, beyond the usual timeout, for these rows of `size` bytes."""
    return rows / _ROWS_PER_SECOND + size / _BYTES_PER_SECOND


def _bytes_in(values: Sequence[Value]) -> int:
    return sum(len(value) for value in values if isinstance(value, bytes))


def placeholders(values: Sequence[object]) -> str:
    """Return a placeholder for each of the values, as a list in SQL has them."""
    return ", ".join(["%s"] * len(values))
