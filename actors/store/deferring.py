"""The store's side of `commit-every`: it asks a sink for a commit that cannot wait for the sink's interval."""

from collections.abc import Iterable

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.protocol.state.store_metadata import StoreMetadata


class AwaitedCommits:
    """Tracks, for each cursor in `config.deferring_cursors`, the last batch that someone waits for."""

    def __init__(self, config: PipelineConfig, metadata: StoreMetadata) -> None:
        self._limit, self._metadata = config.store_size, metadata
        self._awaited = dict.fromkeys(config.deferring_cursors, 0)

    def add(self, cursors: Iterable[str]) -> None:
        """Note that someone waits for these cursors to acknowledge every stored batch."""
        self._awaited |= dict.fromkeys(self._awaited.keys() & cursors, self._metadata.end)

    def request_for(self, cursor: str, requested: int, *, is_full: bool) -> int | None:
        """Return the batch that the sink must be asked to commit, if any. `requested` is the one it was last asked for.

        A request is not raised until it is met, or a sink with a backlog would never reach it.
        """
        metadata = self._metadata
        if cursor not in self._awaited or (seq := metadata.cursors[cursor].seq) < requested:
            return None
        # Only the cursor that is furthest behind can make room.
        if seq == metadata.freed and (is_full or metadata.size + metadata.retention.held > self._limit // 2):
            self.add([cursor])
        return self._awaited[cursor] if self._awaited[cursor] > seq else None
