"""The commands that change a cluster or its state folder."""

import logging
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import msgpack

from tailrace.actors.sinks.sql import replicas_among
from tailrace.actors.store.database import SqliteStore
from tailrace.cli.state import folder_of, status_in
from tailrace.control import Control
from tailrace.protocol.binlog.seek.start_position import SEEK_NOTE, StartPosition
from tailrace.protocol.binlog.transactions.assembler import SKIP_NOTE
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.plural import counted
from tailrace.protocol.state.store_metadata import StoreMetadata

logger = logging.getLogger(__name__)


def stop(flags: Mapping[str, Any]) -> None:
    """Returns when the folder is free for the next run."""
    folder = folder_of(flags)
    if folder.running() is None:
        logger.info("No cluster runs on %s.", folder.name)
    Control(folder.name).stop()


def seek(flags: Mapping[str, Any]) -> None:
    """Only the next run knows the server, so it is the one to find the place."""
    try:
        start = StartPosition.parse(flags["start"])
    except UsageError as error:
        raise UsageError(str(error).replace("--from ", "tailrace seek ")) from None
    folder = folder_of(flags)
    folder.lock()
    with closing(SqliteStore(folder)) as database:
        if (metadata := database.metadata()) is None or metadata.position is None:
            raise TailraceError(f"{folder.name} holds no stream. Start one with tailrace run, and say where by --from.")
        if metadata.origin["source"] == "binlog files":
            raise TailraceError(
                f"the stream in {folder.name} reads binlog files, and only a server's can be moved.\n"
                "Start a new stream with --from and another --state."
            )
        database.note({SEEK_NOTE: str(start).encode()})
        database.commit(metadata)
    logger.info("The stream stood at %s. The next run goes on from %s.", metadata.position, start)
    _warn_of_replicas(metadata)


def skip(flags: Mapping[str, Any]) -> None:
    """The place must be the stream's own, so that an old command cannot give up another transaction."""
    folder = folder_of(flags)
    folder.lock()
    with closing(SqliteStore(folder)) as database:
        metadata = database.metadata()
        if metadata is None or metadata.position is None:
            raise TailraceError(f"{folder.name} holds no stream. Start one with tailrace run.")
        file, offset = metadata.position.file, metadata.position.offset
        if flags["place"] != f"{file}:{offset}":
            raise UsageError(
                f"the stream in {folder.name} stands at {file}:{offset}, not at {flags['place']!r}.\n"
                "Only its next transaction can be skipped. Run it until it halts, and use the command in that message."
            )
        database.note({SKIP_NOTE: msgpack.packb((file, offset))})
        database.commit(metadata)
    logger.info("The next run will pass over the transaction at %s:%d.", file, offset)
    _warn_of_replicas(metadata)


def _warn_of_replicas(metadata: StoreMetadata) -> None:
    if not (replicas := ", ".join(replicas_among(metadata.cursors))):
        return
    if metadata.origin["source"] == "binlog files":
        logger.warning("%s will differ from the source, since binlog files have no tables to copy again.", replicas)
    else:
        logger.warning(
            "To keep %s exact, the next run empties every table in all destinations and copies it again.\n"
            "To go on with wrong rows instead, add stale=accept to the URL of each replica.",
            replicas,
        )


def reset(flags: Mapping[str, Any]) -> None:
    folder = folder_of(flags)
    folder.lock()
    with suppress(TailraceError):
        for cursor in status_in(folder)["cursors"]:
            if cursor["batches_behind"]:
                missed = counted(cursor["batches_behind"], "batch", "batches")
                logger.warning("%r never got its last %s.", cursor["name"], missed)
    folder.clear()
    logger.info("The stream in %s is forgotten. Destinations are left as they are.", folder.name)
