"""The store's figures: what it has taken, sent and freed, and how far behind each cursor is."""

import time

from tailrace.actors.runtime.meter import COUNTS, Counts, Gauges, Meter, Stopwatch
from tailrace.protocol.batch.format import Summary
from tailrace.protocol.state.lag_index import LagIndex
from tailrace.protocol.state.store_metadata import StoreMetadata


class StoreGauges:
    """The store's thread tells it what happens, and the pulse's thread reads."""

    def __init__(self, gauges: Gauges, metadata: StoreMetadata, busy: Stopwatch) -> None:
        self.full = Stopwatch()
        self._metadata = metadata
        self._trail = trail = LagIndex(metadata.end, time.monotonic())
        self._sent = metadata.freed
        self._counted_from = metadata.end
        self._meter = Meter(
            gauges,
            "store",
            "store",
            events=lambda: trail.end.events,
            busy=busy.seconds,
            full=self.full.seconds,
            sent_rows=lambda: trail.at(self._sent).rows,
            freed_rows=lambda: trail.at(metadata.freed).rows,
            freed_events=lambda: trail.at(metadata.freed).events,
            freed_bytes=lambda: trail.at(metadata.freed).size,
        )
        gauges[COUNTS + "cursors"] = self._acknowledged
        gauges["behind"] = lambda: {name: self._behind(cursor.seq) for name, cursor in metadata.cursors.copy().items()}
        gauges["unsent"] = lambda: self._behind(max(self._sent, metadata.freed))

    def stored(self, summary: Summary, size: int) -> None:
        self._meter.count(summary.rows, size)
        cursors = (cursor.seq for cursor in self._metadata.cursors.values())
        self._trail.add(summary.rows, summary.events, size, time.monotonic(), cursors)

    def sent(self, seq: int) -> None:
        self._sent = max(self._sent, seq)

    def _acknowledged(self) -> list[Counts]:
        marks = {name: self._trail.at(cursor.seq) for name, cursor in self._metadata.cursors.copy().items()}
        return [("cursor", name, {"rows": mark.rows}) for name, mark in marks.items()]

    def _behind(self, seq: int) -> dict[str, float | None]:
        mark = self._trail.at(seq)
        seconds = 0.0 if mark.time is None else round(time.monotonic() - mark.time, 3)
        rows = self._trail.end.rows - mark.rows if seq >= self._counted_from else None
        return {"rows_behind": rows, "seconds_behind": seconds}
