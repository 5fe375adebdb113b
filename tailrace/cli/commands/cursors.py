"""`tailrace cursors` lists, adds and drops cursors."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tailrace.actors.sinks.registry import cursor_capabilities, cursor_of, owner_of
from tailrace.actors.store import admin
from tailrace.actors.store.location import StateLocation
from tailrace.cli import text
from tailrace.cli.commands import Arguments
from tailrace.cli.commands.status import read_status
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.plural import counted

logger = logging.getLogger(__name__)


def cursors(arguments: Arguments) -> None:
    """List, add or drop, whether or not a cluster runs. A drop asks for no confirmation, so that scripts can use it."""
    verb, name = arguments.flags["verb"], arguments.flags["cursor"]
    if verb and not name:
        hint = f"Run: {command(f'cursors {verb} NAME')}"
        raise UsageError("no cursor is named.", code="settings.invalid_arguments", hint=hint)
    location = arguments.require_location()
    if verb and re.match(r"[\w+.-]+://[^/]*@", name):  # It is written as in --to. No cursor's name has a login.
        name = cursor_of(name, location)
    if not verb:
        print(text.cursor_table(read_status(location)["cursors"]))
    elif verb == "add":
        admin.add_cursor(location.state, name, owner_of(name) if cursor_capabilities(name).serves_clients else None)
    else:
        before = read_status(location)
        admin.drop_cursor(location.state, name)
        _report_drop(before, name)


def find_cursor(location: StateLocation, name: str) -> str:
    """Return the cursor with this name, or that of a destination as it is written in `--to`."""
    metadata = admin.read_metadata(location.state)
    listed = sorted(metadata.cursors) if metadata else []
    known = {each for cursor in listed for each in (cursor, owner_of(cursor))}
    if name in known:
        return name
    with suppress(TailraceError):
        if (cursor := cursor_of(name, location)) in known:
            return cursor
    shown = "with that URL" if re.search(r"[@?#]|https?:", name, re.I) else repr(name)  # A URL may hold a secret.
    hint = f"Its cursors are: {', '.join(listed)}" if listed else "It has no cursors yet."
    raise UsageError(f"the stream in {location.name} has no cursor {shown}.", code="cursor.not_found", hint=hint)


def _report_drop(status: Mapping[str, Any], name: str) -> None:
    cursor: Mapping[str, Any] = next((each for each in status["cursors"] if each["name"] == name), {})
    if batches := cursor.get("batches_behind"):
        rows = f" ({counted(cursor['rows_behind'], 'row')})" if cursor.get("rows_behind") else ""
        lost = counted(batches, "batch", "batches") + rows
        logger.warning("Dropped %r. It loses the %s that it had not acknowledged, and all later changes.", name, lost)
    else:
        logger.info("Dropped %r. The store keeps no more changes for it.", name)
    if any((actor["name"], actor["role"]) == (name, "sink") for actor in status["actors"]) and cursor.get("attached"):
        logger.warning("It is a destination of the running cluster, and its sink ends. Remove it from --to.")
    elif cursor.get("attached"):
        logger.warning("A consumer was attached to it. That consumer gets an error.")
