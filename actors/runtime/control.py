"""This module implements the server and the client of the control socket."""

import inspect
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from tailrace.actors.runtime.actor import error_of
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError

_TIMEOUT = 10.0
_POLL_INTERVAL = 0.2
_NOTICES_KEPT = 200


class ControlSocket:
    """The supervisor answers commands here. Each command is a function, whose result is the answer."""

    def __init__(self, channel: Channel, commands: Mapping[str, Callable[..., object]]) -> None:
        self._channel = channel
        self._commands = commands
        self._watchers: set[bytes] = set()
        self._notices: deque[m.Notice] = deque(maxlen=_NOTICES_KEPT)

    def answer(self, request: m.Message, peer: bytes) -> None:
        """Answer one request. A new watcher first gets the latest notices."""
        match request:
            case m.Command("watch"):
                self._watchers.add(peer)
                for notice in self._notices:
                    self._channel.send(notice, peer)
            case m.Command(str(name), dict(arguments)) if name in self._commands:
                self._channel.send(self._run(name, arguments), peer)
            case _:
                self._channel.send(m.Refused(f"the commands are {', '.join(self._commands)} and watch."), peer)

    def _run(self, name: str, arguments: dict[str, Any]) -> m.Message:
        command = self._commands[name]
        try:
            inspect.signature(command).bind(**arguments)
        except TypeError as error:
            return m.Refused(f"the command {name} has the wrong arguments: {error}.")
        try:
            return m.Answer(command(**arguments))
        except TailraceError as error:
            return m.Refused(str(error))

    def publish(self, notice: m.Notice) -> None:
        """Send a notice to every watcher, and forget those that have gone."""
        self._notices.append(notice)
        self._watchers = {peer for peer in self._watchers if self._channel.send(notice, peer)}

    def close(self) -> None:
        """Send what is queued, and close the socket."""
        self._channel.close(flush=True)


class ClusterGoneError(TailraceError):
    """The cluster ended before it answered."""

    code = "cluster.gone"


def ask(sockets: SocketFolder, command: m.Command, address: str = "") -> Any:
    """Send a command to the supervisor, or to the socket at `address`, and return its result."""
    with closing(Channel.connect(address or sockets.control)) as channel:
        channel.send(command)
        deadline = time.monotonic() + _TIMEOUT
        while not isinstance(reply := _receive(channel, sockets), m.Answer):
            if time.monotonic() > deadline:
                text = f"the cluster did not answer within {_TIMEOUT:g} seconds."
                raise TailraceError(text, code="cluster.no_answer", hint="If its process is suspended, resume it.")
    return reply.result


def _receive(channel: Channel, sockets: SocketFolder) -> m.Message | None:
    """Return a reply, or None after a short wait. Raise the error that a reply reports."""
    reply = channel.receive(_POLL_INTERVAL)
    # The cluster may answer and exit between the first wait and the liveness check.
    if reply is None and not sockets.alive() and (reply := channel.receive(_POLL_INTERVAL)) is None:
        raise ClusterGoneError("the cluster has ended.", hint="Run this command again.")
    if isinstance(reply, m.Failed):
        raise error_of(reply)
    if isinstance(reply, m.Refused):
        raise TailraceError(reply.text, code="control.refused")
    return reply


def notices(sockets: SocketFolder) -> Iterator[m.Notice]:
    """Yield the latest notices, then each new one, until the cluster ends."""
    with closing(Channel.connect(sockets.control)) as channel, suppress(ClusterGoneError):
        channel.send(m.Command("watch"))
        while True:
            if isinstance(reply := _receive(channel, sockets), m.Notice):
                yield reply
                if (reply.role, reply.event) == ("supervisor", "completed"):
                    return
