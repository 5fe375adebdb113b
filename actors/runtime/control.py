"""Both ends of the control socket."""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from tailrace.actors.runtime.actor import error_of
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError

_PATIENCE = 10.0
_LOOK_UP = 0.2


class ControlSocket:
    """The supervisor's end. A command is a function whose result is the answer."""

    def __init__(self, channel: Channel, commands: Mapping[str, Callable[..., object]]) -> None:
        self._channel = channel
        self._commands = commands
        self._watchers: set[bytes] = set()

    def answer(self, request: m.Message, peer: bytes, past: Iterable[m.Notice]) -> None:
        match request:
            case m.Command("watch"):
                self._watchers.add(peer)
                for notice in past:
                    self._channel.send(notice, peer)
            case m.Command(str(name), dict(arguments)) if name in self._commands:
                self._channel.send(self._obey(name, arguments), peer)
            case _:
                self._channel.send(m.Refused(f"the commands are {', '.join(self._commands)} and watch."), peer)

    def _obey(self, name: str, arguments: dict[str, Any]) -> m.Message:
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
        self._watchers = {peer for peer in self._watchers if self._channel.send(notice, peer)}

    def close(self) -> None:
        self._channel.close(flush=True)


class ClusterGoneError(TailraceError):
    """The cluster ended before it answered."""


def ask(sockets: SocketFolder, command: m.Command, address: str = "") -> Any:
    """The answer of the supervisor, or of whoever listens at `address`."""
    with closing(Channel.connect(address or sockets.control)) as channel:
        channel.send(command)
        deadline = time.monotonic() + _PATIENCE
        while (reply := _receive(channel, sockets)) is None:
            if time.monotonic() > deadline:
                raise TailraceError(
                    f"the cluster did not answer within {_PATIENCE:g} seconds. If it is suspended, resume it."
                )
    if isinstance(reply, m.Failed):
        raise error_of(reply)
    if not isinstance(reply, m.Answer):
        raise TailraceError(reply[0], code="control.refused")
    return reply.result


def _receive(channel: Channel, sockets: SocketFolder) -> m.Message | None:
    """None after a short wait. The cluster may speak and end between that wait and the look at whether it lives."""
    reply = channel.receive(_LOOK_UP)
    if reply is None and not sockets.alive() and (reply := channel.receive(_LOOK_UP)) is None:
        raise ClusterGoneError("the cluster has ended. Run this command again.")
    return reply


def notices(sockets: SocketFolder) -> Iterator[m.Notice]:
    """The latest notices, then each new one, until the cluster ends."""
    with closing(Channel.connect(sockets.control)) as channel, suppress(ClusterGoneError):
        channel.send(m.Command("watch"))
        while True:
            reply = _receive(channel, sockets)
            if isinstance(reply, m.Refused):
                raise TailraceError(reply.text, code="control.refused")
            if isinstance(reply, m.Notice):
                yield reply
                if (reply.role, reply.event) == ("supervisor", "completed"):
                    return
