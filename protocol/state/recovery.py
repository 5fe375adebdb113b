"""What a destination's checkpoint records so that `--recover` can rebuild the state, and what the store keeps for that.

The store gives a sink this record with each batch, as `Checkpoint.recovery`. It is JSON by field order, so a new field
goes last with a default.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.state.reader_state import ReaderState

MAX_PENDING = 100
"""A record lists this many pending snapshots. Above that, it says that every table needs one."""


class BinlogContext(NamedTuple):
    """The keys of the reader state without which a position cannot be resumed. `BinlogState` describes them."""

    server: str | None
    is_anonymous: bool
    file: tuple[str, int, int] | None
    gtid_dedup_until: tuple[str, int] | None
    id_generation: int
    open_transaction: str | None
    patterns: tuple[str, ...]
    """The latest `--tables`, if the stream takes snapshots."""
    schema_files: tuple[tuple[str, str], ...] = ()
    """A `--schema` file that stays in the command must not be applied again, since it may be outdated."""

    @classmethod
    def of(cls, state: ReaderState) -> Self:
        """Return the context that a reader state gives its position."""
        keys = (getattr(state.binlog, name) for name in cls._fields[:-2])
        return cls._make((*keys, state.snapshot.patterns[-1:], tuple(state.binlog.schema_files.items())))

    def as_state(self) -> ReaderState:
        """Return a reader state with only these keys."""
        state = ReaderState()
        for name in self._fields[:-2]:
            setattr(state.binlog, name, getattr(self, name))
        state.snapshot.patterns = self.patterns
        state.binlog.schema_files.update(self.schema_files)
        return state


class UnfinishedSnapshots(NamedTuple):
    """The snapshots that a cursor is to get, and has not yet got in full."""

    tables: tuple[Name, ...] = ()
    """Source tables."""
    patterns: tuple[str, ...] = ()
    """Each as in `SnapshotRequest.patterns`."""
    targets: tuple[Name, ...] = ()
    """Each as in `SnapshotRequest.target`."""

    def joined(self, other: "UnfinishedSnapshots") -> "UnfinishedSnapshots":
        """Return the snapshots of both, or `EVERY_TABLE` if those are too many to list."""
        both = UnfinishedSnapshots._make(tuple(dict.fromkeys((*a, *b))) for a, b in zip(self, other, strict=True))
        return EVERY_TABLE if "" in both.patterns or sum(map(len, both)) > MAX_PENDING else both


EVERY_TABLE = UnfinishedSnapshots(patterns=("",))


class RecoveryPoint(NamedTuple):
    """One cursor's place in the stream, in terms that do not depend on the store."""

    seq: int
    position: Position
    context: BinlogContext
    pending: UnfinishedSnapshots

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Self:
        """Rebuild a point from nested tuples."""
        seq, position, context, pending = fields
        return cls(seq, Position(*position), BinlogContext(*context), UnfinishedSnapshots(*pending))


class RecoveryRecord(NamedTuple):
    """The contents of `Checkpoint.recovery`."""

    point: RecoveryPoint
    origin: Mapping[str, str]
    last_snapshot: int
    """The number of the stream's latest snapshot."""
    others: Mapping[str, RecoveryPoint]
    """What each cursor that has no checkpoint of its own had acknowledged."""

    def encode(self) -> str:
        """Return the stored form."""
        return json.dumps(self, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """Return the record, or None if the checkpoint has none that can be read."""
        try:
            point, origin, last_snapshot, others, *_ = _tuples(json.loads(text))
            points = {name: RecoveryPoint.of(_tuples(each)) for name, each in others.items()}
            return cls(RecoveryPoint.of(point), origin, last_snapshot, points)
        except (ValueError, TypeError, AttributeError):
            return None


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def with_targets(checkpoint: Checkpoint, targets: Iterable[Name]) -> Checkpoint:
    """Return the checkpoint with these tables of a table destination added to its pending snapshots."""
    if not (added := tuple(targets)) or not (record := RecoveryRecord.decode(checkpoint.recovery)):
        return checkpoint
    point = record.point._replace(pending=record.point.pending.joined(UnfinishedSnapshots(targets=added)))
    return checkpoint._replace(recovery=record._replace(point=point).encode())


def is_exact(checkpoint: Checkpoint) -> bool:
    """Return whether the checkpoint's record tells which changes the destination has.

    One that has only a part of its last batch does not, unless that part ends where an open transaction begins.
    """
    if not (record := RecoveryRecord.decode(checkpoint.recovery)):
        return False
    position = record.point.position
    return not checkpoint.records or bool(position.rows and checkpoint.position == position._replace(rows=0))


class FinishedSnapshot(NamedTuple):
    """A snapshot that has left the queue. It is still pending for a cursor that has not yet got its last batch."""

    seq: int
    audience: tuple[str, ...]
    table: Name | None
    """None stands for every table."""


class RecoveredCursor(NamedTuple):
    """A cursor of a rebuilt stream, which gets no events until the stream has reached its old checkpoint."""

    checkpoint: Checkpoint
    skips_through: int | None = None
    """The last batch that it gets without events. It is None while the stream has not reached the checkpoint."""

    def skips(self, seq: int) -> bool:
        """Return whether the cursor already has the events of this batch."""
        return self.skips_through is None or seq <= self.skips_through


@dataclass
class RecoveryMetadata:
    """The part of the store metadata that serves recovery. It is stored by field order."""

    finished: list[FinishedSnapshot] = field(default_factory=list)
    points: dict[str, RecoveryPoint] = field(default_factory=dict)
    """What each cursor without a checkpoint has acknowledged."""
    recovered: dict[str, RecoveredCursor] = field(default_factory=dict)

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Self:
        """Rebuild the metadata from its stored fields."""
        finished, points, recovered = fields
        return cls(
            [FinishedSnapshot(*each) for each in finished],
            {name: RecoveryPoint.of(each) for name, each in points.items()},
            {name: RecoveredCursor(Checkpoint.of(found), seq) for name, (found, seq) in recovered.items()},
        )
