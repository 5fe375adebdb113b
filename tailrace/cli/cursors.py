"""The command that lists, adds and drops cursors."""

import logging
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from tailrace.actors.runtime.control import ask
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store.database import SqliteStore
from tailrace.cli import text
from tailrace.cli.state import folder_of, status_in
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.messages import Command
from tailrace.protocol.plural import counted
from tailrace.protocol.state.store_metadata import SERVED, owner_of

logger = logging.getLogger(__name__)


def cursors(flags: Mapping[str, Any]) -> None:
    verb, name = flags["verb"], flags["name"]
    if verb and not name:
        raise UsageError(f"name the cursor: tailrace cursors {verb} NAME")
    folder = folder_of(flags)
    if not verb:
        print(text.cursor_table(status_in(folder)["cursors"]))
    elif verb == "add":
        _change(folder, verb, name)
    else:
        before = status_in(folder)
        _change(folder, verb, name)
        _report_drop(before, name)


def _change(folder: StateFolder, verb: str, name: str) -> None:
    server = owner_of(name) if name.startswith(SERVED) else None
    if sockets := folder.running():
        ask(sockets, Command(verb, {"cursor": name, "server": server}), sockets.store)
    else:
        folder.lock()
        with closing(SqliteStore(folder)) as database:
            if (metadata := database.metadata()) is None:
                raise TailraceError(f"{folder.name} holds no stream. Start one with tailrace run.")
            metadata.add(name, server) if verb == "add" else metadata.drop(name)
            database.commit(metadata)


def _report_drop(status: Mapping[str, Any], name: str) -> None:
    """`status` is from just before the drop. Nothing is asked, so that scripts can drop a cursor too."""
    cursor: Mapping[str, Any] = next((each for each in status["cursors"] if each["name"] == name), {})
    if batches := cursor.get("batches_behind"):
        rows = f" ({counted(cursor['rows_behind'], 'row')})" if cursor.get("rows_behind") else ""
        lost = counted(batches, "batch", "batches") + rows
        logger.warning("Dropped %r. It loses the %s that it had not acknowledged, and all later changes.", name, lost)
    else:
        logger.info("Dropped %r. The store keeps no more changes for it.", name)
    if any((actor["name"], actor["role"]) == (name, "sink") for actor in status["actors"]) and cursor.get("attached"):
        logger.warning(
            "It is a destination of the running cluster, which will halt. Take it out of --to, and run again."
        )
    elif cursor.get("attached"):
        logger.warning("A consumer was attached to it, and gets an error that says so.")
