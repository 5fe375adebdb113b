"""A source server: what it is, and what its log holds."""

import logging
import re
import time
from functools import cache, cached_property
from typing import Any, Self

from tailrace.actors.source import checks, services
from tailrace.actors.source.clusters import galera_node
from tailrace.actors.source.connection import MysqlConnection
from tailrace.actors.source.errors import PurgedError, ServerError, SourceConnectionError, seek
from tailrace.actors.source.search import PositionSearch
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog.gtid import GtidSet, parse_gtids
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET, StartPosition
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.dialect import Dialect

__all__ = ["PurgedError", "ServerError", "SourceConnectionError", "SourceServer"]

log = logging.getLogger(__name__)

SETTLE_TIME = 0.5
"""Seconds for which `end()` waits for commits under way, before it reads the current file instead."""


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


class SourceServer:
    """One connection, for one thread at a time."""

    def __init__(self, source: SourceUrl, link: MysqlConnection) -> None:
        self._link = link
        self.source = source._replace(hosts=(link.host,))
        """The source with only the host that answered, so that further connections go to the same server."""
        version, lower_case, server_id = link.query("SELECT @@version, @@lower_case_table_names, @@global.server_id")[0]
        self.dialect = Dialect.of(version, lower_case)
        self.server_id: int = server_id

    @classmethod
    def connect(cls, source: SourceUrl) -> Self:
        link = MysqlConnection.open(source)
        try:
            return cls(source, link)
        except BaseException:
            link.close()
            raise

    def query(self, sql: str, args: Any = None) -> list[tuple[Any, ...]]:
        """Raises SourceConnectionError, or ServerError with the server's `code`."""
        return self._link.query(sql, args)

    def check(self) -> None:
        """Raise one TailraceError that lists all that keeps this account from streaming this server's changes."""
        checks.check(self)

    @cached_property
    def variables(self) -> dict[str, str]:
        """The global variables when first asked for. A variable that a version lacks, or has removed, is absent."""
        return {name: value or "" for name, value in self.query("SHOW GLOBAL VARIABLES")}

    @property
    def service(self) -> services.Service | None:
        """The managed service that runs this server, if it is one that Tailrace knows."""
        return services.recognise(self.variables, self._link.host.name)

    @cached_property
    def collations(self) -> dict[int, str]:
        """Collation id -> the name of its character set."""
        # From 10.10, MariaDB has collations that serve several character sets, with an id for each.
        shared = self.dialect.mariadb and self.dialect.version >= (10, 10, 1)
        table = "COLLATION_CHARACTER_SET_APPLICABILITY" if shared else "COLLATIONS"
        return dict(self.query(f"SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table} WHERE ID IS NOT NULL"))

    @cached_property
    def identity(self) -> str:
        """The same after a restart, and different for another server."""
        if not self.dialect.mariadb:
            return str(self.query("SELECT @@server_uuid")[0][0])
        # MariaDB has no UUID. Its host name and @@server_uid change when a container is made anew on the same data.
        plain = f"MariaDB {self.server_id} in {self.query('SELECT @@datadir')[0][0]}"
        return node.identity(plain) if (node := galera_node(self)) else plain

    def databases(self) -> list[str]:
        """Lists the databases that the account sees, without SHOW DATABASES, which skip_show_database refuses."""
        found = self.query("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA")
        return sorted(db for (db,) in found if db not in ("information_schema", "performance_schema"))

    def logs(self) -> list[tuple[str, int]]:
        """The name and size of each file of the log, oldest first."""
        # An encrypted file has a header of 512 bytes, which its size counts and its offsets do not.
        return [
            (file, size - 512 if rest == ["Yes"] and size else size)
            for file, size, *rest in self.query("SHOW BINARY LOGS")
        ]

    def status(self) -> tuple[Any, ...]:
        """File, offset, binlog_do_db, binlog_ignore_db and, in MySQL, the executed GTID set."""
        renamed = not self.dialect.mariadb and self.dialect.version >= (8, 2, 0)
        rows = self.query("SHOW BINARY LOG STATUS" if renamed else "SHOW MASTER STATUS")
        if not rows:
            raise ServerError(checks.log_off(self))
        return rows[0]

    def channels(self) -> list[dict[str, Any]]:
        """The status of each source that this server replicates, under the columns' older names in lower case."""
        renamed = not self.dialect.mariadb and self.dialect.version >= (8, 0, 22)
        show = "ALL SLAVES" if self.dialect.mariadb else "REPLICA" if renamed else "SLAVE"
        names, rows = self._link.query_named(f"SHOW {show} STATUS")
        names = [name.lower().replace("replica_", "slave_") for name in names]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def check_replica_id(self, replica_id: int) -> None:
        """Raise if the id is known to be taken. Asking for the log with it could cut off its owner."""
        if doubt := checks.check_replica_id(self, replica_id):
            _warn_once(doubt[0].upper() + doubt[1:])

    @property
    def has_gtids(self) -> bool:
        return self.dialect.mariadb or self.query("SELECT @@global.gtid_mode")[0][0] == "ON"

    def end(self) -> Position:
        """The end of the log at some moment during the call, with exactly the GTIDs that were logged before it.

        The last of those transactions may not be visible to queries yet.
        """
        # No query gives the pair at one instant. So take an offset, then a set that has all before it, then an offset
        # that has all of the set before it, and read from the log what lies between the two.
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
        """GTIDs that are in the log, and whether all that were in it before the call are surely among them."""
        if self.dialect.mariadb:
            return self.gtids("gtid_binlog_pos"), True
        # MySQL logs a transaction first and counts it as executed later. In between, its thread owns the GTID.
        owned, deadline = self.gtids("gtid_owned"), time.monotonic() + SETTLE_TIME
        while not owned <= (executed := self.gtids("gtid_executed")):
            if time.monotonic() >= deadline:
                return executed, False
            time.sleep(0.005)
        return executed, True

    def gtids(self, variable: str) -> GtidSet:
        """The set in one of the server's global variables."""
        text = self.query(f"SELECT @@global.{variable}")[0][0]
        if variable == "gtid_owned":
            # Each number has its thread after it, and the next UUID may follow that with no comma.
            text = re.sub(r"#\d+?,?\s*(?=[0-9a-f]{8}-)", ",", text)
            text = re.sub(r"#\d+", "", text)
        return parse_gtids(text, mariadb=self.dialect.mariadb)

    def locate(self, start: StartPosition) -> Position:
        """A place between transactions that the server still has, with its GTID set if the server has GTIDs.

        After `gtid:SET`, transactions of the position's set may still follow it; the reader skips those.
        """
        return self.end() if start.kind == "now" else PositionSearch(self).locate(start)

    def confirm(self, position: Position) -> None:
        """Raise unless a saved position can belong to this server's log. It catches what `identity` lets through."""
        file, offset, sizes = position.file, position.offset, dict(self.logs())
        if file not in sizes:
            raise PurgedError(
                f"the server no longer has {file}, where this stream stopped "
                f"(it was purged or reset; the oldest is {next(iter(sizes))}).\n"
                + seek("earliest", "The changes in between cannot be read. To go on without them")
            )
        saved, fits = parse_gtids(position.gtids or "", mariadb=self.dialect.mariadb), offset <= sizes[file]
        if fits and not self.dialect.mariadb:
            known = self.gtids("gtid_owned")
            known.update(self.gtids("gtid_executed"))
            fits = saved <= known
        elif fits and position.gtids is not None and not offset >> 32:
            there = self.query("SELECT BINLOG_GTID_POS(%s, %s)", (file, offset))[0][0]
            fits = there is not None and parse_gtids(there, mariadb=True) <= saved
        if not fits:
            raise TailraceError(
                f"the log at {self._link.host} is not the one that this stream read up to {file}:{offset}: "
                "it was reset or restored, or this is another server.\n"
                + seek("earliest", "Give the right server. Or, to give up the changes in between and read all this log")
            )

    def close(self) -> None:
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
