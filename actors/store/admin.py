"""Operations on a stream's saved state from outside the store's process. `state` is the value of `--state`.

Reads take no lock, and are safe while a cluster runs. A change is atomic, and durable when its function returns.
It raises `state.locked` while a cluster runs, unless its docstring says that it goes through the cluster.
"""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.runtime.control import ClusterGoneError, ask
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.store import open_store
from tailrace.actors.store.base import StateStore
from tailrace.actors.store.location import locate
from tailrace.actors.store.replay import ReplayRequest, add_replay, plan_replay
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.messages import Command
from tailrace.protocol.schema.context import Name
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState, SnapshotRequest
from tailrace.protocol.state.store_metadata import StoreMetadata
from tailrace.protocol.state_option import is_state_url, shown_state
from tailrace.protocol.table_filter import TableFilter

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 5.0
"""A wait that takes longer than this is explained in the log."""
_ATTEMPTS = 3


def read_metadata(state: str) -> StoreMetadata | None:
    """Return the metadata of the last commit, if there is one."""
    with open_store(state) as store:
        return store.read_metadata()


def read_reader_state(state: str) -> ReaderState:
    """Return the reader state of the last commit. It is empty if there is none."""
    with open_store(state) as store:
        return ReaderState(store.read_entries())


def read_stream(state: str) -> tuple[StoreMetadata, ReaderCheckpoint] | None:
    """Return the metadata and the reader's checkpoint from the same commit, or None if no stream has begun."""
    with open_store(state) as store:
        if not (metadata := store.read_metadata()) or not metadata.position:
            return None
        return metadata, ReaderCheckpoint(metadata.position, ReaderState(store.read_entries()))


def seek(state: str, start: str) -> StoreMetadata:
    """Make the next run start at `start`, which that run looks up on the server. Return the stream's metadata."""
    with _edit_stream(state) as (metadata, reader_state):
        _require_server(state, metadata, "seek", "Start a new stream with --from and another --state.")
        reader_state.binlog.seek = start
    return metadata


def skip(state: str, position: str) -> StoreMetadata:
    """Make the next run skip one transaction, and return the stream's metadata.

    `position` must be the stream's own FILE:POS, so that an old command cannot skip a different transaction.
    """
    with _edit_stream(state) as (metadata, reader_state):
        assert metadata.position
        file, offset = metadata.position[:2]
        if position != f"{file}:{offset}":
            message = f"the stream in {locate(state).name} is at {file}:{offset}, not at {position!r}."
            hint = "Only its next transaction can be skipped. Run until it halts, and use the command in that error."
            raise UsageError(message, code="state.wrong_position", hint=hint)
        reader_state.binlog.skip = file, offset
    return metadata


def add_cursor(state: str, name: str, server: str | None) -> None:
    """Add a cursor as `StoreMetadata.add` does. This goes through the cluster if one runs."""
    if not _ask_store(state, Command("add", {"cursor": name, "server": server})):
        with _edit_stream(state, cursors_only=True) as (metadata, _):
            metadata.add(name, server)


def drop_cursor(state: str, name: str) -> None:
    """Drop a cursor, and free the batches that only it needed. This goes through the cluster if one runs."""
    if not _ask_store(state, Command("drop", {"cursor": name})):
        with _edit_stream(state, cursors_only=True) as (metadata, _):
            metadata.drop(name)


def reset(state: str) -> dict[str, int]:
    """Delete the stream, even a damaged one. Return how many batches each cursor had left, if it had any."""
    (location := locate(state)).require()
    with location.lock() as lease:
        missed = {}
        with suppress(TailraceError):
            if metadata := read_metadata(state):
                missed = {name: left for name, (seq, _) in metadata.cursors.items() if (left := metadata.end - seq)}
        location.clear(lease)
    return missed


def snapshot_request(tables: Sequence[str], audience: Sequence[str] = ()) -> SnapshotRequest:
    """Return a new request for these tables or patterns. A name without a database matches in every database."""
    return SnapshotRequest.new(",".join(map(_pattern, tables)), audience=tuple(audience))


def send_snapshot_request(state: str, request: SnapshotRequest) -> bool:
    """Send a request through the running cluster, and wait until it is served, or saved in a full store.

    Return False if no cluster runs.
    """
    arguments: dict[str, object] = {"id": request.id, "patterns": request.patterns}
    if request.audience:
        arguments["audience"] = request.audience
    location, backoff, explain_at = locate(state), Backoff(0.05, 1.0), time.monotonic() + _QUIET_SECONDS
    # The request is repeated, because the store may be restarted before it has saved it.
    while sockets := location.find_cluster():
        is_full = False
        with suppress(ClusterGoneError):
            ask(sockets, Command("snapshot", arguments))
            is_full = _ask_until_answered(sockets, Command("snapshot", request._asdict()))["full"]
        time.sleep(backoff.next_delay())
        unmatched = read_reader_state(state).snapshot.served_requests.get(request.id)
        if unmatched:
            raise _no_such_table(unmatched[0])
        if unmatched is not None:
            logger.info("The snapshot has started. To see its progress: %s", command("status", state))
            return True
        if time.monotonic() > explain_at and is_full:
            known = known_tables(read_reader_state(state))
            for pattern in TableFilter(request.patterns, ignore_case=True).unmatched(known):
                logger.warning("No table that the stream has read so far matches %r.", pattern)
            logger.info("The request is saved. The store is full, and the snapshot starts when it has room.")
            return True
        if time.monotonic() > explain_at:
            explain_at = math.inf
            logger.info("Waiting for the stream to advance. To see what blocks it: %s", command("status", state))
    return False


def save_snapshot_request(state: str, request: SnapshotRequest) -> None:
    """Save a request for the next run. Each of its patterns must match a table in the saved schema."""
    with _edit_stream(state) as (metadata, reader_state):
        _require_server(state, metadata, "snapshot tables")
        if unmatched := TableFilter(request.patterns, ignore_case=True).unmatched(known_tables(reader_state)):
            raise _no_such_table(unmatched[0])
        reader_state.snapshot.requests[request.id] = request


def submit_snapshot_request(state: str, request: SnapshotRequest) -> bool:
    """Make a request durable, without a check of its tables. Return whether a running cluster took it."""
    if _submit(state, Command("snapshot", request._asdict())):
        return True
    with _edit_stream(state) as (metadata, reader_state):
        _require_server(state, metadata, "snapshot tables")
        reader_state.snapshot.requests[request.id] = request
    return False


def request_commit(state: str, cursor: str) -> bool:
    """Ask a destination with `commit-every` to commit what the store has for it. Return False if no cluster runs."""
    return _submit(state, Command("commit", {"cursor": cursor}))


def resnapshot(state: str) -> None:
    """Make the next run start at the server's current position, and truncate and snapshot every table."""
    with _edit_stream(state) as (metadata, reader_state):
        _require_server(state, metadata, "snapshot tables")
        request = SnapshotRequest.new("", tuple(known_tables(reader_state)))
        reader_state.binlog.seek = "now"
        reader_state.snapshot.requests[request.id] = request


def find_span(state: str, cursor: str, start: StartPosition, until: StartPosition | None) -> tuple[ReplayRequest, int]:
    """Return the request to replay a span to a cursor, and the span's number of changes. This only reads."""
    with open_store(state) as store:
        if not (metadata := store.read_metadata()) or not metadata.position:
            raise _no_stream(state)
        try:
            return plan_replay(store, metadata, cursor, start, until)
        except TailraceError as error:
            if error.code != "state.damaged":
                raise
            hint = "The stream can go on if that batch was already delivered. To send the tables as they are now, run: "
            hint += command("snapshot TABLE... --for CURSOR", state)
            raise TailraceError(error.message, code=error.code, hint=hint) from None


def submit_replay(state: str, request: ReplayRequest) -> bool:
    """Make a replay durable. This goes through the cluster if one runs, and returns whether it did."""
    if _submit(state, Command("replay", request._asdict())):
        return True
    with _locked_store(state) as store:
        if not (metadata := store.read_metadata()):
            raise _no_stream(state)
        add_replay(store, metadata, request)
        metadata.begin_replays()
        store.commit(metadata)
    return False


@contextmanager
def _locked_store(state: str) -> Iterator[StateStore]:
    (location := locate(state)).require()
    with location.lock() as lease, open_store(state, write=True, lease=lease) as store:
        yield store


@contextmanager
def _edit_stream(state: str, *, cursors_only: bool = False) -> Iterator[tuple[StoreMetadata, ReaderState]]:
    """Lock a stopped stream, and commit what the block changes unless it raises.

    With `cursors_only`, the stream needs no position yet, and its reader state is not read, so it may be damaged.
    """
    with _locked_store(state) as store:
        if (metadata := store.read_metadata()) is None or not (metadata.position or cursors_only):
            raise _no_stream(state)
        reader_state = ReaderState({} if cursors_only else store.read_entries())
        yield metadata, reader_state
        store.update_entries(reader_state.take_changes())
        store.commit(metadata)


def _ask_store(state: str, request: Command) -> bool:
    if sockets := locate(state).find_cluster():
        ask(sockets, request, sockets.store)
    return sockets is not None


def _submit(state: str, request: Command) -> bool:
    """Send an idempotent command to the store. Return False if no cluster runs, or if it ends before it answers."""
    with suppress(ClusterGoneError):
        if sockets := locate(state).find_cluster():
            _ask_until_answered(sockets, request)
            return True
    return False


def _ask_until_answered(sockets: SocketFolder, request: Command) -> Any:
    """Send an idempotent command to the store. It is repeated, because a store that restarts loses what was queued."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return ask(sockets, request, sockets.store)
        except TailraceError as error:
            if error.code != "cluster.no_answer":
                raise
    return ask(sockets, request, sockets.store)


def _no_stream(state: str) -> TailraceError:
    hint = f"Start one with {command('run SOURCE', state)}. To choose where it starts, add --from."
    return TailraceError(f"{locate(state).name} holds no stream.", code="state.no_stream", hint=hint)


def _require_server(state: str, metadata: StoreMetadata, action: str, hint: str = "") -> None:
    if not metadata.reads_server:
        message = f"cannot {action}, because the stream in {locate(state).name} reads binlog files and not a server."
        raise TailraceError(message, code="state.no_server", hint=hint)


def known_tables(reader_state: ReaderState) -> list[Name]:
    """Return the tables that the saved schema lists."""
    from tailrace.protocol.schema.catalog import Catalog
    from tailrace.protocol.schema.dialect import Dialect

    return Catalog(Dialect.of("8.0.0", 0), reader_state).names()  # Names do not depend on the dialect.


def _pattern(table: str) -> str:
    for pattern in (table, f"!*.{table[1:]}" if table.startswith("!") else f"*.{table}"):
        with suppress(UsageError):
            if pattern.strip() and not is_state_url(table):
                return TableFilter(pattern).text
    hint = "Write TABLE or DATABASE.TABLE, as in orders or 'shop.order_*'."
    message = f"{shown_state(table)!r} is not a table name or pattern."
    raise UsageError(message, code="settings.invalid_table_pattern", hint=hint)


def _no_such_table(pattern: str) -> TailraceError:
    hint = "Check its spelling, and the stream's --tables."
    return TailraceError(f"no captured table matches {pattern!r}.", code="snapshot.unknown_table", hint=hint)
