"""Which tables are still to be copied, how far each has come, and what orders and DDL make of that."""

import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgpack

from tailrace.protocol.binlog.seek.start_position import SEEK_NOTE
from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.effects import BRINGS_ROWS
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.coverage import FULL_COPY_NOTE, GAP_NOTE
from tailrace.protocol.snapshot.requests import ORDER_NOTE, SERVED_NOTE, SnapshotRequest, served_in, waiting_in
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.table_filter import TableFilter, quote

log = logging.getLogger(__name__)

PATTERNS_NOTE = "copy/patterns"
"""Each `--tables` that the stream has had, the latest last. Present once its first snapshot has begun."""
SPOOL_NOTE = "copy/spool/"
"""With a copy's number: its file is still needed."""
_COUNT_NOTE = "copy/count"
_COPY_NOTE = "copy/table/"
_STRAY_NOTE = "copy/stray/"
_ORDERS_KEPT = 64
_MOST_AGAIN = 100_000
_RESTATES = re.compile(r"\b(MODIFY|CHANGE|CONVERT)\b", re.I)
_DROPS = re.compile(r"\bDROP\b", re.I)
_KEYS = re.compile(r"\b(PRIMARY|UNIQUE)\b", re.I)


class QueuedSnapshot(NamedTuple):
    """Packed by position, so a new field goes last and has a default."""

    db: str
    table: str
    clears: bool = False
    """Destinations may hold rows of an earlier time, so it starts with a truncate."""
    is_written: bool = False
    """The log has had rows for the table since it came on the agenda."""
    number: int = 0
    """Unique in the stream; 0 until the copy has begun."""
    ordinal: int = 0
    rows: int = 0
    key: Any = None
    """The `shape_of_key` that `after` and `again` belong to."""
    after: bytes | None = None
    """The last key of the last chunk."""
    is_through: bool = False
    """No chunk is left."""
    again: tuple[bytes, ...] = ()
    """Keys of rows that destinations may have only in part."""
    spooled: int | None = None
    """For a table without a key: how much of the file of its pass is handed over."""
    is_gone: bool = False
    """It was dropped in a gap of the log, and all that is left to do is to say so."""

    @property
    def label(self) -> str:
        return f"{self.db}.{self.table}"


def shape_of_key(table: Table) -> tuple[Any, ...]:
    columns = {column.name: column for column in table.columns}
    return tuple(
        (c.name, c.type, c.unsigned, c.length, c.scale, c.charset, c.labels)
        for c in map(columns.__getitem__, table.key)
    )


def has_work(notes: Mapping[str, bytes], patterns: str) -> bool:
    """Whether a stream that takes snapshots has anything to copy, as far as can be told without its server."""
    if PATTERNS_NOTE not in notes or msgpack.unpackb(notes[PATTERNS_NOTE])[-1] != patterns:
        return True
    return any(key.startswith((_COPY_NOTE, ORDER_NOTE, SEEK_NOTE)) for key in notes)


class SnapshotQueue:
    """Every change is noted, and becomes durable with the batch that takes the notes.

    With `takes_snapshots`, tables that come into the stream with rows are copied. With `has_replica`, so are those
    whose rows DDL has changed.
    """

    def __init__(
        self,
        notes: Mapping[str, bytes],
        *,
        takes_snapshots: bool,
        has_replica: bool,
        demands: SnapshotRequirements | None = None,
    ) -> None:
        self.demands = demands or SnapshotRequirements()
        self._takes_snapshots = takes_snapshots
        self._has_replica = has_replica
        self._count = int(notes.get(_COUNT_NOTE, 0))
        self._patterns: list[str] = msgpack.unpackb(notes[PATTERNS_NOTE]) if PATTERNS_NOTE in notes else []
        self._served = served_in(notes.get(SERVED_NOTE))
        self._left = waiting_in(notes)
        self._notes: dict[str, bytes | None] = {}
        self.fold: Callable[[str], str] = str
        """How the server compares names."""
        self.last_batch: Callable[[], int] | None = None
        """The number of the store's latest batch, if there is a store."""
        self.strays: set[Name] = {
            msgpack.unpackb(note, use_list=False) for key, note in notes.items() if key.startswith(_STRAY_NOTE)
        }
        """Tables that a replica has rows of, though they were not copied and the catalog may not list them."""
        self.copies: dict[Name, QueuedSnapshot] = {}
        for key in sorted(key for key in notes if key.startswith(_COPY_NOTE)):
            name = tuple(each.replace("%2F", "/").replace("%25", "%") for each in key.split("/")[2:])
            self.copies[name[0], name[1]] = QueuedSnapshot(*msgpack.unpackb(notes[key], use_list=False))

    @property
    def has_notes(self) -> bool:
        return bool(self._notes)

    def take_notes(self) -> dict[str, bytes | None]:
        notes, self._notes = self._notes, {}
        return notes

    def name(self, db: str, table: str) -> Name:
        return self.fold(db), self.fold(table)

    def open(self, tables: TableFilter, existing: Sequence[Name]) -> None:
        """Once a run, with its first batch. `existing` are the tables that are there, captured or not."""
        for name, copy in list(self.copies.items()):
            if not tables.captures(copy.db, copy.table):
                self.drop(name)
        if self._takes_snapshots and self._patterns[-1:] != [tables.text]:
            ignore_case = self.fold("A") != "A"
            former = [TableFilter(text, ignore_case=ignore_case) for text in self._patterns]
            for db, table in sorted(existing):
                if tables.captures(db, table) and not (former and former[-1].captures(db, table)):
                    self.put(QueuedSnapshot(db, table, clears=any(each.captures(db, table) for each in former)))
            self._patterns = [*(text for text in self._patterns if text != tables.text), tables.text]
            self._notes[PATTERNS_NOTE] = msgpack.packb(self._patterns)
        while self._left:
            order = self._left.pop(0)
            self.obey(order, tables, existing)
            self._notes[ORDER_NOTE + order.id] = None

    def obey(self, order: SnapshotRequest, tables: TableFilter, existing: Sequence[Name]) -> list[Name]:
        """The tables whose copies start over. An order counts once, however often it comes."""
        if order.id in self._served:
            return []
        captured = sorted(name for name in existing if tables.captures(*name))
        wanted = TableFilter(order.patterns, ignore_case=self.fold("A") != "A")
        unmatched = wanted.unmatched(captured)
        for pattern in unmatched:
            log.warning("No captured table matches %r, so there is none to copy.", pattern)
        self._served = dict([*self._served.items(), (order.id, unmatched)][-_ORDERS_KEPT:])
        self._notes[SERVED_NOTE] = msgpack.packb(self._served)
        present = {self.name(*name) for name in captured}
        gone = [name for name in order.former if tables.captures(*name) and self.name(*name) not in present]
        chosen = [name for name in captured if not order.patterns or wanted.captures(*name)]
        if self.last_batch and chosen == captured:
            self._notes[FULL_COPY_NOTE] = b"%d" % self.last_batch()
        return [
            *(self.put(QueuedSnapshot(*name, clears=True, is_gone=True)) for name in gone),
            *(self.put(QueuedSnapshot(*name, clears=True)) for name in chosen),
        ]

    def see_gap(self, *, is_in_batch: bool = False) -> None:
        """The stream leaves out or repeats changes from here on, and no table is copied for that.

        With `is_in_batch`, the gap is inside a batch that is still to be stored, not between two batches.
        """
        if self.last_batch:
            self._notes |= {GAP_NOTE: b"%d" % (self.last_batch() + is_in_batch), FULL_COPY_NOTE: None}

    def see_stray(self, db: str, table: str) -> None:
        """The log has rows of a table that was not known to exist, so it may have earlier ones."""
        name = self.name(db, table)
        if self._takes_snapshots and name not in self.copies:
            self.put(QueuedSnapshot(db, table, clears=True))
        elif self._has_replica and not self._takes_snapshots and name not in self.strays:
            self.strays.add(name)
            self._notes[_key(name, _STRAY_NOTE)] = msgpack.packb(name)

    def see_rows(self, name: Name) -> None:
        if (copy := self.copies.get(name)) and not copy.is_written:
            self.put(copy._replace(is_written=True))

    def see_moves(self, name: Name, keys: Collection[bytes]) -> bool:
        """Rows came to these keys with only some of their columns. True if the chunks must start over for that."""
        copy = self.copies[name]
        again = tuple(dict.fromkeys((*copy.again, *keys)))
        is_too_many = len(again) > _MOST_AGAIN
        self.put(copy._replace(after=None, is_through=False, again=()) if is_too_many else copy._replace(again=again))
        return is_too_many

    def see_ddl(self, change: Change, sql: str) -> None:
        assert change.table is not None
        name = self.name(change.db, change.table)
        copy = self.copies.get(name)
        changes_rows = bool(change.effects) and not self._is_new(change)
        if change.outcome and not change.outcome.exists:
            self.drop(name)
        elif (
            (self._has_replica and changes_rows)
            or (self._takes_snapshots and BRINGS_ROWS in change.effects)
            or (
                change.outcome
                and change.outcome.renamed_from
                and self.name(*change.outcome.renamed_from) in self.copies
            )
            or (copy and copy.is_gone)
            or (copy and copy.number and self._may_reorder(copy, sql))
        ):
            self.put(QueuedSnapshot(change.db, change.table, clears=True))
        elif changes_rows:
            # A replica that joins later would replay this statement, and lack what it did to the rows.
            self.see_gap(is_in_batch=True)

    @staticmethod
    def _is_new(change: Change) -> bool:
        """After CREATE OR REPLACE, the log has all the rows that there are."""
        outcome = change.outcome
        return bool(outcome and outcome.definition and outcome.sources is None and BRINGS_ROWS not in change.effects)

    @staticmethod
    def _may_reorder(copy: QueuedSnapshot, sql: str) -> bool:
        """Definitions have neither a column's collation nor an index's direction, and both decide the keys' order."""
        has_text = any(charset for *_, charset, _ in copy.key or ())
        return bool((has_text and _RESTATES.search(sql)) or (_DROPS.search(sql) and _KEYS.search(sql)))

    def begin(self, copy: QueuedSnapshot) -> QueuedSnapshot:
        return copy._replace(number=self.next_number())

    def next_number(self) -> int:
        self._count += 1
        self._notes[_COUNT_NOTE] = b"%d" % self._count
        return self._count

    def hold_spool(self, number: int, *, is_needed: bool) -> None:
        self._notes[f"{SPOOL_NOTE}{number}"] = b"" if is_needed else None

    def put(self, copy: QueuedSnapshot) -> Name:
        name = self.name(copy.db, copy.table)
        self.copies[name] = copy
        if (copy.after or copy.again) and self._hides_key(copy):
            # Its place is a key's value, which may not be saved. So a later run starts over.
            copy = QueuedSnapshot(copy.db, copy.table, clears=True)
        self._notes[_key(name)] = msgpack.packb(copy)
        return name

    def _hides_key(self, copy: QueuedSnapshot) -> bool:
        return self.demands.hides(copy.db, copy.table, (name for name, *_ in copy.key or ()))

    def drop(self, name: Name) -> None:
        if self.copies.pop(name, None):
            self._notes[_key(name)] = None
        if name in self.strays:
            self.strays.remove(name)
            self._notes[_key(name, _STRAY_NOTE)] = None


def _key(name: Name, prefix: str = _COPY_NOTE) -> str:
    return prefix + "/".join(each.replace("%", "%25").replace("/", "%2F") for each in name)


def sql_name(copy: QueuedSnapshot) -> str:
    return f"{quote(copy.db)}.{quote(copy.table)}"
