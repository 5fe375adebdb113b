"""Moves a stopped stream to another state folder or state database.

At no moment can both places run the stream, and after an interruption the same call finishes the move:

1. The target commits a whole copy, marked `INCOMING`.
2. The origin is marked `OUTGOING`.
3. The target's mark is removed.
4. The origin's data is deleted, and it is marked `MOVED`.
"""

import os
from collections.abc import Callable, Iterator, Mapping

from tailrace.actors.store import open_store
from tailrace.actors.store.base import StateStore
from tailrace.actors.store.location import LeaseId, StateLocation
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.state.moving import INCOMING, MOVED, OUTGOING, StateMove, renamed_entries, renamed_record
from tailrace.protocol.state.retention import Range
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata
from tailrace.protocol.state_option import shown_state

_READ_BYTES, _READ_BATCHES = 4 << 20, 256


def stream_to_move(origin: StateLocation) -> StoreMetadata:
    """Return the metadata of the stream in `origin`, which may be part of the way through a move."""
    origin.require()
    with open_store(origin.state) as store:
        return _movable(store, origin)


def move_stream(origin: StateLocation, target: StateLocation, rename: Callable[[str], str]) -> dict[str, str]:
    """Move the stream. `rename` gives a cursor's name in the target. Return the names that this call has changed."""
    record = StateMove(INCOMING, os.urandom(8).hex(), shown_state(origin.absolute), shown_state(target.absolute))
    if record.origin == record.target:
        raise UsageError(f"FROM and TO are both {origin.name}.", code="settings.invalid_arguments")
    names: dict[str, str] = {}
    with origin.lock() as lease, open_store(origin.state, write=True, lease=lease) as old:
        metadata = _movable(old, origin)
        with target.lock() as target_lease:
            with open_store(target.state) as store:
                found = store.read_metadata(even_if_moved=True)
            # A target that was lost after step 2 can get the copy again.
            is_lost = not found and metadata.move and metadata.move.target == record.target
            record = metadata.move._replace(phase=INCOMING) if metadata.move else record
            if metadata.move and not is_lost:
                _resume(record, metadata, found, target, target_lease)
            else:
                _require_empty(found, metadata, target)
                names = _new_names(metadata, rename)
                copy = StoreMetadata.unpack(renamed_record(metadata.pack(), names))
                copy.generation, copy.move = max(copy.generation, found.generation if found else 0), record
                target.clear(target_lease)
                with open_store(target.state, write=True, lease=target_lease) as new:
                    _copy(old, new, copy, names)
                    metadata.move = record._replace(phase=OUTGOING)
                    old.commit(metadata)
                    copy.move = None
                    new.commit(copy)
        _empty(old, metadata, record._replace(phase=MOVED))
    return names


def _movable(store: StateStore, origin: StateLocation) -> StoreMetadata:
    if not (metadata := store.read_metadata(even_if_moved=True)) or not metadata.position:
        hint = "Check FROM. A stream that has not begun needs no move: run it with the new --state."
        raise TailraceError(f"{origin.name} holds no stream.", code="state.no_stream", hint=hint)
    if metadata.move and metadata.move.phase != OUTGOING:
        raise metadata.move.refusal()
    return metadata


def _require_empty(found: StoreMetadata | None, metadata: StoreMetadata, target: StateLocation) -> None:
    """What an earlier move has left counts as empty, unless another stream needs it to finish its move."""
    if not found or not found.position:
        return
    if found.move and (found.move.phase == MOVED or found.stream == metadata.stream):
        return
    hint = f"Choose another TO. Or, if nothing needs that stream, delete it: {command('reset', target.name)}"
    raise TailraceError(f"{target.name} already holds a stream.", code="state.not_empty", hint=hint)


def _resume(
    record: StateMove,
    metadata: StoreMetadata,
    found: StoreMetadata | None,
    target: StateLocation,
    lease: LeaseId | None,
) -> None:
    """Do step 3 unless it is done. Any other target is refused, since the first one may be running the stream."""
    if not found or found.stream != metadata.stream:
        raise record.refusal()
    if found.move and found.move.phase == INCOMING and found.move.id == record.id:
        with open_store(target.state, write=True, lease=lease) as store:
            found.move = None
            store.commit(found)
    elif shown_state(target.absolute) != record.target:
        raise record.refusal()


def _new_names(metadata: StoreMetadata, rename: Callable[[str], str]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for cursor in metadata.cursors:
        if (other := owners.setdefault(rename(cursor), cursor)) != cursor:
            hint = f"Drop the one that is not in use, with: {command('cursors drop NAME', 'FROM')}"
            message = f"the cursors {other!r} and {cursor!r} are for the same file."
            raise TailraceError(message, code="cursor.duplicate", hint=hint)
    return {cursor: name for name, cursor in owners.items() if name != cursor}


def _copy(old: StateStore, new: StateStore, metadata: StoreMetadata, names: Mapping[str, str]) -> None:
    new.update_entries(renamed_entries(old.read_entries(), names))
    for stored in _batches(old, metadata.end):
        new.append_batch(stored._replace(audience=tuple(names.get(name, name) for name in stored.audience)))
    new.commit(metadata)


def _batches(store: StateStore, end: int) -> Iterator[StoredBatch]:
    """Yield every batch that the store has. Replays leave gaps in their numbers."""
    spans: list[Range] = []
    for seq, _, _ in store.read_heads(1, end):
        spans.append((spans.pop()[0] if spans and spans[-1][1] == seq - 1 else seq, seq))
    for seq, last in spans:
        while seq <= last:
            heads, payloads = store.read_batches(seq, min(last, seq + _READ_BATCHES - 1), _READ_BYTES)
            yield from map(StoredBatch.of, heads, payloads)
            seq += len(heads)


def _empty(store: StateStore, metadata: StoreMetadata, record: StateMove) -> None:
    store.delete_batches(1, metadata.end)
    store.update_entries(dict.fromkeys(store.read_entries()))
    left = StoreMetadata(metadata.stream, metadata.origin, metadata.position, generation=metadata.generation)
    left.move = record
    store.commit(left)
    store.shrink()
