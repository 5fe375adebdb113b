"""One client id's cursor in the store, for as long as a connection holds it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import tzinfo

from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.store.client import CursorClient
from tailrace.protocol.canal.client_queue import ClientQueue, Point
from tailrace.protocol.canal.filter import Filter
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats.canal.format import text_records
from tailrace.protocol.messages import pack, unpack

logger = logging.getLogger(__name__)

_STORE_ANSWERS = 0.02
"""A store that is silent for this long is taken to have nothing new."""
_LOOK_UP = 0.1
_LONGEST_SEARCH = 2.0
"""For a request that does not wait: how long to look through changes that its filter leaves out."""


class CursorLost(Exception):
    """The cursor cannot be had, or was dropped or taken over. That ends one connection, not the run."""


class Feed:
    """The cursor's mark holds the records done of the next batch, and the filter, which is nil if not subscribed."""

    def __init__(self, sockets: SocketFolder, name: str, ids: Iterator[int], zone: tzinfo) -> None:
        self._zone = zone
        self._client = CursorClient(sockets, name)
        with self._using_store():
            opened = self._client.open()
        records, text = unpack(opened.mark) if opened.mark else (0, None)
        if opened.mark is None and opened.seq:
            logger.warning(
                "%s starts at the oldest change still stored; earlier ones were already delivered and freed. "
                "To keep changes for an id that has not connected yet, name it in the option clients.",
                name,
            )
        self.filter = None if text is None else Filter(text)
        self._outbox = ClientQueue(Point(opened.seq, records), ids)
        self._saved = (self._outbox.done, text) if opened.mark else None
        self._end = opened.end

    def subscribe(self, filter: Filter | None) -> None:
        """None ends the subscription, and keeps its place."""
        if filter is None:
            self._outbox.roll_back()
        self._outbox.forget_ready()
        self._client.rewind(self._outbox.after)
        self.filter = filter
        self.save()

    def get(self, size: int, seconds: float | None, gives_up: Callable[[], bool]) -> tuple[int, list[bytes]]:
        """A wait without limit ends with the first entry: a full store may never hold `size` of them."""
        outbox = self._outbox
        deadline = time.monotonic() + (_LONGEST_SEARCH if seconds is None else seconds or float("inf"))
        while not outbox.has(size):
            caught_up = outbox.after >= self._end
            has_enough = caught_up and not seconds and outbox.has(1)
            if not self._read(0.0 if has_enough else _LOOK_UP if seconds is not None else _STORE_ANSWERS):
                self.save()
                if self._client.ended:
                    if outbox.has(1):
                        break
                    time.sleep(_STORE_ANSWERS)
                if has_enough or (caught_up and seconds is None):
                    break
            if time.monotonic() >= deadline or gives_up():
                break
        self.save()
        return outbox.take(size)

    def acknowledge(self, batch: int) -> None:
        """Durable when it returns, so the reply to any later request vouches for it."""
        self._outbox.acknowledge(batch)
        self.pass_unwanted()

    def roll_back(self, batch: int) -> None:
        """Any batch takes all the others with it, so rolling those back too does nothing more."""
        if not batch or self._outbox.awaits(batch):
            self._outbox.roll_back()
            self._client.rewind(self._outbox.after)

    def pass_unwanted(self) -> None:
        """What the filter leaves out needs no acknowledgement, and must not hold the store or the run's end."""
        deadline = time.monotonic() + _LOOK_UP
        while not self._outbox.has(1) and time.monotonic() < deadline:
            if not self._read(_STORE_ANSWERS if self._outbox.after < self._end else 0.0):
                break
        self.save()

    def save(self) -> None:
        done, text = state = (self._outbox.done, self.filter.text if self.filter else None)
        if state != self._saved:
            with self._using_store():
                self._client.ack(done.seq, pack((done.records, text)))
            self._saved = state

    def close(self) -> None:
        self._client.close()

    def _read(self, seconds: float) -> bool:
        if self.filter is None:
            return False
        with self._using_store():
            stored = self._client.get(seconds)
        if stored:
            self._end = max(self._end, stored.seq)
            self._outbox.add(text_records(stored, self._zone), self.filter.within(stored.batch))
        return stored is not None

    @contextmanager
    def _using_store(self) -> Iterator[None]:
        try:
            yield
        except TailraceError as error:
            self.close()
            raise CursorLost(str(error)) from None
