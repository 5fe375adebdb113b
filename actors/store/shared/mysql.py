"""MySQL or MariaDB as a state database."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import pymysql

from tailrace.actors.source import driver, session
from tailrace.actors.source.clusters import GaleraNode
from tailrace.actors.source.connection import LOST, MysqlConnection, log_in
from tailrace.actors.source.errors import ServerError, SourceConnectionError, printable
from tailrace.actors.source.url import SourceUrl
from tailrace.actors.store.shared.database import (
    MissingTableError,
    QueryResult,
    Row,
    StateDatabase,
    StateUnavailableError,
    Value,
)
from tailrace.protocol.errors import TailraceError, UsageError

_VARIABLES = {
    **session.VARIABLES,
    "sql_mode": "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
    "unique_checks": "1",
    "transaction_read_only": "0",
    "tx_read_only": "0",
    "sql_safe_updates": "0",
    "innodb_snapshot_isolation": "OFF",
    "idle_write_transaction_timeout": "0",
    "net_write_timeout": "60",
    # A member of a cluster must apply the other members' commits before it answers.
    "wsrep_sync_wait": "7",
}
_TRANSIENT_ERRORS = LOST | {1021, 1047, 1114, 1180, 1205, 1213, 1290, 1412, 1792, 1836, 3101}
"""The errors for a lost connection, a full disk, an unready node, a failed commit, a lock, a deadlock, a read-only
server, a table that is newer than the transaction, and a conflict in a group."""
_ER_BAD_DB, _ER_NO_SUCH_TABLE = 1049, 1146
_ERRORS_WITH_VALUES = (1062, 1064, 1300, 1366)
_STATEMENT_OVERHEAD = 4096
_FIND_SESSION = "SELECT IS_USED_LOCK(%s), CONNECTION_ID()"


class MysqlStateDatabase(StateDatabase):
    """A session's label is the name of a lock that it holds. A session's id could be another's after a restart."""

    NOW = "CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)"
    TYPES = {  # noqa: RUF012
        "key": "VARCHAR(64) CHARACTER SET ascii COLLATE ascii_bin",
        "bytes": "LONGBLOB",
        "options": "ENGINE = InnoDB ROW_FORMAT = DYNAMIC",
    }

    _connection: Any = None

    def table(self, name: str) -> str:
        return f"`{name}`"

    def create(self, statements: Sequence[str]) -> None:
        for statement in statements:
            self.query(statement, extra_time=10)

    def _size_of(self, table: str) -> int:
        # MySQL 8 would answer from a cache that can be a day old.
        self.query("/*!80003 SET SESSION information_schema_stats_expiry = 0 */")
        select = "SELECT data_length + data_free FROM information_schema.tables WHERE table_schema = DATABASE()"
        return sum(int(size or 0) for (size,) in self.query(f"{select} AND table_name = %s", table.strip("`")))

    def _reclaim(self, table: str) -> str:
        self.query("SET SESSION lock_wait_timeout = 1")  # While it waits for a reader, it holds up the next writer.
        return f"OPTIMIZE NO_WRITE_TO_BINLOG TABLE {table}"

    def end_sessions(self, label: str) -> None:
        self._end_session(self.query(_FIND_SESSION, _lock_name(label)))

    def _end_session(self, found: Sequence[Row]) -> None:
        ((holder, own),) = found
        if holder not in (None, own):
            self._attempt(f"KILL CONNECTION {int(holder)}")  # It may have ended meanwhile, or be another account's.

    def server_identity(self) -> str:
        names = "'version', 'server_uuid', 'server_id', 'datadir', 'wsrep_on', 'wsrep_node_name', 'wsrep_gtid_mode'"
        found: dict[str, str] = dict(self.query(f"SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})"))
        if "server_uuid" in found:
            return str(found["server_uuid"])
        plain = f"MariaDB {found['server_id']} in {found['datadir']}"
        if found.get("wsrep_on") != "ON":
            return plain
        cluster = "".join(value for _, value in self.query("SHOW GLOBAL STATUS LIKE 'wsrep_cluster_state_uuid'"))
        return GaleraNode(found["wsrep_node_name"], cluster, found["wsrep_gtid_mode"] == "ON").identity(plain)

    def _connect(self) -> None:
        url = self.url
        options = "&".join(f"{name}={quote(value)}" for name, value in url.driver_options.items())
        try:
            tls = SourceUrl.parse(f"mysql://user@host?{options}", role="state database").tls
        except UsageError as error:
            raise UsageError(error.message, code="state.invalid_url", hint=error.hint) from None
        login = SourceUrl(url.user, url.read_password(), (url.address,), url.database, tls)
        wait = str(max(1, int(self.timeout / 2)))
        try:
            self._connection = log_in(login, url.address, self.timeout)
            driver.set_timeout(self._connection, self.timeout)
            variables = {**_VARIABLES, "lock_wait_timeout": wait, "innodb_lock_wait_timeout": wait}
            session.prepare(MysqlConnection(url.address, self._connection).query, variables)
        except TailraceError as error:
            is_transient = isinstance(error, ServerError) and error.errno in _TRANSIENT_ERRORS
            if is_transient or isinstance(error, SourceConnectionError):
                raise self.unavailable(error.message) from None
            raise self.refused(error.message, error.hint) from None
        self._execute("USE `{}`".format(url.database.replace("`", "``").replace("%", "%%")), (), self.timeout)
        ((packet, is_read_only),) = self._execute("SELECT @@max_allowed_packet, @@read_only", (), self.timeout).rows
        if is_read_only not in (0, "OFF"):  # A replica would give an old lease and an old store.
            raise self.unavailable("the server is read-only")
        self.max_statement = (packet - _STATEMENT_OVERHEAD) // 2  # Escapes can double a value.
        if self.label:
            # The server may not have noticed that this label's last connection was lost.
            self._end_session(self._execute(_FIND_SESSION, (_lock_name(self.label),), self.timeout).rows)
            self._attempt(f"DO GET_LOCK('{_lock_name(self.label)}', 1)")  # Galera may deny such locks.
            self._attempt("SET SESSION binlog_row_image = 'MINIMAL'")  # A deleted batch is then not logged again.

    def _attempt(self, sql: str) -> None:
        """Run a statement that the server may refuse."""
        try:
            self._execute(sql, (), self.timeout)
        except StateUnavailableError:
            self.close()
            raise
        except TailraceError:
            pass

    def _disconnect(self) -> None:
        if self._connection and self._connection.open:
            driver.set_timeout(self._connection, 0.01)
            with suppress(pymysql.Error):
                self._connection.close()
        self._connection = None

    def _begin(self, write: bool) -> str:
        return "START TRANSACTION" if write else "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT"

    def _on_duplicate(self, column: str) -> str:
        return f"ON DUPLICATE KEY UPDATE {column} = {column}"

    def _execute(self, sql: str, values: Sequence[Value], timeout: float) -> QueryResult:
        statement = sql.encode() % tuple(map(_literal, values))
        # The server would drop the connection, which looks like an outage.
        if len(statement) > 2 * self.max_statement + _STATEMENT_OVERHEAD // 2:
            why = f"a statement has {len(statement)} bytes, which is over its max_allowed_packet"
            raise self.refused(why, "Raise max_allowed_packet, and run the same command again. Nothing is lost.")
        driver.set_timeout(self._connection, timeout)
        began = time.monotonic()
        try:
            with self._connection.cursor() as cursor:
                changed = cursor.execute(statement)
                return QueryResult(list(cursor.fetchall()), changed)
        except pymysql.Error as error:
            if not self._connection.open and time.monotonic() >= began + timeout:
                raise self.unavailable(f"it did not answer in {timeout:.3g} s") from None
            raise self._translate(error) from None

    def _translate(self, error: pymysql.Error) -> TailraceError:
        code, text = error.args[:2] if len(error.args) > 1 else (0, "")
        why = printable(text).rstrip(".") or "the connection was lost"
        is_lost = code in LOST or not self._connection.open
        if is_lost or code in _TRANSIENT_ERRORS:
            return self.unavailable(why, is_lost=is_lost)
        if code == _ER_NO_SUCH_TABLE:
            return MissingTableError(f"the state database {self.url} is damaged: {why}.")
        hint = "Check its name in the URL, or create it with CREATE DATABASE." if code == _ER_BAD_DB else ""
        return self.refused(f"{'a statement failed' if code in _ERRORS_WITH_VALUES else why} (error {code})", hint)


def _lock_name(label: str) -> str:
    return f"tailrace state {label}"


def _literal(value: Value) -> bytes:
    """Return a value as SQL. PyMySQL's own escaping goes through text, and is many times slower for a batch."""
    if value is None:
        return b"NULL"
    if isinstance(value, int):
        return b"%d" % value
    form, data = (b"_binary'%s'", value) if isinstance(value, bytes) else (b"'%s'", value.encode())
    return form % data.replace(b"\\", b"\\\\").replace(b"'", b"\\'")
