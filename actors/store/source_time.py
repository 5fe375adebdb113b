"""Tracks the time up to which the store has every change of the source. Sinks ask for it to write heartbeats."""

import time

from tailrace.protocol.messages import Offer

_MAX_GAP = 2.0
"""An idle server sends a heartbeat every second. After a longer gap, one may have waited in a paused reader."""


class SourceTime:
    """Follows the batches that the store accepts, also those that it does not keep because they have no events."""

    def __init__(self) -> None:
        self.answer = {"seq": 0, "time": 0.0}
        """The batches up to `seq` have every change that the source made up to the Unix time `time`."""
        self._previous = 0.0

    def follow(self, offer: Offer, seq: int, *, moved: bool) -> None:
        """Note an accepted batch. `seq` is the store's last batch, and `moved` says that the position has changed."""
        # A snapshot's batch has the time of its reading, however far the binlog lags. It does not move the position.
        if offer.time is None or not (moved or offer.idle):
            return
        now = time.time()
        is_doubtful = offer.idle and now - self._previous > _MAX_GAP
        self._previous = now
        if not (is_doubtful or offer.position.rows):
            self.answer = {"seq": seq, "time": min(offer.time, now)}
