"""When a run opens the store, its config is checked against the saved stream, and its cursors are created."""

import logging
import os
import shlex
import time
from collections.abc import Mapping

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.store.location import locate
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT, StoreMetadata

logger = logging.getLogger(__name__)


def metadata_for(config: PipelineConfig, saved: StoreMetadata | None, *, restarted: bool = False) -> StoreMetadata:
    """Return the metadata that a run starts with. A stream has begun once it has a position.

    `restarted` says that the run has checked its cursors before, so a missing one may have been dropped since then.
    """
    if saved and saved.position:
        metadata = saved
        check_origin(config, saved)
    else:
        # A run that failed before its first position may already have fenced destinations with the stream's id.
        metadata = StoreMetadata(saved.stream if saved else os.urandom(16).hex(), config.origin())
        metadata.generation = saved.generation if saved else 0
    metadata.handlers = config.handlers_digest(metadata.stream)
    _set_retention(config, metadata)
    wanted = [*config.cursors, *config.consumer]
    for name in wanted:
        if not (restarted and metadata.freed):
            require_cursor(config, metadata, name)
    if metadata is not saved:
        # A server opens these cursors only when it starts, and the store may have restarted since then.
        for server, clients in config.client_cursors.items():
            for client in clients:
                metadata.add(client, server)
    if STANDARD_OUTPUT not in wanted:
        metadata.cursors.pop(STANDARD_OUTPUT, None)
    for name in sorted(name for name in metadata.cursors if name not in wanted and not config.server_of(name)):
        logger.warning(
            "The cursor %r is not part of this run. The store keeps its changes, and pauses the stream when it is "
            "full. To discard those changes, run: %s",
            name,
            cursor_command("drop", name),
        )
    return metadata


def check_resumable(config: PipelineConfig, saved: StoreMetadata | None) -> None:
    """Raise what `metadata_for` would, so that a standby fails at its start, and not when it is needed."""
    if saved and saved.position:
        check_origin(config, saved)
        for name in (*config.cursors, *config.consumer):
            require_cursor(config, saved, name)


def _set_retention(config: PipelineConfig, metadata: StoreMetadata) -> None:
    retention = metadata.retention
    if retention.size and not config.retain:
        logger.warning("This run has no --retain, so the store discards the delivered changes that it has retained.")
    retention.seconds, retention.limit = config.retain, config.store_size
    if retention.deleted and not retention.deleted_position and metadata.position:
        # Format 1 did not record where the deleted batches end. That is here at the latest, maybe inside a transaction.
        is_exact = metadata.freed == metadata.end
        retention.deleted_position = metadata.position if is_exact else metadata.position._replace(rows=1)
        retention.deleted_time = time.time_ns() // 1000


def require_cursor(config: PipelineConfig, metadata: StoreMetadata, name: str) -> None:
    """Add a missing cursor, but only while the store still has the stream's first event.

    Two kinds of cursor may start later, at the oldest undelivered batch: a new client of a destination that already has
    the stream, and a table destination, which asks for a snapshot if the stream reads a server.
    """
    if name in metadata.cursors:
        return
    server = config.server_of(name)
    is_client = server and (server in metadata.cursors or metadata.clients_of(server))
    if metadata.freed and not is_client and not (metadata.reads_server and name in config.table_cursors):
        what = "standard output" if name == STANDARD_OUTPUT else repr(name)
        hints = [f"To give it the changes from now on, run: {cursor_command('add', name)}"]
        if metadata.retention.size and name not in config.table_cursors:
            replay = command(f"replay {shlex.quote(name)} --from earliest")
            hints.append(f"To give it the retained changes too, then run: {replay}")
        if metadata.reads_server:
            snapshot = command(f"snapshot '*.*' --for {shlex.quote(name)}")
            hints.append(f"To give it the existing rows too, then run: {snapshot}")
        else:
            hints.append("To give it the files from their start, choose another --state for it.")
        message = f"{what} is new to this stream, whose earlier changes are already delivered and freed."
        raise TailraceError(message, code="cursor.new_to_stream", hint="\n".join(hints))
    metadata.add(name, server)


def cursor_command(verb: str, cursor: str) -> str:
    """Return the `tailrace cursors add` or `drop` command for a hint."""
    separator = "-- " if cursor.startswith("-") and cursor != STANDARD_OUTPUT else ""
    return command(f"cursors {verb} {separator}{shlex.quote(cursor)}")


def check_name(state: str, name: str, metadata: StoreMetadata) -> None:
    """Raise unless `name` is the `--name` that began the stream. Destinations know the stream by it."""
    if name != (began := metadata.origin.get("name", "")):
        had, has = (f"--name {each}" if each else "no --name" for each in (began, name))
        raise UsageError(
            f"the stream in {locate(state).name} began with {had}, and this command has {has}.",
            code="state.origin_conflict",
            hint=f"A stream's name cannot change. Use {had}, or choose another --state for a new stream.",
        )


def origin_difference(config: PipelineConfig, began: Mapping[str, str]) -> str:
    """Return how the run's name, source, `--from` or `--snapshot` conflicts with a stream's origin, if one does."""
    now = config.origin()
    if now.get("name") != (name := began.get("name")):
        return f"began with --name {name}" if name else "began with no --name"
    if now["source"] != began["source"]:
        return f"reads {began['source']}, not {now['source']}"
    if now["from"] and now["from"] != began["from"]:
        had = f"--from {began['from']}" if began["from"] else "no --from"
        return f"began with {had}, so --from {now['from']} cannot apply"
    if now["snapshot"] != began["snapshot"]:
        return f"began with --snapshot {began['snapshot']}, so --snapshot {now['snapshot']} cannot apply"
    return ""


def check_origin(config: PipelineConfig, metadata: StoreMetadata) -> None:
    """Raise if the run conflicts with the settings that began the stream."""
    check_name(config.state, config.name, metadata)
    if not (difference := origin_difference(config, metadata.origin)):
        return
    raise UsageError(
        f"the stream in {locate(config.state).name} {difference}. Its position is {metadata.position}.",
        code="state.origin_conflict",
        hint="To resume it, run the command that began it. To start a new stream, choose another --state. "
        f"Or discard this stream: {command('reset')}",
    )
