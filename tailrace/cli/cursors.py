"""The command that lists, adds and drops cursors."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from tailrace.actors.control import ask
from tailrace.actors.store.database import Database
from tailrace.cli import text
from tailrace.cli.state import folder_of, status_in
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.messages import Command


def cursors(flags: Mapping[str, Any]) -> None:
    verb, name = flags["verb"], flags["name"]
    if verb and not name:
        raise UsageError(f"name the cursor: tailrace cursors {verb} NAME")
    folder = folder_of(flags)
    if not verb:
        print(text.cursor_table(status_in(folder)["cursors"]))
    elif sockets := folder.running():
        ask(sockets, Command(verb, {"cursor": name}), sockets.store)
    else:
        folder.lock()
        with closing(Database(folder)) as database:
            if (ledger := database.ledger()) is None:
                raise TailraceError(f"{folder.name} holds no stream. Start one with tailrace run.")
            (ledger.add if verb == "add" else ledger.drop)(name)
            database.commit(ledger)
