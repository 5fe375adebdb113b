"""Every message that crosses a socket, and its form on the wire.

The first frame is the msgpack array `[VERSION, name, field, ...]`. A last field named `payloads` is left out of it and
travels as further frames, which spares the copies that packing it again would take.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgpack

from tailrace.protocol.batch.format import Summary
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.position import Position
from tailrace.protocol.type_check import conforms

VERSION = 1

Message = tuple[Any, ...]
_M = TypeVar("_M", bound=type[Message])
_TYPES: dict[str, Any] = {}


def _message(cls: _M) -> _M:
    _TYPES[cls.__name__] = cls
    return cls


# Between the supervisor and each of its processes.


@_message
class Ready(NamedTuple):
    """The process has checked all that it can without writing."""

    ordered: bool = False
    """From a worker: its chain goes on in the process of the ordered handlers."""


@_message
class Start(NamedTuple):
    epoch: int
    paused: bool = False


@_message
class Pause(NamedTuple):
    """To the reader: hand over nothing more, or go on."""

    paused: bool


@_message
class Drain(NamedTuple):
    """To a worker: leave the reader, finish this epoch's batches, and stop. It is sent again for each new epoch."""

    epoch: int


@_message
class Started(NamedTuple):
    pass


@_message
class Stop(NamedTuple):
    """Finish the work on this epoch's batches up to `through` (None: on all that is under way), and take no more."""

    epoch: int
    through: int | None = None


@_message
class Done(NamedTuple):
    """The process has nothing left to do, and may be ended."""

    reason: Reason


@_message
class Transition(NamedTuple):
    actor: str
    role: str
    state: State


@_message
class Completed(NamedTuple):
    """A reader has completed, and its last batch is durable."""

    actor: str
    reason: Reason


@_message
class Failed(NamedTuple):
    text: str
    usage: bool = False
    traceback: str = ""
    seq: int | None = None
    """The batch that will never reach the store."""
    code: str = ""
    hint: str = ""


@_message
class StatusReport(NamedTuple):
    """Sent every second; a process that falls silent is taken as hung."""

    figures: Mapping[str, Any]


@_message
class Progress(NamedTuple):
    """From the store, whenever it changes, but only a few times a second."""

    position: Position | None = None
    advances: int = 0
    """Counts the durable batches that moved the position or found the source idle."""
    time: float | None = None
    """When the source wrote the latest durable batch."""
    lag: float | None = None
    """How old that batch was when it became durable."""
    size: int = 0
    full: bool = False
    end: int = 0
    cursors: Mapping[str, int] = {}
    attached: Sequence[str] = ()
    """The cursors that someone is reading."""


@_message
class Seal(NamedTuple):
    """To the store: take no more batches, and tell each client when it has had the last."""

    reason: Reason


@_message
class Sealed(NamedTuple):
    epoch: int
    seq: int


# From the reader through a worker to the store. `seq` counts an epoch's batches from 1.


@_message
class Hello(NamedTuple):
    """Stands for the empty frame with which ZeroMQ announces each new connection of a worker."""


@_message
class Invite(NamedTuple):
    """The reader's answer to `Hello`."""


@_message
class Available(NamedTuple):
    """From a worker: whether it takes batches. It gets none before it has said so."""

    available: bool


@_message
class Released(NamedTuple):
    """To a worker that is not available: no `Work` follows this."""


@_message
class Resume(NamedTuple):
    """To the store: drop whatever belongs to an older epoch, and say what is durable."""

    epoch: int


@_message
class Resumed(NamedTuple):
    position: Position | None
    reader_state: Mapping[str, bytes]

    @property
    def notes(self) -> Mapping[str, bytes]:  # TRANSITIONAL
        return self.reader_state


@_message
class Work(NamedTuple):
    epoch: int
    seq: int
    since: Position | None
    position: Position
    reader_state: Mapping[str, bytes | None]
    time: int
    layouts: Sequence[tuple[int, bytes]]
    payloads: Sequence[bytes]

    @property
    def notes(self) -> Mapping[str, bytes | None]:  # TRANSITIONAL
        return self.reader_state


@_message
class Call(NamedTuple):
    """A batch on its way to the ordered handlers, or back from them. With no payload, it only keeps its place."""

    epoch: int
    seq: int
    hook: str
    since: Position | None
    summary: Summary
    payloads: Sequence[bytes]


@_message
class Offer(NamedTuple):
    epoch: int
    seq: int
    position: Position
    reader_state: Mapping[str, bytes | None]
    time: float | None
    idle: bool
    summary: Summary
    payloads: Sequence[bytes]

    @property
    def notes(self) -> Mapping[str, bytes | None]:  # TRANSITIONAL
        return self.reader_state


@_message
class Stored(NamedTuple):
    """This batch, and so each one before it, is durable."""

    epoch: int
    seq: int


@_message
class Full(NamedTuple):
    """This batch is next, and was not taken."""

    epoch: int
    seq: int


# Between the store and its sinks and consumers. Here `seq` counts the stream's stored batches from 1.
# Each request can be repeated, so a client outlives a restart of the store by asking again.


@_message
class Open(NamedTuple):
    """Take a cursor over; whoever had it with another token is refused from now on."""

    cursor: str
    token: bytes


@_message
class Opened(NamedTuple):
    stream: str
    seq: int
    mark: bytes | None
    end: int = 0
    """The last batch stored."""

    @property
    def checkpoint(self) -> bytes | None:  # TRANSITIONAL: the field `mark` takes this name
        return self.mark


@_message
class Get(NamedTuple):
    """Answered when there is a batch after this one."""

    cursor: str
    token: bytes
    after: int


@_message
class Batches(NamedTuple):
    after: int
    heads: Sequence[bytes]
    payloads: Sequence[bytes]


@_message
class End(NamedTuple):
    """This run has no more batches after this one."""

    reason: Reason
    after: int
    closed: bool = False
    """The store is gone too, and takes no more acknowledgements."""


@_message
class Ack(NamedTuple):
    cursor: str
    token: bytes
    seq: int
    mark: bytes | None

    @property
    def checkpoint(self) -> bytes | None:  # TRANSITIONAL: the field `mark` takes this name
        return self.mark


@_message
class Acked(NamedTuple):
    seq: int
    mark: bytes | None
    """The request's. A sink may save several marks for one batch, and a repeated request is answered twice."""

    @property
    def checkpoint(self) -> bytes | None:  # TRANSITIONAL: the field `mark` takes this name
        return self.mark


@_message
class Close(NamedTuple):
    cursor: str
    token: bytes


# On the control socket. The store takes the commands that change cursors in the same form.


@_message
class Command(NamedTuple):
    name: str
    arguments: Mapping[str, Any] = {}


@_message
class Answer(NamedTuple):
    result: Any = None


@_message
class Refused(NamedTuple):
    text: str


@_message
class Notice(NamedTuple):
    """To each watcher: a transition, a completion or a restart."""

    time: float
    actor: str
    role: str
    event: str
    detail: str


# Between a worker on another machine and its cluster, beside the messages of the worker's own process.


@_message
class Join(NamedTuple):
    release: str
    instance: str
    """The same each time that this worker comes back."""
    host: str
    pid: int


@_message
class WorkerConfig(NamedTuple):
    """All that a worker learns of the cluster's settings."""

    name: str
    handlers: Sequence[str]
    handler_timeout: float
    code: Mapping[str, str]
    """A digest of each of the handlers' modules."""


@_message
class Leave(NamedTuple):
    """The worker asks to be drained."""


@_message
class Bye(NamedTuple):
    """The last message on a link, from either side, unless that is `Refused`."""

    text: str
    again: bool = True
    """The worker is to join anew."""


def _position(fields: Sequence[Any] | None) -> Position | None:
    return None if fields is None else Position(*fields)


_FIELDS: dict[str, Callable[[Any], object]] = {
    "position": _position,
    "since": _position,
    "summary": lambda fields: Summary(*fields),
    "state": State,
    "reason": Reason,
}
_CONVERSIONS = {
    cls: [(at, _FIELDS[name]) for at, name in enumerate(cls._fields) if name in _FIELDS] for cls in _TYPES.values()
}
_WITH_PAYLOADS = frozenset(cls for cls in _TYPES.values() if "payloads" in cls._fields)


def pack(value: object) -> bytes:
    """msgpack that lets a path with bytes of no known encoding through."""
    return msgpack.packb(value, unicode_errors="surrogateescape")


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, use_list=False, unicode_errors="surrogateescape")


def encode(message: Message) -> list[bytes]:
    name = type(message).__name__
    if type(message) in _WITH_PAYLOADS:
        return [pack((VERSION, name, *message[:-1])), *message[-1]]
    return [pack((VERSION, name, *message))]


def decode(frames: Sequence[bytes], *, checked: bool = False) -> Message:
    """`checked` is for what another machine sent: each field must then have its declared type."""
    if len(frames) == 1 and not frames[0]:
        return Hello()
    try:
        version, name, *fields = unpack(frames[0])
        if version != VERSION:
            raise TailraceError(
                f"the other side speaks another version of Tailrace's messages than this one ({VERSION}). "
                "Use the same release of Tailrace on both sides."
            )
        cls = _TYPES[name]
        for at, convert in _CONVERSIONS[cls]:
            fields[at] = convert(fields[at])
        if cls in _WITH_PAYLOADS:
            fields.append(frames[1:])
        message: Message = cls(*fields)
        if checked and not conforms(message, cls):
            raise TypeError(name)
    except (ValueError, TypeError, LookupError, msgpack.UnpackException) as error:
        raise MalformedError("a message is not one of Tailrace's") from error
    return message
