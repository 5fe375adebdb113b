"""Reaching a state folder, whether or not a cluster runs on it."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from tailrace.actors.control import ClusterGoneError, ask
from tailrace.actors.folders import StateFolder
from tailrace.actors.store.database import Database
from tailrace.actors.supervisor.last_run import last_run
from tailrace.actors.supervisor.status import status_of
from tailrace.protocol.lifecycle import State
from tailrace.protocol.messages import Command, Progress
from tailrace.settings.sources import gather


def folder_of(flags: Mapping[str, Any]) -> StateFolder:
    folder = StateFolder(gather({name: flags[name] for name in ("state", "config")}).get("state", ".tailrace"))
    folder.require()
    return folder


def status_in(folder: StateFolder) -> dict[str, Any]:
    if sockets := folder.running():
        with suppress(ClusterGoneError):
            return dict(ask(sockets, Command("status")))
    progress = Progress()
    if folder.has_store():
        with closing(Database(folder, write=False)) as database:
            if ledger := database.ledger():
                cursors = {name: cursor.seq for name, cursor in ledger.cursors.items()}
                progress = Progress(ledger.position, size=ledger.size, end=ledger.end, cursors=cursors)
    return status_of(State.STOPPED, progress, (), None) | {"last_run": last_run(folder)}
