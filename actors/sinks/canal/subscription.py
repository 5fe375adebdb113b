"""Reads the store for one client id, while a connection holds that id."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import tzinfo

from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.store.client import CursorClient
from tailrace.protocol.canal.client_queue import ClientQueue, EntryPosition
from tailrace.protocol.canal.filter import SubscriptionFilter
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats.canal.format import text_records
from tailrace.protocol.messages import pack, unpack

logger = logging.getLogger(__name__)

_STORE_TIMEOUT = 0.02
"""A store that does not reply within this time is assumed to have nothing new."""
_POLL_INTERVAL = 0.1
_MAX_SCAN_SECONDS = 2.0
"""How long a request that does not wait may scan changes that its filter excludes."""


class CursorLostError(TailraceError):
    """The cursor cannot be opened, or was dropped or taken over. That ends one connection, not the run."""


class Subscription:
    """A client id's cursor. Its resume token has the acknowledged records of the next batch, and the filter or nil."""

    def __init__(self, sockets: SocketFolder, name: str, ids: Iterator[int], zone: tzinfo) -> None:
        self._zone = zone
        self._client = CursorClient(sockets, name)
        with self._using_store():
            opened = self._client.open()
        token = opened.resume_token
        records, text = unpack(token) if token else (0, None)
        if token is None and opened.seq and not opened.recovered:
            logger.warning(
                "%s starts at the oldest change still stored. Earlier ones were already delivered and freed. "
                "To keep changes for an id that has not connected yet, name it in the option clients.",
                name,
            )
        self.filter = None if text is None else SubscriptionFilter(text)
        self._queue = ClientQueue(EntryPosition(opened.seq, records), ids)
        self._saved = (self._queue.done, text) if token else None
        self._end = opened.end

    def subscribe(self, filter: SubscriptionFilter | None) -> None:
        """Set the filter. None ends the subscription, but keeps the cursor."""
        if filter is None:
            self._queue.roll_back()
        self._queue.discard_unsent()
        self._client.rewind(self._queue.after)
        self.filter = filter
        self.save()

    def get(self, size: int, seconds: float | None, is_cancelled: Callable[[], bool]) -> tuple[int, list[bytes]]:
        """Return a batch id and up to `size` entries. With `seconds` None, wait only for what is already stored.

        With 0, wait without limit, but only for the first entry, because a full store may never hold `size` of them.
        """
        queue = self._queue
        deadline = time.monotonic() + (_MAX_SCAN_SECONDS if seconds is None else seconds or float("inf"))
        while not queue.has(size):
            caught_up = queue.after >= self._end
            has_enough = caught_up and not seconds and queue.has(1)
            if not self._read(0.0 if has_enough else _POLL_INTERVAL if seconds is not None else _STORE_TIMEOUT):
                self.save()
                if self._client.ended:
                    if queue.has(1):
                        break
                    time.sleep(_STORE_TIMEOUT)
                if has_enough or (caught_up and seconds is None):
                    break
            if time.monotonic() >= deadline or is_cancelled():
                break
        self.save()
        return queue.take(size)

    def acknowledge(self, batch: int) -> None:
        """Acknowledge a batch durably, so that the reply to any later request confirms it."""
        self._queue.acknowledge(batch)
        self.skip_filtered()

    def roll_back(self, batch: int) -> None:
        """Roll back every unacknowledged batch if `batch` is one of them, or is 0."""
        if not batch or self._queue.is_unacknowledged(batch):
            self._queue.roll_back()
            self._client.rewind(self._queue.after)

    def skip_filtered(self) -> None:
        """Move the cursor past changes that the filter excludes, so that they neither fill the store nor delay exit."""
        deadline = time.monotonic() + _POLL_INTERVAL
        while not self._queue.has(1) and time.monotonic() < deadline:
            if not self._read(_STORE_TIMEOUT if self._queue.after < self._end else 0.0):
                break
        self.save()

    def save(self) -> None:
        """Save the cursor and the filter in the store, if they have changed."""
        done, text = state = (self._queue.done, self.filter.text if self.filter else None)
        if state != self._saved:
            with self._using_store():
                self._client.ack(done.seq, pack((done.records, text)))
            self._saved = state

    def close(self) -> None:
        """Release the cursor."""
        self._client.close()

    def _read(self, seconds: float) -> bool:
        if self.filter is None:
            return False
        with self._using_store():
            stored = self._client.get(seconds)
        if stored:
            self._end = max(self._end, stored.seq)
            self._queue.add(text_records(stored, self._zone), self.filter.within(stored.batch))
        return stored is not None

    @contextmanager
    def _using_store(self) -> Iterator[None]:
        try:
            yield
        except TailraceError as error:
            self.close()
            raise CursorLostError(error.message, code=error.code, hint=error.hint) from None
