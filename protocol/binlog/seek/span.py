"""Finds the span of a replay in the stored batches. A span starts and stops between two transactions."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from tailrace.protocol.batch.cutting import record_heads
from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.binlog.events.header import position_key
from tailrace.protocol.binlog.gtid import GtidSet, parse_gtids
from tailrace.protocol.binlog.seek.start_position import EPOCH, StartPosition
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.position import Position
from tailrace.protocol.state.retention import Point
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata

EARLIEST = StartPosition("earliest")


@dataclass(slots=True)
class _Transaction:
    """The consecutive records of one transaction, or the part of a snapshot that one batch has."""

    start: Point
    name: str
    is_whole: bool
    """Its first records are still stored."""
    time: int = 0
    """The latest time of its records."""
    file: str = ""
    offset: int = 0
    """With `file`, where its last record lies in the binlog."""

    @property
    def is_snapshot(self) -> bool:
        return self.name.startswith("snapshot-")


class _Bound:
    """One end of a span. This class is `earliest`, which every transaction follows."""

    def is_before(self, position: Position, time: int) -> bool:
        """Return whether the bound comes before some change of a stream that has reached this position and time."""
        return False

    def may_be_in(self, before: Position | None, stored: StoredBatch) -> bool:
        """Return whether this batch, which starts at `before`, may have the first transaction after the bound."""
        return True

    def precedes(self, transaction: _Transaction) -> bool:
        """Return whether the transaction comes after the bound."""
        return transaction.is_whole


class _Now(_Bound):
    """The end of the stored stream."""

    def may_be_in(self, before: Position | None, stored: StoredBatch) -> bool:
        return False


class _Time(_Bound):
    """A transaction comes after a time if it committed then or later."""

    def __init__(self, time: int) -> None:
        self._time = time

    def is_before(self, position: Position, time: int) -> bool:
        return self._time <= time

    def may_be_in(self, before: Position | None, stored: StoredBatch) -> bool:
        # Times in a binlog can go back, so the summary's last time is not enough. It also leaves out DDL.
        summary = stored.batch.summary
        if max(summary.time, stored.time) >= self._time:
            return True
        return bool(summary.ddl) and any(head.time >= self._time for _, head in record_heads(stored.batch))

    def precedes(self, transaction: _Transaction) -> bool:
        return transaction.time >= self._time


class _Offset(_Bound):
    """A transaction comes after an offset unless it ends there or earlier. A snapshot there comes before it."""

    def __init__(self, file: str, offset: int) -> None:
        self._name, self._key = _base_name(file), position_key(file, offset)

    def is_before(self, position: Position, time: int) -> bool:
        return self._key < position_key(*position[:2])

    def may_be_in(self, before: Position | None, stored: StoredBatch) -> bool:
        # After a failover or a seek, positions do not rise throughout. So look for where the stream passes the offset.
        position = stored.position
        if before and self._key < position_key(*before[:2]):
            return False
        return _base_name(position.file) == self._name and (
            bool(position.rows) or self._key < position_key(*position[:2])
        )

    def precedes(self, transaction: _Transaction) -> bool:
        key = position_key(transaction.file, transaction.offset)
        return key > self._key if transaction.is_snapshot else key >= self._key


class _Gtids(_Bound):
    """A transaction comes after a GTID set if the set lacks it."""

    def __init__(self, text: str) -> None:
        self._is_mariadb = ":" not in text
        self._gtids = self._parse(text)

    def _parse(self, text: str) -> GtidSet:
        return parse_gtids(text, mariadb=self._is_mariadb)

    def is_before(self, position: Position, time: int) -> bool:
        return position.gtids is None or not self._parse(position.gtids) <= self._gtids

    def may_be_in(self, before: Position | None, stored: StoredBatch) -> bool:
        return bool(stored.position.rows) or (stored.position.gtids is not None and self.is_before(stored.position, 0))

    def precedes(self, transaction: _Transaction) -> bool:
        with suppress(TailraceError):  # A snapshot's name is no GTID, nor is an anonymous transaction's.
            return not self._parse(transaction.name) <= self._gtids
        return False


class SpanFinder:
    """Searches one commit of the store. `read(seq)` yields the batches from `seq` on, without those of replays."""

    def __init__(self, metadata: StoreMetadata, read: Callable[[int], Iterator[StoredBatch]]) -> None:
        assert metadata.position
        self._metadata, self._retention, self._position = metadata, metadata.retention, metadata.position
        self._read = read

    def start_of(self, start: StartPosition) -> Point:
        """Return the first record of the first transaction after `start`. Raise if the store may have lost it."""
        bound, retention = self._bound(start, "--from"), self._retention
        found = next(filter(bound.precedes, self._transactions_near(bound)), None)
        edge = retention.deleted_position
        is_lost = edge is not None and bound.is_before(edge, retention.deleted_time)
        # An offset that the retained batches pass is retained, whatever the files before a failover were named.
        if (found and not found.is_whole) or (is_lost and not (found and start.kind == "position")):
            raise self.not_retained(start)
        if found is None:
            raise self.empty(f"from {start}")
        return found.start

    def stop_of(self, until: StartPosition) -> Point | None:
        """Return the first record after a span that ends at `until`. None stands for the end of an open transaction."""
        bound, metadata = self._bound(until, "--until"), self._metadata
        snapshot, is_near = None, False
        for transaction in self._transactions_near(bound):
            is_near = True
            if not bound.precedes(transaction):
                snapshot = None
            elif transaction.is_snapshot:
                # A snapshot has the time of its reading, so older transactions may follow it while the stream lags.
                snapshot = snapshot or transaction.start
            else:
                return snapshot or transaction.start
        edge = self._retention.deleted_position
        if not is_near and until.file and _base_name(until.file) != _base_name(self._position.file):
            raise self.empty(f"in {until.file}")
        if not is_near and edge and bound.is_before(edge, self._retention.deleted_time):
            raise self.not_retained(until)
        return snapshot or ((metadata.end + 1, 0) if metadata.last_whole == metadata.end else None)

    def not_retained(self, wanted: StartPosition) -> TailraceError:
        """Return the error for a span that starts before the retained batches. It says where they start."""
        retention, message = self._retention, f"the store no longer has every change from {wanted}."
        hints = ["To retain more, give the run a longer --retain or a larger --store-size."]
        if oldest := next(filter(_Bound().precedes, self._transactions_near(_Bound())), None):
            time = StartPosition("time", time=EPOCH + timedelta(microseconds=self._oldest_time(oldest)))
            edge = retention.deleted_position
            position = f"{edge.file}:{edge.offset}" if edge and not edge.rows else f"{oldest.file}:{oldest.offset}"
            message += f" The oldest start that it has is {position}, or the time {time}."
            hints.insert(0, "To replay all that is left, use --from earliest.")
        else:
            message += " It retains no changes now."
        hints.append(f"To send the tables as they are now, run: {command('snapshot TABLE... --for CURSOR')}")
        return TailraceError(message, code="replay.not_retained", hint="\n".join(hints))

    def empty(self, span: str) -> TailraceError:
        """Return the error for a span without a change."""
        message = f"the store has no changes for that cursor {span}. The stream is at {self._position}."
        hint = "Check --from and --until. A time without a zone is in UTC."
        return TailraceError(message, code="replay.empty_span", hint=hint)

    def _oldest_time(self, oldest: _Transaction) -> int:
        """Return the first time that no deleted transaction follows, nor the rest of a partly deleted one."""
        first = next(self._transactions_near(_Bound()))
        return max(oldest.time, self._retention.deleted_time + 1, 0 if first.is_whole else first.time + 1)

    def _bound(self, start: StartPosition, option: str) -> _Bound:
        match start.kind:
            case "time":
                return _Time(start.microseconds)
            case "position":
                return _Offset(start.file, start.offset)
            case "gtid":
                gtids = self._position.gtids
                if not gtids or (":" in gtids) != (":" in start.gtids):
                    message = f"{option} takes no such GTID set, because the stream has no GTIDs of that kind."
                    raise UsageError(message, code="settings.invalid_start", hint="Give a time or FILE:POS.")
                return _Gtids(start.gtids)
        return _Now() if start.kind == "now" else _Bound()

    def _transactions_near(self, bound: _Bound) -> Iterator[_Transaction]:
        """Yield the transactions from shortly before the bound. Reading only heads up to there is much faster."""
        before = edge = self._retention.deleted_position
        first, is_open = self._retention.deleted + 1, bool(edge and edge.rows)
        for stored in self._read(first):
            if bound.may_be_in(before, stored):
                return _transactions(self._read(first), is_open)
            if not (before := stored.position).rows:
                first, is_open = stored.seq + 1, False
        return iter(())


def _base_name(file: str) -> str:
    return file.rpartition(".")[0]


def _transactions(batches: Iterator[StoredBatch], is_open: bool) -> Iterator[_Transaction]:
    """Group records by transaction. `is_open` says that the batch before the first ends inside one."""
    current: _Transaction | None = None
    for stored in batches:
        for index, (kind, head) in enumerate(record_heads(stored.batch)):
            if head.tx is None:
                continue
            if current is None or current.name != head.tx:
                if current:
                    yield current
                current = _Transaction((stored.seq, index), head.tx, not is_open or kind == RecordType.BEGIN)
                is_open = False
            current.time, current.file, current.offset = max(current.time, head.time), head.file, head.pos
        if not stored.position.rows:
            if current:
                yield current
            current, is_open = None, False
    if current:
        yield current
