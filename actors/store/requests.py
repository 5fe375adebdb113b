"""The store saves snapshot requests in the reader state, where they stay until the reader has served them."""

from collections.abc import Mapping
from typing import TypeVar

from tailrace.actors.store.base import StateStore
from tailrace.protocol.state.reader_state import ReaderState, SnapshotRequest, SnapshotState, StateChanges

_Value = TypeVar("_Value")


class SavedRequests:
    """Follows the snapshot section of the store's reader state."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._state = ReaderState(_snapshot_section(store.read_entries()))
        self._waiting: list[SnapshotRequest] | None = None

    @property
    def waiting(self) -> list[SnapshotRequest]:
        """The requests that are saved, and that the reader has not yet deleted."""
        if self._waiting is None:
            self._waiting = list(self._state.snapshot.requests.values())
        return self._waiting

    def save(self, request: SnapshotRequest) -> bool:
        """Add a request to the store's transaction. Return False if it is a repeat."""
        snapshot = self._state.snapshot
        if request.id in snapshot.requests or request.id in snapshot.served_requests:
            return False
        snapshot.requests[request.id] = request
        self._store.update_entries(self._state.take_changes())
        self._waiting = None
        return True

    def follow(self, changes: StateChanges) -> None:
        """Apply the changes that came with a batch."""
        if section := _snapshot_section(changes):
            self._state.apply(section)
            self._state.take_changes()
            self._waiting = None


def _snapshot_section(entries: Mapping[str, _Value]) -> dict[str, _Value]:
    return {key: value for key, value in entries.items() if key.startswith(SnapshotState.PREFIX)}
