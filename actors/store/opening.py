"""Fitting a run's plan to the stream that a state folder already holds."""

import logging
import os
import shlex

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.canal import declared_cursors
from tailrace.actors.sinks.registry import cursor_of
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.state.store_metadata import SERVED, STANDARD_OUTPUT, StoreMetadata, owner_of

logger = logging.getLogger(__name__)


def ledger_for(config: PipelineConfig, saved: StoreMetadata | None) -> StoreMetadata:
    """A stream has begun once it has a position; a run that failed before that leaves only the stream's id."""
    folder = StateFolder(config.state)
    if saved and saved.position:
        metadata = saved
        check_origin(config, saved, folder)
    else:
        # The run that failed may already have claimed its destinations under the stream's id.
        metadata = StoreMetadata(saved.stream if saved else os.urandom(16).hex(), config.origin())
    wanted = [*(cursor_of(destination, folder) for destination in config.to), *config.consumer]
    for name in wanted:
        require_cursor(metadata, name, folder)
    if metadata is not saved:
        # A server asks for these only as it starts, and it may have outlived the store that it asked.
        for destination, name in zip(config.to, wanted, strict=False):
            for client in declared_cursors(destination) if name.startswith(SERVED) else ():
                metadata.add(client)
    if STANDARD_OUTPUT not in wanted:
        metadata.cursors.pop(STANDARD_OUTPUT, None)
    for name in sorted(name for name in metadata.cursors if owner_of(name) not in wanted):
        logger.warning(
            "the cursor %r is not part of this run; the store keeps its changes, and stops the stream once full. "
            "To let it go, run: %s",
            name,
            _command("drop", name, folder),
        )
    return metadata


def require_cursor(metadata: StoreMetadata, name: str, folder: StateFolder) -> None:
    """A cursor is made without being asked for only while it can still have the stream from its first event.

    A client of a destination that has the stream starts at the oldest batch still stored.
    """
    if name in metadata.cursors:
        return
    owner = owner_of(name)
    if metadata.freed and owner not in metadata.cursors and not metadata.clients_of(owner):
        what = "standard output" if name == STANDARD_OUTPUT else repr(name)
        raise TailraceError(
            f"{what} is new to this stream, whose earlier changes are already delivered and freed.\n"
            f"To give it the changes from now on, run: {_command('add', name, folder)}\n"
            f"To start a new stream for it, choose another --state, or run: tailrace reset{folder.flag}"
        )
    metadata.add(name)


def _command(verb: str, cursor: str, folder: StateFolder) -> str:
    guard = "-- " if cursor.startswith("-") and cursor != STANDARD_OUTPUT else ""
    return f"tailrace cursors {verb}{folder.flag} {guard}{shlex.quote(cursor)}"


def check_origin(config: PipelineConfig, metadata: StoreMetadata, folder: StateFolder) -> None:
    began, now = metadata.origin, config.origin()
    if now["source"] != began["source"]:
        difference = f"reads {began['source']}, not {now['source']}"
    elif now["from"] and now["from"] != began["from"]:
        had = f"--from {began['from']}" if began["from"] else "no --from"
        difference = f"began with {had}, so --from {now['from']} cannot apply"
    elif now["snapshot"] != began["snapshot"]:
        difference = f"began with --snapshot {began['snapshot']}, so --snapshot {now['snapshot']} cannot apply"
    else:
        return
    raise UsageError(
        f"the stream in {folder.name} {difference}. It stands at {metadata.position}.\n"
        "To resume it, run the command that began it. To start a new stream, choose another folder with --state, "
        f"or forget this one: tailrace reset{folder.flag}"
    )
