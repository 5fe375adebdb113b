"""Applies batches to a replica, and commits only between the source's transactions."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Destination, ResumeState, SinkRewinds, UnavailableError
from tailrace.actors.sinks.sql.admission import Admission
from tailrace.actors.sinks.sql.compactor import ChangeCompactor, fold_for
from tailrace.actors.sinks.sql.defaults import default_of
from tailrace.actors.sinks.sql.dialect import SqlDialect
from tailrace.actors.sinks.sql.metadata_tables import SqlCheckpoint
from tailrace.actors.sinks.sql.payload import ABSENT, Payload, Row, unpacked
from tailrace.actors.sinks.sql.schema_diff import Name
from tailrace.actors.sinks.sql.session import SqlSession, mark_of
from tailrace.actors.sinks.sql.structure import DdlPlan, Structure
from tailrace.protocol.batch.format import Op, Record
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.state.store_metadata import StoredBatch

_FOLD_BYTES = 2 << 20
"""Of payloads, after which their rows go to the database, committed or not."""
_MOST_ROUTES = 4096

_ROWS, _DDL = int(Record.ROWS), int(Record.DDL)
_ADDING = (int(Op.INSERT), int(Op.READ))


class _Route(NamedTuple):
    """Where the rows of one definition go."""

    fold: ChangeCompactor
    definition: Table
    places: list[int] | None
    """For each of the copy's columns, its place in an image, or -1. None if the two have the same columns."""


class ReplicaSink(Destination):
    """Many source transactions share a commit, which comes with a flush or before one that spans batches."""

    def __init__(self, target: SqlDialect, config: PipelineConfig, name: str) -> None:
        self._target = target
        self._config = config
        self._admission = Admission(target, config)
        self._session = SqlSession(target, name, StateFolder(config.state), self._admission)
        self._rewound: set[tuple[int, int]] = set()

    def check(self) -> None:
        self._target.check(self._config)

    def probe(self, place: ResumeState | None) -> None:
        if place:
            self._session.probe(place)

    def open(self, place: ResumeState) -> None:
        session = self._session
        self._target.check_loop(self._config)
        session.open(place)
        fills = self._target.settings.takeover == "true" and self._admission.fills_tables(session.cursor.seq)
        self._structure = Structure(self._target, session.copies, session.books.names, self._config.reads_server, fills)
        self._folds: dict[Name, ChangeCompactor] = {}
        self._routes: dict[bytes, _Route] = {}
        self._folded = 0
        self._place = place
        self._proven = session.cursor.last <= place.seq
        """Whether the last batch that the replica has is known to be this store's."""
        self._written = session.cursor
        """At the end of the last batch that was written."""
        self._whole: SqlCheckpoint | None = None
        """Where the uncommitted work ends, if that is between two transactions."""
        self._tx: object = None
        """The transaction that has rows here and may have more to come."""

    def resumes_after(self, place: ResumeState) -> int:
        return max(place.seq, self._session.cursor.last - 1)

    def write(self, stored: StoredBatch) -> None:
        try:
            self._write(stored)
        except UnavailableError:
            raise
        except TailraceError as error:
            position = self._session.cursor.position
            raise TailraceError(f"{error}\nThe replica stands at {position}." if position else str(error)) from None

    def _write(self, stored: StoredBatch) -> None:
        cursor, digest = self._session.cursor, zlib.crc32(stored.batch.payload)
        start = 0
        if stored.seq == cursor.last:
            if digest != cursor.digest:
                raise self._session.diverged()
            self._proven = True
            if not (start := cursor.records):
                return
        payload = Payload.read(stored.batch.payload, self._target.loads)
        here = SqlCheckpoint(cursor.stream, stored.seq - 1, 0, digest, stored.position._replace(rows=0))
        if stored.position.rows:
            # The store makes room for a long transaction only once all before it is acknowledged.
            self.flush()
            if (end := _last_boundary(payload.records)) > start:
                self._take(payload, start, end, here)
                self._commit(here._replace(records=end))
                start = end
        self._take(payload, start, len(payload.records), here)
        self._written = here._replace(seq=stored.seq)
        if not stored.position.rows:
            self._whole, self._tx = self._written, None
        self._folded += len(stored.batch.payload)
        if self._folded > _FOLD_BYTES:
            self._apply()

    def _take(self, payload: Payload, start: int, end: int, here: SqlCheckpoint) -> None:
        tables, records, partial = payload
        if start < end:
            self._session.begin()
        for at in range(start, end):
            record = records[at]
            if record[0] == _ROWS:
                packed, op, images = tables[record[7]], record[8], record[10]
                route = self._routes.get(packed) or self._route(packed, record[1], here, at)
                self._tx = (record[1],)
                if isinstance(images, bytes):
                    if not route.places and route.fold.insert_packed(images):
                        continue
                    images, partial = unpacked(images)
                if op in _ADDING:
                    rows = _completed(route.definition, images[1::2]) if partial else images[1::2]
                    route.fold.insert(_placed(route.places, rows) if route.places else rows)
                else:
                    route.fold.change(_placed(route.places, images) if route.places else images, partial)
            elif record[0] == _DDL:
                self._apply()
                work = self._structure.for_ddl(*record[7:])
                if self._interrupts(work):
                    self._commit_before(here, at)
                self._perform(work, here._replace(records=at + 1, position=self._written.position))
                self._session.begin()

    def _route(self, packed: bytes, tx: str | None, here: SqlCheckpoint, at: int) -> _Route:
        definition, session = Table.unpack(packed), self._session
        source = (definition.db, definition.name)
        if fold := self._folds.get(source):
            fold.apply()
        work = self._structure.for_rows(definition)
        if self._interrupts(work):
            if self._tx == (tx,):
                self._rewind(work, definition, (here.seq, at))
            self._commit_before(here, at)
        self._perform(work, session.cursor)
        copy = session.copies[source]
        if source not in self._folds:
            self._folds[source] = fold_for(self._target, copy, definition)
        offered = {column.name: place for place, column in enumerate(definition.columns)}
        places = [offered.get(column.name, -1) for column in copy.shape.columns]
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        same = places == list(range(len(definition.columns)))
        self._routes[packed] = route = _Route(self._folds[source], definition, None if same else places)
        session.begin()
        return route

    def _interrupts(self, work: DdlPlan) -> bool:
        return bool(work.steps) and not self._target.transactional_ddl

    def _rewind(self, work: DdlPlan, definition: Table, where: tuple[int, int]) -> None:
        """DDL would commit half of a transaction. So undo that half, change the table, and have it all come again."""
        if where in self._rewound:
            raise TailraceError(
                f"the rows of one transaction give {definition.db}.{definition.name} different keys.\n"
                "Have the handlers set the same key on every row of a table, and start a new stream."
            )
        self._rewound.add(where)
        self._session.roll_back()
        self._session.perform(work, self._session.cursor)
        raise SinkRewinds

    def _commit_before(self, here: SqlCheckpoint, at: int) -> None:
        self._commit(here._replace(records=at, position=self._written.position) if at else self._written)

    def _perform(self, work: DdlPlan, after: SqlCheckpoint) -> None:
        if work.steps or work.copies:
            self._session.perform(work, after)
            for source in work.copies:
                self._folds.pop(source, None)
            self._routes.clear()

    def _apply(self) -> None:
        self._session.begin()
        for fold in self._folds.values():
            fold.apply()
        self._folded = 0

    def _commit(self, cursor: SqlCheckpoint) -> None:
        self._apply()
        self._session.commit(cursor)
        self._whole = self._tx = None

    def flush(self) -> bytes | None:
        if self._whole:
            self._commit(self._whole)
            self._rewound.clear()
        return mark_of(self._session.cursor) if self._proven else self._place.mark

    def delivered(self, written: int) -> int:
        return self._session.cursor.seq if self._proven else self._place.seq

    def close(self) -> None:
        self._target.close()


def _last_boundary(records: Sequence[Any]) -> int:
    """How many records come before the transaction that the batch leaves open."""
    named = [at for at, record in enumerate(records) if record[1] is not None]
    if named and records[named[-1]][0] == Record.COMMIT:
        return len(records)
    return next((at + 1 for at in reversed(named) if records[at][1] != records[named[-1]][1]), 0)


def _placed(places: Sequence[int], images: Sequence[Any]) -> list[Any]:
    """A column that the rows' definition lacks is NULL in a whole image, and absent in a partial one."""
    padded = (image and (*image, ABSENT if ABSENT in image else None) for image in images)
    return [image and tuple(map(image.__getitem__, places)) for image in padded]


def _completed(table: Table, rows: Sequence[Row]) -> list[Row]:
    def whole(row: Row) -> Row:
        pairs = zip(table.columns, row, strict=True)
        return tuple(default_of(table, column) if value is ABSENT else value for column, value in pairs)

    return [whole(row) if ABSENT in row else row for row in rows]
