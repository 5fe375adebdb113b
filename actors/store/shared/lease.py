"""The lease says which run may write a stream. It is one row, and its times are those of the database's clock."""

import os
import socket
from typing import NamedTuple

from tailrace.actors.store.shared.database import Value, database_for
from tailrace.actors.store.shared.tables import StateTables
from tailrace.actors.store.shared.url import StateUrl

_TIMEOUT = 2.0
"""The seconds for which the database may be silent, in each step of a call."""


class LeaseHolder(NamedTuple):
    """The run that took the lease, and has not released it."""

    run: str
    host: str
    pid: int
    folder: str
    since: float
    """In seconds since 1970."""
    expired: bool


class WaitingStandby(NamedTuple):
    """A run that has recently said that it waits for the lease."""

    host: str
    pid: int
    since: float


class LeaseState(NamedTuple):
    """What a state database says about a stream's runs. The defaults are those of a stream that never ran."""

    generation: int = 0
    holder: LeaseHolder | None = None
    standbys: tuple[WaitingStandby, ...] = ()
    status: bytes | None = None
    """What the holder published with its last renewal."""
    last_run: bytes | None = None
    commits: int = 0
    """The number of the store's commits. It only rises, even when the stream is cleared."""
    stream: str | None = None
    """The stream's id, once it has a position."""


class Lease:
    """One run's view of a stream's lease. One thread uses an instance.

    Any call may raise `state.unavailable`, and may then still have taken effect. The next call connects again. Every
    change is a single statement, so a run that freezes holds no lock.
    """

    def __init__(self, url: StateUrl) -> None:
        self.url = url
        self.run = os.urandom(16).hex()
        self.generation = 0
        """The generation that this run last acquired."""
        self._database = database_for(url, _TIMEOUT)
        self._tables = StateTables(self._database)
        self._expiry = f"{self._database.NOW} + {int(url.lease * 1e6)}"
        self._host = os.fsencode(socket.gethostname())
        self._has_tables = False

    def try_acquire(self, *, after: int = 0) -> tuple[int, str] | None:
        """Take the lease if it is free, expired or this run's own. Return its new generation and the run's id.

        The generation is higher than `after`, and than any that the stream has had.
        """
        database, tables, name = self._database, self._tables, self.url.name
        is_free = f"(run IN ('', %s) OR expires <= {database.NOW})"
        select = f"SELECT l.generation, s.generation, {is_free} FROM {tables.leases} l, {tables.streams} s"
        self._create_tables()
        if not (rows := database.query(f"{select} WHERE l.name = %s AND s.name = l.name", self.run, name)):
            self._has_tables = False
            return None
        ((current, written, is_available),) = rows
        if not is_available or not tables.exist():
            return None
        generation = max(current, written, after) + 1
        database.change(
            f"UPDATE {tables.leases} SET generation = %s, run = %s, host = %s, pid = %s, since = {database.NOW},"
            f" expires = {self._expiry}, folder = NULL, status = NULL"
            f" WHERE name = %s AND generation = %s AND {is_free}",
            *(generation, self.run, self._host, os.getpid(), name, current, self.run),
        )
        # The count of changed rows would be 0 if the statement was repeated on a new connection.
        if not self._holds(generation):
            return None
        self.generation = generation
        database.change(f"DELETE FROM {tables.standbys} WHERE run = %s OR expires < {database.NOW}", self.run)
        return generation, self.run

    def renew(self, status: bytes, folder: str, last_run: bytes | None = None) -> bool:
        """Extend the lease, and publish the run's status and its local folder. Return False if the lease is lost.

        `last_run`, if given, replaces the saved one.
        """
        changed = self._database.change(
            f"UPDATE {self._tables.leases} SET expires = {self._expiry}, status = %s, folder = %s,"
            " last_run = COALESCE(%s, last_run) WHERE name = %s AND generation = %s AND run = %s",
            *(status, os.fsencode(folder), last_run, self.url.name, self.generation, self.run),
        )
        return bool(changed)

    def release(self, last_run: bytes | None) -> None:
        """Free the lease if this run has it, and stop being a standby. `last_run`, if given, replaces the saved one."""
        if not self._has_tables:
            return
        self._database.change(
            f"UPDATE {self._tables.leases} SET run = '', expires = 0, status = NULL, last_run = COALESCE(%s, last_run)"
            " WHERE name = %s AND run = %s",
            *(last_run, self.url.name, self.run),
        )
        self._database.change(f"DELETE FROM {self._tables.standbys} WHERE run = %s", self.run)

    def announce_standby(self) -> None:
        """List this run as a standby, for as long as a lease lasts."""
        database, standbys = self._database, self._tables.standbys
        self._create_tables()
        update = (
            f"UPDATE {standbys} SET since = COALESCE(since, {database.NOW}), expires = {self._expiry} WHERE run = %s"
        )
        if not database.change(update, self.run):
            row: dict[str, Value] = {"run": self.run, "name": self.url.name, "host": self._host}
            database.insert_missing(standbys, {**row, "pid": os.getpid()})
            database.change(update, self.run)

    def read(self) -> LeaseState:
        """Return the state of the lease. This creates and changes nothing."""
        database, tables, name = self._database, self._tables, self.url.name
        if not tables.exist():
            self._has_tables = False
            return LeaseState()
        rows = database.query(
            f"SELECT l.generation, run, host, pid, folder, since, expires <= {database.NOW}, status, last_run, commits,"
            f" stream FROM {tables.leases} l, {tables.streams} s WHERE l.name = %s AND s.name = l.name",
            name,
        )
        if not rows:
            return LeaseState()
        ((generation, run, host, pid, folder, since, expired, *rest),) = rows
        holder = None
        if run:
            holder = LeaseHolder(run, os.fsdecode(host), pid, os.fsdecode(folder or b""), since / 1e6, bool(expired))
        select = f"SELECT host, pid, since FROM {tables.standbys} WHERE name = %s AND expires > {database.NOW}"
        waiting = database.query(f"{select} AND run <> %s ORDER BY since", name, run)
        standbys = tuple(WaitingStandby(os.fsdecode(host), pid, since / 1e6) for host, pid, since in waiting)
        return LeaseState(generation, holder, standbys, *rest)

    def server_identity(self) -> str | None:
        """Return what `SourceServer.identity` is for the database's server, or None for PostgreSQL."""
        return self._database.server_identity()

    def close(self) -> None:
        """Disconnect, without releasing the lease."""
        self._database.close()

    def _create_tables(self) -> None:
        if not self._has_tables:
            self._tables.create()
            self._has_tables = True

    def _holds(self, generation: int) -> bool:
        select = f"SELECT 1 FROM {self._tables.leases} WHERE name = %s AND generation = %s AND run = %s"
        return bool(self._database.query(select, self.url.name, generation, self.run))
