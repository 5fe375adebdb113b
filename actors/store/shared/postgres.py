"""PostgreSQL as a state database."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg

from tailrace.actors.runtime.postgres import LOGIN_FAILURE, TRANSIENT_STATES, TimedConnection
from tailrace.actors.store.shared.database import MissingTableError, QueryResult, StateDatabase, Value
from tailrace.protocol.errors import TailraceError

_SETTINGS = (
    "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = {lock_timeout}; SET LOCAL search_path = pg_catalog; "
    "SET LOCAL idle_in_transaction_session_timeout = 0; "
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)
"""Every transaction has these, and leaves nothing in the session, which a pooler may share."""
_READ_COMMITTED = "ISOLATION LEVEL READ COMMITTED"
_CREATION_LOCK = int.from_bytes(b"tailrace")
_NO_SUCH_TABLE = ("42P01", "3F000")


class PostgresStateDatabase(StateDatabase):
    """A session's label is in its `application_name`."""

    NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
    TYPES = {  # noqa: RUF012
        "key": 'varchar(64) COLLATE "C"',
        "bytes": "bytea",
        "options": "",
    }

    _connection: TimedConnection | None = None

    def table(self, name: str) -> str:
        return f'{self._schema}."{name}"'

    @property
    def _schema(self) -> str:
        return '"{}"'.format(self.url.option("schema", "public").replace('"', '""').replace("%", "%%"))

    def create(self, statements: Sequence[str]) -> None:
        """They are sent as one message, so that a frozen client cannot keep the lock."""
        try:
            self.query("; ".join([f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})", *statements]))
        except MissingTableError:
            raise self.refused(
                "its schema does not exist", "Create the schema, or name another with schema=."
            ) from None

    def tune_queue(self, table: str) -> list[str]:
        """The data is already compressed, and another try would take most of the server's time."""
        return [f"ALTER TABLE {table} ALTER data SET STORAGE EXTERNAL"]

    def _size_of(self, table: str) -> int:
        return int(self.query("SELECT pg_total_relation_size(%s::regclass)", table.replace("%%", "%"))[0][0])

    def _reclaim(self, table: str) -> str:
        return f"VACUUM {table}"

    def end_sessions(self, label: str) -> None:
        # A session of another account is left alone, because the attempt could be an error.
        others = "application_name = %s AND pid <> pg_backend_pid() AND datname = current_database()"
        allowed = "(pg_has_role(usesysid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE'))"
        sql = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others} AND {allowed}"
        self.query(sql, _application_name(label))

    def server_identity(self) -> None:
        return None

    def _connect(self) -> None:
        url = self.url
        try:
            password = url.read_password().decode()
        except UnicodeDecodeError:
            raise self.refused("its password is not UTF-8") from None
        options: dict[str, Any] = {
            "host": url.address.host,
            "port": url.address.port,
            "dbname": url.database,
            "user": url.user or None,
            "password": password or None,
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 4,
            "connect_timeout": math.ceil(self.timeout),
            "client_encoding": "UTF8",
            "application_name": _application_name(self.label),
            "target_session_attrs": "read-write",  # A replica would give an old lease and an old store.
            **url.driver_options,
        }
        try:
            self._connection = TimedConnection.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            why = str(error).partition("\n")[0]  # A failure to connect has no SQLSTATE.
            is_refused = LOGIN_FAILURE.search(why) or "invalid sslmode" in why
            raise (self.refused(why) if is_refused else self.unavailable(why)) from None

    def _disconnect(self) -> None:
        if self._connection:
            with suppress(psycopg.Error):
                self._connection.close()
        self._connection = None

    def _settings(self) -> str:
        return _SETTINGS.format(lock_timeout=int(self.timeout * 500))

    def _begin(self, write: bool) -> str:
        mode = f"{_READ_COMMITTED}, READ WRITE" if write else "ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        return f"BEGIN {mode}; {self._settings()}"

    def _on_duplicate(self, column: str) -> str:
        return "ON CONFLICT DO NOTHING"

    def _execute(self, sql: str, values: Sequence[Value], timeout: float) -> QueryResult:
        assert self._connection
        self._connection.timeout = timeout
        try:
            if self.in_transaction:
                cursor = self._connection.execute(sql, values, binary=True)
            else:
                # With values bound by the server, a statement is several messages, and a link could fail between them.
                if not sql.startswith(("BEGIN", "VACUUM")):
                    sql = f"SET TRANSACTION {_READ_COMMITTED}; {self._settings()}; {sql}"
                cursor = psycopg.ClientCursor(self._connection).execute(sql, values)
                while cursor.nextset():
                    pass
            with cursor:
                return QueryResult(cursor.fetchall() if cursor.rownumber is not None else [], cursor.rowcount)
        except TimeoutError:
            raise self.unavailable(f"it did not answer in {timeout:.3g} s") from None
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _translate(self, error: psycopg.Error) -> TailraceError:
        state, why = error.sqlstate or "", error.diag.message_primary or "the connection was lost"
        is_lost = not self._connection or self._connection.closed
        if is_lost or state.startswith(TRANSIENT_STATES):
            return self.unavailable(why, is_lost=is_lost)
        if state in _NO_SUCH_TABLE:
            return MissingTableError(f"the state database {self.url} is damaged: {why}.")
        # The server's message about a value may quote it.
        return self.refused(type(error).__name__ if not state or state.startswith("22") else why)


def _application_name(label: str) -> str:
    return f"tailrace state {label}".strip()
