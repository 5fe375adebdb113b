"""Decides which tables need a snapshot, and keeps the progress of each in the reader state."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.effects import BRINGS_ROWS
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.state.reader_state import QueuedSnapshot, ReaderState, SnapshotRequest
from tailrace.protocol.table_filter import TableFilter

log = logging.getLogger(__name__)

_MAX_SERVED_REQUESTS = 64
_MAX_REREAD_KEYS = 100_000
_REDEFINES_COLUMN = re.compile(r"\b(MODIFY|CHANGE|CONVERT)\b", re.I)
_DROPS = re.compile(r"\bDROP\b", re.I)
_KEYS = re.compile(r"\b(PRIMARY|UNIQUE)\b", re.I)


def key_definition(table: Table) -> tuple[Any, ...]:
    """Return the properties of the table's key columns on which a saved key depends."""
    columns = {column.name: column for column in table.columns}
    return tuple(
        (c.name, c.type, c.unsigned, c.length, c.scale, c.charset, c.labels)
        for c in map(columns.__getitem__, table.key)
    )


def has_work(state: ReaderState, patterns: str) -> bool:
    """Return whether a stream that takes snapshots may need one, as far as that is known without its server."""
    snapshot = state.snapshot
    return snapshot.patterns[-1:] != (patterns,) or bool(snapshot.tables or snapshot.requests or state.binlog.seek)


class SnapshotQueue:
    """The tables that wait for a snapshot or are in one. The next batch must carry `state.take_changes()`.

    With `takes_snapshots`, it queues each table that enters the stream with rows. With `has_table_destination`, it
    queues each table whose rows DDL has changed. `last_batch` returns the store's latest batch number.
    """

    def __init__(
        self,
        state: ReaderState,
        *,
        takes_snapshots: bool,
        has_table_destination: bool,
        requirements: SnapshotRequirements | None = None,
        last_batch: Callable[[], int] | None = None,
    ) -> None:
        self.state = ReaderState(state)
        self.requirements = requirements or SnapshotRequirements()
        self._saved = self.state.snapshot
        self._takes_snapshots = takes_snapshots
        self._has_table_destination = has_table_destination
        self._last_batch = last_batch
        self.fold_case: Callable[[str], str] = str
        """Normalizes a name as the server does when it compares names."""
        self.snapshots: dict[Name, QueuedSnapshot] = dict(self._saved.tables)
        """The queued snapshots by `name()`. They can be ahead of the reader state, which holds no redacted key."""

    def name(self, db: str, table: str) -> Name:
        """Return the table's key in `snapshots`."""
        return self.fold_case(db), self.fold_case(table)

    def open(self, tables: TableFilter, existing: Sequence[Name]) -> None:
        """Apply this run's filter and the waiting requests, with its first batch. `existing` lists all tables."""
        for name, snapshot in list(self.snapshots.items()):
            if not tables.captures(snapshot.db, snapshot.table):
                self.drop(name)
        patterns = self._saved.patterns
        if self._takes_snapshots and patterns[-1:] != (tables.text,):
            former = [self._filter(text) for text in patterns]
            for db, table in sorted(existing):
                if tables.captures(db, table) and not (former and former[-1].captures(db, table)):
                    self.put(QueuedSnapshot(db, table, truncates=any(each.captures(db, table) for each in former)))
            self._saved.patterns = (*(text for text in patterns if text != tables.text), tables.text)
        for request in list(self._saved.requests.values()):
            self.serve(request, tables, existing)
            del self._saved.requests[request.id]

    def serve(self, request: SnapshotRequest, tables: TableFilter, existing: Sequence[Name]) -> list[Name]:
        """Queue the requested tables from their start, and return their names. A repeated request does nothing."""
        served = self._saved.served_requests
        if request.id in served:
            return []
        captured = sorted(name for name in existing if tables.captures(*name))
        wanted = self._filter(request.patterns)
        unmatched = wanted.unmatched(captured)
        for pattern in unmatched:
            log.warning("No captured table matches %r, so there is none to snapshot.", pattern)
        self._saved.served_requests = dict([*served.items(), (request.id, unmatched)][-_MAX_SERVED_REQUESTS:])
        present = {self.name(*name) for name in captured}
        dropped = [name for name in request.former if tables.captures(*name) and self.name(*name) not in present]
        chosen = [name for name in captured if not request.patterns or wanted.captures(*name)]
        if self._last_batch and chosen == captured:
            self._saved.full_snapshot_after = self._last_batch()
        return [
            *(self.put(QueuedSnapshot(*name, truncates=True, is_dropped=True)) for name in dropped),
            *(self.put(QueuedSnapshot(*name, truncates=True)) for name in chosen),
        ]

    def on_gap(self, *, is_in_batch: bool = False) -> None:
        """Record that the stream omits or repeats changes here, and that no snapshot repairs that.

        With `is_in_batch`, the gap is inside a batch that is still to be stored, not between two batches.
        """
        if self._last_batch:
            self._saved.gap_after, self._saved.full_snapshot_after = self._last_batch() + is_in_batch, None

    def on_unlisted_table(self, db: str, table: str) -> None:
        """Handle binlog rows of a table that was not known to exist, and so may have earlier rows."""
        name, unlisted = self.name(db, table), self._saved.unlisted_tables
        if self._takes_snapshots and name not in self.snapshots:
            self.put(QueuedSnapshot(db, table, truncates=True))
        elif self._has_table_destination and not self._takes_snapshots and name not in unlisted:
            unlisted[name] = name

    def on_rows(self, name: Name) -> None:
        """Record that the binlog has rows of a queued table."""
        if (snapshot := self.snapshots.get(name)) and not snapshot.has_changes:
            self.put(snapshot._replace(has_changes=True))

    def on_moved_rows(self, name: Name, keys: Collection[bytes]) -> bool:
        """Handle rows that moved to these keys with partial images. Return whether the scan must start over."""
        snapshot = self.snapshots[name]
        reread = tuple(dict.fromkeys((*snapshot.reread_keys, *keys)))
        if is_too_many := len(reread) > _MAX_REREAD_KEYS:
            snapshot, reread = snapshot._replace(last_key=None, is_scanned=False), ()
        self.put(snapshot._replace(reread_keys=reread))
        return is_too_many

    def on_ddl(self, change: Change, sql: str) -> None:
        """Queue, restart or drop a table's snapshot, as a schema change requires."""
        assert change.table is not None
        name, outcome = self.name(change.db, change.table), change.outcome
        snapshot = self.snapshots.get(name)
        # After CREATE OR REPLACE, the binlog has every row of the table.
        is_new = outcome and outcome.definition and outcome.sources is None and BRINGS_ROWS not in change.effects
        changes_rows = bool(change.effects) and not is_new
        if outcome and not outcome.exists:
            self.drop(name)
        elif (
            (self._has_table_destination and changes_rows)
            or (self._takes_snapshots and BRINGS_ROWS in change.effects)
            or (outcome and outcome.renamed_from and self.name(*outcome.renamed_from) in self.snapshots)
            or (snapshot and (snapshot.is_dropped or (snapshot.number and _may_reorder_keys(snapshot, sql))))
        ):
            self.put(QueuedSnapshot(change.db, change.table, truncates=True))
        elif changes_rows:
            # A table destination that is added later would replay this statement without its effect on the rows.
            self.on_gap(is_in_batch=True)

    def next_number(self) -> int:
        """Return a snapshot number that the stream has not used."""
        self._saved.last_number += 1
        return self._saved.last_number

    def put(self, snapshot: QueuedSnapshot) -> Name:
        """Queue a snapshot or save its progress, and return its key in `snapshots`."""
        db, table = snapshot.db, snapshot.table
        name = self.name(db, table)
        self.snapshots[name] = snapshot
        key_columns = (column for column, *_ in snapshot.key_definition or ())
        if (snapshot.last_key or snapshot.reread_keys) and self.requirements.hides(db, table, key_columns):
            # The progress is a key's value, which a handler redacts. It is not saved, so a later run starts over.
            snapshot = QueuedSnapshot(db, table, truncates=True)
        self._saved.tables[name] = snapshot
        return name

    def drop(self, name: Name) -> None:
        """Remove a table from the queue."""
        self.snapshots.pop(name, None)
        del self._saved.tables[name], self._saved.unlisted_tables[name]

    def _filter(self, patterns: str) -> TableFilter:
        return TableFilter(patterns, ignore_case=self.fold_case("A") != "A")


def _may_reorder_keys(snapshot: QueuedSnapshot, sql: str) -> bool:
    """Judge by the SQL, since a definition has neither collations nor index directions, which decide the order."""
    has_text = any(charset for *_, charset, _ in snapshot.key_definition or ())
    return bool((has_text and _REDEFINES_COLUMN.search(sql)) or (_DROPS.search(sql) and _KEYS.search(sql)))
