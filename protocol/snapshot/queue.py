"""Decides which tables need a snapshot and for whom, and keeps the progress of each in the reader state."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.defaults import added_values
from tailrace.protocol.schema.effects import BRINGS_ROWS, CONVERTS_VALUES, FILLS_COLUMN
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.keys import key_of, unpack_keys
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.state.reader_state import QueuedSnapshot, ReaderState, SnapshotRequest
from tailrace.protocol.table_filter import TableFilter

log = logging.getLogger(__name__)

Audience = tuple[str, ...]
"""The cursors that get a snapshot. Empty means every cursor."""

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
    is_moved = state.binlog.seek or state.binlog.recovery_targets
    return snapshot.patterns[-1:] != (patterns,) or bool(snapshot.tables or snapshot.requests or is_moved)


class SnapshotQueue:
    """The tables that wait for a snapshot or are in one. The next batch must carry `state.take_changes()`.

    With `takes_snapshots`, it queues each table that enters the stream with rows. If there are table destinations, it
    queues for them each table whose rows DDL has changed. `table_destinations` returns their cursors, and
    `has_table_destination` stands for one that has no cursor. `last_batch` returns the store's latest batch number.
    The cursors in `ignoring_cascades` get no repair after a cascade.

    A table has one snapshot at a time. One that is wanted meanwhile by other cursors waits until that one is complete.
    """

    def __init__(
        self,
        state: ReaderState,
        *,
        takes_snapshots: bool,
        has_table_destination: bool = False,
        table_destinations: Callable[[], Sequence[str]] = tuple,
        requirements: SnapshotRequirements | None = None,
        last_batch: Callable[[], int] | None = None,
        ignoring_cascades: Collection[str] = (),
    ) -> None:
        self.state = ReaderState(state)
        self.requirements = requirements or SnapshotRequirements()
        self._saved = self.state.snapshot
        self._takes_snapshots = takes_snapshots
        self._has_table_destination = has_table_destination
        self._table_destinations = table_destinations
        self._last_batch = last_batch
        self._ignoring_cascades = ignoring_cascades
        self.fold_case: Callable[[str], str] = str
        """Normalizes a name as the server does when it compares names."""
        self.definition_of: Callable[[str, str], Table | None] = lambda db, table: None
        """Returns a table's definition at the stream's position, if it is known."""
        self.snapshots: dict[Name, QueuedSnapshot] = dict(self._saved.tables)
        """The queued snapshots by `name()`. They can be ahead of the reader state, which holds no redacted key."""
        self.waiting: dict[Name, tuple[QueuedSnapshot, ...]] = dict(self._saved.waiting)
        """For some of those tables, the snapshots that come next."""
        self.replaced: set[Name] = set()
        """The tables whose entry in `snapshots` was replaced, so that a running snapshot must be discarded."""
        self.on_complete: Callable[[Name, QueuedSnapshot, Sequence[QueuedSnapshot]], None] = lambda *_: None
        """Is called with each snapshot that is complete, and those of its table that come next."""
        self._stale: dict[tuple[Name, Audience], int | None] = {
            (name, each.audience): None for name in self.snapshots for each in self.all_of(name) if each.follows_cascade
        }
        """Who waits for a repair after a cascade, and the number of the table's snapshot when they were last told."""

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
                    self.add(QueuedSnapshot(db, table, truncates=any(each.captures(db, table) for each in former)))
            self._saved.patterns = (*(text for text in patterns if text != tables.text), tables.text)
        if not self.state.binlog.recovery_targets:
            self.serve_saved(tables, existing)

    # Requests

    def serve_saved(self, tables: TableFilter, existing: Sequence[Name]) -> None:
        """Serve the requests that were saved when the reader started."""
        for request in list(self._saved.requests.values()):
            self.serve(request, tables, existing)

    def serve(self, request: SnapshotRequest, tables: TableFilter, existing: Sequence[Name]) -> list[Name]:
        """Queue the requested tables from their start, and return their names. A repeated request does nothing."""
        # The store may have saved the request since this state was read from it.
        self._saved.requests[request.id] = request
        del self._saved.requests[request.id]
        served = self._saved.served_requests
        if request.id in served:
            return []
        captured = sorted(name for name in existing if tables.captures(*name))
        wanted = self._filter(request.patterns)
        unmatched = wanted.unmatched(captured)
        for pattern in unmatched:
            log.warning("No captured table matches %r, so there is none to snapshot.", pattern)
        self._saved.served_requests = dict([*served.items(), (request.id, unmatched)][-_MAX_SERVED_REQUESTS:])
        if request.target:
            chosen = self.requirements.sources_of(request.target, captured, request.shard)
            chosen = chosen if chosen or self.requirements.is_predictable else captured
        else:
            chosen = [name for name in captured if not request.patterns or wanted.captures(*name)]
        if self._last_batch and not request.keys:
            self._saved.recent_requests = (
                *self._saved.recent_requests[1 - _MAX_SERVED_REQUESTS :],
                (self._last_batch(), request._replace(former=())),
            )
            if chosen == captured and not request.audience:
                self._saved.full_snapshot_after = self._last_batch()
        if request.audience and not request.target and set(request.audience) <= set(self._table_destinations()):
            chosen = [name for name in chosen if not self._is_shadow(*name)]
        present = {self.name(*name) for name in captured}
        dropped = [name for name in request.former if tables.captures(*name) and self.name(*name) not in present]
        snapshots = [QueuedSnapshot(*name, True, is_dropped=True, audience=request.audience) for name in dropped]
        for name in chosen:
            snapshots.append(self._narrowed(self._whole(*name, request.audience, request.removes_rows), request.keys))
        # A sink may repeat its request at every commit, and must not keep its table's snapshot from being completed.
        return [
            self.add(each, restarts=not request.target) for each in snapshots if each.reread_keys or not each.is_by_key
        ]

    def _whole(self, db: str, table: str, audience: tuple[str, ...], removes_rows: bool) -> QueuedSnapshot:
        """Some shards cannot be truncated, and a table that keeps deleted rows must not be. With a key, upserts do."""
        is_spared = not removes_rows and (
            self.requirements.merges(db, table) or self.requirements.drops_deletes(db, table)
        )
        definition = is_spared and self.definition_of(db, table)
        return QueuedSnapshot(db, table, truncates=not (definition and definition.key), audience=audience)

    def _narrowed(self, whole: QueuedSnapshot, packed_keys: bytes) -> QueuedSnapshot:
        """Return the snapshot of only these rows, or `whole` if the source's keys cannot be told from them."""
        if not packed_keys or not (table := self.definition_of(whole.db, whole.table)):
            return whole
        keys = []
        for values in unpack_keys(packed_keys):
            if (own := self.requirements.source_key(whole.db, whole.table, values)) == {}:
                continue
            if not (key := own and key_of(table, own)):
                return whole
            keys.append(key)
        return whole._replace(
            truncates=False,
            is_by_key=True,
            is_scanned=True,
            key_definition=key_definition(table),
            reread_keys=tuple(dict.fromkeys(keys)),
        )

    def _is_shadow(self, db: str, table: str) -> bool:
        definition = self.definition_of(db, table)
        return bool(definition and definition.shadow_of)

    # What the binlog shows

    def on_gap(self, *, is_in_batch: bool = False) -> None:
        """Record that the stream omits or repeats changes here, and that a cursor which is added later misses that.

        With `is_in_batch`, the gap is inside a batch that is still to be stored, not between two batches.
        """
        if self._last_batch:
            self._saved.gap_after, self._saved.full_snapshot_after = self._last_batch() + is_in_batch, None

    def on_unlogged_change(self, db: str, table: str, *, removes_rows: bool = True, restarts: bool = True) -> None:
        """Handle a change to a table's rows that has no row events. Only table destinations get the table again."""
        if (audience := self._table_audience()) is not None:
            self.add(self._whole(db, table, audience, removes_rows), restarts=restarts)
        self.on_gap(is_in_batch=True)

    def on_cascade(self, db: str, table: str) -> None:
        """Handle a cascade into a table that the table destinations cannot follow. They learn that it is stale."""
        audience = self.cascade_audience()
        if audience is not None and not (self.awaits_first_rows(db, table) or self._is_shadow(db, table)):
            self.add_repair(db, table, audience)
        self.on_gap(is_in_batch=True)

    def cascade_audience(self) -> Audience | None:
        """Return the audience of a repair after a cascade, or None if no destination follows cascades."""
        return self._table_audience(without=self._ignoring_cascades)

    def _table_audience(self, without: Collection[str] = ()) -> Audience | None:
        if self._has_table_destination:
            return ()
        return tuple(cursor for cursor in self._table_destinations() if cursor not in without) or None

    def on_unlisted_table(self, db: str, table: str) -> None:
        """Handle binlog rows of a table that was not known to exist, and so may have earlier rows."""
        name, unlisted = self.name(db, table), self._saved.unlisted_tables
        if self._takes_snapshots:
            if not any(each.covers(QueuedSnapshot(db, table)) for each in self.all_of(name)):
                self.add(QueuedSnapshot(db, table, truncates=True))
        elif name not in unlisted and (self._has_table_destination or self._table_destinations()):
            unlisted[name] = name

    def on_rows(self, name: Name) -> None:
        """Record that the binlog has rows of a queued table."""
        if (snapshot := self.snapshots.get(name)) and not snapshot.has_changes:
            self.put(snapshot._replace(has_changes=True))

    def on_moved_rows(self, name: Name, keys: Collection[bytes]) -> bool:
        """Handle rows that moved to these keys with partial images. Return whether the scan must start over."""
        snapshot = self.snapshots[name]
        reread = tuple(dict.fromkeys((*snapshot.reread_keys, *keys)))
        if len(reread) <= _MAX_REREAD_KEYS:
            self.put(snapshot._replace(reread_keys=reread))
            return False
        rescan = snapshot._replace(last_key=None, is_scanned=False, reread_keys=())
        self.put(snapshot.restarted() if snapshot.is_by_key else rescan)
        return True

    def on_ddl(self, change: Change, sql: str) -> None:
        """Queue, restart or drop a table's snapshot, as a schema change requires."""
        assert change.table is not None
        name, outcome = self.name(change.db, change.table), change.outcome
        if outcome and not outcome.exists:
            self.drop(name)
            return
        snapshot = self.snapshots.get(name)
        if snapshot and (snapshot.is_dropped or (snapshot.number and _may_reorder_keys(snapshot, sql))):
            self.put(snapshot.restarted())
        if outcome and outcome.real_table:
            return
        if outcome and outcome.renamed_from:
            for each in self.all_of(self.name(*outcome.renamed_from)):
                self.add(each.restarted()._replace(db=change.db, table=change.table))
        if self._takes_snapshots and BRINGS_ROWS in change.effects:
            self.add(QueuedSnapshot(change.db, change.table, truncates=True))
        elif self._changes_rows(change):
            self.on_unlogged_change(change.db, change.table, removes_rows=not _only_fills(change))

    def _changes_rows(self, change: Change) -> bool:
        """Return whether DDL changed rows in a way that a table destination cannot follow by itself."""
        outcome, requirements = change.outcome, self.requirements
        if outcome and outcome.definition and outcome.sources is None:
            # After CREATE OR REPLACE, the binlog has every row of the table.
            return BRINGS_ROWS in change.effects or CONVERTS_VALUES in change.effects
        if outcome and change.effects == (FILLS_COLUMN,) and (values := added_values(outcome)) is not None:
            return not requirements.keeps_values(values) or requirements.drops_ddl(change.db, change.table or "")
        return bool(change.effects)

    # The entries

    def next_number(self) -> int:
        """Return a snapshot number that the stream has not used."""
        self._saved.last_number += 1
        return self._saved.last_number

    def add(self, new: QueuedSnapshot, *, restarts: bool = True) -> Name:
        """Queue a snapshot that has not begun, and return its key in `snapshots`. No cursor gets more than it needs.

        It takes the place of a running snapshot that it covers. Without `restarts`, it waits for that one instead.
        """
        name = self.name(new.db, new.table)
        queued = self.all_of(name)
        if any(not each.number and each.covers(new) for each in queued):
            return name
        queued = [each for each in queued if not new.covers(each) or (each.number and not restarts)]
        for at, each in enumerate(queued):
            if joined := _joined(each, new):
                queued[at] = joined
                break
        else:
            queued.append(new)
        if queued[0] is not self.snapshots.get(name):
            self.replaced.add(name)
            self.put(queued[0])
        self._set_waiting(name, queued[1:])
        return name

    def add_repair(self, db: str, table: str, audience: Audience, *, is_full_scan: bool = False) -> None:
        """Queue a repair after a cascade. `is_full_scan` counts only while the table is being read in chunks."""
        if self.requirements.drops_deletes(db, table) and self._whole(db, table, audience, False).truncates:
            return  # Without a key, a repair would remove the rows that the destinations keep on purpose.
        name = self.name(db, table)
        current = self.snapshots.get(name)
        self.add(QueuedSnapshot(db, table, truncates=True, audience=audience, follows_cascade=True), restarts=False)
        self._stale.setdefault((name, audience), None)
        if is_full_scan and current and current.number:
            waiting = self.waiting.get(name, ())
            if (scans := tuple(each._replace(is_full_scan=each.follows_cascade) for each in waiting)) != waiting:
                self._set_waiting(name, scans)

    def exclude(self, cursor: str, everyone: Sequence[str]) -> None:
        """Take a cursor out of the audience of every snapshot. None of them may have begun."""
        for name in list(self.snapshots):
            queued = self.all_of(name)
            self.drop(name)
            for each in queued:
                if audience := tuple(other for other in each.audience or everyone if other != cursor):
                    self.add(each._replace(audience=audience))

    def awaits_first_rows(self, db: str, table: str) -> bool:
        """Return whether the table's first snapshot has not begun, and the binlog has had none of its rows either."""
        return self.snapshots.get(self.name(db, table)) == QueuedSnapshot(db, table)

    def take_stale(self) -> list[tuple[QueuedSnapshot, Audience]]:
        """Return each repair after a cascade whose audience must be told that the table is stale.

        It is told again after the start and the end of an earlier snapshot, either of which can make it forget.
        """
        found = []
        for (name, audience), told in list(self._stale.items()):
            queued, wanted = self.all_of(name), QueuedSnapshot(*name, truncates=True, audience=audience)
            if not (repair := next((each for each in queued if not each.number and each.covers(wanted)), None)):
                del self._stale[name, audience]
            elif told != queued[0].number:
                self._stale[name, audience] = queued[0].number
                found.append((repair, audience))
        return found

    def put(self, snapshot: QueuedSnapshot) -> Name:
        """Save the progress of a table's current snapshot, and return its key in `snapshots`."""
        db, table = snapshot.db, snapshot.table
        name = self.name(db, table)
        self.snapshots[name] = snapshot
        key_columns = (column for column, *_ in snapshot.key_definition or ())
        if (snapshot.last_key or snapshot.reread_keys) and self.requirements.hides(db, table, key_columns):
            # The progress is a key's value, which a handler redacts. It is not saved, so a later run starts over.
            snapshot = snapshot.restarted()._replace(truncates=snapshot.truncates or not snapshot.audience)
        self._saved.tables[name] = snapshot
        return name

    def complete(self, name: Name) -> None:
        """Remove a table's current snapshot, and let the next one take its place."""
        snapshot, *waiting = self.all_of(name)
        self.on_complete(name, snapshot, waiting)
        self.drop(name)
        if waiting:
            self.replaced.add(name)
            self.put(waiting[0])
            self._set_waiting(name, waiting[1:])

    def drop(self, name: Name) -> None:
        """Remove a table from the queue."""
        self.snapshots.pop(name, None)
        self._set_waiting(name, ())
        self._stale.update({key: None for key in self._stale if key[0] == name})
        del self._saved.tables[name], self._saved.unlisted_tables[name]

    def all_of(self, name: Name) -> list[QueuedSnapshot]:
        """Return a table's current snapshot and those that come next."""
        return [self.snapshots[name], *self.waiting.get(name, ())] if name in self.snapshots else []

    def _set_waiting(self, name: Name, snapshots: Iterable[QueuedSnapshot]) -> None:
        if waiting := tuple(snapshots):
            self.waiting[name] = self._saved.waiting[name] = waiting
        elif self.waiting.pop(name, None):
            del self._saved.waiting[name]

    def _filter(self, patterns: str) -> TableFilter:
        return TableFilter(patterns, ignore_case=self.fold_case("A") != "A")


def _joined(old: QueuedSnapshot, new: QueuedSnapshot) -> QueuedSnapshot | None:
    """Return one snapshot that serves the cursors of both, if they want the same of the table."""
    kinds = {(each.is_by_key, each.truncates, each.is_dropped, each.key_definition) for each in (old, new)}
    if old.number or len(kinds) > 1 or not (old.audience and new.audience):
        return None
    keys = tuple(dict.fromkeys(old.reread_keys + new.reread_keys))
    joined = old._replace(audience=tuple(dict.fromkeys(old.audience + new.audience)), reread_keys=keys)
    return joined.restarted() if len(keys) > _MAX_REREAD_KEYS else joined


def _only_fills(change: Change) -> bool:
    """Return whether DDL left every row under its key, and only gave it values in new columns."""
    outcome = change.outcome
    if change.effects != (FILLS_COLUMN,) or not outcome or not outcome.definition or outcome.sources is None:
        return False
    pairs = zip(outcome.definition.columns, outcome.sources, strict=False)
    return all(source for column, source in pairs if column.name in outcome.definition.key)


def _may_reorder_keys(snapshot: QueuedSnapshot, sql: str) -> bool:
    """Judge by the SQL, since a definition has neither collations nor index directions, which decide the order."""
    has_text = any(charset for *_, charset, _ in snapshot.key_definition or ())
    return bool((has_text and _REDEFINES_COLUMN.search(sql)) or (_DROPS.search(sql) and _KEYS.search(sql)))
