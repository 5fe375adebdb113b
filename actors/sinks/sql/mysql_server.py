"""The connection to a MySQL or MariaDB destination: its session, its errors, and what its server requires."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import pymysql
from pymysql.cursors import SSCursor

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.sql import variables
from tailrace.actors.sinks.sql.mysql_catalog import NAME, MysqlTable
from tailrace.actors.sinks.sql.mysql_rows import ER_DATA_OUT_OF_RANGE, literal
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.sql.writer import DuplicateKeyError, SqlWriter, shorten_name
from tailrace.actors.source import driver, session
from tailrace.actors.source.connection import LOST, MysqlConnection, log_in
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.actors.source.foreign_keys import create_statement
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol import table_filter
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.protocol.tables.values import Row, UnstorableValueError

logger = logging.getLogger(__name__)

_UNTIMED_TIMEOUT = 86400
"""The seconds that an untimed statement may take. The server is silent during DDL on a large table."""
_ER_SPECIFIC_ACCESS_DENIED = 1227
_ER_DUP_ENTRY = 1062
_ER_NO_SUCH_THREAD = 1094
_ER_KILL_DENIED = 1095
_ER_SUBQUERY_NO_1_ROW = 1242
_ER_SIGNAL_EXCEPTION = 1644
_DDL = ("ALTER", "CREATE", "DROP", "RENAME", "TRUNCATE")
_TRANSIENT_ERRORS = LOST | {1021, 1047, 1114, 1176, 1205, 1213, 1290, 1836, 3058}
"""The errors for a lost connection, a full disk, an unready node, a hint that names an index which a user has just
dropped, a lock, a deadlock, a read-only server and a deadlock on a named lock."""
_ERRORS_WITHOUT_VALUES = {
    *(1044, 1142, 1143, 1227, 1419, 1449),  # Privileges
    *(1005, 1025, 1049, 1050, 1054, 1059, 1060, 1061, 1072, 1091, 1103, 1146, 1166),  # Names
    *(1069, 1070, 1071, 1074, 1117, 1118, 1197),  # Limits
    1665,  # binlog_format=STATEMENT, which READ COMMITTED does not allow
    *(1068, 1075, 1167, 1170, 1173, 1364, 1503, 3750),  # Keys and defaults
    *(1217, 1451, 1452, 1553, 1701, 1828, 1829, 1830, 1832, 1833, 3730, 3780),  # Foreign keys
    *(3108, 3819, 3837, 3959, 4025),  # Generated columns, indexes on expressions, and checks
}
_KEY_REQUIREMENTS = (*variables.MYSQL_IF_ALLOWED, "innodb_force_primary_key", "group_replication_group_name")
"""If one of these variables is set, every table needs a primary key."""


def _prepare(connection: MysqlConnection) -> None:
    # A node of a Galera cluster must apply the other nodes' commits before it answers a query.
    session.prepare(connection.query, {**variables.MYSQL, "wsrep_sync_wait": "3"})
    sql = "SHOW SESSION VARIABLES WHERE Variable_name IN %s AND Value = 'ON'"
    # InnoDB's strict mode refuses a table whose longest row would not fit, although the source may have that table.
    for name, _ in connection.query(sql, [(*variables.MYSQL_IF_ALLOWED, "innodb_strict_mode")]):
        try:
            connection.query(f"SET SESSION {name} = OFF")
        except ServerError as error:
            if error.errno != _ER_SPECIFIC_ACCESS_DENIED:
                raise


def _cluster_of(query: Callable[[str], Sequence[Row]]) -> str:
    """Return the id of the server's Galera cluster, or an empty text if it is in none."""
    return "".join(value for _, value in query("SHOW GLOBAL STATUS LIKE 'wsrep_cluster_state_uuid'"))


def _lock_name(key: bytes) -> str:
    return f"'tailrace {key.hex()[:32]}'"


class MysqlSession(SqlWriter):
    """The part of `MysqlWriter` that talks to the server, and that its schema changes use."""

    _has_schema_lock = _keeps_schema_lock = _fences_ddl = False

    def __init__(self, url: SqlUrl, stream_name: str = "") -> None:
        super().__init__(url, stream_name, url.database or "tailrace")
        self.changing: Sequence[DestinationTable] = ()
        """The tables that errors should know of, beside those that are committed."""
        self.changed_rows = 0
        """The number of rows that all statements so far have changed or returned."""

    def _connect(self, *, write: bool) -> None:
        login = self.url.mysql_login
        assert login
        try:
            self._connection = log_in(login, login.hosts[0])
            driver.set_timeout(self._connection, self.silence_timeout)
            _prepare(MysqlConnection(login.hosts[0], self._connection))
        except SourceConnectionError as error:
            raise self._unavailable(error.message) from None
        except TailraceError as error:
            if isinstance(error, ServerError) and error.errno in _TRANSIENT_ERRORS:
                raise self._unavailable(error.message) from None
            raise self._refused(error.message, error.hint) from None
        self._max_packet = 1 << 20
        sql = "SELECT @@version, @@lower_case_table_names, @@max_allowed_packet"
        ((version, lower_case, self._max_packet),) = self.query(sql)
        self.dialect = Dialect.of(version, lower_case)
        self._cluster = _cluster_of(self.query)
        self._has_schema_lock = False
        if write and self._metadata.suffix:
            # The writer must see what other streams commit, and must not lock the gaps between their rows.
            self.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def _end_older_sessions(self) -> bool:
        """A writer that has a generation holds a named lock for as long as its session lasts."""
        if (state := self.resume_state) and state.generation and not self._cluster:
            key = self._lock_key(self._metadata.suffix, state.stream)
            # The session is found first. So it cannot be that of a writer that had committed a higher generation.
            ((session_id,),) = self.query(f"SELECT IS_USED_LOCK({_lock_name(key)})")
            found = self.read_checkpoint()
            if found and found.stream == state.stream and found.generation > state.generation:
                return False
            if session_id:
                self._end_session(int(session_id))
            self._lock(key, True, "the session of an earlier run has not ended yet")
        self.lock_ddl(True)  # `recover` releases it.
        return True

    def _end_session(self, session_id: int) -> None:
        sql = f"KILL CONNECTION {session_id}"
        with self._translate_errors(sql), self._connection.cursor() as cursor:
            try:
                cursor.execute(sql)
            except pymysql.Error as error:
                if error.args[0] == _ER_KILL_DENIED:
                    message = "%s does not let this user end an earlier run's session. Give all runs the same user."
                    logger.warning(message, self.name)
                elif error.args[0] != _ER_NO_SUCH_THREAD:
                    raise

    def close(self) -> None:
        with suppress(pymysql.Error):
            super().close()
        self._connection = None

    def rollback(self) -> None:
        self.query("ROLLBACK")
        self._in_transaction = False

    def check(self, config: PipelineConfig) -> None:
        """Refuse a loop. A lock taken here shows on the source only if the two are one server, by any address."""
        if not config.reads_server:
            return
        source, database = SourceUrl.parse(config.source[0], config.password), self.url.database
        patterns = config.tables or source.default_tables
        if database and not table_filter.TableFilter(patterns, ignore_case=True).may_capture_in(database):
            return
        lock = f"tailrace {os.urandom(16).hex()}"
        try:
            self._connect(write=False)
            with closing(MysqlConnection.open(source)) as connection:
                if (cluster := _cluster_of(connection.query)) or self._cluster:
                    is_loop = cluster == self._cluster
                else:
                    self.query(f"SELECT GET_LOCK('{lock}', 0)")
                    is_loop = connection.query("SELECT IS_USED_LOCK(%s)", [lock])[0][0] is not None
        except SourceConnectionError:
            raise self._unavailable("the source cannot be asked whether the two are one server") from None
        finally:
            self.close()
        if is_loop:
            where = "in the source's own cluster" if cluster else "on the source's own server"
            raise UsageError(
                f"{self.name} is {where}, where the stream would read what it writes.",
                code="destination.loop",
                hint="Name a database in the destination's URL that --tables leaves out, or use another server.",
            )

    def lock_ddl(self, held: bool) -> None:
        """Take or release the lock that keeps other writers out until our DDL has ended, even if we are killed.

        A Galera cluster may deny such locks. It orders DDL among the commits, so a new writer's first commit waits.
        """
        key = self._lock_key(*filter(None, [self._metadata.suffix]))
        self._lock(key, held, "DDL of an earlier connection is still running")

    @contextmanager
    def fencing_ddl(self) -> Iterator[None]:
        """Run DDL only while the checkpoint names this writer, even where `lock_ddl` has no lock to ensure that."""
        self._fences_ddl = bool(self._cluster)
        try:
            yield
        finally:
            self._fences_ddl = False

    def _run_fenced(self, sql: str) -> None:
        """Send the check and the statement in one packet, so that no freeze or cut link can come between them."""
        with self._translate_errors(sql), self._connection.cursor() as cursor:
            driver.allow_multiple_statements(self._connection, True)
            try:
                try:
                    cursor.execute(
                        f"SELECT (SELECT 1 UNION ALL {self._metadata.select_other_writer()}); {sql}".encode()
                    )
                except pymysql.Error as error:
                    if error.args[0] == _ER_SUBQUERY_NO_1_ROW:
                        raise self._unavailable("another run has opened it") from None
                    raise
                cursor.nextset()
            finally:
                if self._connection.open:
                    driver.allow_multiple_statements(self._connection, False)

    def lock_schema(self) -> None:
        if not self._has_schema_lock:
            self._lock(self._lock_key("schema"), True, "another stream is changing the schema")
            self._has_schema_lock = True

    def unlock_schema(self) -> None:
        """Release the lock of `lock_schema`, which no commit does by itself here."""
        if self._has_schema_lock and not self._keeps_schema_lock:
            self._lock(self._lock_key("schema"), False, "the lock on the schema was lost")
            self._has_schema_lock = False

    @contextmanager
    def keeping_schema_lock(self) -> Iterator[None]:
        self._keeps_schema_lock = True
        try:
            yield
        finally:
            self._keeps_schema_lock = False

    def _lock(self, key: bytes, held: bool, why_not: str) -> None:
        lock = _lock_name(key)
        call = f"GET_LOCK({lock}, {variables.LOCK_TIMEOUT})" if held else f"RELEASE_LOCK({lock})"
        if not self._cluster and self.query(f"SELECT {call}") != [(1,)]:
            raise self._unavailable(why_not)

    # Statements and their errors

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        # The server would drop the connection, which looks like an outage.
        if len(statement := sql.encode()) + 1024 > self._max_packet:
            about = self._subject_of(sql)[0]
            raise self._refused(f"{about} has {len(statement)} bytes, which is over its max_allowed_packet")
        if self._fences_ddl and sql.startswith(_DDL):
            self._run_fenced(sql)
            return []
        with self._translate_errors(sql), self._connection.cursor() as cursor:
            self.changed_rows += cursor.execute(statement)
            return list(cursor.fetchall())

    def _stream(self, sql: str) -> Iterator[list[Row]]:
        with self._translate_errors(sql), self._connection.cursor(SSCursor) as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(1000):
                yield list(rows)

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        return literal(value, column)

    @contextmanager
    def _translate_errors(self, sql: str) -> Iterator[None]:
        timeout, began = self.silence_timeout if self._is_timed else _UNTIMED_TIMEOUT, time.monotonic()
        driver.set_timeout(self._connection, timeout)
        try:
            yield
        except pymysql.Error as error:
            code, text = error.args[:2] if len(error.args) > 1 else (0, "")
            if not self._connection.open and time.monotonic() >= began + timeout:
                raise self._timed_out() from None
            if not self._connection.open:
                raise self._unavailable(text or "the connection was lost") from None
            raise self._error_for(sql, code, text) from None

    def _error_for(self, sql: str, code: int, text: str) -> TailraceError:
        about, table = self._subject_of(sql)
        if code in _TRANSIENT_ERRORS:
            return self._unavailable(f"{about} failed: {text}")
        if code == _ER_DUP_ENTRY or (code == ER_DATA_OUT_OF_RANGE and "~" in text):
            index = re.search(r" for key '([^']*)'$", text) if code == _ER_DUP_ENTRY else None
            where = f"the index {index[1]}" if index else "a unique index"
            return DuplicateKeyError(f"{self.name} refused {about}, because {where} would have a duplicate.")
        named = re.search(r"['`]([^'`]*)['`] at row \d+$", text)
        column = (
            next((each for each in table.schema.columns if each.name == named[1]), None) if table and named else None
        )
        if table and column and not sql.startswith("ALTER"):
            return self.unstorable(table, column, UnstorableValueError(f"a value (error {code})"))
        if code == _ER_SIGNAL_EXCEPTION:  # Its message is left out, since it may quote a value.
            return self._refused(f"{about} failed, because a trigger signalled an error (error {code})")
        why = f": {text}" if code in _ERRORS_WITHOUT_VALUES else f", in the column {column.name}" if column else ""
        return self._refused(f"{about} failed{why.rstrip('.')} (error {code})")

    def _subject_of(self, sql: str) -> tuple[str, DestinationTable | None]:
        """Describe a statement for an error, and return the first table that it names."""
        # No literal or lone name is skipped by halves, so no value is taken for a name.
        tokens = re.finditer(rf"({NAME}\.{NAME})|{NAME}|'(?>[^'\\]++|\\.)*+'", sql, re.DOTALL)
        if not (name := next((token[1] for token in tokens if token[1]), None)):
            return "a statement", None
        known = (each for table in self._metadata.state.tables.values() for each in (table, table.staging) if each)
        table = next((each for each in (*self.changing, *known) if self.format_name(each.name) == name), None)
        return f"the {sql.partition(' ')[0]} statement for {f'{table.source} ({name})' if table else name}", table

    # Names and the catalog

    def name_for(self, db: str, table: str) -> TableName:
        _, name = super().name_for(db, table)
        return self.url.database or db, name if len(name) <= 64 else shorten_name(name, 64)

    def same_name(self, one: TableName, other: TableName) -> bool:
        ignores_case = bool(self.dialect.lower_case_table_names)
        return one == other or (ignores_case and list(map(str.lower, one)) == list(map(str.lower, other)))

    def has_table(self, name: TableName) -> bool:
        return self.comment_of(name) is not None

    def tables_starting_with(self, schema: str, prefix: str) -> list[str]:
        found = self.query(
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES"
            f" WHERE TABLE_SCHEMA = {literal(schema)} AND LEFT(TABLE_NAME, {len(prefix)}) = {literal(prefix)}"
        )
        return [table for db, table in found if self.same_name((db, table), (schema, table))]

    def comment_of(self, name: TableName) -> str | None:
        """Return a table's comment, or None if there is no such table."""
        found = self.query(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_COMMENT FROM information_schema.TABLES"
            f" WHERE TABLE_SCHEMA = {literal(name[0])} AND TABLE_NAME = {literal(name[1])}"
        )
        return next((comment or "" for db, table, comment in found if self.same_name((db, table), name)), None)

    def has_comment(self, name: TableName, comment: str) -> bool:
        """Return whether the table, or one of its columns, has this comment."""
        where = f"TABLE_SCHEMA = {literal(name[0])} AND TABLE_NAME = {literal(name[1])}"
        sql = f"SELECT 1 FROM information_schema.COLUMNS WHERE {where} AND COLUMN_COMMENT = {literal(comment)}"
        return self.comment_of(name) == comment or bool(self.query(sql))

    def definition_of(self, name: TableName) -> MysqlTable:
        """Return what the table has now."""
        return MysqlTable.parse(create_statement(self.query, self.format_name(name)))

    def requires_primary_key(self) -> bool:
        """Return whether the server would refuse a table without a primary key, add one to it, or not replicate it."""
        names = ", ".join(map(literal, _KEY_REQUIREMENTS))
        sql = f"SHOW SESSION VARIABLES WHERE Variable_name IN ({names}) AND Value NOT IN ('', 'OFF')"
        return bool(self._cluster or self.query(sql))
