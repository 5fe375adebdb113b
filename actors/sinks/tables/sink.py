"""Applies batches to a table destination, and commits only between the source's transactions."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Destination, RewindRequested, UnavailableError
from tailrace.actors.sinks.fence import WriterFence
from tailrace.actors.sinks.tables.admission import Admission
from tailrace.actors.sinks.tables.merged import MergePlanner, kept_in_takeover
from tailrace.actors.sinks.tables.pending import PendingChanges
from tailrace.actors.sinks.tables.plan import SchemaPlan
from tailrace.actors.sinks.tables.requests import RepairRequests
from tailrace.actors.sinks.tables.router import RowRouter
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.batch.format import Op
from tailrace.protocol.batch.records import (
    AnyRecord,
    CommitRecord,
    DdlRecord,
    RecordTuple,
    RowsRecord,
    SnapshotEnd,
    SnapshotStart,
    as_records,
    enumerate_changes,
)
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.schema.effects import CASCADES
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.records import is_cascade_repair
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeState
from tailrace.protocol.state.recovery import with_targets
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.protocol.tables.cascade_queue import ParentTable
from tailrace.protocol.tables.payload import Payload
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.protocol.tables.shards import (
    label_of,
    merged_name,
    shard_cascade,
    shard_ddl,
    shard_definition,
    shard_in,
    without_mark,
)

_MAX_BUFFERED_BYTES = 2 << 20
"""The size of the batches after which their rows go to the writer, even if no commit is due."""
_MAX_ROUTES = 4096
_MAX_SCHEMA_CHANGES = 100
"""The number of DDL records after which a commit is due."""
_REFRESH_INTERVAL = 5.0
"""The seconds between two looks at what other streams have done to the merged tables."""


class TableSink(Destination):
    """The sink of every table destination. `cursor` is the name that the destination's `cursor_of` returns.

    Many source transactions share a commit, which comes with a flush or before a transaction that spans batches.
    """

    def __init__(self, writer: TableWriter, config: PipelineConfig, cursor: str) -> None:
        self.writer, self._config = writer, config
        self._admission = Admission(writer, config, cursor)
        self._requests = RepairRequests(writer.name, config, cursor)
        self.fence: WriterFence = self._admission.fence
        self._rewound: set[tuple[object, ...]] = set()
        self._snapshots: dict[TableName, str | None] = {}
        """The `tx` of each table's latest snapshot whose start this process has seen."""
        self._unrecorded: dict[TableName, int] = {}
        """The tables that it has requested, each with the last batch whose recovery record lacks that request."""
        self._committed_tables: Mapping[TableName, DestinationTable] = {}

    def check(self) -> None:
        with closing(self.writer):
            self.writer.open(write=False)
        self.writer.check(self._config)

    def probe(self, state: ResumeState | None) -> None:
        if state:
            self._admission.resume_point(self.writer.open(write=False), state)

    def read_checkpoint(self) -> Checkpoint | None:
        with closing(self.writer):
            return self.writer.open(write=False).checkpoint

    def stale_tables(self) -> list[str]:
        return sorted(label_of(source) for source, table in self._committed_tables.items() if not table.is_exact)

    def open(self, state: ResumeState) -> None:
        self.writer.check(self._config)
        self._requests.clear()
        self._buffered_bytes = self._schema_changes = 0
        self._committable: Checkpoint | None = None
        """Where the uncommitted work ends, if that is between two transactions."""
        self._open_tx: tuple[str | None] | None = None
        """The transaction that has uncommitted rows, and may have more to come."""
        self._acquire(state)
        self._pending = PendingChanges(self._planner, self._requests)
        self._written = self._checkpoint
        """The checkpoint at the end of the last batch that was written."""

    def _acquire(self, state: ResumeState) -> None:
        """Open the writer, fence any other, and finish a schema change that a kill interrupted."""
        writer = self.writer
        writer.resume_state = state
        previous, tables = found = writer.open(write=True)
        checkpoint, needs_backfill = self._admission.resume_point(found, state)
        has_gap, is_adopted = needs_backfill, state.adopts(previous)
        if needs_backfill:
            former = [source for source in tables if is_adopted or shard_in(source)]
            self.request_snapshot(self._requests.backfill(is_empty=not tables, former=former))
        if is_adopted:
            pass
        elif not previous or previous.stream != state.stream:
            tables = kept_in_takeover(writer, tables)
        elif previous.seq != checkpoint.seq:
            # The batches that it missed may have dropped these tables. If not, their snapshots create them again.
            tables = {source: table for source, table in tables.items() if writer.has_table(table.name)}
            has_gap = needs_backfill or not writer.settings.accepts_stale
        if not writer.commit(WriterState(checkpoint, tables), previous):
            raise UnavailableError(f"{writer.name} is unavailable: another run wrote to it while it was being opened.")
        self.fence.is_acquired = True
        recovered, self._committed_tables = writer.recover(WriterState(checkpoint, tables))
        self._checkpoint = recovered or checkpoint
        """The checkpoint as committed."""
        can_snapshot, requirements = self._config.reads_server, self._requests.requirements
        for source, table in self._committed_tables.items():
            if can_snapshot and table.is_stale and table != tables.get(source):  # The writer gave up on its DDL.
                self.request_snapshot(self._requests.for_table(source))
        self._planner = planner = MergePlanner(writer, self._committed_tables, can_snapshot, requirements)
        if self._checkpoint != checkpoint and is_adopted:
            # The finished change is one of the old stream's, which the new one would repeat.
            self.request_snapshot(self._requests.backfill(is_empty=False, former={*tables, *planner.tables}))
            planner.apply(planner.plan_freeze(planner.tables))
            self._save(checkpoint._replace(recovery=""))
        elif self._checkpoint != checkpoint:
            # The finished change has a checkpoint of its own, which is behind a cursor that was added since.
            self._save(self.fence.resume(recovered, state, state.acknowledged()))
        if writer.settings.takeover:
            planner.fills_new_tables = needs_backfill or self._admission.fills_new_tables(self._checkpoint.seq)
        self._resume_repairs(has_gap=has_gap)

    def _resume_repairs(self, *, has_gap: bool) -> None:
        """Freeze the tables whose next changes cannot apply, and request the snapshots that nobody else will."""
        planner = self._planner
        for merged in planner.outdated_tables():
            self._commit_plan(planner.plan_refresh(merged))
        self._refresh_at = time.monotonic() + _REFRESH_INTERVAL
        frozen = planner.tables if has_gap else self._requests.skipped(self._checkpoint.seq + 1)
        self._commit_plan(planner.plan_freeze(frozen))
        for table in planner.tables.values() if self.writer.settings.column_options else ():
            if not table.revision and planner.converted(table.schema) != table.schema:
                self._commit_plan(planner.plan_missing((table.schema.db, table.schema.name)))
                self._commit_plan(planner.plan_rows(table.schema))
        stale = [source for source, table in planner.tables.items() if not (table.is_exact or table.awaited)]
        self._commit_plan(planner.plan_cascade_option())
        if stale and planner.can_snapshot:
            for request in self._requests.forgotten(stale, self._checkpoint.seq):
                self.request_snapshot(request)

    def _commit_plan(self, plan: SchemaPlan) -> None:
        """Apply a plan at the committed checkpoint."""
        if plan.tables:
            self._planner.apply(plan)
            self._requests.add_tables(plan.repairs)
            self._save(self._checkpoint)

    def idle(self) -> None:
        """Open the destination again if another stream has changed a merged table in a way that matters here."""
        if self.writer.stream_name and time.monotonic() > self._refresh_at and not (self._committable or self._open_tx):
            if self._planner.outdated_tables():
                raise RewindRequested
            self._refresh_at = time.monotonic() + _REFRESH_INTERVAL

    def write(self, stored: StoredBatch) -> None:
        self.idle()
        with self._refusals():
            self._write(stored)

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        """Skip a refused table's changes if a snapshot replaces them. Otherwise add that way on to the error."""
        try:
            yield
        except TailraceError as error:
            if isinstance(error, UnavailableError) or error.code in ("destination.fenced", "state.unavailable"):
                raise
            if (table := self._pending.table) and self._requests.skips(table, self._checkpoint.seq):
                raise RewindRequested from None
            hints = [self._requests.way_on(table, error.code)] if table else []
            if position := self._checkpoint.position:
                hints.append(f"The destination's checkpoint is at {position}.")
            raise error.with_context(hint="\n".join(hints)) from None

    def _write(self, stored: StoredBatch) -> None:
        checkpoint, digest, start = self._checkpoint, self.digest_of(stored), 0
        if self.fence.verify(stored.seq, digest) and not (start := checkpoint.records):
            return
        payload = Payload.read(stored.batch.payload, self.writer.packing)
        here = stored.checkpoint_after(self._written, digest)
        here = here._replace(seq=stored.seq - 1, position=stored.position._replace(rows=0))
        if stored.position.rows and not self.commit_is_due():
            self._committable = None
        elif stored.position.rows:
            # The store makes room for a long transaction only once all that precedes it is acknowledged.
            self.flush()
            if (end := _last_boundary(as_records(payload.records))) > start:
                self._apply(payload, start, end, here)
                self._commit(here._replace(records=end))
                start = end
        self._apply(payload, start, len(payload.records), here)
        self._written = here._replace(seq=stored.seq)
        if not stored.position.rows:
            self._committable, self._open_tx = self._written, None
        self._buffered_bytes += len(stored.batch.payload)
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self._write_buffers()

    def _apply(self, payload: Payload, start: int, end: int, here: Checkpoint) -> None:
        """Apply the records from `start` to `end`. `here` is the checkpoint of the batch, before any of its records."""
        (tables, records, partial), pending = payload, self._pending
        for at, record in enumerate_changes(records[start:end], start):
            if not isinstance(record, RowsRecord):
                self._apply_ddl(record, records, here, at)
                continue
            packed = tables[record.table_number]
            route = pending.routes.get(packed) or self._add_route(packed, record.tx, here, at)
            if route.awaits_snapshot and record.op == Op.READ and self._lacks_start(route.source, record.tx):
                self._write_buffers()
                self._change_schema(self._planner.plan_upserts(route.source), here, at, at)
                route = self._add_route(packed, record.tx, here, at)
            self._open_tx = (record.tx,)
            if route.checks_shard and not self.writer.settings.accepts_stale:
                route.require_shard(record.images)
            if route.is_unannounced and record.op == Op.READ and is_cascade_repair(record.tx):
                pending.table = route.source
                if not self._planner.accepts_repair_without_start(route.source):
                    continue
            pending.add(route, record.op, record.images, partial)
        self._pending.table = None

    def _lacks_start(self, source: TableName, snapshot: str | None) -> bool:
        """Return whether a user's handler seems to drop the record that starts this snapshot of a table."""
        return not self._requests.requirements.is_predictable and self._snapshots.get(source) != snapshot

    def _apply_ddl(self, ddl: DdlRecord, records: Sequence[RecordTuple], here: Checkpoint, at: int) -> None:
        planner, ddl = self._planner, shard_ddl(ddl)
        source, outcome = (ddl.db or "", ddl.table or ""), ddl.outcome or DdlOutcome()
        if _starts_repeated_snapshot(records, at):
            return
        self._write_buffers()
        self._pending.table = source if ddl.table else None
        if shard_in(source) and not self.writer.separates_shards:
            self._pending.table = merged_name(source)
            truncates = _starts_repeated_snapshot(records, at - 1)
            self._change_schema(planner.plan_unseparated(ddl, truncates=truncates), here, at, at + 1)
            self._pending.table = None
            return
        if ddl.op == "ddl" and not ddl.outcome and (merged := planner.tables.get(source)) and merged.revision:
            return  # It does not say which shard it concerns.
        for each in filter(None, (source, outcome.renamed_from)):
            self._change_schema(planner.plan_source(each), here, at, at)
        if is_start := isinstance(ddl, SnapshotStart):
            self._snapshots[source] = ddl.tx
        if CASCADES in ddl.effects:
            follows = self.writer.settings.follows_cascades
            plan = planner.plan_missed_cascade(source, is_queued=True) if follows else SchemaPlan()
        elif source in self._requests.skipped(here.seq + 1) and (not ddl.sql or source not in planner.tables):
            plan = planner.plan_drop(outcome.renamed_from) if outcome.renamed_from else SchemaPlan()
        else:
            if outcome.exists and (origin := outcome.renamed_from or source) in planner.tables:
                is_emptied = is_start or ddl.op == "truncate"
                self._change_schema(planner.plan_missing(origin, is_emptied=is_emptied), here, at, at)
            if is_start:
                plan = planner.plan_snapshot_start(ddl, truncates=_starts_repeated_snapshot(records, at - 1))
            else:
                plan = planner.plan_snapshot_end(source) if isinstance(ddl, SnapshotEnd) else planner.plan_ddl(ddl)
        self._change_schema(plan, here, at, at + 1)
        self._pending.table = None
        # A database holds locks on each table that a transaction has changed, and has room for only so many.
        self._schema_changes += bool(plan.steps)
        if self._schema_changes >= _MAX_SCHEMA_CHANGES and not outcome.renamed_from and self._open_tx != (ddl.tx,):
            self._commit(self._checkpoint_at(here, at + 1))

    def _add_route(self, packed: bytes, tx: str | None, here: Checkpoint, at: int) -> RowRouter:
        definition, planner = Table.unpack(packed), self._planner
        definition = shard_definition(definition) if self.writer.separates_shards else without_mark(definition)
        source = (definition.db, definition.name)
        self._pending.write_cascades()
        self._prepare_source(source, definition, tx, here, at)
        parent = self._prepare_for_cascade(definition, tx, here, at)
        if source in self._requests.skipped(here.seq + 1):
            route = RowRouter(definition, None, None, None)
            route.parent = parent
            return route
        self._pending.write_table(source)
        self._pending.table = source
        self._prepare_for_rows(planner.plan_missing(source), definition, tx, here, at)
        self._prepare_for_rows(planner.plan_rows(definition), definition, tx, here, at)
        self._pending.table = None
        live = staging = None
        if table := planner.tables.get(source):
            live = None if table.is_frozen else self._pending.buffer(table, definition)
            staging = self._pending.buffer(table.staging, definition) if table.staging else None
        if len(self._pending.routes) >= _MAX_ROUTES:
            self._pending.routes.clear()
        self._pending.routes[packed] = route = RowRouter(
            definition, live, staging, self._requests if planner.can_repair(definition) else None
        )
        route.parent, route.awaits_snapshot = parent, bool(table and table.is_stale and not staging)
        route.is_unannounced = bool(table and not table.announced and not staging)
        route.checks_shard = bool(shard_in(source)) and not planner.requirements.is_predictable
        return route

    def _prepare_source(self, source: TableName, definition: Table, tx: str | None, here: Checkpoint, at: int) -> None:
        self._pending.table = source
        self._prepare_for_rows(self._planner.plan_source(source), definition, tx, here, at)
        self._pending.table = None

    def _prepare_for_cascade(self, definition: Table, tx: str | None, here: Checkpoint, at: int) -> ParentTable | None:
        """An index is created only when a cascade first needs it, so that other streams do not pay for it."""
        if not (definition.cascade and self.writer.settings.follows_cascades):
            return None
        by_shard = {source for source, table in self._planner.tables.items() if table.revision}
        by_shard |= {merged_name(definition[:2])} if shard_in(definition[:2]) else set()
        cascade = shard_cascade(Cascade.unpack(definition.cascade), by_shard)
        parent = ParentTable(self._planner.converted(definition), cascade)
        for source in sorted(parent.targets):
            if shard_in(source):
                self._prepare_source(source, definition, tx, here, at)
            self._pending.write_table(source)
            self._pending.table = source
            self._prepare_for_rows(self._planner.plan_missing(source), definition, tx, here, at)
        self._pending.table = None
        plan = self._planner.plan_lookups(parent.cascade)
        if plan.steps and self.writer.commits_indexes_apart:
            # A rewind would undo any uncommitted DDL, on which the plan may depend.
            can_rewind = not self._schema_changes and self._planner.tables == self._committed_tables
            plan.needs_own_commit = can_rewind or self._open_tx != (tx,)
        self._prepare_for_rows(plan, definition, tx, here, at)
        return parent if parent.targets else None

    def _prepare_for_rows(self, plan: SchemaPlan, definition: Table, tx: str | None, here: Checkpoint, at: int) -> None:
        if self._needs_own_commit(plan) and self._open_tx == (tx,):
            self._rewind(plan, definition, (here.seq, at, *plan.tables, len(plan.steps)))
        self._change_schema(plan, here, at, at)

    def _needs_own_commit(self, plan: SchemaPlan) -> bool:
        return bool(plan.steps) and (plan.needs_own_commit or not self.writer.transactional_ddl)

    def _change_schema(self, plan: SchemaPlan, here: Checkpoint, before: int, after: int) -> None:
        """`before` and `after` count the batch's records that are applied before the plan, and once it is done."""
        table = self._pending.table
        if self._needs_own_commit(plan):
            with self.writer.keeping_schema_lock():
                self._commit(self._checkpoint_at(here, before))
        elif len(plan.tables) > 1:  # A plan for one shard may change the entries of others.
            for source in plan.tables:
                self._pending.write_table(source)
        self._pending.table = table
        self._planner.apply(plan)
        self._requests.add_tables(plan.repairs)
        if self._needs_own_commit(plan):
            self._save(self._checkpoint_at(here, after))
        self._pending.on_applied(plan)

    def _checkpoint_at(self, here: Checkpoint, records: int) -> Checkpoint:
        return here._replace(records=records, position=self._written.position) if records else self._written

    def _rewind(self, plan: SchemaPlan, definition: Table, where: tuple[object, ...]) -> None:
        """Undo the half of a transaction that DDL would commit, change the table, and ask for the batches again."""
        if where in self._rewound:
            raise TailraceError(
                f"the rows of one transaction give {label_of(definition[:2])} different keys.",
                code="table.conflicting_keys",
                hint="Have the handlers set the same key on every row of a table.",
            )
        self._rewound.add(where)
        self.writer.rollback()
        self._planner.tables = self._committed_tables
        self._commit_plan(plan)
        raise RewindRequested

    def _write_buffers(self) -> None:
        self._pending.write()
        self._buffered_bytes = 0

    def _commit(self, checkpoint: Checkpoint) -> None:
        self._write_buffers()
        self._save(checkpoint)
        self._committable = self._open_tx = None

    def _save(self, checkpoint: Checkpoint) -> None:
        """Commit all that the writer has accepted, with this checkpoint. Raise if this writer is fenced."""
        self._planner.apply(self._planner.plan_row_repairs(self._requests.tables_lacking_rows()))
        # A request is durable first, so that a kill can only repeat it.
        for request in self._requests.take():
            fetched = self.request_snapshot(request)
            if request.target:
                self._unrecorded[request.target] = fetched
        self._unrecorded = {table: last for table, last in self._unrecorded.items() if checkpoint.last <= last}
        checkpoint = with_targets(checkpoint, self._unrecorded)
        if not self.writer.commit(WriterState(checkpoint, self._planner.tables), self._checkpoint):
            raise self.fence.refusal(RefusalReason.FENCED)
        self._checkpoint, self._committed_tables = checkpoint, self._planner.tables
        self._schema_changes = 0

    def flush(self) -> bytes | None:
        if self._committable:
            with self._refusals():
                self._commit(self._committable)
            self._rewound.clear()
        return self._checkpoint.resume_token

    def delivered(self, written: int) -> int:
        return self._checkpoint.seq

    def close(self) -> None:
        self.writer.close()


def _starts_repeated_snapshot(records: Sequence[RecordTuple], at: int) -> bool:
    """Return whether the record at this index is the truncate that comes just before a snapshot's start."""
    match as_records(records[at : at + 2]) if at >= 0 else ():
        case [DdlRecord() as first, SnapshotStart() as second]:
            ddl, start = shard_ddl(first), shard_ddl(second)
            return (ddl.op, ddl.tx, ddl.db, ddl.table) == ("truncate", start.tx, start.db, start.table)
    return False


def _last_boundary(records: Sequence[AnyRecord]) -> int:
    """Return how many records precede the transaction that the batch leaves open."""
    named = [at for at, record in enumerate(records) if record.tx is not None]
    if named and isinstance(records[named[-1]], CommitRecord):
        return len(records)
    return next((at + 1 for at in reversed(named) if records[at].tx != records[named[-1]].tx), 0)
