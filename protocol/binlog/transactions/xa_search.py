"""Finds the rows of a committing XA transaction that the stream did not save at its prepare."""

import logging
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from typing import Protocol

from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.gtid_event import GTID_EVENT_TYPES
from tailrace.protocol.binlog.events.header import BinlogEvent, EventType, FormatDescription
from tailrace.protocol.binlog.events.query import Query
from tailrace.protocol.binlog.events.table_map import TableMap
from tailrace.protocol.binlog.events.transaction_payload import PayloadUnpacker
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.binlog.seek.skim import STATEMENTS, skim
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET
from tailrace.protocol.binlog.transactions._scan import Skimmer
from tailrace.protocol.binlog.transactions.assembler import Steps, TransactionAssembler
from tailrace.protocol.binlog.transactions.buffer import OpenSpill
from tailrace.protocol.binlog.transactions.statements import parse_control
from tailrace.protocol.binlog.transactions.xa import PreparedXa, xid_of_statement
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.statement import StatementKind
from tailrace.protocol.state.reader_state import ReaderState

log = logging.getLogger(__name__)


class BinlogFiles(Protocol):
    """Random access to a binlog, on a server or on disk."""

    def files(self) -> list[str]:
        """Return the names of the files, oldest first."""

    def read(self, file: str, offset: int) -> AbstractContextManager[tuple[bool, Iterator[bytes]]]:
        """Give whether the first event has a checksum, and runs of whole events. A run is empty after a wait.

        The file's FORMAT_DESCRIPTION_EVENT precedes the events from `offset`. They may continue into later files.
        """


@dataclass
class _FileResult:
    """What one file last says about an xid, and the tables that DDL altered after that."""

    is_found: bool = False
    prepared_at: int | None = None
    altered: set[Name] = field(default_factory=set)


class XaPrepareSearch:
    """Searches the binlog backwards, one file at a time, for the prepare of an XA transaction."""

    def __init__(self, binlog: BinlogFiles, history: SchemaHistory, open_spill: OpenSpill) -> None:
        self._binlog = binlog
        self._history = history
        self._open_spill = open_spill

    def find(self, xid: str, commit: Position) -> Generator[None, None, PreparedXa]:
        """Return the transaction that commits at `commit`, and yield while searching. See `FindPrepared`."""
        log.info("Looking for the rows of the XA transaction that commits at %s.", commit)
        files, altered = self._binlog.files(), set()
        for file in reversed(files[: files.index(commit.file) + 1] if commit.file in files else []):
            result = yield from self._search(xid, file, commit.offset if file == commit.file else None)
            altered |= result.altered
            if result.prepared_at is not None:
                return (yield from self._read(Position(file, result.prepared_at, rows=commit.rows), commit, altered))
            if result.is_found:
                break
        message = "an XA transaction commits that was prepared before the oldest binlog file, so its rows are unknown."
        hint = "If it changed captured tables, snapshot those again."
        raise errors.BinlogError(message, code="binlog.xa_not_found", hint=hint, can_skip=True)

    def _search(self, xid: str, file: str, end: int | None) -> Generator[None, None, _FileResult]:
        result, opened_at = _FileResult(), FIRST_OFFSET
        payloads = PayloadUnpacker(self._open_spill)
        try:
            with self._binlog.read(file, FIRST_OFFSET) as (checksum, runs):
                skimmer = Skimmer(file, FIRST_OFFSET, checksum)
                skimmer.stops_at_transactions = skimmer.stops_at_payloads = True
                for data in runs:
                    for event in skim(skimmer, data):
                        if skimmer.file != file or (end is not None and skimmer.start >= end):
                            return result
                        if event.type in GTID_EVENT_TYPES:
                            opened_at = skimmer.start
                        elif query := (yield from _statement_in(event, payloads, skimmer.checksum)):
                            verb, argument = parse_control(query.sql)
                            if verb is None:
                                result.altered.update(self._altered_by(query))
                            elif verb.startswith(b"XA") and xid_of_statement(argument) == xid:
                                result = _FileResult(True, opened_at if verb in (b"XA START", b"XA END") else None)
                    yield None
        finally:
            payloads.clear()
        return result

    def _altered_by(self, query: Query) -> Iterator[Name]:
        statement = query.statement(self._history.dialect, self._history.collations)
        if statement.kind is StatementKind.DDL:
            yield from map(_folded, statement.tables or ())

    def _read(self, start: Position, commit: Position, altered: set[Name]) -> Generator[None, None, PreparedXa]:
        with self._binlog.read(start.file, start.offset) as (checksum, runs):
            reader = _PrepareReader(self._history, start, ReaderState(), self._open_spill, checksum=checksum)
            with closing(reader):
                return (yield from reader.read(runs, commit, altered))


def _folded(table: Name) -> Name:
    return table[0].lower(), table[1].lower()


def _statement_in(event: BinlogEvent, payloads: PayloadUnpacker, checksum: bool) -> Generator[None, None, Query | None]:
    """Return the event's statement. For a compressed transaction it is the first one, BEGIN or XA START."""
    if event.type in (EventType.TRANSACTION_PAYLOAD, EventType.SLICE):
        for data in payloads.take(event, checksum) or ():
            if data:
                event = BinlogEvent.at(data, 0, False)
                break
            yield None
    return Query.of(event) if event.type in STATEMENTS else None


class _Found(Exception):
    """Ends the scan, which would otherwise continue with the next transaction."""

    def __init__(self, prepared: PreparedXa) -> None:
        self.prepared = prepared


class _PrepareReader(TransactionAssembler):
    """Reads one prepared transaction with the table definitions at its commit, and emits nothing."""

    def read(self, runs: Iterator[bytes], commit: Position, altered: set[Name]) -> Generator[None, None, PreparedXa]:
        """Scan events until the prepare, and return the transaction. `altered` has the tables with DDL since then."""
        self._commit_at, self._altered = commit._replace(rows=0), altered
        self._scanner.stops_at_begin = True
        start = self.position
        try:
            for data in runs:
                for _ in self._scan(data):
                    yield None
                self._check_open()
                yield None
        except _Found as found:
            return found.prepared
        raise MalformedError(f"the XA transaction that begins at {start} has no end")

    def _check_open(self) -> None:
        if self.transaction_count:
            message = "an XA transaction commits whose prepare is not in the binlog."
            raise errors.BinlogError(message, code="binlog.xa_not_found", can_skip=True)

    def _apply_skip(self) -> None:
        self._check_open()

    def _format_description(self, event: BinlogEvent) -> Steps:
        self._scanner.checksum = FormatDescription.of(event).checksum
        return iter(())

    def _table_map(self, event: BinlogEvent, here: Position) -> Steps:
        # A prepared transaction blocks DDL on its tables, but MySQL 5.7 releases those locks when its session ends.
        table_map = TableMap.parse(event.body, self._history.dialect)
        db, name = table_map.db, table_map.name
        if _folded((db, name)) in self._altered and self._history.tables.captures(db, name):
            message = f"an XA transaction commits whose table {db}.{name} has had DDL since the prepare."
            hint = "Snapshot its tables again."
            raise errors.BinlogError(message, code="binlog.xa_table_altered", hint=hint, can_skip=True)
        return super()._table_map(event, self._commit_at)

    def _commit(self, event: BinlogEvent, xid: int | None) -> Steps:
        self._close()
        return iter(())

    def _save_prepared(self, xid: str, prepared: PreparedXa) -> None:
        raise _Found(prepared)
