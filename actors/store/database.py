"""TRANSITIONAL: use `open_store` and `admin`."""

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store import sqlite


class SqliteStore(sqlite.SqliteStore):
    def __init__(self, folder: StateFolder, *, write: bool = True) -> None:
        super().__init__(folder, write=write)

    metadata = sqlite.SqliteStore.read_metadata
    notes = sqlite.SqliteStore.read_entries
    note = sqlite.SqliteStore.update_entries
