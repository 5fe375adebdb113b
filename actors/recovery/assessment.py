"""Reads the saved state and the destinations' checkpoints, and decides whether the state must be rebuilt."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Destination, UnavailableError
from tailrace.actors.sinks.registry import sink_for
from tailrace.actors.store import open_store
from tailrace.actors.store.recovery import RecoveryTracker
from tailrace.actors.store.replay import read_for_cursor
from tailrace.actors.store.requests import SavedRequests
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.checkpoint import Checkpoint, ResumeState
from tailrace.protocol.state.reader_state import ReaderState
from tailrace.protocol.state.recovery import RecoveryRecord, UnfinishedSnapshots
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata

_MISMATCHES = ("destination.ahead", "destination.behind", "destination.foreign", "destination.fenced", "state.damaged")
_READ_BYTES = 16 << 20


class SavedState(NamedTuple):
    """What a state that is stale, but not lost, still knows."""

    metadata: StoreMetadata
    reader_state: ReaderState
    pending: Mapping[str, UnfinishedSnapshots]
    """The snapshots that each cursor is to get after its last acknowledgement."""


class Assessment(NamedTuple):
    """All that a stream can be rebuilt from."""

    saved: SavedState | None
    checkpoints: Mapping[str, Checkpoint]
    """The checkpoints of the destinations that have one, by cursor."""
    problem: str
    """Why the saved state cannot be used. It is empty if it can."""


def assess(config: PipelineConfig) -> Assessment:
    """Compare the state with each destination. Raise if one cannot be reached, or if no recovery could use it."""
    saved = _read_saved(config)
    checkpoints: dict[str, Checkpoint] = {}
    problem = "" if saved else "it is missing or damaged"
    if saved and saved.reader_state.binlog.recovery_targets:
        problem = "an earlier recovery is not complete"
    destinations = dict(zip(config.cursors, config.to, strict=True))
    for cursor, destination in destinations.items():
        with _reading(destination, config) as sink:
            if (found := sink.read_checkpoint()) and found.stream:
                checkpoints[cursor] = found
            if saved and not problem and not _matches(config, saved.metadata, sink, cursor, found):
                problem = f"it does not match {cursor}"
    for cursor, destination in destinations.items() if problem else ():
        if cursor not in checkpoints and cursor not in config.table_cursors:
            with _reading(destination, config) as sink:
                _require_unused(sink, cursor)
    return Assessment(saved, checkpoints, problem)


@contextmanager
def _reading(destination: str, config: PipelineConfig) -> Iterator[Destination]:
    with closing(sink_for(destination, config)) as sink:
        try:
            yield sink
        except UnavailableError as error:
            hint = "--recover reads every destination in --to. Run it again when they are all up."
            raise error.with_context(hint=hint) from None


def _require_unused(sink: Destination, cursor: str) -> None:
    """Raise now if the rebuilt stream would refuse a destination that has no checkpoint."""
    try:
        sink.probe(ResumeState(os.urandom(16).hex(), 0, None))
    except TailraceError as error:
        if error.code != "destination.foreign":
            raise
        raise TailraceError(
            f"{cursor} holds data, but no checkpoint that describes it. Nothing is changed.",
            code="recovery.no_checkpoint",
            hint="If it is a file that was copied, also copy the hidden file .NAME.checkpoint beside it.\n"
            "Otherwise move its data away, so that it starts as a new destination. Or leave it out of --to.",
        ) from None


def _read_saved(config: PipelineConfig) -> SavedState | None:
    try:
        with open_store(config.state) as store:
            if not (metadata := store.read_metadata()) or not metadata.position:
                return None
            tracker = RecoveryTracker(store, metadata, SavedRequests(store), config)
            pending = {name: tracker.pending(name, cursor.seq) for name, cursor in metadata.cursors.items()}
            seq = metadata.freed + 1
            while seq <= metadata.end:  # A damaged batch that a cursor needs would halt the run.
                seq += len(read_for_cursor(store, metadata, list(metadata.cursors), seq, metadata.end, _READ_BYTES)[0])
            return SavedState(metadata, ReaderState(store.read_entries()), pending)
    except TailraceError as error:
        if error.code != "state.damaged":
            raise
        return None


def _matches(
    config: PipelineConfig, metadata: StoreMetadata, sink: Destination, cursor: str, found: Checkpoint | None
) -> bool:
    """Return whether the destination could resume from this state, with the changes that it has."""
    state = metadata.resume_state(cursor)
    if state.adopts(found):
        return True
    if found and found.digest is not None:
        if found.stream != state.stream or found.last > state.end or cursor not in metadata.cursors:
            return False
        if found.last > state.seq:
            with open_store(config.state) as store:
                (head,), (payload,) = read_for_cursor(
                    store, metadata, config.names_of(cursor), found.last, found.last, 0
                )
            # Batches without events, such as those of another cursor's snapshot, all have the same digest.
            stored, record = StoredBatch.of(head, payload), RecoveryRecord.decode(found.recovery)
            is_elsewhere = record and record.point.seq == stored.seq and record.point.position != stored.position
            if is_elsewhere or sink.digest_of(stored) != found.digest:
                return False
    try:
        sink.probe(state)
    except TailraceError as error:
        if error.code not in _MISMATCHES:
            raise
        return False
    return True
