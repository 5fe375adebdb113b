"""Operations on a stream's saved state from outside the store's process. `state` is the value of `--state`."""

from tailrace.actors.store import open_store
from tailrace.protocol.state.store_metadata import StoreMetadata


def read_metadata(state: str) -> StoreMetadata | None:
    """Return the metadata of the last commit, if there is one. A cluster may be running."""
    with open_store(state) as store:
        return store.read_metadata()


def read_entries(state: str) -> dict[str, bytes]:
    """Return the stored reader state of the last commit. A cluster may be running."""
    with open_store(state) as store:
        return store.read_entries()
