"""This module defines every message that crosses a socket. Each class is a message, and its name goes on the wire.

The first frame is the msgpack array `[VERSION, name, field, ...]`. A last field named `payloads` is sent as further
frames instead, which avoids copying it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgpack

from tailrace.protocol.batch.format import Summary
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.position import Position

VERSION = 1

Message = tuple[Any, ...]


# The supervisor and its processes exchange these messages.


class Ready(NamedTuple):
    """The process has run all the checks that need no write. `ordered` says that a worker found an ordered handler."""

    ordered: bool = False


class Start(NamedTuple):
    """The supervisor tells a process to start work in this epoch."""

    epoch: int
    paused: bool = False
    lease: tuple[int, str] | None = None
    """With a state database, the generation of this run's lease and the run's id."""


class Pause(NamedTuple):
    """The supervisor tells the reader to stop or resume sending batches."""

    paused: bool


class Drain(NamedTuple):
    """A worker must leave the reader, finish this epoch's batches and stop. Each new epoch repeats the message."""

    epoch: int


class Started(NamedTuple):
    """The process has started work."""


class DestinationOpened(NamedTuple):
    """A sink has opened its destination, and the snapshot requests that it made while opening are durable."""


class Stop(NamedTuple):
    """The process must finish this epoch's batches up to `through` (None means all in flight), and take no more."""

    epoch: int
    through: int | None = None


class Done(NamedTuple):
    """The process has no work left, and may be ended."""

    reason: Reason


class Transition(NamedTuple):
    """An actor has changed its state."""

    actor: str
    role: str
    state: State


class Completed(NamedTuple):
    """A reader has completed, and its last batch is durable."""

    actor: str
    reason: Reason


class Failed(NamedTuple):
    """An actor reports an error. The traceback may quote row values, so it is logged but never saved."""

    text: str
    usage: bool = False
    traceback: str = ""
    seq: int | None = None
    """This batch will never reach the store. From a sink, it is the last stored batch that went to `write`."""
    code: str = ""
    hint: str = ""


class StatusReport(NamedTuple):
    """Each process sends its stats every second. The supervisor treats a silent process as hung."""

    stats: Mapping[str, Any]


class Progress(NamedTuple):
    """The store reports its state when that changes, at most a few times a second."""

    position: Position | None = None
    advances: int = 0
    """This counts the durable batches that moved the position or found the source idle."""
    time: float | None = None
    """The source wrote the latest durable batch at this time."""
    lag: float | None = None
    """That batch was this many seconds old when it became durable."""
    size: int = 0
    full: bool = False
    end: int = 0
    cursors: Mapping[str, int] = {}
    attached: Sequence[str] = ()
    """A client is reading each of these cursors."""
    requests: int = 0
    """This many snapshot requests are saved, and the reader has not yet served them."""
    retained_size: int = 0
    """The store keeps this many bytes of delivered batches for replay. `size` does not include them."""
    retained_since: float | None = None
    """The oldest of those batches was stored at this time, in seconds since 1970. It is None if there is none."""


class Sync(NamedTuple):
    """The store must commit what it has received, and send a `Progress` and then `Synced`."""


class Synced(NamedTuple):
    """The store answers `Sync`."""


class Seal(NamedTuple):
    """The store must accept no more batches, and tell each client when it has received the last one."""

    reason: Reason


class Sealed(NamedTuple):
    """The store answers `Seal` with the last batch that it accepted."""

    epoch: int
    seq: int


# These carry batches from the reader through a worker to the store. `seq` counts an epoch's batches from 1.


class Hello(NamedTuple):
    """A worker has connected. ZeroMQ announces each new connection with an empty frame, which decodes to this."""


class Invite(NamedTuple):
    """The reader answers `Hello`, and asks whether the worker is available."""


class Available(NamedTuple):
    """A worker says whether it accepts batches. It gets none before it has said so."""

    available: bool


class Released(NamedTuple):
    """The reader tells an unavailable worker that no more `Work` follows."""


class Resume(NamedTuple):
    """The reader asks the store to drop everything from older epochs, and to say what is durable."""

    epoch: int


class Resumed(NamedTuple):
    """The store answers `Resume` with the durable position and reader state."""

    position: Position | None
    reader_state: Mapping[str, bytes]


class Work(NamedTuple):
    """The reader gives a worker a raw batch, with its changes to the reader state. None deletes an entry."""

    epoch: int
    seq: int
    since: Position | None
    position: Position
    reader_state: Mapping[str, bytes | None]
    time: int
    layouts: Sequence[tuple[int, bytes]]
    payloads: Sequence[bytes]


class Call(NamedTuple):
    """A batch goes to the ordered handlers, or comes back. Without a payload it only keeps the sequence unbroken."""

    epoch: int
    seq: int
    hook: str
    since: Position | None
    summary: Summary
    payloads: Sequence[bytes]


class Offer(NamedTuple):
    """A worker asks the store to accept a decoded batch."""

    epoch: int
    seq: int
    position: Position
    reader_state: Mapping[str, bytes | None]
    time: float | None
    idle: bool
    summary: Summary
    payloads: Sequence[bytes]


class Stored(NamedTuple):
    """This batch and all earlier ones are durable."""

    epoch: int
    seq: int


class Full(NamedTuple):
    """This batch is the next in order, but the store has no room for it."""

    epoch: int
    seq: int


class Backlog(NamedTuple):
    """The store tells the reader how many batches with an audience each attached cursor has yet to acknowledge."""

    cursors: Mapping[str, int]


# The store exchanges these with sinks and consumers. Here `seq` counts the stream's stored batches from 1.
# Every request is idempotent, so a client survives a restart of the store by asking again.


class Open(NamedTuple):
    """A client takes over a cursor. The store then refuses any client that holds another token for it."""

    cursor: str
    token: bytes


class Opened(NamedTuple):
    """The store answers `Open` with the cursor's batch, the destination's resume token, and its own last batch."""

    stream: str
    seq: int
    resume_token: bytes | None
    end: int = 0
    generation: int = 0
    recovered: tuple[str, int, int, int | None] | None = None


class Get(NamedTuple):
    """A client asks for the batches after this one. The store answers once it has any."""

    cursor: str
    token: bytes
    after: int


class Batches(NamedTuple):
    """The store answers `Get` with a header and a payload for each batch. A sink also gets their recovery records."""

    after: int
    heads: Sequence[bytes]
    recovery: Sequence[str]
    payloads: Sequence[bytes]


class End(NamedTuple):
    """This run has no batches after this one. If `closed`, the store also accepts no more acknowledgements."""

    reason: Reason
    after: int
    closed: bool = False


class CommitAwaited(NamedTuple):
    """The store asks a sink with `commit-every` to commit as soon as it has written the batch `seq`."""

    seq: int


class Ack(NamedTuple):
    """A client acknowledges the batches up to `seq`, and saves the destination's resume token with its cursor."""

    cursor: str
    token: bytes
    seq: int
    resume_token: bytes | None


class Acked(NamedTuple):
    """The store echoes a durable `Ack`. One batch may have several tokens, and a repeat is answered twice."""

    seq: int
    resume_token: bytes | None


class Close(NamedTuple):
    """A client releases its cursor."""

    cursor: str
    token: bytes


# These messages of the control socket are public. The store also accepts some `Command`s.


class Command(NamedTuple):
    """A client asks for a named operation."""

    name: str
    arguments: Mapping[str, Any] = {}


class Answer(NamedTuple):
    """A command has succeeded."""

    result: Any = None


class Refused(NamedTuple):
    """A request has failed. The text holds the error's message and hint."""

    text: str


class Notice(NamedTuple):
    """The supervisor tells each watcher of a transition, a completion or a restart."""

    time: float
    actor: str
    role: str
    event: str
    detail: str


# A remote worker and its cluster exchange these, in addition to the messages of the worker's own process.
# The cluster refuses a worker with `Failed`, after which that worker must not reconnect.


class Join(NamedTuple):
    """A remote worker introduces itself. `instance` stays the same when it reconnects."""

    release: str
    instance: str
    host: str
    pid: int


class WorkerConfig(NamedTuple):
    """The cluster answers `Join` with the only settings that a remote worker ever learns."""

    name: str
    handlers: Sequence[str]
    handler_timeout: float
    digests: Mapping[str, str]
    state_folder: str


class Leave(NamedTuple):
    """The worker asks to be drained."""


class Bye(NamedTuple):
    """Either side ends the connection. `cause` is a clause, and `reconnect` tells the worker to join again."""

    cause: str
    reconnect: bool = True


def _position(fields: Sequence[Any] | None) -> Position | None:
    return None if fields is None else Position(*fields)


_TYPES: dict[str, Any] = {
    name: cls for name, cls in globals().items() if isinstance(cls, type) and cls.__module__ == __name__
}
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
    """Pack a value as msgpack. Text may hold undecodable bytes, as a path can."""
    return msgpack.packb(value, unicode_errors="surrogateescape")


def unpack(packed: bytes) -> Any:
    """Reverse `pack`. Arrays become tuples."""
    return msgpack.unpackb(packed, use_list=False, unicode_errors="surrogateescape")


def encode(message: Message) -> list[bytes]:
    """Return the frames of a message."""
    name = type(message).__name__
    if type(message) in _WITH_PAYLOADS:
        return [pack((VERSION, name, *message[:-1])), *message[-1]]
    return [pack((VERSION, name, *message))]


def decode(frames: Sequence[bytes]) -> Message:
    """Return the message in these frames. The types of its fields are not checked."""
    if len(frames) == 1 and not frames[0]:
        return Hello()
    try:
        version, name, *fields = unpack(frames[0])
        if version != VERSION:
            text = f"the peer does not use version {VERSION} of Tailrace's messages."
            raise TailraceError(text, code="control.version_mismatch", hint="Use the same release on both sides.")
        cls = _TYPES[name]
        for at, convert in _CONVERSIONS[cls]:
            fields[at] = convert(fields[at])
        if cls in _WITH_PAYLOADS:
            fields.append(frames[1:])
        message: Message = cls(*fields)
    except (ValueError, TypeError, LookupError, msgpack.UnpackException) as error:
        raise MalformedError("a message is malformed.") from error
    return message
