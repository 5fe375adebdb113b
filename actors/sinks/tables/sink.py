"""Applies batches to a table destination, and commits only between the source's transactions."""

import zlib
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Destination, RewindRequested, UnavailableError
from tailrace.actors.sinks.fence import WriterFence
from tailrace.actors.sinks.tables.admission import Admission
from tailrace.actors.sinks.tables.buffer import TableBuffer
from tailrace.actors.sinks.tables.planner import SchemaPlan, SchemaPlanner
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.batch.format import Op
from tailrace.protocol.batch.records import AnyRecord, CommitRecord, RowsRecord, as_records, enumerate_changes
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.protocol.tables.defaults import fill_defaults
from tailrace.protocol.tables.hints import then_restart
from tailrace.protocol.tables.payload import Payload, unpack_images
from tailrace.protocol.tables.schema_diff import TableName
from tailrace.protocol.tables.values import ABSENT

_MAX_BUFFERED_BYTES = 2 << 20
"""The size of the batches after which their rows go to the writer, even if no commit is due."""
_MAX_ROUTES = 4096
_INSERTING = (int(Op.INSERT), int(Op.READ))


class _Route(NamedTuple):
    """Where the rows of one table definition go."""

    buffer: TableBuffer
    definition: Table
    indexes: list[int] | None
    """For each of the destination's columns, its index in an image, or -1. None if both have the same columns."""


class TableSink(Destination):
    """The sink of every table destination. `cursor` is the name that the destination's `cursor_of` returns.

    Many source transactions share a commit, which comes with a flush or before a transaction that spans batches.
    """

    def __init__(self, writer: TableWriter, config: PipelineConfig, cursor: str) -> None:
        self.writer, self._config = writer, config
        self._admission = Admission(writer, config, cursor)
        self.fence: WriterFence = self._admission.fence
        self._rewound: set[tuple[int, int]] = set()

    def check(self) -> None:
        with closing(self.writer):
            self.writer.open(write=False)
        self.writer.check(self._config)

    def probe(self, state: ResumeState | None) -> None:
        if state:
            self._admission.resume_point(self.writer.open(write=False), state)

    def open(self, state: ResumeState) -> None:
        self.writer.check(self._config)
        self._acquire(state)
        self._buffers: dict[TableName, TableBuffer] = {}
        self._routes: dict[bytes, _Route] = {}
        self._buffered_bytes = 0
        self._written = self._checkpoint
        """The checkpoint at the end of the last batch that was written."""
        self._committable: Checkpoint | None = None
        """Where the uncommitted work ends, if that is between two transactions."""
        self._open_tx: tuple[str | None] | None = None
        """The transaction that has uncommitted rows, and may have more to come."""

    def _acquire(self, state: ResumeState) -> None:
        """Open the writer, fence any other, and finish a schema change that a kill interrupted."""
        writer = self.writer
        previous, tables = found = writer.open(write=True)
        checkpoint = self._admission.resume_point(found, state)
        if not previous or previous.stream != state.stream:
            tables = {}
        elif previous.seq != checkpoint.seq:
            # The batches that it missed may have dropped these tables. If not, their snapshots create them again.
            tables = {source: table for source, table in tables.items() if writer.has_table(table.name)}
        if not writer.commit(WriterState(checkpoint, tables), previous):
            raise UnavailableError(f"{writer.name} is unavailable: another run wrote to it while it was being opened.")
        self.fence.is_acquired = True
        recovered, self._committed_tables = writer.recover(WriterState(checkpoint, tables))
        self._checkpoint = recovered or checkpoint
        """The checkpoint as committed."""
        self._planner = SchemaPlanner(writer, self._committed_tables, self._config.reads_server)
        if self._checkpoint != checkpoint:
            # The finished change has a checkpoint of its own, which is behind a cursor that was added since.
            self._save(self.fence.resume(recovered, state, state.acknowledged()))
        if writer.settings.takeover:
            self._planner.fills_new_tables = self._admission.fills_new_tables(self._checkpoint.seq)

    def write(self, stored: StoredBatch) -> None:
        try:
            self._write(stored)
        except TailraceError as error:
            if isinstance(error, UnavailableError) or not (position := self._checkpoint.position):
                raise
            raise error.with_context(hint=f"The destination's checkpoint is at {position}.") from None

    def _write(self, stored: StoredBatch) -> None:
        checkpoint, digest, start = self._checkpoint, zlib.crc32(stored.batch.payload), 0
        if self.fence.verify(stored.seq, digest) and not (start := checkpoint.records):
            return
        payload = Payload.read(stored.batch.payload, self.writer.loads_packed)
        here = checkpoint._replace(
            seq=stored.seq - 1, records=0, digest=digest, position=stored.position._replace(rows=0)
        )
        if stored.position.rows:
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
        tables, records, partial = payload
        for at, record in enumerate_changes(records[start:end], start):
            if isinstance(record, RowsRecord):
                packed, images = tables[record.table_number], record.images
                buffer, definition, indexes = self._routes.get(packed) or self._add_route(packed, record.tx, here, at)
                self._open_tx = (record.tx,)
                if isinstance(images, bytes):
                    if not indexes and buffer.insert_packed(images):
                        continue
                    images, partial = unpack_images(images)
                if record.op in _INSERTING:
                    rows = images[1::2]
                    if partial:
                        rows = [fill_defaults(definition, row) if ABSENT in row else row for row in rows]
                    buffer.compactor.insert(_reorder(indexes, rows) if indexes else rows)
                else:
                    buffer.compactor.change(_reorder(indexes, images) if indexes else images, partial)
            else:
                self._write_buffers()
                self._change_schema(self._planner.plan_ddl(record), here, at, at + 1)

    def _add_route(self, packed: bytes, tx: str | None, here: Checkpoint, at: int) -> _Route:
        definition = Table.unpack(packed)
        source = (definition.db, definition.name)
        if buffer := self._buffers.get(source):
            buffer.write()
        plan = self._planner.plan_rows(definition)
        if self._needs_own_commit(plan) and self._open_tx == (tx,):
            self._rewind(plan, definition, (here.seq, at))
        self._change_schema(plan, here, at, at)
        table = self._planner.tables[source]
        if source not in self._buffers:
            self._buffers[source] = TableBuffer(self.writer, table, definition)
        offered = {column.name: index for index, column in enumerate(definition.columns)}
        indexes = [offered.get(column.name, -1) for column in table.schema.columns]
        if len(self._routes) >= _MAX_ROUTES:
            self._routes.clear()
        same = indexes == list(range(len(definition.columns)))
        self._routes[packed] = route = _Route(self._buffers[source], definition, None if same else indexes)
        return route

    def _needs_own_commit(self, plan: SchemaPlan) -> bool:
        return bool(plan.steps) and not self.writer.transactional_ddl

    def _change_schema(self, plan: SchemaPlan, here: Checkpoint, before: int, after: int) -> None:
        """`before` and `after` count the batch's records that are applied before the plan, and once it is done."""

        def checkpoint(records: int) -> Checkpoint:
            return here._replace(records=records, position=self._written.position) if records else self._written

        if self._needs_own_commit(plan):
            self._commit(checkpoint(before))
        self._planner.apply(plan)
        if self._needs_own_commit(plan):
            self._save(checkpoint(after))
        for source in plan.tables:
            self._buffers.pop(source, None)
        if plan.steps or plan.tables:
            self._routes.clear()

    def _rewind(self, plan: SchemaPlan, definition: Table, where: tuple[int, int]) -> None:
        """Undo the half of a transaction that DDL would commit, change the table, and ask for the batches again."""
        if where in self._rewound:
            raise TailraceError(
                f"the rows of one transaction give {definition.db}.{definition.name} different keys.",
                code="table.conflicting_keys",
                hint=then_restart("Have the handlers set the same key on every row of a table."),
            )
        self._rewound.add(where)
        self.writer.rollback()
        self._planner.tables = self._committed_tables
        self._planner.apply(plan)
        self._save(self._checkpoint)
        raise RewindRequested

    def _write_buffers(self) -> None:
        for buffer in self._buffers.values():
            buffer.write()
        self._buffered_bytes = 0

    def _commit(self, checkpoint: Checkpoint) -> None:
        self._write_buffers()
        self._save(checkpoint)
        self._committable = self._open_tx = None

    def _save(self, checkpoint: Checkpoint) -> None:
        """Commit all that the writer has accepted, with this checkpoint. Raise if this writer is fenced."""
        if not self.writer.commit(WriterState(checkpoint, self._planner.tables), self._checkpoint):
            raise self.fence.refusal(RefusalReason.FENCED)
        self._checkpoint, self._committed_tables = checkpoint, self._planner.tables

    def flush(self) -> bytes | None:
        if self._committable:
            self._commit(self._committable)
            self._rewound.clear()
        return self._checkpoint.resume_token

    def delivered(self, written: int) -> int:
        return self._checkpoint.seq

    def close(self) -> None:
        self.writer.close()


def _last_boundary(records: Sequence[AnyRecord]) -> int:
    """Return how many records precede the transaction that the batch leaves open."""
    named = [at for at, record in enumerate(records) if record.tx is not None]
    if named and isinstance(records[named[-1]], CommitRecord):
        return len(records)
    return next((at + 1 for at in reversed(named) if records[at].tx != records[named[-1]].tx), 0)


def _reorder(indexes: Sequence[int], images: Sequence[Any]) -> list[Any]:
    """A column that the rows' definition lacks is NULL in a whole image, and absent in a partial one."""
    padded = (image and (*image, ABSENT if ABSENT in image else None) for image in images)
    return [image and tuple(map(image.__getitem__, indexes)) for image in padded]
