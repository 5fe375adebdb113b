"""The store metadata records which batches are stored, what each cursor has acknowledged, and whether more fits."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.messages import Progress, pack, unpack
from tailrace.protocol.position import Position
from tailrace.protocol.state.checkpoint import Checkpoint, ResumeState
from tailrace.protocol.state.moving import StateMove
from tailrace.protocol.state.recovery import RecoveryMetadata
from tailrace.protocol.state.retention import Retention

STANDARD_OUTPUT = "-"
MAX_CLIENTS = 32
NO_EVENTS = Batch(pack([]), Summary())


def check_consumer_name(name: str) -> str:
    """Return the name if it is valid. A destination's cursor is `-` or has a colon, so the two never collide."""
    if not re.fullmatch(r"\w[\w.-]{0,199}", name):
        hint = "Use up to 200 letters, digits, dots, dashes or underscores."
        raise UsageError(f"{name!r} is not a valid consumer name.", code="consumer.invalid_name", hint=hint)
    return name


class StoredBatch(NamedTuple):
    """A batch with its sequence number in the store."""

    seq: int
    position: Position
    """The position after this batch. It is between two transactions if its `rows` is 0."""
    batch: Batch
    time: int = 0
    """When the batch was stored, in microseconds since 1970."""
    xid: int | None = None
    """The XID of the transaction that the batch leaves open, whose COMMIT is in a later batch."""
    audience: tuple[str, ...] = ()
    """The cursors that get its events. Any other cursor gets `without_events()`. Empty means every cursor."""
    context: bytes = b""
    """The packed `BinlogContext` of `position`. A replay's batch has none, nor has one of binlog files."""
    recovery: str = ""
    """For a sink's `Checkpoint.recovery`. It is not stored, since it depends on the cursor."""

    def without_events(self) -> Self:
        """Return the batch as a cursor outside its audience gets it."""
        return self._replace(batch=NO_EVENTS)

    def head(self) -> bytes:
        """Return the stored fields but the payload, packed as they are stored and sent."""
        fields = (self.seq, self.position, self.batch.summary, self.time, self.xid)
        return pack((*fields, self.audience, self.context) if self.audience or self.context else fields)

    def checkpoint_after(self, previous: Checkpoint, digest: int) -> Checkpoint:
        """Return the checkpoint of a destination that had `previous`, once it has this batch too."""
        recovery = self.recovery or previous.recovery
        return previous._replace(seq=self.seq, records=0, digest=digest, position=self.position, recovery=recovery)

    @classmethod
    def of(cls, head: bytes, payload: bytes, recovery: str = "") -> Self:
        """Rebuild a batch from its `head()` and its payload."""
        seq, position, summary, *rest = unpack(head)
        stored = cls(seq, Position(*position), Batch(payload, Summary(*summary)), *rest)
        return stored._replace(recovery=recovery) if recovery else stored


class Cursor(NamedTuple):
    """The store's record of what a destination or consumer has acknowledged."""

    seq: int
    """The last batch that is acknowledged."""
    resume_token: bytes | None = None
    """The opaque bytes that the sink saved with that acknowledgement, such as the size of its file."""


@dataclass
class StoreMetadata:
    """The record that every commit saves whole. It is stored by field order: a new field goes last, with a default."""

    stream: str
    """A random id, by which a destination tells this stream from any other."""
    origin: Mapping[str, str]
    """The settings that decided where the stream began."""
    position: Position | None = None
    cursors: dict[str, Cursor] = field(default_factory=dict)
    end: int = 0
    """The last batch stored."""
    last_whole: int = 0
    """The last batch that ends between two transactions."""
    freed: int = 0
    """The last batch that every cursor has acknowledged. It is deleted, unless `retention` keeps it for a replay."""
    size: int = 0
    """The bytes of the batches after `freed`."""
    handlers: str | None = None
    """A digest of the handlers of the latest run. It is None if that is unknown."""
    retention: Retention = field(default_factory=Retention)
    move: StateMove | None = None
    """While this is set, the stream may not run from this store."""
    generation: int = 0
    """The generation of the last lease under which the stream was written. It stays as it is in a state folder."""
    recovery: RecoveryMetadata = field(default_factory=RecoveryMetadata)

    def pack(self) -> bytes:
        """Return the stored form."""
        parts = {name: tuple(vars(getattr(self, name)).values()) for name in ("retention", "recovery")}
        return pack(tuple((vars(self) | parts).values()))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Rebuild the metadata from its stored form."""
        stream, origin, position, cursors, *rest = unpack(packed)
        cursors = {name: Cursor(*cursor) for name, cursor in cursors.items()}
        metadata = cls(stream, origin, position and Position(*position), cursors, *rest)
        metadata.move = metadata.move and StateMove(*metadata.move)
        saved: object = metadata.retention
        metadata.retention = Retention.of(saved) if isinstance(saved, tuple) else Retention(deleted=metadata.freed)
        if isinstance(saved := metadata.recovery, tuple):
            metadata.recovery = RecoveryMetadata.of(saved)
        return metadata

    @property
    def reads_server(self) -> bool:
        """Whether the stream reads a server, and not binlog files."""
        return self.origin["source"] != "binlog files"

    def report(self, progress: Progress) -> Progress:
        """Return `progress` with the store's position, sizes, last batch and cursors."""
        cursors = {name: cursor.seq for name, cursor in self.cursors.items()}
        retention = self.retention
        progress = progress._replace(retained_size=retention.size, retained_since=retention.since / 1e6 or None)
        return progress._replace(position=self.position, size=self.size + retention.held, end=self.end, cursors=cursors)

    def worth_keeping(self, summary: Summary, position: Position) -> bool:
        """Return whether to store a batch. One without events is stored only if it closes an open transaction."""
        return bool(summary.events) or (not position.rows and self.last_whole < self.end)

    def has_room_for(self, size: int, limit: int, waiting: Collection[str], deferring: Collection[str] = ()) -> bool:
        """Return whether a batch fits. `waiting` names the cursors whose clients have every batch and ask for more.

        Some clients acknowledge only whole transactions. If only waiting clients hold the oldest batch, and no stored
        batch ends a transaction, a refusal would deadlock. The store then exceeds its limit. The cursors in `deferring`
        may also hold back the transactions before an open one, until that ends.
        """
        if self.end == self.freed or self.size + self.retention.held + size <= limit:
            return True
        oldest = [name for name, cursor in self.cursors.items() if cursor.seq == self.freed]
        is_held_back = self.last_whole < self.end and all(name in deferring for name in oldest)
        needs_more = self.last_whole <= self.freed or is_held_back
        return bool(oldest) and needs_more and all(name in waiting for name in oldest)

    def append(self, size: int, position: Position) -> int:
        """Record a new batch, and return its sequence number."""
        self.end += 1
        self.size += size
        if not position.rows:
            self.last_whole = self.end
        return self.end

    def begin_replays(self) -> int:
        """Begin the waiting replays, unless a stored transaction is open. Return how many batch numbers they took."""
        if not self.retention.replays or self.last_whole < self.end or not self.position:
            return 0
        before = self.end
        self.end = self.last_whole = self.retention.begin_replays(before, self.position._replace(rows=0))
        return self.end - before

    @property
    def min_acked(self) -> int:
        """The last batch that every cursor has acknowledged. With no cursor, every batch is kept for the first one."""
        return min((cursor.seq for cursor in self.cursors.values()), default=self.freed)

    def resume_state(self, name: str) -> ResumeState:
        """Return what the sink of this cursor is told when it opens. A missing cursor counts as a new one."""
        cursor, recovered = self.cursors.get(name, Cursor(self.freed)), self.recovery.recovered.get(name)
        return ResumeState(self.stream, *cursor, self.end, self.generation, recovered and recovered.checkpoint.identity)

    def clients_of(self, server: str) -> list[str]:
        """Return the cursors of the clients of a destination that serves clients. Each is named `SERVER/ID`."""
        return [name for name in self.cursors if name.startswith(f"{server}/")]

    def add(self, name: str, server: str | None = None) -> None:
        """Add a cursor at the oldest undelivered batch. An existing one keeps its `seq`, and loses its `resume_token`.

        `server` is the cursor of a destination that serves clients, if `name` is that cursor or one of its clients'.
        The server's own cursor only retains the stream until the first client's cursor replaces it.
        """
        if server == name and self.clients_of(name):
            return
        if server and server != name and name not in self.cursors:
            if len(self.clients_of(server)) >= MAX_CLIENTS:
                message = f"{server} has reached its limit of {MAX_CLIENTS} client ids."
                hint = f"To free an id and discard its unread changes, run: {command('cursors drop NAME')}"
                raise TailraceError(message, code="cursor.too_many_clients", hint=hint)
            self.cursors.pop(server, None)
            self.recovery.recovered.pop(server, None)
            if point := self.recovery.points.pop(server, None):
                self.recovery.points[name] = point
        self.cursors[name] = Cursor(self.cursors[name].seq if name in self.cursors else self.freed)

    def drop(self, name: str) -> None:
        """Remove a cursor, so that the store stops keeping batches for it."""
        if self.cursors.pop(name, None) is None:
            hint = f"To list the cursors, run: {command('cursors')}"
            raise TailraceError(f"there is no cursor {name!r}.", code="cursor.not_found", hint=hint)
        self.recovery.points.pop(name, None)
        self.recovery.recovered.pop(name, None)

    def acknowledge(self, name: str, seq: int, resume_token: bytes | None) -> None:
        """Move a cursor to `seq`. A late repeat of an older acknowledgement changes nothing."""
        if seq > self.end:
            message = f"{name!r} acknowledged batch {seq}, but the store's last batch is {self.end}."
            raise TailraceError(message, code="cursor.unknown_batch")
        if seq >= self.cursors[name].seq:
            self.cursors[name] = Cursor(seq, resume_token)
