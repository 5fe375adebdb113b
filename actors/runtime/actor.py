"""All of Tailrace's actors derive from the two Pykka actors in this module."""

import socket
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pykka
import zmq

from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.meter import Stopwatch
from tailrace.protocol.errors import TailraceError, UsageError, UserCodeError
from tailrace.protocol.messages import Failed, Message, Refused, decode

Ref = pykka.ActorRef[Any]
Tell = Callable[[Any], object]

_REBIND_INTERVAL = 0.5


def failure_of(error: BaseException) -> Failed:
    """Return the message that reports an exception to another actor or process."""
    if isinstance(error, TailraceError):
        trace = error.traceback if isinstance(error, UserCodeError) else ""
        return Failed(error.message, isinstance(error, UsageError), trace, code=error.code, hint=error.hint)
    text = f"Tailrace raised an unexpected {type(error).__name__}. The run's log has the traceback."
    hint = "Run the same command again; nothing is lost. Please report this bug."
    return Failed(text, traceback="".join(traceback.format_exception(error)), code="internal.bug", hint=hint)


def error_of(failure: Failed) -> TailraceError:
    """Return the exception that a `Failed` message reports."""
    if failure.traceback:
        return UserCodeError(failure.text, failure.traceback, code=failure.code, hint=failure.hint)
    return (UsageError if failure.usage else TailraceError)(failure.text, code=failure.code, hint=failure.hint)


class Actor(pykka.ThreadingActor):
    """This actor reports every exception to its parent. A plain Pykka actor would stop silently."""

    use_daemon_thread = True

    def __init__(self, parent: Ref | None) -> None:
        super().__init__()
        self.parent = parent or self.actor_ref
        self.busy = Stopwatch()
        self._failed = False

    def prepare(self) -> None:
        """Set the actor up. This runs on the actor's thread, before any message."""

    def handle(self, message: Any) -> Any:
        """Process one message on the actor's thread."""
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        """Report an error to the parent, and ignore all further messages."""
        self._failed = True
        self.parent.tell(failure_of(error))

    def on_start(self) -> None:
        try:
            self.prepare()
        except BaseException as error:
            self.fail(error)

    def on_receive(self, message: Any) -> Any:
        try:
            with self.busy:
                return None if self._failed else self._route(message)
        except BaseException as error:
            self.fail(error)
            return None

    def _route(self, message: Any) -> Any:
        return self.handle(message)


class Received(NamedTuple):
    """A message has arrived on a socket. On a bound channel, `peer` identifies the sender."""

    message: Message
    channel: Channel
    peer: bytes


class _Envelope(NamedTuple):
    """This stands in for Pykka's envelope around a message that needs no reply."""

    message: object
    reply_to: None = None


class SocketInbox:
    """This Pykka inbox also serves sockets and alarms, so that one thread can wait on all three."""

    def __init__(self) -> None:
        self._queue: deque[Any] = deque()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._waiting = False
        self._poller = zmq.Poller()
        self._callbacks: dict[zmq.Socket[bytes] | int, Callable[[], object]] = {}
        self.alarms: dict[object, float] = {}
        self.watch(self._wakeup_reader.fileno(), partial(self._wakeup_reader.recv, 4096))

    def watch(self, source: zmq.Socket[bytes] | int, on_readable: Callable[[], object]) -> None:
        """Have `get` call `on_readable` whenever this socket has input."""
        self._callbacks[source] = on_readable
        self._poller.register(source, zmq.POLLIN)

    def unwatch(self, source: zmq.Socket[bytes]) -> None:
        """Reverse `watch`."""
        del self._callbacks[source]
        self._poller.unregister(source)

    def close(self) -> None:
        """Close every socket that is watched. Only an actor that its process outlives needs this."""
        for source in self._callbacks:
            if not isinstance(source, int):
                source.close()
        self._wakeup_reader.close()
        self._wakeup_writer.close()

    def deliver(self, message: object) -> None:
        """Queue a message, from any thread."""
        self.put(_Envelope(message))

    def put(self, envelope: Any, /) -> None:
        self._queue.append(envelope)
        if self._waiting:
            with suppress(OSError):
                self._wakeup_writer.send(b"!")

    def empty(self) -> bool:
        return not self._queue

    def get(self) -> Any:
        """Wait for the next message, and return its envelope."""
        while not self._queue:
            self._wait()
        return self._queue.popleft()

    def _wait(self) -> None:
        timeout = int(max(0.0, min(self.alarms.values()) - time.monotonic()) * 1000) + 1 if self.alarms else None
        # Set the flag before checking the queue. `put` does the reverse, so no wake-up is lost.
        self._waiting = True
        ready = self._poller.poll(0 if self._queue else timeout)
        self._waiting = False
        for source, _ in ready:
            if on_readable := self._callbacks.get(source):
                on_readable()
        now = time.monotonic()
        for message in [message for message, due in self.alarms.items() if due <= now]:
            del self.alarms[message]
            self.deliver(message)


class SocketActor(Actor):
    """This actor owns sockets. Their messages reach `handle` as `Received`."""

    actor_inbox: SocketInbox

    @staticmethod
    def _create_actor_inbox() -> SocketInbox:
        return SocketInbox()

    def listen(self, channel: Channel) -> Channel:
        """Deliver a channel's messages to this actor, and return the channel."""
        self.actor_inbox.watch(channel.socket, partial(self._drain, channel))
        if channel.socket.type == zmq.ROUTER:
            self.alarm(_REBIND_INTERVAL, channel)
        return channel

    def _drain(self, channel: Channel) -> None:
        for peer, frames in channel.read_burst():
            try:
                self.actor_inbox.deliver(Received(decode(frames), channel, peer))
            except TailraceError as error:
                channel.send(Refused(str(error)), peer)

    def _route(self, message: Any) -> Any:
        # Each bound channel is also a recurring alarm, which restores its socket file if that was deleted.
        if not isinstance(message, Channel):
            return self.handle(message)
        self.alarm(_REBIND_INTERVAL, message)
        message.rebind()
        return None

    def alarm(self, seconds: float, message: object) -> None:
        """Deliver `message` to this actor after a delay. An equal alarm that is already set keeps its time."""
        self.actor_inbox.alarms.setdefault(message, time.monotonic() + seconds)

    def cancel(self, message: object) -> None:
        """Cancel an alarm, if it is set."""
        self.actor_inbox.alarms.pop(message, None)
