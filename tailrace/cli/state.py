"""Reaching a state folder, whether or not a cluster runs on it."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from tailrace.actors.runtime.control import ClusterGoneError, ask
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store.database import SqliteStore
from tailrace.actors.supervisor.last_run import last_run
from tailrace.actors.supervisor.status import status_of
from tailrace.protocol.errors import set_state_folder
from tailrace.protocol.lifecycle import State
from tailrace.protocol.messages import Command, Progress
from tailrace.settings.sources import gather


def folder_of(flags: Mapping[str, Any]) -> StateFolder:
    folder = StateFolder(gather({name: flags[name] for name in ("state", "config")}).get("state", ".tailrace"))
    set_state_folder(folder.name)
    folder.require()
    return folder


def status_in(folder: StateFolder) -> dict[str, Any]:
    if sockets := folder.running():
        with suppress(ClusterGoneError):
            return dict(ask(sockets, Command("status")))
    progress = Progress()
    if folder.has_store():
        with closing(SqliteStore(folder, write=False)) as database:
            if metadata := database.metadata():
                cursors = {name: cursor.seq for name, cursor in metadata.cursors.items()}
                progress = Progress(metadata.position, size=metadata.size, end=metadata.end, cursors=cursors)
    return status_of(State.STOPPED, progress, (), None) | {"last_run": last_run(folder)}
