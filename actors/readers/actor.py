"""Hosts one reader in an actor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pykka

from tailrace.actors.readers.reader import Reader
from tailrace.actors.runtime.actor import Ref
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.messages import Completed, Transition
from tailrace.protocol.state.reader_state import ReaderCheckpoint


class ReaderRequest(NamedTuple):
    """Asks for a call to a method of the reader. With `reply_to`, the `ReaderResult` is also sent there."""

    method: str
    arguments: tuple[object, ...] = ()
    reply_to: Ref | None = None


class ReaderResult(NamedTuple):
    """What a method of the reader returned or raised."""

    method: str
    value: Any = None
    error: Exception | None = None


class ReaderActor(pykka.ThreadingActor):
    """Owns a reader and its connections, and tells `parent` of each transition and of the completion."""

    use_daemon_thread = True

    def __init__(self, reader: Reader, parent: Ref) -> None:
        super().__init__()
        self._reader = reader
        reader._observer = lambda state: parent.tell(Transition(reader.name, "reader", state))
        reader.upon_completion(lambda: parent.tell(Completed(reader.name, reader.reason or Reason.STOPPED)))
        parent.tell(Transition(reader.name, "reader", reader.state))

    def on_receive(self, message: ReaderRequest) -> ReaderResult:
        method: Callable[..., object] = getattr(self._reader, message.method)
        try:
            result = ReaderResult(message.method, method(*message.arguments))
        except Exception as error:
            self._reader._complete(Reason.FAILED)
            result = ReaderResult(message.method, error=error)
        if message.reply_to:
            message.reply_to.tell(result)
        return result


class HostedReader(Reader):
    """A proxy, for use in a chain, of a reader that runs in its own actor."""

    def __init__(self, reader: Reader, parent: Ref) -> None:
        super().__init__(reader.name)
        self._reader = reader
        self._actor = ReaderActor.start(reader, parent)

    @property
    def state(self) -> State:
        return self._reader.state

    @property
    def reason(self) -> Reason | None:
        return self._reader.reason

    def initialize(self) -> None:
        self._ask("initialize")

    def resume_from(self, checkpoint: ReaderCheckpoint) -> None:
        self._ask("resume_from", checkpoint)

    def start(self) -> None:
        self._ask("start")

    def poll(self) -> RawBatch | None:
        batch: RawBatch | None = self._ask("poll")
        return batch

    def stop(self) -> None:
        """Call the reader directly, since a message would wait in the inbox behind a `poll()`."""
        self._reader.stop()

    def destroy(self) -> None:
        self._ask("destroy")

    def _ask(self, method: str, *arguments: object) -> Any:
        result: ReaderResult = self._actor.ask(ReaderRequest(method, arguments), block=False).get()
        if result.error:
            raise result.error
        return result.value
