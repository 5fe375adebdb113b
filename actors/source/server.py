"""This module asks a source server what it is and what its binlog holds."""

import re
import time
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, Self

from tailrace.actors.source import checks, services, session
from tailrace.actors.source.clusters import galera_node
from tailrace.actors.source.connection import Closeable, MysqlConnection
from tailrace.actors.source.errors import combine, log_warning, purged, seek_hint
from tailrace.actors.source.search import PositionSearch
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog.gtid import GtidSet, parse_gtids
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET, StartPosition
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.dialect import Dialect

COMMIT_WAIT_TIMEOUT = 0.5
"""`end` waits this many seconds for commits in progress. After that it reads the current binlog file instead."""

_warn_once = cache(log_warning)


class SourceServer(Closeable):
    """A connection to a source, with the queries that Tailrace needs. Only one thread may use it at a time."""

    def __init__(self, source: SourceUrl, connection: MysqlConnection) -> None:
        self.connection = connection
        self.source = source._replace(hosts=(connection.host,))
        """This URL has only the host that answered, so that further connections go to the same server."""
        sql = "SELECT @@version, @@lower_case_table_names, @@global.server_id"
        version, lower_case, server_id = connection.query(sql)[0]
        self.dialect = Dialect.of(version, lower_case)
        self.server_id: int = server_id

    @classmethod
    def connect(cls, source: SourceUrl, variables: Mapping[str, str] = session.VARIABLES) -> Self:
        """Connect to the first of the source's hosts that can be reached, and set these session variables."""
        with MysqlConnection.open(source, variables).closed_on_error() as connection:
            return cls(source, connection)

    def query(self, sql: str, args: Any = None) -> list[tuple[Any, ...]]:
        """Run a statement, and return its rows. It raises SourceConnectionError or ServerError."""
        return self.connection.query(sql, args)

    def check(self) -> None:
        """Raise one error that lists everything that prevents this account from streaming this server's changes."""
        errors = list(checks.version_errors(self))
        errors = errors or [*checks.binlog_errors(self), *checks.grant_errors(self), *checks.database_errors(self)]
        if errors or (errors := list(checks.filter_errors(self, self.source.database))):
            raise combine(errors)

    @cached_property
    def variables(self) -> dict[str, str]:
        """The global variables, as they were at the first use. A variable that this version lacks is absent."""
        return {name: value or "" for name, value in self.query("SHOW GLOBAL VARIABLES")}

    @property
    def service(self) -> services.Service | None:
        """The managed service that runs this server, if it is one that Tailrace knows."""
        return services.recognise(self.variables, self.connection.host.host)

    @cached_property
    def collations(self) -> dict[int, str]:
        """The name of each collation's character set, by collation id."""
        # From 10.10, MariaDB has collations that serve several character sets, with an id for each.
        shared = self.dialect.mariadb and self.dialect.version >= (10, 10, 1)
        table = "COLLATION_CHARACTER_SET_APPLICABILITY" if shared else "COLLATIONS"
        return dict(self.query(f"SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table} WHERE ID IS NOT NULL"))

    @cached_property
    def identity(self) -> str:
        """A string that stays the same after a restart, and differs for another server."""
        if not self.dialect.mariadb:
            return str(self.query("SELECT @@server_uuid")[0][0])
        # MariaDB has no UUID. Its host name and @@server_uid change when a container is recreated on the same data.
        plain = f"MariaDB {self.server_id} in {self.query('SELECT @@datadir')[0][0]}"
        return node.identity(plain) if (node := galera_node(self)) else plain

    def databases(self) -> list[str]:
        """List the databases that the account sees. This avoids SHOW DATABASES, which skip_show_database refuses."""
        found = self.query("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA")
        return sorted(db for (db,) in found if db not in ("information_schema", "performance_schema"))

    def logs(self) -> list[tuple[str, int]]:
        """Return the name and size of each binlog file, oldest first."""
        # An encrypted file has a header of 512 bytes, which its size counts and its offsets do not.
        files = self.query("SHOW BINARY LOGS")
        return [(file, size - 512 if rest == ["Yes"] and size else size) for file, size, *rest in files]

    def status(self) -> tuple[Any, ...]:
        """Return the binlog's file, offset, binlog_do_db, binlog_ignore_db and, in MySQL, the executed GTID set."""
        has_new_name = not self.dialect.mariadb and self.dialect.version >= (8, 2, 0)
        rows = self.query("SHOW BINARY LOG STATUS" if has_new_name else "SHOW MASTER STATUS")
        if not rows:
            raise checks.binlog_disabled(self)
        return rows[0]

    def channels(self) -> list[dict[str, Any]]:
        """Return the status of each replication channel. The keys are the columns' older names, in lower case."""
        has_new_name = not self.dialect.mariadb and self.dialect.version >= (8, 0, 22)
        show = "ALL SLAVES" if self.dialect.mariadb else "REPLICA" if has_new_name else "SLAVE"
        names, rows = self.connection.query_named(f"SHOW {show} STATUS")
        names = [name.lower().replace("replica_", "slave_") for name in names]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def check_server_id(self, replica_id: int) -> None:
        """Raise if the server_id is known to be in use, since a dump under that id could disconnect its owner."""
        if warning := checks.check_server_id(self, replica_id):
            _warn_once(str(warning))

    def is_nonzero(self, counter: str) -> bool:
        """Return whether a global status counter, such as Slaves_running, is above zero."""
        return any(int(count) for _, count in self.query(f"SHOW GLOBAL STATUS LIKE '{counter}'"))

    @property
    def has_gtids(self) -> bool:
        """Whether the server gives its transactions GTIDs."""
        return self.dialect.mariadb or self.query("SELECT @@global.gtid_mode")[0][0] == "ON"

    def end(self) -> Position:
        """Return the end of the binlog at some moment during the call, with exactly the GTIDs logged before it.

        The last of those transactions may not be visible to queries yet.
        """
        # No query returns an offset and a GTID set atomically. So read an offset, then a set that includes everything
        # before it, then an offset past all of the set. Then add the GTIDs between the two offsets from the binlog.
        file, offset, *_ = self.status()
        if not self.has_gtids:
            return Position(file, offset)
        gtids, complete = self._logged()
        last_file, last_offset, *_ = self.status()
        first, last = Position(file, offset if complete else FIRST_OFFSET), Position(last_file, last_offset)
        if first != last:
            for _, boundary in PositionSearch(self).walk(first, last):
                if boundary.gtid:
                    gtids.add(boundary.gtid)
        return last._replace(gtids=str(gtids))

    def _logged(self) -> tuple[GtidSet, bool]:
        """Return GTIDs that are in the binlog, and whether they certainly include all logged before the call."""
        if self.dialect.mariadb:
            return self.gtids("gtid_binlog_pos"), True
        # MySQL logs a transaction first and counts it as executed later. In between, its thread owns the GTID.
        owned, deadline = self.gtids("gtid_owned"), time.monotonic() + COMMIT_WAIT_TIMEOUT
        while not owned <= (executed := self.gtids("gtid_executed")):
            if time.monotonic() >= deadline:
                return executed, False
            time.sleep(0.005)
        return executed, True

    def gtids(self, variable: str) -> GtidSet:
        """Return the GTID set in one of the server's global variables."""
        text = self.query(f"SELECT @@global.{variable}")[0][0]
        if variable == "gtid_owned":
            # Each number has its thread after it, and the next UUID may follow that with no comma.
            text = re.sub(r"#\d+?,?\s*(?=[0-9a-f]{8}-)", ",", text)
            text = re.sub(r"#\d+", "", text)
        return parse_gtids(text, mariadb=self.dialect.mariadb)

    def locate(self, start: StartPosition, option: str = "--from") -> Position:
        """Return the position between transactions that `start` stands for, with its GTID set if there are GTIDs.

        After `gtid:SET`, transactions of that set may still follow the position, and the reader skips them. `option` is
        the flag or command by which the user gave the start, for use in errors.
        """
        return self.end() if start.kind == "now" else PositionSearch(self, option).locate(start)

    def confirm(self, position: Position) -> None:
        """Raise unless a saved position can belong to this server's binlog. This catches what `identity` misses."""
        file, offset, sizes = position.file, position.offset, dict(self.logs())
        if file not in sizes:
            why = f"it was purged or reset; the oldest file is {next(iter(sizes))}"
            raise purged(f"the server no longer has {file}, where this stream stopped ({why}).")
        saved, matches = parse_gtids(position.gtids or "", mariadb=self.dialect.mariadb), offset <= sizes[file]
        if matches and not self.dialect.mariadb:
            known = self.gtids("gtid_owned")
            known.update(self.gtids("gtid_executed"))
            matches = saved <= known
        elif matches and position.gtids is not None and not offset >> 32:
            there = self.query("SELECT BINLOG_GTID_POS(%s, %s)", (file, offset))[0][0]
            matches = there is not None and parse_gtids(there, mariadb=True) <= saved
        if not matches:
            raise TailraceError(
                f"the binlog at {self.connection.host} is not the one that this stream read up to {file}:{offset}: "
                "it was reset or restored, or this is another server.",
                code="source.binlog_mismatch",
                hint="Connect to the server that the stream read.\n"
                + seek_hint("earliest", "To read all of this binlog instead, and lose the changes in between"),
            )

    def close(self) -> None:
        self.connection.close()
