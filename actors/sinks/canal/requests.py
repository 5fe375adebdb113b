"""Counts clients' requests, in the categories of Canal's own metrics."""

import threading
from collections import Counter

from tailrace.protocol.canal import packets

BUCKETS = (2.5, 10.0, 25.0, 100.0, float("inf"))
"""The upper bounds of the latency histogram, in milliseconds."""

_PACKET_TYPES: dict[type, str] = {
    packets.SubscribeRequest: "SUBSCRIPTION",
    packets.UnsubscribeRequest: "UNSUBSCRIPTION",
    packets.GetRequest: "GET",
    packets.AckRequest: "CLIENTACK",
    packets.RollbackRequest: "CLIENTROLLBACK",
}


class RequestStats:
    """Counters that the threads of all connections share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()

    def count(self, request: object, seconds: float, sent: int, *, empty: bool, error: int | None) -> None:
        """Count one request, with its duration and the bytes sent in reply."""
        milliseconds = seconds * 1000
        bucket = next(bound for bound in BUCKETS if milliseconds <= bound)
        kind = "empty" if empty else f"packetType {_PACKET_TYPES.get(type(request), 'CLIENTAUTHENTICATION')}"
        counts = {kind: 1, f"within {bucket}": 1, "milliseconds": milliseconds, "bytes": sent}
        with self._lock:
            self._counts.update(counts | ({f"errorCode {error}": 1} if error else {}))

    def read(self) -> dict[str, float]:
        """Return a copy of the counters."""
        with self._lock:
            return dict(self._counts)
