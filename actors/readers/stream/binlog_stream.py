"""Streams a server's binlog from a checkpoint, across reconnects and failovers. BinlogReader is built on it."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.stepped import ReadLoop
from tailrace.actors.readers.stream.foreign_key_learner import ForeignKeyLearner
from tailrace.actors.readers.stream.lookahead import LookAhead
from tailrace.actors.readers.stream.missed_cascades import ObservedCatalog
from tailrace.actors.readers.stream.reconnect import ReconnectBackoff, in_background, watch_replication
from tailrace.actors.readers.stream.resume_point import ResumePoint, find_resume_point, starts_at_offset
from tailrace.actors.readers.stream.schema_file import apply_schema_file
from tailrace.actors.source import failover
from tailrace.actors.source.dump import BinlogDump, ReplicaOptions, random_server_id
from tailrace.actors.source.errors import ReplicaBehindError, SourceConnectionError, TruncatedBinlogError, combine
from tailrace.actors.source.gaps import warn_of_gaps
from tailrace.actors.source.replication import logs_replicated_changes
from tailrace.actors.source.resumable import CannotResumeError, ResumableDump
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.binlog.events.header import position_key
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.binlog.transactions._scan import whole_events
from tailrace.protocol.binlog.transactions.assembler import Steps, TransactionAssembler
from tailrace.protocol.binlog.transactions.buffer import OpenSpill
from tailrace.protocol.binlog.transactions.id_generations import shift_ordinals
from tailrace.protocol.binlog.transactions.xa_search import BinlogFiles, XaPrepareSearch
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState
from tailrace.protocol.table_filter import TableFilter

log = logging.getLogger(__name__)

FAILOVER_DELAY = 3.0
"""The seconds for which an unreachable host may come back, before another host's refusal stops the stream."""


class _SourceSession(NamedTuple):
    """Everything that was asked of a server on which the stream can continue."""

    source: SourceUrl
    identity: str
    server_id: int
    logs_replicated_changes: bool
    resume_point: ResumePoint
    history: SchemaHistory
    check_definitions: Iterator[None]
    end: Position | None
    look_ahead: LookAhead
    learner: ForeignKeyLearner


def _connect_again(session: _SourceSession, dump: ResumableDump) -> BinlogDump:
    """Return a new dump. Raise unless the same server answers, in the same version, and passes the checks."""
    with SourceServer.connect(session.source) as server:
        before = session.identity, session.history.dialect, session.logs_replicated_changes
        if (server.identity, server.dialect, logs_replicated_changes(server)) != before:
            raise TailraceError(f"the server at {session.source.hosts[0]} has changed.", code="source.different_server")
        server.check()
    return dump.connect()


class BinlogStream:
    """Remembers what it has emitted, and continues from there after a disconnect, as a new run would.

    With `until_end`, it ends once it has emitted everything that was committed when it first reached a server.
    `previous` is an earlier stream of this run, which has applied `schema` and logged the start and the warnings.
    """

    history: SchemaHistory
    """The schema history of the latest connection."""
    source: SourceUrl
    """The source's URL, with only the host of the latest connection."""
    identity: str
    server_id: int

    def __init__(
        self,
        source: SourceUrl,
        tables: str,
        start: StartPosition,
        checkpoint: ReaderCheckpoint,
        open_spill: OpenSpill,
        *,
        until_end: bool = False,
        replica: ReplicaOptions | None = None,
        schema: Path | None = None,
        previous: "BinlogStream | None" = None,
        requirements: SnapshotRequirements | None = None,
        takes_snapshots: bool = False,
    ) -> None:
        self.source = self._all_hosts = source
        self._tables = tables
        self._start = start
        self._open_spill = open_spill
        self._until_end = until_end
        self._schema = None if previous else schema
        self._continues = previous is not None
        self._logged_warnings: set[str] = previous._logged_warnings if previous else set()
        self._replica = replica or ReplicaOptions()
        # All connections use one server id, so that the server ends the previous dump when a new one starts.
        self._default_server_id = random_server_id()
        self._position = checkpoint.position
        self._state = ReaderState(checkpoint.reader_state)
        has_all_rows = takes_snapshots or bool(self._state.snapshot.patterns)
        handling_of = (requirements or SnapshotRequirements()).handling_of
        self._new_history = partial(SchemaHistory, handling_of=handling_of, has_all_rows=has_all_rows)
        self._needs_definitions = False
        self._unknown_before_failover: list[Name] = []
        """The tables whose foreign keys were unknown in definitions that are being replaced, without a snapshot."""
        self._session: _SourceSession | None = None
        self._outage: ReconnectBackoff | None = None
        self._truncated_after: Position | None = None
        self._assembler: TransactionAssembler | None = None
        self._is_feeding = False
        self.connection_count = 0
        """The number of binlog connections so far."""
        self.read_timeout = PAUSE
        """The longest wait for the next binlog event."""
        self.is_needed: Callable[[], bool] = lambda: False
        """While this returns True, the stream continues past its end."""
        self.batch_boundaries: Callable[[], Sequence[Position]] = list
        """Returns the positions ahead at which a batch should end."""
        self.has_table_destination: Callable[[], bool] = lambda: False
        """Unknown foreign keys are learnt only if this returns True."""
        self.skips_unknown_tables: Callable[[], bool] = lambda: False
        """While this returns True, rows that cannot be read without a lost definition are skipped."""
        self.delivers_events = True
        """Whether the stream may have readers other than table destinations, which get no cascaded changes."""

    @property
    def checkpoint(self) -> ReaderCheckpoint:
        """The position and a copy of the reader state, after everything that was emitted."""
        return ReaderCheckpoint(self._position, ReaderState(self._state))

    @property
    def is_reading(self) -> bool:
        """Whether a binlog connection is open."""
        return self._assembler is not None

    @property
    def at_transaction_boundary(self) -> bool:
        """Whether the emitted batches end between two transactions, at the position that `history` describes."""
        assembler, position = self._assembler, self._position
        if not assembler or not position or position.rows or self._state.has_changes or self._needs_definitions:
            return False
        return not self._is_feeding and assembler.is_at(position)

    @property
    def transaction_count(self) -> int:
        """The number of transactions that were read on this connection."""
        return self._assembler.transaction_count if self._assembler else 0

    def recover_definition(self, db: str, name: str) -> Iterator[None]:
        """At a transaction boundary, read a table's definition from the server. Keep it if no DDL on it follows."""
        assert self._session and self._position
        return self._session.look_ahead.recover(db, name, self._position)

    def take_missed_cascades(self) -> list[Name]:
        """Return the tables in which cascades may have been missed. Save their repair with the latest batch."""
        return self._session.learner.missed.take() if self._session else []

    def take_skipped_tables(self) -> list[Name]:
        """Return the tables whose rows were skipped. Those of an open transaction are returned until it has ended."""
        names = sorted(self.history.skipped)
        if not (self._assembler and self._assembler.in_transaction):
            self.history.skipped.clear()
        return names

    def may_miss_cascades(self, name: Name) -> bool:
        """Return whether a cascade could reach a table by a foreign key that is uncertain."""
        return bool(self._session and self._session.learner.missed.is_exposed(name))

    def condition(self) -> dict[str, object]:
        """Return the state of the connection for `status`. Any thread may call this."""
        outage = self._outage
        return {
            "connected": bool(self._session) and not outage,
            "host": str(self.source.hosts[0]) if self._session else None,
            "error": outage.cause if outage else None,
        }

    def connect(self) -> None:
        """Find the resume point now, or raise. Without this call, `follow` waits for a server indefinitely."""
        self._use_session(self._choose_host(check=len(self._all_hosts.hosts) > 1, awaits_lost=False))

    def follow(self) -> ReadLoop:
        """Yield batches, and None after each wait."""
        session = self._session
        while True:
            try:
                if session is None:
                    awaits_lost = not self._outage or self._outage.seconds < FAILOVER_DELAY
                    session = yield from in_background(partial(self._choose_host, check=True, awaits_lost=awaits_lost))
                    self._use_session(session)
                yield from watch_replication(session.source, self._read(session))
                return
            except (SourceConnectionError, TruncatedBinlogError) as error:
                if isinstance(error, TruncatedBinlogError):
                    if self._truncated_after == self._position:
                        raise
                    self._truncated_after = self._position
                session, self._outage = None, self._outage or ReconnectBackoff()
                waiting = self._outage.back_off(error)
            yield from waiting

    def _choose_host(self, *, check: bool, awaits_lost: bool) -> _SourceSession:
        """Return a session on the first host where the stream can continue. The host it read last is tried first.

        With `awaits_lost`, a host that is unreachable is waited for, even if another host refuses.
        """
        last = self._state.binlog.host
        hosts = sorted(self._all_hosts.hosts, key=lambda host: str(host) != last)
        failures: list[TailraceError] = []
        for host in hosts:
            try:
                with SourceServer.connect(self._all_hosts._replace(hosts=(host,))) as server:
                    if check:
                        server.check()
                    return self._new_session(server)
            except TailraceError as error:
                if len(hosts) > 1 and starts_at_offset(self.checkpoint, self._start):
                    hint = f"A file and offset to start from apply only to {host}. "
                    hint += "If they belong to another server, give that server alone for this run."
                    raise error.with_context(hint=hint) from None
                failures.append(error)
        behind = [each for each in failures if isinstance(each, ReplicaBehindError)]
        lost = [each for each in failures if isinstance(each, SourceConnectionError)]
        refused = [each for each in failures if each not in lost]
        if behind:
            raise behind[0]
        if refused and not (lost and awaits_lost):
            raise refused[0]
        raise combine(lost)

    def _new_session(self, server: SourceServer) -> _SourceSession:
        """This must not change the stream, since it may run on another thread or be abandoned."""
        if self._replica.server_id:
            server.check_server_id(self._replica.server_id)
        is_truncated = self._truncated_after == self._position
        point = find_resume_point(server, self.checkpoint, self._start, is_truncated=is_truncated)
        end = self._session.end if self._session else None
        if end and self._session and self._session.identity != server.identity:
            failover.require_end(server, end)
            end = None
        dialect, catalog = server.dialect, ObservedCatalog(server.dialect, point.state)
        look_ahead = LookAhead(server, catalog)
        tables = TableFilter(self._tables, ignore_case=bool(dialect.lower_case_table_names))
        history = self._new_history(
            catalog, dialect, tables, server.collations, look_ahead.recover, self._logged_warnings
        )
        history.skips_unknown = lambda: self.skips_unknown_tables()
        needs_definitions = self._needs_definitions or point.needs_definitions
        checks = look_ahead.load_all(server, point.position) if needs_definitions else iter(())
        if self._session.identity != server.identity if self._session else not self._continues:
            warn_of_gaps(server, tables, delivers_events=self.delivers_events)
        if self._until_end and end is None:
            end = server.end()
        logs_all = logs_replicated_changes(server)
        learner = ForeignKeyLearner(
            server,
            catalog,
            history.tables,
            look_ahead,
            seen=history.seen,
            is_needed=self.has_table_destination,
            logged_warnings=self._logged_warnings,
        )
        return _SourceSession(
            server.source, server.identity, server.server_id, logs_all, point, history, checks, end, look_ahead, learner
        )

    def _use_session(self, session: _SourceSession) -> None:
        position, state, needs_definitions = session.resume_point
        if self._session is None and not self._continues:
            log.info("Starting at %s." if self._position is None else "Resuming from %s.", position)
            for pattern in session.history.tables.unmatched(session.history.catalog.names()):
                log.warning("No table matches %r yet.", pattern)
        self._session, self.history, self.source, self._position = session, session.history, session.source, position
        self.identity, self.server_id = session.identity, session.server_id
        if not self._needs_definitions:
            self._unknown_before_failover = []
        self._needs_definitions |= needs_definitions
        if needs_definitions and not self._state.binlog.seek:
            self._unknown_before_failover += Catalog(session.history.dialect, self._state).with_unknown_foreign_keys()
        self._state.apply(state.changes_since(self._state))

    def _read(self, session: _SourceSession) -> ReadLoop:
        start = session.resume_point.position
        yield from session.check_definitions
        catalog, learner = session.history.catalog, session.learner
        for name in self._unknown_before_failover if self._needs_definitions else ():
            catalog.set_foreign_keys(*name, None)
        applied = apply_schema_file(self._schema, catalog, self._state.binlog, start) if self._schema else {}
        replica = self._replica._replace(server_id=self._replica.server_id or self._default_server_id)
        opening = partial(ResumableDump, session.source, start, follow=True, replica=replica)
        with (yield from in_background(opening, ResumableDump.close)) as dump:
            find = XaPrepareSearch(_ServerBinlog(session.source), session.history, self._open_spill).find
            assembler = TransactionAssembler(
                session.history, start, self._state, self._open_spill, checksum=dump.checksum, find_prepared=find
            )
            # This record goes out with the file's definitions. If a disconnect comes first, both are made again.
            assembler.state.binlog.schema_files.update(applied)
            self._assembler, self.connection_count = assembler, self.connection_count + 1
            try:
                while (
                    not (session.end and assembler.has_reached(session.end)) or learner.is_waiting or self.is_needed()
                ):
                    try:
                        data = dump.read(self.read_timeout)
                    except SourceConnectionError as error:
                        if not assembler.in_transaction:
                            raise
                        self._outage = self._outage or ReconnectBackoff()
                        failure = self._outage.count_loss(error, assembler.read_up_to)
                        yield from self._reconnect(session, dump, failure)
                        continue
                    is_idle = True
                    for step in self._feed(assembler, data):
                        is_idle, self._is_feeding = False, step is None
                        yield step and self._emit(step, assembler)
                    self._is_feeding = False
                    if self._outage and self._outage.has_advanced(assembler.read_up_to):
                        self._end_outage()
                    if is_idle:
                        yield None
                    if self._position and learner.is_due(self._position) and self.at_transaction_boundary:
                        yield from self._learn(learner, assembler)
            finally:
                self._assembler, self._is_feeding = None, False
                assembler.close()

    def _learn(self, learner: ForeignKeyLearner, assembler: TransactionAssembler) -> Steps:
        """The keys go out in a batch of their own, so that they become durable together with the repairs."""
        version, self._is_feeding = self.history.catalog.version, True
        yield from learner.learn(assembler.position)
        self._is_feeding = False
        if self.history.catalog.version != version:
            # A prepared transaction was read without these keys, and may commit after the repairs.
            assembler.prepared_xa.add_cascades(learner.missed.as_cascades())
            yield self._emit(assembler.take_batch(), assembler)

    def _reconnect(self, session: _SourceSession, dump: ResumableDump, error: SourceConnectionError) -> Iterator[None]:
        """Continue the open transaction on the same server, so that it arrives even if connections keep breaking.

        Raise SourceConnectionError if the transaction must be read again from its start, here or on another host.
        """
        assert self._outage
        if isinstance(error, CannotResumeError) or not dump.can_resume:
            raise error
        # The failover delay starts at this disconnect. The outage may be older: it ends only when the stream advances.
        deadline = time.monotonic() + FAILOVER_DELAY
        while len(self._all_hosts.hosts) == 1 or time.monotonic() < deadline:
            yield from self._outage.back_off(error)
            try:
                dump.resume((yield from in_background(partial(_connect_again, session, dump), BinlogDump.close)))
                return
            except SourceConnectionError as again:
                error = again
            except TailraceError:
                break
        raise error

    def _end_outage(self) -> None:
        if self._outage:
            log.info("The source is back after %.0f s, at %s.", self._outage.seconds, self.source.hosts[0])
        self._outage = None

    def _feed(self, assembler: TransactionAssembler, data: bytes) -> Steps:
        at = 0
        for boundary in sorted(self.batch_boundaries() if data else (), key=lambda each: position_key(*each[:2])):
            file, offset = assembler.read_up_to
            if file == boundary.file and offset < boundary.offset:
                start, at = at, at + whole_events(data[at : at + boundary.offset - offset])
                yield from assembler.feed(data[start:at])
        yield from assembler.feed(data[at:])

    def _emit(self, batch: RawBatch, assembler: TransactionAssembler) -> RawBatch:
        self._end_outage()
        binlog = self._state.binlog
        self._state.apply(batch.reader_state)
        if batch.position.rows and (name := assembler.open_transaction):
            binlog.open_transaction = name
        elif not batch.position.rows and binlog.open_transaction is not None:
            binlog.open_transaction = None
        self._position, self._needs_definitions = batch.position, False
        records = shift_ordinals(batch.records, binlog.id_generation)
        return batch._replace(records=records, reader_state=self._state.take_changes())


class _ServerBinlog(BinlogFiles):
    """Reads older parts of a server's binlog again, on a connection apart from the stream's."""

    def __init__(self, source: SourceUrl) -> None:
        self._source = source

    def files(self) -> list[str]:
        with SourceServer.connect(self._source) as server:
            return [file for file, _ in server.logs()]

    @contextmanager
    def read(self, file: str, offset: int) -> Iterator[tuple[bool, Iterator[bytes]]]:
        with ResumableDump(self._source, Position(file, offset), follow=False) as dump:
            yield dump.checksum, _runs(dump)


def _runs(dump: ResumableDump) -> Iterator[bytes]:
    while not dump.ended:
        yield dump.read_or_reconnect(PAUSE)
