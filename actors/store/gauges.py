"""The store's stats: what it has stored, sent and freed, and how far each cursor is behind."""

import time

from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.meter import COUNTS, Counts, Meter, Stopwatch
from tailrace.protocol.batch.format import Summary
from tailrace.protocol.state.audiences import AudienceIndex
from tailrace.protocol.state.lag_index import LagIndex, LagSample
from tailrace.protocol.state.store_metadata import StoreMetadata


class StoreGauges:
    """The store's thread records what happens, and the thread that sends status reports reads the gauges."""

    def __init__(
        self, context: ProcessContext, metadata: StoreMetadata, audiences: AudienceIndex, busy: Stopwatch
    ) -> None:
        gauges, self._names_of = context.gauges, context.config.names_of
        self.full = Stopwatch()
        self._metadata = metadata
        self._audiences = audiences
        self._index = index = LagIndex(metadata.end, time.monotonic())
        self._sent = metadata.freed
        self._counted_from = metadata.end
        self._meter = Meter(
            gauges,
            "store",
            "store",
            events=lambda: index.end.events,
            busy=busy.seconds,
            full=self.full.seconds,
            sent_rows=lambda: index.at(self._sent).rows,
            freed_rows=lambda: index.at(metadata.freed).rows,
            freed_events=lambda: index.at(metadata.freed).events,
            freed_bytes=lambda: index.at(metadata.freed).size,
        )
        gauges[COUNTS + "cursors"] = self._acknowledged
        gauges["behind"] = lambda: {name: self._behind(seq, name) for name, (seq, _) in metadata.cursors.copy().items()}
        gauges["unsent"] = lambda: self._behind(max(self._sent, metadata.freed))

    def stored(self, summary: Summary, size: int) -> None:
        """Count a batch that was stored."""
        self._meter.count(summary.rows, size)
        cursors = (cursor.seq for cursor in self._metadata.cursors.values())
        self._index.add(summary.rows, summary.events, size, time.monotonic(), cursors)

    def replayed(self, batches: int) -> None:
        """Count the batch numbers that replays have taken. Their rows were counted when they were stored."""
        self._index.add(0, 0, 0, time.monotonic(), (cursor.seq for cursor in self._metadata.cursors.values()), batches)

    def sent(self, seq: int) -> None:
        """Record that a client was sent the batches up to `seq`."""
        self._sent = max(self._sent, seq)

    def _acknowledged(self) -> list[Counts]:
        samples = {name: self._index.at(cursor.seq) for name, cursor in self._metadata.cursors.copy().items()}
        return [("cursor", name, {"rows": self._rows(sample, name)}) for name, sample in samples.items()]

    def _rows(self, sample: LagSample, cursor: str | None) -> int:
        """Count the rows up to a sample. With a cursor, leave out those that only other cursors get."""
        return sample.rows - (self._audiences.rows_for_others(sample.seq, self._names_of(cursor)) if cursor else 0)

    def _behind(self, seq: int, cursor: str | None = None) -> dict[str, float | None]:
        sample = self._index.at(seq)
        seconds = 0.0 if sample.time is None else round(time.monotonic() - sample.time, 3)
        names = self._names_of(cursor) if cursor else ()
        is_replaying = any(each.cursor in names and each.last > seq for each in self._metadata.retention.replays)
        is_counted = seq >= self._counted_from and not is_replaying
        rows = self._rows(self._index.end, cursor) - self._rows(sample, cursor) if is_counted else None
        return {"rows_behind": rows, "seconds_behind": seconds}
