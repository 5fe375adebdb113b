"""The connection, transactions and errors of the writer for PostgreSQL."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from tailrace.actors.runtime.postgres import LOGIN_FAILURE, TRANSIENT_STATES, TimedConnection
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql import variables
from tailrace.actors.sinks.sql.postgres_types import as_text, column_name, literal
from tailrace.actors.sinks.sql.writer import DependentObjectError, SqlWriter
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import Row, UnstorableValueError

logger = logging.getLogger(__name__)


def _set_local(settings: Mapping[str, str]) -> str:
    """Return a statement that changes those of the settings that the server has, until the transaction ends."""
    pairs = ", ".join(f"({literal(name)}, {literal(value)})" for name, value in settings.items())
    differs = "current_setting(name, true) <> value"
    return f"SELECT count(set_config(name, value, true)) FROM (VALUES {pairs}) wanted (name, value) WHERE {differs}"


_BEGIN = "; ".join(
    (
        # The statements after these three depend on them. None of the three needs a snapshot, or resolves a name.
        "BEGIN ISOLATION LEVEL READ COMMITTED, NOT DEFERRABLE, READ %s",
        "SET LOCAL statement_timeout = 0",
        "SET LOCAL search_path = pg_catalog",
        _set_local(variables.POSTGRESQL),
        "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'",
    )
)
_END_OLDER = (
    "SELECT count(pg_terminate_backend(pid)) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    " AND classid = %d AND objid <= %d AND pid <> pg_backend_pid()"
)
"""Ends the sessions with a `_marker` up to this generation, which includes a connection that this run has lost."""
_OUT_OF_MEMORY = "53200"
_MAX_OUT_OF_MEMORY = 3
"""The tries that may run out of memory at one checkpoint. Other sessions may have used it, or the work needs more."""
_WITH_PLAIN_DETAIL = ("2BP01", "0A000")
"""The SQLSTATEs whose detail names the objects that are in the way, and quotes no value."""
_NOT_FOUND = ("42P01", "42883", "42704")
"""The SQLSTATEs for an unknown table, function or type."""
_IN_FUNCTION = re.compile(r"^PL/pgSQL function (.*\)) line ", re.M)


class ValueRefusedError(TailraceError):
    """The server cannot read or convert some value, and does not say in which column."""

    code = "destination.refused"

    what = ""


class LimitExceededError(TailraceError):
    """A row or an index entry is larger than the server can store."""

    code = "destination.refused"


class PostgresSession(SqlWriter):
    """Runs every statement in a transaction, which has its own settings and leaves nothing in the session.

    So a pooler may give each transaction another session, and give that session to other clients in between.
    """

    _memory_failures = 0

    def _connect(self, *, write: bool) -> None:
        options: dict[str, Any] = {
            "connect_timeout": variables.LOCK_TIMEOUT,
            "client_encoding": "UTF8",
            "application_name": "tailrace",
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 4,
            **dict(self.url.libpq),
        }
        try:
            self._connection = TimedConnection.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **options
            )
        except psycopg.Error as error:
            # A failure to connect has no SQLSTATE.
            why = str(error).partition("\n")[0]
            raise (self._refused if LOGIN_FAILURE.search(why) else self._unavailable)(why) from None
        self._writes = write

    def _marker(self) -> tuple[int, int] | None:
        """Return the keys of the shared advisory lock by which later writers find each transaction of this one."""
        if not (self._writes and (state := self.resume_state) and state.generation):
            return None
        return int.from_bytes(self._lock_key(self._metadata.suffix, state.stream)[:4]) >> 1, state.generation

    def _end_older_sessions(self) -> bool:
        if marker := self._marker():
            self.begin()
            if self.attempt(_END_OLDER % marker) is None:
                message = "%s does not let this role end an earlier run's session: %s. Grant it pg_signal_backend."
                logger.warning(message, self.name, self.last_refusal)
        return True

    def lock_schema(self) -> None:
        self.begin()
        self.query("SELECT pg_advisory_xact_lock($1::bigint)", [str(int.from_bytes(self._lock_key()[:8]) >> 1)])

    def begin(self) -> None:
        if not self._in_transaction:
            self._start()
            self._in_transaction = True

    def _start(self) -> None:
        """Start a transaction. No setting of a transaction can keep `idle_session_timeout` from ending a session."""
        sql = _BEGIN % ("WRITE" if self._writes else "ONLY")
        if marker := self._marker():
            sql += f"; SELECT pg_advisory_xact_lock_shared{marker}"
        with self.cursor() as cursor:
            try:
                cursor.execute(sql)
                return
            except psycopg.errors.FeatureNotSupported:
                raise self._unavailable("it is a standby") from None
            except psycopg.errors.IdleSessionTimeout:
                self.close()
        self._connect(write=self._writes)
        if self._writes and self.read_checkpoint() != self._metadata.state.checkpoint:
            raise self._unavailable("its checkpoint changed while the connection was idle")
        self._start()

    def commit(self, state: WriterState, previous: Checkpoint | None) -> bool:
        is_saved = super().commit(state, previous)
        if (
            previous
            and state.checkpoint
            and previous.writer == state.checkpoint.writer
            and previous != state.checkpoint
        ):
            self._memory_failures = 0
        return is_saved

    @contextmanager
    def scanning(self) -> Iterator[None]:
        """Let the planner scan and join whole tables in the open transaction."""
        self.query(_set_local(variables.POSTGRESQL_SCANS))
        yield
        self.query(_set_local({name: variables.POSTGRESQL[name] for name in variables.POSTGRESQL_SCANS}))

    def attempt(self, sql: str) -> list[Row] | None:
        """Run a statement in the open transaction. If the server refuses it, undo it and return None."""
        self.query("SAVEPOINT attempt")
        try:
            rows = self.query(sql)
        except UnavailableError:
            raise
        except TailraceError:
            self.query("ROLLBACK TO attempt; RELEASE attempt")
            return None
        self.query("RELEASE attempt")
        return rows

    @contextmanager
    def cursor(self, table: DestinationTable | None = None) -> Iterator[psycopg.Cursor[Any]]:
        """Yield a cursor whose errors are translated. It is for the open transaction."""
        self._connection.timeout = self.silence_timeout if self._is_timed else None
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except (psycopg.Error, TimeoutError) as error:
            # After a timeout, the cleanup of a COPY raises an error of its own.
            if isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
                raise self._timed_out() from None
            raise self._translate_error(error, table) from None

    def _translate_error(self, error: psycopg.Error, table: DestinationTable | None) -> TailraceError:
        state, why = error.sqlstate or "", error.diag.message_primary or ""
        if state == _OUT_OF_MEMORY:
            self._memory_failures += 1
            if self._memory_failures >= _MAX_OUT_OF_MEMORY:
                setting = "max_locks_per_transaction"
                fix = f"Raise {setting} on" if setting in (error.diag.message_hint or "") else "Give more memory to"
                return self._refused(why, f"{fix} the server, and run the same command again. Nothing is lost.")
        if state.startswith(TRANSIENT_STATES) or (not state and isinstance(error, psycopg.OperationalError)):
            return self._unavailable(why or "the connection was lost")
        if state == "23505":
            return self._duplicate(table)
        if state.startswith("P0") and (function := _IN_FUNCTION.search(error.diag.context or "")):
            # The function's own message is left out, since it may quote a value.
            return self._refused(f"the function {function[1]} raised an error, which is in the server's log")
        if state.startswith(("22", "P0")) or not state:
            return self._refused_value(error, table)
        if state in _NOT_FOUND and (function := _IN_FUNCTION.search(error.diag.context or "")):
            hint = (
                "Tailrace's sessions have only pg_catalog in their search_path. Give the function the schemas that "
                f"it needs, and run again: ALTER FUNCTION {function[1]} SET search_path = public;"
            )
            return self._refused(f"{why}, in the function {function[1]}", hint)
        if state in _WITH_PLAIN_DETAIL and (detail := error.diag.message_detail):
            hint = "Drop what depends on it, run the same command again, then create that again. Nothing is lost."
            return DependentObjectError(self._refused(f"{why}: {'; '.join(detail.splitlines())}").message, hint=hint)
        refusal = self._refused(why or state)
        return LimitExceededError(refusal.message, hint=refusal.hint) if state == "54000" else refusal

    def _refused_value(self, error: psycopg.Error, table: DestinationTable | None) -> TailraceError:
        """The server's message is left out, since it may quote the value."""
        what = f"a value ({type(error).__name__})"
        for column in table.schema.columns if table else ():
            if table and f", column {column_name(column.name)}: " in (error.diag.context or ""):
                return self.unstorable(table, column, UnstorableValueError(what))
        refusal = ValueRefusedError(self._refused(what).message, hint=self._retry_hint)
        refusal.what = what
        return refusal

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        """Outside a transaction, the statement gets one of its own."""
        if is_alone := self._connection.info.transaction_status == TransactionStatus.IDLE:
            self._start()
        with self.cursor() as cursor:
            try:
                cursor.execute(sql.encode(), args or None)
                return cursor.fetchall() if cursor.description else []
            finally:
                if is_alone and not self._connection.closed:
                    cursor.execute("COMMIT")

    def _stream(self, sql: str) -> Iterator[list[Row]]:
        self._start()
        try:
            self.query(f"DECLARE every_row NO SCROLL CURSOR FOR {sql}")
            while rows := self.query("FETCH 1000 FROM every_row"):
                yield rows
        finally:
            if self._connection and not self._connection.closed:
                self.query("ROLLBACK")

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        """Bind the value as text, whose type the server infers from its context."""
        args.append(None if value is None else as_text(value))
        return f"${len(args)}"
