"""A state database as the place that `--state` names. Each call has its own connection, so any thread may make it."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tailrace.actors.runtime.control import ClusterGoneError, ask
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.store.location import LeaseId, StateLocation
from tailrace.actors.store.shared.keeper import renewal_interval
from tailrace.actors.store.shared.lease import Lease, LeaseHolder, LeaseState
from tailrace.actors.store.shared.publication import publication_of, published_status, roles_of
from tailrace.actors.store.shared.store import clear_store
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.messages import Command

_POLL_INTERVAL = 0.1


class DatabaseLocation(StateLocation):
    """A stream in a state database. Any machine can reach it."""

    def __init__(self, state: str) -> None:
        self.url = StateUrl.parse(state)
        self.state, self.name, self.absolute = state, str(self.url), state

    def _read(self) -> LeaseState:
        with closing(Lease(self.url)) as lease:
            return lease.read()

    def exists(self) -> bool:
        return self._read().generation > 0

    def require(self) -> None:
        if not self.exists():
            hint = "Check the URL, and give the run's --name if it has one. Or start a run first."
            message = f"there is no stream named {self.url.name!r} in {self.name}."
            raise TailraceError(message, code="state.not_found", hint=hint)

    def has_store(self) -> bool:
        """A holder may open the store and write to a destination at any moment, so a lease counts as a store."""
        found = self._read()
        return found.stream is not None or found.holder is not None

    def stream(self) -> str | None:
        return self._read().stream

    @contextmanager
    def lock(self) -> Iterator[LeaseId]:
        with closing(Lease(self.url)) as lease:
            while not (acquired := lease.try_acquire()):
                if holder := _settled(lease).holder:
                    raise self._locked(holder)
            is_done = threading.Event()
            renewer = threading.Thread(target=_renew, args=(lease, is_done), daemon=True)
            renewer.start()
            try:
                yield acquired
            finally:
                is_done.set()
                renewer.join()
                with suppress(TailraceError):  # The lease then expires by itself.
                    lease.release(None)

    def _locked(self, holder: LeaseHolder) -> TailraceError:
        message = f"the stream in {self.name} is in use by process {holder.pid} on {holder.host}."
        hint = f"Stop its standbys first, and then that run. To list them: {command('status', self.state)}"
        return TailraceError(message, code="state.locked", hint=hint)

    def clear(self, lease: LeaseId | None) -> None:
        assert lease
        clear_store(self.url, lease)

    def read_last_run(self) -> bytes | None:
        with suppress(TailraceError):
            return self._read().last_run
        return None

    def find_cluster(self) -> SocketFolder | None:
        with closing(Lease(self.url)) as lease:
            if sockets := self._local_sockets(lease.read()):
                return sockets
            found = _settled(lease)
        if (sockets := self._local_sockets(found)) or not (found.holder and found.holder.folder):
            return sockets
        raise TailraceError(
            f"the stream in {self.name} runs in process {found.holder.pid} on {found.holder.host}, whose sockets "
            "cannot be reached from here.",
            code="cluster.elsewhere",
            hint="Run this command on that machine, in the run's container and as its user. To stop that run without "
            "its sockets, send it SIGTERM.",
        )

    def _local_sockets(self, state: LeaseState) -> SocketFolder | None:
        """The name of a socket folder is random, so one that answers on this machine is the holder's."""
        if not (holder := state.holder) or holder.expired or not holder.folder:
            return None
        # The second path leads into another mount namespace, as of systemd's PrivateTmp.
        for path in (holder.folder, f"/proc/{holder.pid}/root{holder.folder}"):
            with suppress(TailraceError):  # The sockets belong to another user.
                if (sockets := SocketFolder(path, partial(self._is_held_by, state.generation))).accepts():
                    return sockets
        return None

    def _is_held_by(self, generation: int) -> bool:
        with suppress(TailraceError):
            found = self._read()
            return found.generation == generation and found.holder is not None and not found.holder.expired
        return False

    def running_status(self) -> dict[str, Any] | None:
        found = self._read()
        status = published_status(found)
        if sockets := self._local_sockets(found):
            with suppress(ClusterGoneError):
                status = dict(ask(SocketFolder(sockets.path), Command("status")))
        return status and status | {"role": "holder"} | roles_of(found)

    def is_running(self) -> bool:
        return published_status(self._read()) is not None

    def roles(self) -> dict[str, Any]:
        return roles_of(self._read())

    def path_in_cursor(self, path: str) -> Path:
        """The path is absolute, because the runs have no folder in common."""
        return Path(os.path.abspath(path))


def _settled(lease: Lease) -> LeaseState:
    """Wait until the holder renews the lease, or loses it. The result names a holder only if that one is alive."""
    first = found = lease.read()
    while found.holder and not found.holder.expired:
        if found.status and found.status != first.status:
            return found
        time.sleep(_POLL_INTERVAL)
        found = lease.read()
    return found._replace(holder=None)


def _renew(lease: Lease, is_done: threading.Event) -> None:
    """If the lease is lost all the same, the store refuses the command's commit."""
    while not is_done.wait(renewal_interval(lease.url)):
        with suppress(TailraceError):
            lease.renew(publication_of(None), "")
