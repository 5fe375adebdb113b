"""Events in, batches out. The scanner takes ordinary transactions; each event that it leaves is dealt with here."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import IO

import msgpack

from tailrace.protocol.batch.format import XID_NOTE, RawBatch, Record
from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.gtid_event import OPENINGS, ExecutedGtids, GtidEvent
from tailrace.protocol.binlog.events.header import (
    IGNORABLE_F,
    BinlogEvent,
    FormatDescription,
    follow_rotation,
    inflate_rows,
    place,
)
from tailrace.protocol.binlog.events.header import EventType as T
from tailrace.protocol.binlog.events.query import Query
from tailrace.protocol.binlog.events.row_fragments import Fragments
from tailrace.protocol.binlog.events.transaction_payload import Payloads, ends_payload
from tailrace.protocol.binlog.rows.sizes import BATCH_SIZE, measured, row_size
from tailrace.protocol.binlog.schema_history import SchemaHistory, UnknownTableError
from tailrace.protocol.binlog.transactions._scan import Scanner
from tailrace.protocol.binlog.transactions.buffer import Piece, TransactionBuffer
from tailrace.protocol.binlog.transactions.control_statements import control_of, savepoint_name
from tailrace.protocol.binlog.transactions.savepoints import Savepoints
from tailrace.protocol.binlog.transactions.statements import Statements
from tailrace.protocol.binlog.transactions.xa import LookUp, PreparedXa, PreparedXaStore, xid_in, xid_of
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.position import Position

log = logging.getLogger(__name__)

FILE_NOTE = "log/file"
"""The name, creation time and server id of the latest file, which tell it from another of the same name."""
HORIZON_NOTE = "log/horizon"
"""The place up to which the position's GTID set may be ahead of its offset."""
SKIP_NOTE = "log/skip"
"""The file and offset at which the user has ordered one transaction to be passed over."""

Steps = Iterator[RawBatch | None]
"""Batches, and None wherever there was a wait."""

_ROWS = (*range(23, 26), *range(30, 33), 39, *range(T.WRITE_ROWS_COMPRESSED_V1, T.DELETE_ROWS_COMPRESSED_V1 + 1))
_IN_PAYLOAD = {T.QUERY, T.TABLE_MAP, T.XID, T.XA_PREPARE, T.INTVAR, T.RAND, T.USER_VAR}

# These change no row by themselves: where one serves a statement, the statement is judged.
_INERT = {
    *(T.STOP, T.INTVAR, T.RAND, T.USER_VAR, T.APPEND_BLOCK, T.DELETE_FILE, T.BEGIN_LOAD_QUERY, T.IGNORABLE),
    *(T.ROWS_QUERY, T.ANNOTATE_ROWS, T.TRANSACTION_CONTEXT, T.VIEW_CHANGE, T.BINLOG_CHECKPOINT, T.START_ENCRYPTION),
}


def _pieces(held: TransactionBuffer, delivered: int) -> Iterator[Piece]:
    for piece in held.pieces():
        if piece.growth is None:  # It was saved in a note, so it has the rows that are delivered too.
            yield from (part for part in measured(piece) if part.rows > delivered)
        else:
            yield piece


def _has_cut(held: TransactionBuffer, rows: int) -> bool:
    """Whether `_pieces` can leave out exactly this many rows."""
    return any(part.rows == rows for piece in held.pieces() if piece.growth is None for part in measured(piece))


class TransactionAssembler:
    """Follows one log from `position`. After an error it is of no more use.

    `checksum` says whether events have one until the first FORMAT_DESCRIPTION_EVENT. With `from_files`, the caller
    names each file by `enter()`, and rotations are not followed. `look_up` finds the rows of XA transactions that were
    not kept.
    """

    def __init__(
        self,
        history: SchemaHistory,
        position: Position,
        notes: Mapping[str, bytes],
        open_spill: Callable[[], IO[bytes]],
        *,
        checksum: bool,
        from_files: bool = False,
        look_up: LookUp | None = None,
    ) -> None:
        self._history = history
        self._from_files = from_files
        self._scanner = Scanner(position.file, position.offset, checksum, BATCH_SIZE)
        self._scanner.delivered = position.rows
        self._executed = ExecutedGtids(position.gtids, history.dialect.mariadb)
        self._open_spill = open_spill
        self._held = TransactionBuffer(open_spill)
        self._payloads = Payloads(open_spill)
        self._fragments = Fragments()
        self._look_up = look_up
        self._savepoints = Savepoints(open_spill)
        self._notes = {key: value for key, value in notes.items() if key.startswith("log/")}
        self._new_notes: dict[str, bytes | None] = {}
        self._statements = Statements(history, self._scanner, self._notes, self.note)
        self._undecided = PreparedXaStore(self._notes, self.note, open_spill, history.tables.text)
        self._scanner.leaves_openings = SKIP_NOTE in self._notes
        self._is_given_up = False
        self._handed_over = position
        self._described = False
        self._rotation: tuple[str, int] | None = None

    @property
    def position(self) -> Position:
        """Where the stream stands once all that is ready has been cut."""
        self._executed.add_run(self._scanner.take_run())
        scanner = self._scanner
        return Position(scanner.file, scanner.boundary, self._executed.text(), scanner.delivered)

    @property
    def passed(self) -> int:
        """How many transactions have ended since this was made, whether or not they touched a captured table."""
        return self._scanner.passed

    @property
    def in_transaction(self) -> bool:
        return self._scanner.is_open

    @property
    def open_name(self) -> str | None:
        """The GTID of the open transaction, or else where it starts."""
        return msgpack.unpackb(self._scanner.begin_record())[1] if self._scanner.is_open else None

    @property
    def is_at_rotation(self) -> bool:
        """With `from_files`: the file has had its last event."""
        return self._rotation == (self._scanner.file, self._scanner.offset)

    @property
    def read_up_to(self) -> tuple[str, int]:
        return self._scanner.file, self._scanner.offset

    def stands_at(self, position: Position) -> bool:
        """Whether the catalog is that of this place, and nothing later is ready."""
        return self._described and not self._statements.has_open_ddl and self.position == position

    def has_reached(self, end: Position) -> bool:
        return self._described and place(self._scanner.file, self._scanner.boundary) >= place(end.file, end.offset)

    def note(self, key: str, value: bytes | None) -> None:
        """Remember something with the next batch."""
        self._new_notes[key] = value
        if value is None:
            self._notes.pop(key, None)
        else:
            self._notes[key] = value

    def feed(self, data: bytes) -> Steps:
        """Take whole events, and give all that they complete. An error comes after all that preceded it."""
        try:
            yield from self._scan(data)
        except TailraceError as error:
            yield from self._flush()
            raise self._explained(error) from None
        yield from self._flush()

    def cut(self) -> RawBatch:
        """All that is ready, even if that is nothing."""
        self._new_notes.update(self._statements.take_notes())
        layouts, records, growth = self._scanner.take_out()
        notes, self._new_notes = self._new_notes, {}
        self._handed_over = self.position
        time, self._scanner.latest_time = self._scanner.latest_time, 0
        return RawBatch(list(layouts.items()), records, self._handed_over, notes, time, growth)

    def enter(self, file: str, offset: int) -> None:
        self._abandon()
        self._scanner.file, self._scanner.offset = file, offset
        self._scanner.settle()

    def close(self) -> None:
        self._held.clear()
        self._payloads.clear()
        self._savepoints.clear()
        self._undecided.close()

    def _scan(self, data: bytes, inner: bool = False) -> Steps:
        scanner = self._scanner
        at = 0
        while at < len(data):
            at, is_ours = scanner.scan(data, at, inner)
            if is_ours:
                event = BinlogEvent.at(data, at, scanner.checksum and not inner)
                if inner and event.type not in _IN_PAYLOAD:
                    self._unknown(event)
                at += event.size
                yield from self._take(event)
            if scanner.held_size >= BATCH_SIZE:
                self._seal()
            if scanner.out_size >= BATCH_SIZE:
                yield self.cut()

    def _flush(self) -> Steps:
        # Until the file is known to be the right one, nothing may become durable.
        if self._described and (self._scanner.out_size or self._new_notes or self.position != self._handed_over):
            yield self.cut()

    def _explained(self, error: TailraceError) -> TailraceError:
        where = f"{self._scanner.file}:{self._scanner.start}"
        skip, seek = errors.skip(self.position), errors.seek(from_files=self._from_files)
        if isinstance(error, MalformedError):
            return MalformedError(errors.at(where, str(error), errors.DAMAGED, seek))
        if isinstance(error, UnknownTableError):
            hint = errors.GIVE_SCHEMA if self._from_files else errors.DESCRIBE
            return TailraceError(errors.at(where, str(error), hint, skip, seek))
        if isinstance(error, errors.BinlogError):
            return TailraceError(errors.at(where, error.message, error.hint, skip if error.can_skip else ""))
        return type(error)(f"{error}\nThe log was read up to {where}.")

    def _take(self, event: BinlogEvent) -> Steps:
        scanner, kind = self._scanner, event.type
        if kind in (T.QUERY, T.XID, T.XA_PREPARE):
            self._fragments.check_complete()
        if kind in OPENINGS:
            self._open(event)
        elif kind in (T.QUERY, T.QUERY_COMPRESSED, T.EXECUTE_LOAD_QUERY):
            yield from self._query(event)
        elif kind == T.FORMAT_DESCRIPTION:
            yield from self._format(event)
        elif kind in (T.HEARTBEAT, T.HEARTBEAT_V2):
            self._heartbeat(event)
        elif kind == T.ROTATE:
            self._rotate(event)
        elif kind in (T.PREVIOUS_GTIDS, T.GTID_LIST):
            self._executed.adopt(event)
            self._settle()
        elif kind in _INERT or (event.flags & IGNORABLE_F and kind != T.INCIDENT):
            self._settle()
        elif kind in (T.TRANSACTION_PAYLOAD, T.SLICE) and scanner.is_open:
            yield from self._payload(event)
        elif not scanner.is_group and kind in (T.TABLE_MAP, T.XID, T.XA_PREPARE, T.PARTIAL_ROW_DATA, *_ROWS):
            raise MalformedError(f"an event of type {kind} lies outside a transaction")
        elif kind == T.TABLE_MAP:
            yield from self._map(event, Position(scanner.file, scanner.start))
        elif kind == T.XID:
            yield from self._commit(event, event.fields("<Q")[0])
        elif kind == T.XA_PREPARE:
            yield from self._prepare(event)
        elif T.WRITE_ROWS_COMPRESSED_V1 <= kind <= T.DELETE_ROWS_COMPRESSED_V1:
            yield from self._scan(inflate_rows(event), inner=True)
        elif kind == T.PARTIAL_ROW_DATA:
            scanner.is_watched = True  # The transaction's end must come here, in case a fragment is missing.
            if rows := self._fragments.take(event):
                yield from self._scan(rows, inner=True)
        else:
            if not scanner.is_open:
                scanner.open(event.header, 0, numbered=False)
                self._obey_skip()
            if not scanner.is_skipped:
                self._unknown(event)
            if not scanner.is_group:
                yield from self._commit(event, None)

    def _unknown(self, event: BinlogEvent) -> None:
        if event.type == T.INCIDENT:
            cause = "the server reports an incident: some changes are missing from its log"
            raise errors.BinlogError(cause, errors.INCIDENT, can_skip=True)
        cause = f"an event is of the unknown type {event.type}, and may hold changes"
        raise errors.BinlogError(cause, errors.UPGRADE, can_skip=True)

    def _map(self, event: BinlogEvent, here: Position) -> Steps:
        table = yield from self._history.resolve(event.body, here)
        if table.layout:
            table.count_as(*row_size(table.layout))
        self._scanner.learn(event.body, table)

    def _payload(self, event: BinlogEvent) -> Steps:
        scanner = self._scanner
        if scanner.is_skipped:
            if ends_payload(event):
                yield from self._commit(event, None)
        elif runs := self._payloads.take(event, scanner.checksum):
            for number, data in enumerate(runs):
                if number:
                    yield None
                yield from self._scan(data, inner=True)
            if scanner.is_open:
                raise MalformedError("a compressed transaction has no end")

    def _obey_skip(self) -> None:
        """The order holds only for the first transaction of the run, and is spent when that one ends."""
        scanner = self._scanner
        if SKIP_NOTE in self._notes and msgpack.unpackb(self._notes[SKIP_NOTE]) == [scanner.file, scanner.boundary]:
            log.warning(
                "Skipping the transaction at %s:%d, as ordered; its changes are lost.", scanner.file, scanner.start
            )
            scanner.is_skipped = scanner.is_watched = self._is_given_up = True
        elif scanner.leaves_openings:
            self._spend_skip()

    def _spend_skip(self) -> None:
        self._scanner.leaves_openings = self._is_given_up = False
        self.note(SKIP_NOTE, None)

    def _settle(self) -> None:
        if not self._scanner.is_open:
            self._scanner.settle()

    def _format(self, event: BinlogEvent) -> Steps:
        scanner = self._scanner
        scanner.checksum = FormatDescription.of(event).checksum
        mark = [scanner.file, event.seconds, event.server_id]
        known = msgpack.unpackb(self._notes[FILE_NOTE]) if FILE_NOTE in self._notes else None
        if known != mark:
            if known and known[0] == scanner.file:
                hint = errors.RESET if self._from_files else errors.RESET_SERVER
                raise errors.BinlogError(f"{scanner.file} is not the file of that name that this stream has read", hint)
            self.note(FILE_NOTE, msgpack.packb(mark))
        self._described = True
        if known is None:
            # A new stream's first batch has only its start and its notes.
            yield self.cut()
        self._settle()

    def _rotate(self, event: BinlogEvent) -> None:
        if self._from_files:
            # The position stays before this event, so that a later run sees it too.
            self._rotation = self._scanner.file, self._scanner.offset
            return
        if self._scanner.delivered and event.body[8:].decode("utf-8", "replace") != self._scanner.file:
            raise errors.BinlogError(
                "the log has lost a transaction that was delivered in part", errors.seek(from_files=False)
            )
        # No transaction spans two files: one that is open was cut short by a crash, and never committed.
        self._abandon()
        follow_rotation(self._scanner, event)
        self._settle()

    def _heartbeat(self, event: BinlogEvent) -> None:
        scanner = self._scanner
        if not scanner.is_open and not scanner.delivered:
            record = (Record.HEARTBEAT, None, 0, scanner.file, scanner.boundary, event.server_id, True)
            scanner.emit({}, msgpack.packb(record))

    def _open(self, event: BinlogEvent) -> None:
        scanner, executed = self._scanner, self._executed
        if scanner.is_open:
            raise MalformedError("a transaction begins before the one before it has ended")
        opening = GtidEvent.of(event, mariadb=self._history.dialect.mariadb)
        executed.add_run(scanner.take_run())
        # MySQL never logs a GTID twice. MariaDB's set has only each domain's latest, and numbers may go back.
        may_repeat = not self._history.dialect.mariadb or self._is_before_horizon()
        is_known = may_repeat and bool(opening.prefix) and executed.has(opening.gtid)
        limit = executed.start_run(opening, may_repeat=may_repeat)
        scanner.start_run(opening.key, opening.prefix, opening.number, limit)
        scanner.open(event.header, opening.time, numbered=bool(opening.prefix) and not is_known)
        scanner.is_group, scanner.is_skipped = opening.is_group, is_known
        self._obey_skip()

    def _is_before_horizon(self) -> bool:
        horizon = self._notes.get(HORIZON_NOTE)
        return horizon is not None and place(self._scanner.file, self._scanner.start) < place(*msgpack.unpackb(horizon))

    def _query(self, event: BinlogEvent) -> Steps:
        scanner = self._scanner
        query = Query.of(event)
        if not scanner.is_open:
            scanner.open(event.header, 0, numbered=False)
            self._obey_skip()
        verb, argument = control_of(query.sql)
        if verb in (b"BEGIN", b"XA START"):
            scanner.is_group, scanner.thread_id = True, query.thread_id
            return
        if verb == b"COMMIT":
            yield from self._commit(event, None)
            return
        if verb == b"ROLLBACK":
            # In row format, changes to tables that cannot roll back are logged apart, and end in COMMIT.
            self._statements.undo()
            self._close()
            return
        if verb == b"SAVEPOINT":
            self._seal()
            self._savepoints.add(savepoint_name(argument, self._history.dialect), self._held.size, scanner.ordinal)
        elif verb == b"ROLLBACK TO" and not scanner.is_skipped:
            self._roll_back_to(savepoint_name(argument, self._history.dialect))
        elif verb in (b"XA COMMIT", b"XA ROLLBACK"):
            yield from self._decide(event, xid_in(argument), commits=verb == b"XA COMMIT")
            return
        elif verb is None and not query.is_tentative:
            self._statements.take(event, query)
        if not scanner.is_group:
            scanner.emit(*scanner.take_held())
            self._close()

    def _seal(self) -> None:
        """Move what the scanner holds into a piece."""
        scanner = self._scanner
        scanner.is_watched = True
        if scanner.held_size:
            layouts, records, growth = scanner.take_held()
            self._held.add(Piece(layouts, records, scanner.ordinal, growth))

    def _roll_back_to(self, name: str) -> None:
        size, self._scanner.ordinal = self._savepoints.roll_back_to(name)
        self._scanner.take_held()
        self._held.truncate(size)

    def _prepare(self, event: BinlogEvent) -> Steps:
        scanner = self._scanner
        if event.fields("<B")[0]:  # XA COMMIT ... ONE PHASE
            yield from self._commit(event, None)
            return
        if self._is_given_up or not scanner.is_skipped:
            self._seal()
            held, self._held = self._held, TransactionBuffer(self._open_spill)
            self._keep(xid_of(event), PreparedXa(scanner.begin_record(), held))
        self._close()

    def _keep(self, xid: str, prepared: PreparedXa) -> None:
        self._undecided.keep(xid, prepared)

    def _decide(self, event: BinlogEvent, xid: str, *, commits: bool) -> Steps:
        scanner = self._scanner
        if commits and not scanner.is_skipped:
            prepared = self._undecided.find(xid)
            # After a restart in the middle, what was kept is of use only if it can be cut where the stream stands.
            if prepared is None or (scanner.delivered and not _has_cut(prepared.held, scanner.delivered)):
                if self._look_up is None:
                    raise errors.BinlogError("an XA transaction commits that was prepared earlier", "", can_skip=True)
                prepared = yield from self._look_up(xid, Position(scanner.file, scanner.start, rows=scanner.delivered))
            begin, self._held = prepared
            is_silent = not self._held.size and not scanner.delivered
            # An earlier run may have numbered its tables, so their records share a batch with no others.
            if scanner.out_size and not is_silent:
                yield self.cut()
            yield from self._release(begin)
            if not is_silent:
                _, _, *rest = msgpack.unpackb(scanner.head(Record.COMMIT, 0, event.header))
                scanner.emit({}, msgpack.packb((Record.COMMIT, msgpack.unpackb(begin)[1], *rest, None)))
            self._undecided.drop(xid)
            self._close()
            if not is_silent:
                yield self.cut()
        else:
            self._undecided.drop(xid)
            yield from self._commit(event, None)

    def _commit(self, event: BinlogEvent, xid: int | None) -> Steps:
        yield from self._release(self._scanner.begin_record(), xid)
        self._scanner.finish(event.header, xid)
        self._end_transaction()

    def _release(self, begin: bytes, xid: int | None = None) -> Steps:
        """The last piece is left uncut, so that a transaction's last rows share a batch with its COMMIT."""
        scanner = self._scanner
        for layouts, records, rows, growth in _pieces(self._held, scanner.delivered):
            if scanner.out_size and scanner.out_size + len(records) + (growth or 0) > BATCH_SIZE:
                if scanner.delivered and xid is not None:
                    self.note(XID_NOTE, b"%d" % xid)
                yield self.cut()
            if not scanner.delivered:
                scanner.emit({}, begin)
            scanner.emit(layouts, records, growth or 0)
            scanner.delivered = rows

    def _close(self) -> None:
        self._scanner.close()
        self._end_transaction()

    def _end_transaction(self) -> None:
        if self._is_given_up:
            self._spend_skip()
        self._forget_transaction()

    def _abandon(self) -> None:
        self._statements.undo()
        self._scanner.abandon()
        self._forget_transaction()

    def _forget_transaction(self) -> None:
        if XID_NOTE in self._notes and not self._scanner.delivered:
            self.note(XID_NOTE, None)
        self._is_given_up = False
        self._held.clear()
        self._payloads.clear()
        self._fragments.clear()
        self._savepoints.clear()
        self._statements.end_transaction()
