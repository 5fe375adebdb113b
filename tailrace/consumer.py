"""Reading a stream from a Python program."""

import os
import time
from collections.abc import Iterator
from typing import Self

from tailrace.actors.runtime.folders import SocketFolder, StateFolder
from tailrace.actors.store.client import CursorClient
from tailrace.protocol.batch.events import Events
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.position import Position
from tailrace.protocol.state.store_metadata import check_consumer_name

_JOINED_BYTES = 128 << 10


class Delivery(Events):
    """A batch of events, which comes again unless it, or a later one, is acknowledged."""

    position: Position
    """Where the stream stands after this batch; between two transactions if its `rows` is 0."""
    _client: CursorClient
    _seq: int

    def ack(self) -> bool:
        """Acknowledge this batch and all before it, durably. False if the cluster had stopped: it will come again."""
        try:
            self._client.ack(self._seq)
        except TailraceError:
            if not self._client.closed:
                raise
            return False
        return True


class Consumer:
    """One cursor of a running cluster, for use from one thread. Iterating ends when the cluster does."""

    def __init__(self, sockets: SocketFolder, name: str) -> None:
        self._client = CursorClient(sockets, name)
        try:
            self._client.open()
        except BaseException:
            self._client.close()
            raise

    @property
    def ended(self) -> bool:
        """The cluster has finished or was stopped, and has no more batches for this consumer."""
        return self._client.ended is not None

    def get(self, timeout: float | None = None) -> Delivery | None:
        """The next batch. None after `timeout` seconds without one, or when the cluster has ended."""
        stored = self._client.get(float("inf") if timeout is None else timeout)
        if stored is None:
            if self._client.ended is Reason.FAILED:
                raise TailraceError("the cluster has halted; its own output says why. Nothing unacknowledged is lost.")
            return None
        delivery, size = Delivery.from_batch(stored.batch), len(stored.batch.payload)
        # A consumer that pays by the batch could never catch up with many small ones.
        while (following := self._client.waiting) and (size := size + len(following.batch.payload)) <= _JOINED_BYTES:
            delivery.extend(Events.from_batch(following.batch))
            stored = following
            self._client.get(0)
        delivery.position, delivery._client, delivery._seq = stored.position, self._client, stored.seq
        return delivery

    def rollback(self) -> None:
        """Have every batch that is not acknowledged come again."""
        self._client.rewind(self._client.acked)

    def close(self) -> None:
        self._client.close()

    def __iter__(self) -> Iterator[Delivery]:
        while (delivery := self.get()) is not None:
            yield delivery

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(state: str | os.PathLike[str] = ".tailrace", *, name: str, timeout: float = 10) -> Consumer:
    """Take the cursor `name` of the cluster that runs on this state folder, waiting `timeout` seconds for one to."""
    check_consumer_name(name)
    folder = StateFolder(state)
    deadline = time.monotonic() + timeout
    while (sockets := folder.running()) is None:
        if time.monotonic() >= deadline:
            raise TailraceError(
                f"no cluster runs on {folder.name}. Start one: tailrace run SOURCE --consumer {name}{folder.flag}"
            )
        time.sleep(0.05)
    return Consumer(sockets, name)
