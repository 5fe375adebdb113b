"""Reads what a state folder knows about the stream that writes to a destination."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.store import admin
from tailrace.actors.store.location import locate
from tailrace.protocol.schema.context import Name
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.state.store_metadata import StoreMetadata
from tailrace.protocol.table_filter import TableFilter


class PendingSnapshots(NamedTuple):
    """The snapshots that a stream has not finished, as of its batch `end`."""

    tables: Mapping[Name, Sequence[int]]
    """For each table, the numbers of its current snapshot and of those that follow. It is 0 until one begins."""
    requests: frozenset[str]
    """The ids of the requests whose tables are not yet queued."""
    end: int


class DestinationStream(NamedTuple):
    """The stream in the settings' state folder, which has written the destination's checkpoint."""

    config: PipelineConfig
    metadata: StoreMetadata
    patterns: str | None
    """Its latest `--tables`, if it has saved them."""

    @classmethod
    def find(cls, config: PipelineConfig, checkpoint: Checkpoint | None) -> Self | None:
        """Return the stream, or None if the state folder does not exist or holds another."""
        if not (checkpoint and locate(config.state).exists() and (found := admin.read_stream(config.state))):
            return None
        metadata, patterns = found[0], found[1].reader_state.snapshot.patterns
        return (
            cls(config, metadata, patterns[-1] if patterns else None) if metadata.stream == checkpoint.stream else None
        )

    @property
    def has_same_handlers(self) -> bool | None:
        """Whether its latest run had the settings' handlers, or None if the state folder does not say."""
        saved = self.metadata.handlers
        return None if saved is None else saved == self.config.handlers_digest(self.metadata.stream)

    def captures(self, table: Name) -> bool:
        """Return False if the stream is known to leave this source table out."""
        return self.patterns is None or TableFilter(self.patterns, ignore_case=True).captures(*table)

    def is_running(self) -> bool:
        """Return whether its cluster runs."""
        return locate(self.config.state).is_running()

    def pending_snapshots(self) -> PendingSnapshots:
        """Read the snapshot queue and the waiting requests."""
        if not (found := admin.read_stream(self.config.state)):
            return PendingSnapshots({}, frozenset(), 0)
        snapshot = found[1].reader_state.snapshot
        tables = {
            (current.db, current.table): [each.number for each in (current, *snapshot.waiting.get(name, ()))]
            for name, current in snapshot.tables.items()
        }
        return PendingSnapshots(tables, frozenset(snapshot.requests), found[0].end)
