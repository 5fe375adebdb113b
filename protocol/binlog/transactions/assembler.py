"""Turns binlog events into batches. The compiled scanner handles ordinary transactions, and leaves the rest to this."""

import logging
from collections.abc import Iterator

from tailrace.protocol.batch.format import RawBatch, RecordType
from tailrace.protocol.batch.records import CommitRecord, HeartbeatRecord, pack_records, read_records
from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events import header
from tailrace.protocol.binlog.events.gtid_event import GTID_EVENT_TYPES, ExecutedGtids, GtidEvent
from tailrace.protocol.binlog.events.header import BinlogEvent, FormatDescription, position_key
from tailrace.protocol.binlog.events.header import EventType as T
from tailrace.protocol.binlog.events.query import Query
from tailrace.protocol.binlog.events.row_fragments import RowFragmentJoiner
from tailrace.protocol.binlog.events.transaction_payload import PayloadUnpacker, ends_payload
from tailrace.protocol.binlog.rows.sizes import BATCH_SIZE, row_size, split_with_growth
from tailrace.protocol.binlog.schema_history import SchemaHistory, UnknownTableError
from tailrace.protocol.binlog.transactions import xa
from tailrace.protocol.binlog.transactions._scan import Scanner
from tailrace.protocol.binlog.transactions.buffer import OpenSpill, RecordRun, Savepoints, TransactionBuffer
from tailrace.protocol.binlog.transactions.recovery_targets import RecoveryTargets
from tailrace.protocol.binlog.transactions.statements import StatementProcessor, parse_control, savepoint_name
from tailrace.protocol.errors import MalformedError, TailraceError, command
from tailrace.protocol.position import Position
from tailrace.protocol.state.reader_state import ReaderState

log = logging.getLogger(__name__)

Steps = Iterator[RawBatch | None]
"""Yields batches, and None after each wait."""

_ROWS = (*range(23, 26), *range(30, 33), 39, *range(T.WRITE_ROWS_COMPRESSED_V1, T.DELETE_ROWS_COMPRESSED_V1 + 1))
_IN_PAYLOAD = {T.QUERY, T.TABLE_MAP, T.XID, T.XA_PREPARE, T.INTVAR, T.RAND, T.USER_VAR}

# These events change no rows. If one belongs to a statement, that statement is checked instead.
_IGNORED = {
    *(T.STOP, T.INTVAR, T.RAND, T.USER_VAR, T.APPEND_BLOCK, T.DELETE_FILE, T.BEGIN_LOAD_QUERY, T.IGNORABLE),
    *(T.ROWS_QUERY, T.ANNOTATE_ROWS, T.TRANSACTION_CONTEXT, T.VIEW_CHANGE, T.BINLOG_CHECKPOINT, T.START_ENCRYPTION),
}

_DEFINE_ON_SERVER = (
    "Write `USE` with its database, then the table's CREATE TABLE as it was at that position, into a file. Then run "
    "the same command with --schema FILE added. Or leave the table out with --tables."
)
_DEFINE_IN_FILES = (
    "Start a new stream, and give the definitions as they were at its start with --schema dump.sql "
    "(from mysqldump --no-data --databases). Or leave the table out with --tables."
)


def _undelivered(buffer: TransactionBuffer, delivered: int) -> Iterator[RecordRun]:
    for piece in buffer.pieces():
        if piece.growth is None:  # It comes from the reader state, so it includes the rows that were delivered.
            yield from (part for part in split_with_growth(piece) if part.rows > delivered)
        else:
            yield piece


def _can_split_at(buffer: TransactionBuffer, rows: int) -> bool:
    """Return whether `_undelivered` can leave out exactly this many rows."""
    return any(
        part.rows == rows for piece in buffer.pieces() if piece.growth is None for part in split_with_growth(piece)
    )


class TransactionAssembler:
    """Reads one binlog from `position`, and emits its committed transactions. It cannot be used after an error.

    `checksum` says whether events have a checksum until the first FORMAT_DESCRIPTION_EVENT. With `from_files`, the
    caller names each file with `enter_file()`, and rotations are not followed. `find_prepared` finds the rows of XA
    transactions that were not saved.
    """

    def __init__(
        self,
        history: SchemaHistory,
        position: Position,
        state: ReaderState,
        open_spill: OpenSpill,
        *,
        checksum: bool,
        from_files: bool = False,
        find_prepared: xa.FindPrepared | None = None,
    ) -> None:
        self._history = history
        self._from_files = from_files
        self._scanner = Scanner(position.file, position.offset, checksum, BATCH_SIZE)
        self._scanner.delivered = position.rows
        self._executed = ExecutedGtids(position.gtids, history.dialect.mariadb)
        self._open_spill = open_spill
        self._buffer = TransactionBuffer(open_spill)
        self._payloads = PayloadUnpacker(open_spill)
        self._fragments = RowFragmentJoiner()
        self._find_prepared = find_prepared
        self._savepoints = Savepoints(open_spill)
        self.state = ReaderState(state)
        """The assembler's own copy of the reader state. Its changes go out with the next batch."""
        self._statements = StatementProcessor(history, self._scanner, self.state)
        self.prepared_xa = xa.PreparedXaStore(self.state.binlog, open_spill, history.tables.text)
        self._targets = RecoveryTargets(self.state.binlog, self._scanner)
        self._scanner.stops_at_begin = self.state.binlog.skip is not None or bool(self._targets)
        self._is_skip_requested = False
        self._emitted = position
        self._leading_ddl_size = 0
        """The bytes of the DDL records with which the next batch starts."""
        self._catalog_version = history.catalog.version
        self._has_format = False
        self._rotation: tuple[str, int] | None = None

    @property
    def position(self) -> Position:
        """The stream's position once everything that is ready has been taken."""
        self._executed.add_run(self._scanner.take_run())
        scanner = self._scanner
        return Position(scanner.file, scanner.boundary, self._executed.text(), scanner.delivered)

    @property
    def transaction_count(self) -> int:
        """The number of transactions that have ended here, whether or not they touched a captured table."""
        return self._scanner.passed

    @property
    def in_transaction(self) -> bool:
        """Whether the events so far end inside a transaction."""
        return self._scanner.is_open

    @property
    def open_transaction(self) -> str | None:
        """The open transaction's GTID, or else its start position."""
        return read_records(self._scanner.begin_record())[0].tx if self._scanner.is_open else None

    @property
    def is_at_rotation(self) -> bool:
        """With `from_files`, whether the file's last event has been read."""
        return self._rotation == (self._scanner.file, self._scanner.offset)

    @property
    def read_up_to(self) -> tuple[str, int]:
        """The file and offset at which the latest event ends."""
        return self._scanner.file, self._scanner.offset

    def is_at(self, position: Position) -> bool:
        """Return whether the catalog describes this position, and nothing later is ready."""
        return self._has_format and not self._statements.has_open_ddl and self.position == position

    def has_reached(self, end: Position) -> bool:
        """Return whether every transaction before `end` has been read."""
        boundary = position_key(self._scanner.file, self._scanner.boundary)
        return self._has_format and boundary >= position_key(end.file, end.offset)

    def feed(self, data: bytes) -> Steps:
        """Take whole events, and yield the batches that they complete. An error follows all batches before it."""
        self._forget_outdated_maps()
        try:
            yield from self._scan(data)
        except TailraceError as error:
            yield from self._flush()
            raise self._with_position(error) from None
        yield from self._flush()

    def take_batch(self) -> RawBatch:
        """Return everything that is ready, even if that is nothing."""
        self._statements.save_schema_changes()
        layouts, records, growth = self._scanner.take_out()
        self._emitted, self._leading_ddl_size = self.position, 0
        time, self._scanner.latest_time = self._scanner.latest_time, 0
        cascades = sorted(self._scanner.out_cascades)
        self._scanner.out_cascades.clear()
        changes = self.state.take_changes()
        return RawBatch(list(layouts.items()), records, self._emitted, changes, time, growth, cascades)

    def enter_file(self, file: str, offset: int) -> None:
        """Continue at this offset of a file, and discard the open transaction."""
        self._abandon()
        self._scanner.file, self._scanner.offset = file, offset
        self._scanner.advance_boundary()

    def close(self) -> None:
        """Release the spill files."""
        self._forget_transaction()
        self.prepared_xa.close()

    def _scan(self, data: bytes, inner: bool = False) -> Steps:
        scanner = self._scanner
        at = 0
        while at < len(data):
            scanner.stops_at_row = self._targets.next_row()
            at, needs_python = scanner.scan(data, at, inner)
            if needs_python:
                if self._reaches_target():
                    yield self.take_batch()
                event = BinlogEvent.at(data, at, scanner.checksum and not inner)
                if inner and event.type not in _IN_PAYLOAD:
                    self._reject(event)
                at += event.size
                yield from self._handle(event)
            if scanner.held_size >= BATCH_SIZE or (scanner.is_open and 0 < scanner.stops_at_row == scanner.ordinal):
                self._buffer_rows()
            if scanner.out_size >= BATCH_SIZE:
                yield self.take_batch()

    def _reaches_target(self) -> bool:
        return self._has_format and not self._scanner.is_open and self._targets.reach(self._scanner.delivered)

    def _flush(self) -> Steps:
        self._reaches_target()
        # Until the file is known to be the right one, nothing may become durable.
        if self._has_format and (self._scanner.out_size or self.state.has_changes or self.position != self._emitted):
            yield self.take_batch()

    def _with_position(self, error: TailraceError) -> TailraceError:
        where = f"{self._scanner.file}:{self._scanner.start}"
        if isinstance(error, MalformedError):
            return errors.damaged(where, error, from_files=self._from_files)
        if isinstance(error, UnknownTableError):
            define = _DEFINE_IN_FILES if self._from_files else _DEFINE_ON_SERVER
            hints = define, errors.skip_hint(self.position), errors.seek_hint(from_files=self._from_files)
            return error.with_context(f"at {where}, ", hint="\n".join(hints))
        if isinstance(error, errors.BinlogError):
            return error.with_context(f"at {where}, ", hint=errors.skip_hint(self.position) if error.can_skip else "")
        return error.with_context(hint=f"The binlog was read up to {where}.")

    def _handle(self, event: BinlogEvent) -> Steps:
        scanner, kind = self._scanner, event.type
        if kind in (T.QUERY, T.XID, T.XA_PREPARE):
            self._fragments.check_complete()
        if kind in GTID_EVENT_TYPES:
            self._open(event)
        elif kind in (T.QUERY, T.QUERY_COMPRESSED, T.EXECUTE_LOAD_QUERY):
            yield from self._query(event)
        elif kind == T.FORMAT_DESCRIPTION:
            yield from self._format_description(event)
        elif kind in (T.HEARTBEAT, T.HEARTBEAT_V2):
            self._heartbeat(event)
        elif kind == T.ROTATE:
            self._rotate(event)
        elif kind in (T.PREVIOUS_GTIDS, T.GTID_LIST):
            self._executed.adopt(event)
            self._advance_boundary()
        elif kind in _IGNORED or (event.flags & header.IGNORABLE_F and kind != T.INCIDENT):
            self._advance_boundary()
        elif kind in (T.TRANSACTION_PAYLOAD, T.SLICE) and scanner.is_open:
            yield from self._payload(event)
        elif not scanner.is_group and kind in (T.TABLE_MAP, T.XID, T.XA_PREPARE, T.PARTIAL_ROW_DATA, *_ROWS):
            raise MalformedError(f"an event of type {kind} lies outside a transaction")
        elif kind == T.TABLE_MAP:
            yield from self._table_map(event, Position(scanner.file, scanner.start))
        elif kind == T.XID:
            yield from self._commit(event, event.fields("<Q")[0])
        elif kind == T.XA_PREPARE:
            yield from self._prepare(event)
        elif T.WRITE_ROWS_COMPRESSED_V1 <= kind <= T.DELETE_ROWS_COMPRESSED_V1:
            yield from self._scan(header.inflate_rows(event), inner=True)
        elif kind == T.PARTIAL_ROW_DATA:
            scanner.stops_at_end = True  # Python must see the transaction's end, to check for a missing fragment.
            if rows := self._fragments.take(event):
                yield from self._scan(rows, inner=True)
        else:
            if not scanner.is_open:
                scanner.open(event.header, 0, numbered=False)
                self._apply_skip()
            if not scanner.is_skipped:
                self._reject(event)
            if not scanner.is_group:
                yield from self._commit(event, None)

    def _reject(self, event: BinlogEvent) -> None:
        if event.type == T.INCIDENT:
            message = "the server reports an incident: some changes are missing from its binlog."
            hint = f"The captured tables may differ from what was delivered. {errors.resnapshot_hint()}"
            raise errors.BinlogError(message, code="binlog.incident", hint=hint, can_skip=True)
        raise errors.unsupported(f"an event has the unknown type {event.type}, and may contain changes.")

    def _table_map(self, event: BinlogEvent, here: Position) -> Steps:
        table = yield from self._history.resolve(event.body, here)
        if table.layout:
            table.set_row_size(*row_size(table.layout))
        self._forget_outdated_maps()
        self._scanner.add_table_map(event.body, table)

    def _forget_outdated_maps(self) -> None:
        """A table's cascades depend on other tables' definitions, which are also learnt without DDL."""
        if self._catalog_version != self._history.catalog.version:
            self._catalog_version = self._history.catalog.version
            self._scanner.clear_table_maps()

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

    def _apply_skip(self) -> None:
        """A skip applies only to the first transaction of the run, and is cleared when that one ends."""
        scanner = self._scanner
        if self.state.binlog.skip == (scanner.file, scanner.boundary):
            log.warning("Skipping the transaction at %s:%d, whose changes are lost.", scanner.file, scanner.start)
            scanner.is_skipped = scanner.stops_at_end = self._is_skip_requested = True
        elif scanner.stops_at_begin:
            self._clear_skip()

    def _clear_skip(self) -> None:
        self._scanner.stops_at_begin, self._is_skip_requested = bool(self._targets), False
        if self.state.binlog.skip:
            self.state.binlog.skip = None

    def _advance_boundary(self) -> None:
        if not self._scanner.is_open:
            self._scanner.advance_boundary()

    def _format_description(self, event: BinlogEvent) -> Steps:
        scanner = self._scanner
        scanner.checksum = FormatDescription.of(event).checksum
        file, known = (scanner.file, event.seconds, event.server_id), self.state.binlog.file
        if self._targets.contradicts(file):
            raise self._file_replaced()
        if known != file:
            if known and known[0] == scanner.file:
                raise self._file_replaced()
            self.state.binlog.file = file
        self._has_format = True
        if known is None:
            # A new stream's first batch has only its start position and its reader state.
            yield self.take_batch()
        self._advance_boundary()

    def _file_replaced(self) -> errors.BinlogError:
        if self._from_files:
            hint = f"Give this source its own state folder with --state. To start again, run `{command('reset')}`."
        else:
            hint = (
                f"Give the right server.\n{errors.resnapshot_hint()}\n"
                f"To lose the changes in between and read all of this binlog, run: {command('seek earliest')}"
            )
        message = f"{self._scanner.file} is not the file of that name that this stream has read."
        message += " The binlog was reset, or is another server's."
        return errors.BinlogError(message, code="binlog.file_replaced", hint=hint)

    def _rotate(self, event: BinlogEvent) -> None:
        if self._from_files:
            # The position stays before this event, so that a later run sees it too.
            self._rotation = self._scanner.file, self._scanner.offset
            return
        if self._scanner.delivered and event.body[8:].decode("utf-8", "replace") != self._scanner.file:
            message = "the binlog has lost a transaction that was partly delivered."
            raise errors.BinlogError(message, code="binlog.transaction_lost", hint=errors.seek_hint(from_files=False))
        # No transaction spans two files, so an open one was truncated by a crash and never committed.
        self._abandon()
        header.follow_rotation(self._scanner, event)
        self._advance_boundary()

    def _heartbeat(self, event: BinlogEvent) -> None:
        scanner = self._scanner
        if not scanner.is_open and not scanner.delivered:
            record = HeartbeatRecord(None, 0, scanner.file, scanner.boundary, event.server_id, from_server=True)
            scanner.emit({}, pack_records(record))

    def _open(self, event: BinlogEvent) -> None:
        scanner, executed = self._scanner, self._executed
        if scanner.is_open:
            raise MalformedError("a transaction begins before the one before it has ended")
        opening = GtidEvent.of(event, mariadb=self._history.dialect.mariadb)
        executed.add_run(scanner.take_run())
        # MySQL never logs a GTID twice. MariaDB's set has only each domain's latest, and numbers may go back.
        may_repeat = not self._history.dialect.mariadb or self._is_deduplicating()
        is_known = may_repeat and bool(opening.prefix) and executed.has(opening.gtid)
        limit = executed.start_run(opening, may_repeat=may_repeat)
        scanner.start_run(opening.key, opening.prefix, opening.number, limit)
        scanner.open(event.header, opening.time, numbered=bool(opening.prefix) and not is_known)
        scanner.is_group, scanner.is_skipped = opening.is_group, is_known
        self._apply_skip()

    def _is_deduplicating(self) -> bool:
        until = self.state.binlog.gtid_dedup_until
        return until is not None and position_key(self._scanner.file, self._scanner.start) < position_key(*until)

    def _query(self, event: BinlogEvent) -> Steps:
        scanner, dialect = self._scanner, self._history.dialect
        query = Query.of(event)
        if not scanner.is_open:
            scanner.open(event.header, 0, numbered=False)
            self._apply_skip()
        verb, argument = parse_control(query.sql)
        if verb in (b"BEGIN", b"XA START"):
            scanner.is_group, scanner.thread_id = True, query.thread_id
        elif verb == b"COMMIT":
            yield from self._commit(event, None)
        elif verb == b"ROLLBACK":
            # In row format, changes to tables that cannot roll back are logged apart, and end in COMMIT.
            self._statements.roll_back()
            self._close()
        elif verb in (b"XA COMMIT", b"XA ROLLBACK"):
            yield from self._finish_xa(event, xa.xid_of_statement(argument), commits=verb == b"XA COMMIT")
        else:
            if verb == b"SAVEPOINT":
                self._buffer_rows()
                self._savepoints.add(savepoint_name(argument, dialect), self._buffer.size, scanner.ordinal)
            elif verb == b"ROLLBACK TO" and not scanner.is_skipped:
                size, scanner.ordinal = self._savepoints.roll_back_to(savepoint_name(argument, dialect))
                scanner.take_held()
                self._buffer.truncate(size)
            elif verb is None and not query.is_tentative:
                self._statements.process(event, query)
            if not scanner.is_group:
                yield from self._end_statement()

    def _end_statement(self) -> Steps:
        """DDL ends a batch that has rows. A destination that refuses a table's new schema still gets those rows."""
        scanner = self._scanner
        is_ddl, follows_rows = bool(scanner.held_size), scanner.out_size > self._leading_ddl_size
        scanner.emit(*scanner.take_held())
        self._close()
        if not follows_rows:
            self._leading_ddl_size = scanner.out_size
        elif is_ddl:
            yield self.take_batch()

    def _buffer_rows(self) -> None:
        """Move the scanner's records of the open transaction into the buffer."""
        scanner = self._scanner
        scanner.stops_at_end = True
        if scanner.held_size:
            layouts, records, growth = scanner.take_held()
            self._buffer.add(RecordRun(layouts, records, scanner.ordinal, growth))

    def _prepare(self, event: BinlogEvent) -> Steps:
        scanner = self._scanner
        if event.fields("<B")[0]:  # XA COMMIT ... ONE PHASE
            yield from self._commit(event, None)
            return
        # Rows that were skipped may concern a checkpoint before the commit, so the commit must read them again.
        is_read_again = bool(self._targets) and self._history.skips_unknown()
        if self._is_skip_requested or not (scanner.is_skipped or is_read_again):
            self._buffer_rows()
            buffer, self._buffer = self._buffer, TransactionBuffer(self._open_spill)
            prepared = xa.PreparedXa(scanner.begin_record(), buffer, sorted(scanner.held_cascades))
            self._save_prepared(xa.xid_of_prepare(event), prepared)
        self._close()

    def _save_prepared(self, xid: str, prepared: xa.PreparedXa) -> None:
        self.prepared_xa.add(xid, prepared)

    def _finish_xa(self, event: BinlogEvent, xid: str, *, commits: bool) -> Steps:
        scanner = self._scanner
        if commits and not scanner.is_skipped:
            prepared = self.prepared_xa.find(xid)
            # After a restart inside the transaction, the saved records serve only if they can be split at the position.
            if prepared is None or (scanner.delivered and not _can_split_at(prepared.buffer, scanner.delivered)):
                if self._find_prepared is None:
                    message = "an XA transaction commits that was prepared before the start of the stream."
                    raise errors.BinlogError(message, code="binlog.xa_not_found", can_skip=True)
                here = Position(scanner.file, scanner.start, rows=scanner.delivered)
                prepared = yield from self._find_prepared(xid, here)
            begin, self._buffer, cascades = prepared
            scanner.held_cascades.update(cascades)
            is_empty = not self._buffer.size and not scanner.delivered
            # An earlier run may have numbered its tables, so its records get batches of their own.
            if scanner.out_size and not is_empty:
                yield self.take_batch()
            yield from self._emit_buffered(begin)
            if not is_empty:
                (head,) = read_records(scanner.head(RecordType.BEGIN, 0, event.header))
                commit = CommitRecord(read_records(begin)[0].tx, head.time, head.file, head.pos, head.server_id, None)
                scanner.emit({}, pack_records(commit))
            self.prepared_xa.drop(xid)
            self._close()
            if not is_empty:
                yield self.take_batch()
        else:
            self.prepared_xa.drop(xid)
            yield from self._commit(event, None)

    def _commit(self, event: BinlogEvent, xid: int | None) -> Steps:
        if self._targets:
            self._buffer_rows()
        yield from self._emit_buffered(self._scanner.begin_record(), xid)
        self._scanner.finish(event.header, xid)
        self._end_transaction()

    def _emit_buffered(self, begin: bytes, xid: int | None = None) -> Steps:
        """Leave the last records in the scanner, so that a transaction's last rows share a batch with its COMMIT."""
        scanner = self._scanner
        for layouts, records, rows, growth in _undelivered(self._buffer, scanner.delivered):
            is_full = scanner.out_size and scanner.out_size + len(records) + (growth or 0) > BATCH_SIZE
            if self._targets.reach(rows - 1, records) or is_full:
                if scanner.delivered and xid is not None:
                    self.state.binlog.xid = xid
                yield self.take_batch()
            if not scanner.delivered:
                scanner.emit({}, begin)
            scanner.emit(layouts, records, growth or 0)
            scanner.out_cascades.update(scanner.held_cascades)
            scanner.delivered = rows
        scanner.out_cascades.update(scanner.held_cascades)

    def _close(self) -> None:
        self._scanner.close()
        self._end_transaction()

    def _end_transaction(self) -> None:
        if self._is_skip_requested:
            self._clear_skip()
        self._forget_transaction()

    def _abandon(self) -> None:
        self._statements.roll_back()
        self._scanner.abandon()
        self._forget_transaction()

    def _forget_transaction(self) -> None:
        if self.state.binlog.xid is not None and not self._scanner.delivered:
            self.state.binlog.xid = None
        self._is_skip_requested = False
        self._buffer.clear()
        self._payloads.clear()
        self._fragments.clear()
        self._savepoints.clear()
        self._statements.end_transaction()
