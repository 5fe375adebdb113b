"""The store keeps batches, reader state and cursors durably, and serves the batches to sinks and consumers."""

import importlib

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store.base import StateStore
from tailrace.protocol.state_option import is_state_url


def load_driver(state: str) -> None:
    """Import what `open_store` needs for a state database, so that a takeover does not wait for that."""
    if is_state_url(state):
        from tailrace.actors.store.shared.database import database_for
        from tailrace.actors.store.shared.url import StateUrl

        importlib.import_module("tailrace.actors.store.shared.store")
        database_for(StateUrl.parse(state), timeout=0)  # It connects only when it is used.


def open_store(state: str, *, write: bool = False, lease: tuple[int, str] | None = None) -> StateStore:
    """Open the store at `state`, the value of `--state`. This is the only place that chooses an implementation.

    The writer of a state database needs the `lease` that its run holds.
    """
    if is_state_url(state):
        from tailrace.actors.store.shared.store import SharedStore
        from tailrace.actors.store.shared.url import StateUrl

        assert lease or not write
        return SharedStore(StateUrl.parse(state), lease if write else None)
    from tailrace.actors.store.sqlite import SqliteStore

    return SqliteStore(StateFolder(state), write=write)
