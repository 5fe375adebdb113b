"""Steering a running cluster from a program. docs/control.md gives the protocol beneath."""

import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

from tailrace.actors.runtime.control import ClusterGoneError, ask, notices
from tailrace.actors.runtime.folders import SocketFolder, StateFolder
from tailrace.actors.store.database import SqliteStore
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.messages import Command, Notice
from tailrace.protocol.snapshot.requests import SERVED_NOTE, SnapshotRequest, served_in
from tailrace.protocol.table_filter import TableFilter

logger = logging.getLogger(__name__)

_LONGEST_WAIT = 1.0
_QUIET_SECONDS = 5.0


class Control:
    """The cluster that runs on a state folder. It is looked up at each call, so this outlasts restarts.

    Any thread may call. A method raises TailraceError if no cluster runs there, or if it refuses.
    """

    def __init__(self, state: str | os.PathLike[str] = ".tailrace") -> None:
        self._folder = StateFolder(state)

    def status(self) -> dict[str, Any]:
        """What `tailrace status --json` prints."""
        return dict(json.loads(json.dumps(self._ask("status"))))

    def watch(self) -> Iterator[Notice]:
        """The latest notices, then each new one, until the cluster ends."""
        return notices(cluster_on(self._folder))

    def scale(self, workers: int) -> None:
        """Returns at once; `status()["workers"]` shows how far it has come."""
        self._ask("scale", workers=workers)

    def pause(self) -> None:
        """Stop reading the source. What was already read is still delivered."""
        self._ask("pause")

    def resume(self) -> None:
        self._ask("resume")

    def stop(self) -> None:
        """Returns when the folder is free for the next run, and so at once if no cluster runs."""
        self._folder.require()
        if sockets := self._folder.running():
            with suppress(ClusterGoneError):
                ask(sockets, Command("stop"))
            while sockets.alive():
                time.sleep(0.02)

    def snapshot(self, table: str, /, *more: str) -> None:
        """Have tables copied again. Returns when the order is durable, which is before the copy ends."""
        order = order_for((table, *more))
        cluster_on(self._folder)
        if not give(order, self._folder):
            raise ClusterGoneError("the cluster ended, and may not have taken the order. Give it again.")

    def _ask(self, name: str, **arguments: object) -> Any:
        return ask(cluster_on(self._folder), Command(name, arguments))


def cluster_on(folder: StateFolder) -> SocketFolder:
    folder.require()
    if (sockets := folder.running()) is None:
        raise TailraceError(f"no cluster runs on {folder.name}. Start one with tailrace run, or name another --state.")
    return sockets


def order_for(tables: Sequence[str]) -> SnapshotRequest:
    return SnapshotRequest.new(",".join(map(_pattern, tables)))


def _pattern(table: str) -> str:
    """A name without a database means that table in any."""
    for pattern in (table, f"!*.{table[1:]}" if table.startswith("!") else f"*.{table}"):
        with suppress(UsageError):
            if pattern.strip():
                return TableFilter(pattern).text
    raise UsageError(f"{table!r} is not a table. Write TABLE or DATABASE.TABLE, as in orders or 'shop.order_*'.")


def give(order: SnapshotRequest, folder: StateFolder) -> bool:
    """False if no cluster runs. The order is repeated until the store has it, since the reader may be replaced."""
    wait, speak_at = 0.05, time.monotonic() + _QUIET_SECONDS
    while sockets := folder.running():
        with suppress(ClusterGoneError):
            ask(sockets, Command("snapshot", {"id": order.id, "patterns": order.patterns}))
        time.sleep(wait)
        wait = min(2 * wait, _LONGEST_WAIT)
        with closing(SqliteStore(folder, write=False)) as database:
            unmatched = served_in(database.notes().get(SERVED_NOTE)).get(order.id)
        if unmatched:
            raise TailraceError(f"no captured table matches {unmatched[0]!r}. Check its spelling, and --tables.")
        if unmatched is not None:
            logger.info("The copy is under way; tailrace status%s shows how far it is.", folder.flag)
            return True
        if time.monotonic() > speak_at:
            speak_at = float("inf")
            logger.info("Waiting for the stream to move; tailrace status%s shows what holds it up.", folder.flag)
    return False
