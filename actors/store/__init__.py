"""The store keeps batches, reader state and cursors durably, and serves the batches to sinks and consumers."""

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store.base import StateStore


def open_store(state: str, *, write: bool = False) -> StateStore:
    """Open the store at `state`, the value of `--state`. This is the only place that chooses an implementation."""
    from tailrace.actors.store.sqlite import SqliteStore

    return SqliteStore(StateFolder(state), write=write)
