"""Follows a source's log from a checkpoint, over one connection after another: the work of BinlogReader."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.stepped import Work
from tailrace.actors.readers.stream.lookahead import LookAhead
from tailrace.actors.readers.stream.reconnect import Losses, ReconnectBackoff, in_background
from tailrace.actors.readers.stream.replica_watch import watched
from tailrace.actors.readers.stream.resume_point import (
    ERA_NOTE,
    HOST_NOTE,
    PARTIAL_NOTE,
    ResumePoint,
    awaits_offset,
    take_bearings,
)
from tailrace.actors.readers.stream.schema_file import apply_schema_file
from tailrace.actors.readers.stream.server_log import ServerLog
from tailrace.actors.source import failover
from tailrace.actors.source.dump import BinlogDump, Replica, random_id
from tailrace.actors.source.errors import ReplicaBehindError, SourceConnectionError, TruncatedBinlogError
from tailrace.actors.source.gaps import warn_of_gaps
from tailrace.actors.source.replication import logs_replicated_changes
from tailrace.actors.source.resumable import CannotResumeError, ResumableDump
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.binlog.events.header import place
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.binlog.transactions._scan import whole_events
from tailrace.protocol.binlog.transactions.assembler import Steps, TransactionAssembler
from tailrace.protocol.binlog.transactions.id_generations import in_era
from tailrace.protocol.binlog.transactions.xa_search import XaPrepareSearch
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position, ReaderCheckpoint
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.table_filter import TableFilter

log = logging.getLogger(__name__)

GRACE = 3.0
"""Seconds for which a host that cannot be reached may come back, before another's refusal halts the stream."""


class _SourceSession(NamedTuple):
    """All that was asked of a server that the stream can go on from."""

    source: SourceUrl
    identity: str
    bearings: ResumePoint
    history: SchemaHistory
    looking: Iterator[None]
    end: Position | None
    look_ahead: LookAhead
    server_id: int
    logs_replicated_changes: bool


def _connect_again(footing: _SourceSession, dump: ResumableDump) -> BinlogDump:
    """Raises TailraceError unless the same server answers, in the same version, and still passes the checks."""
    with SourceServer.connect(footing.source) as server:
        before = footing.identity, footing.history.dialect, footing.logs_replicated_changes
        if (server.identity, server.dialect, logs_replicated_changes(server)) != before:
            raise TailraceError(f"the server at {footing.source.hosts[0]} has changed.")
        server.check()
    return dump.connect()


class BinlogStream:
    """Remembers what it has handed over, and goes on from there after a lost link, as a new run would.

    With `until_end` its work ends once it has handed over all that was committed when it first reached a server.
    With `continues`, another follower of this run has already said where the stream starts, and given its warnings.
    """

    history: SchemaHistory
    """That of the latest connection."""
    source: SourceUrl
    """With only the host of the latest connection."""
    identity: str
    server_id: int

    def __init__(
        self,
        source: SourceUrl,
        tables: str,
        start: StartPosition,
        checkpoint: ReaderCheckpoint,
        open_spill: Callable[[], IO[bytes]],
        *,
        until_end: bool = False,
        replica: Replica | None = None,
        schema: Path | None = None,
        continues: bool = False,
    ) -> None:
        self.source = self._whole_source = source
        self._tables = tables
        self._start = start
        self._open_spill = open_spill
        self._until_end = until_end
        self._schema = schema
        self._continues = continues
        self._replica = replica or Replica()
        # With one id for all its connections, each makes the server drop what is left of the one before.
        self._drawn_id = random_id()
        self._position = checkpoint.position
        self._notes = dict(checkpoint.notes)
        self._unsent: dict[str, bytes | None] = {}
        self._needs_definitions = False
        self._footing: _SourceSession | None = None
        self._outage: ReconnectBackoff | None = None
        self._losses = Losses()
        self._torn_after: Position | None = None
        self._transactions: TransactionAssembler | None = None
        self._is_feeding = False
        self.link = 0
        """Counts the connections to the log."""
        self.pause = PAUSE
        """The longest wait for the log's next event."""
        self.is_needed: Callable[[], bool] = lambda: False
        """While this holds, it goes on past its end."""
        self.cut_at: Callable[[], Sequence[Position]] = list
        """Places ahead at which a batch should end."""
        self.warnings: set[str] = set()
        """The warnings about tables that this run has logged. A new connection does not repeat them."""

    @property
    def checkpoint(self) -> ReaderCheckpoint:
        return ReaderCheckpoint(self._position, dict(self._notes))

    @property
    def is_reading(self) -> bool:
        return self._transactions is not None

    @property
    def at_transaction_boundary(self) -> bool:
        """Whether what is handed over ends between two transactions, at the very place that `history` describes."""
        transactions, position = self._transactions, self._position
        if not transactions or not position or position.rows or self._unsent or self._needs_definitions:
            return False
        return not self._is_feeding and transactions.stands_at(position)

    @property
    def passed(self) -> int:
        """The transactions read on this connection."""
        return self._transactions.passed if self._transactions else 0

    def describe(self, db: str, name: str) -> Iterator[None]:
        """While level: ask the server for a table's definition, which counts if no DDL on it lies ahead."""
        assert self._footing and self._position
        return self._footing.look_ahead.recover(db, name, self._position)

    def condition(self) -> dict[str, object]:
        """For `status`; any thread may ask."""
        outage = self._outage
        return {
            "connected": bool(self._footing) and not outage,
            "host": str(self.source.hosts[0]) if self._footing else None,
            "error": outage.cause if outage else None,
        }

    def connect(self) -> None:
        """Find the stream's place now, or raise. Left out, `follow` waits for a server for as long as it takes."""
        self._stand_on(self._choose(check=len(self._whole_source.hosts) > 1, is_patient=False))

    def follow(self) -> Work:
        """Batches, and None after each wait."""
        footing = self._footing
        while True:
            try:
                if footing is None:
                    is_patient = not self._outage or self._outage.seconds < GRACE
                    footing = yield from in_background(partial(self._choose, check=True, is_patient=is_patient))
                    self._stand_on(footing)
                yield from watched(footing.source, self._read(footing))
                return
            except (SourceConnectionError, TruncatedBinlogError) as error:
                if isinstance(error, TruncatedBinlogError):
                    if self._torn_after == self._position:
                        raise
                    self._torn_after = self._position
                footing, self._outage = None, self._outage or ReconnectBackoff()
                waiting = self._outage.back_off(error)
            yield from waiting

    def _choose(self, *, check: bool, is_patient: bool) -> _SourceSession:
        """The first host that the stream can go on from, beginning with the one that it read last."""
        last = self._notes.get(HOST_NOTE, b"").decode()
        hosts = sorted(self._whole_source.hosts, key=lambda host: str(host) != last)
        failures: list[TailraceError] = []
        for host in hosts:
            try:
                with SourceServer.connect(self._whole_source._replace(hosts=(host,))) as server:
                    if check:
                        server.check()
                    return self._survey(server)
            except TailraceError as error:
                if len(hosts) > 1 and awaits_offset(self.checkpoint, self._start):
                    hint = "If they are another server's, give that one alone for this run."
                    error.args = (f"{error}\nA file and offset to start from count only on {host}. {hint}",)
                    raise
                failures.append(error)
        behind = [each for each in failures if isinstance(each, ReplicaBehindError)]
        lost = [each for each in failures if isinstance(each, SourceConnectionError)]
        refused = [each for each in failures if each not in lost]
        if behind:
            raise behind[0]
        if refused and not (lost and is_patient):
            raise refused[0]
        raise SourceConnectionError("\n".join(map(str, lost)))

    def _survey(self, server: SourceServer) -> _SourceSession:
        """Changes nothing in this follower, since it may run on another thread, or be given up."""
        if self._replica.server_id:
            server.check_replica_id(self._replica.server_id)
        bearings = take_bearings(server, self.checkpoint, self._start, is_torn=self._torn_after == self._position)
        end = self._footing.end if self._footing else None
        if end and self._footing and self._footing.identity != server.identity:
            failover.require_end(server, end)
            end = None
        kept = {key: value for key, value in self._notes.items() if key not in bearings.notes}
        catalog = Catalog(server.dialect, kept)
        look_ahead = LookAhead(server, catalog)
        chosen = TableFilter(self._tables, ignore_case=bool(server.dialect.lower_case_table_names))
        history = SchemaHistory(catalog, server.dialect, chosen, server.collations, look_ahead.recover)
        looking: Iterator[None] = iter(())
        if self._needs_definitions or bearings.needs_definitions:
            looking = look_ahead.load_all(server, bearings.position)
        if self._footing.identity != server.identity if self._footing else not self._continues:
            warn_of_gaps(server, chosen)
        if self._until_end and end is None:
            end = server.end()
        return _SourceSession(
            server.source,
            server.identity,
            bearings,
            history,
            looking,
            end,
            look_ahead,
            server.server_id,
            logs_replicated_changes(server),
        )

    def _stand_on(self, footing: _SourceSession) -> None:
        position, notes, needs_definitions = footing.bearings
        if self._footing is None and not self._continues:
            log.info("Starting at %s." if self._position is None else "Resuming from %s.", position)
            for pattern in footing.history.tables.unmatched(footing.history.catalog.names()):
                log.warning("No table matches %r yet.", pattern)
        self._footing, self.history, self.source, self._position = footing, footing.history, footing.source, position
        self.identity, self.server_id = footing.identity, footing.server_id
        self.history.warnings = self.warnings
        self._needs_definitions |= needs_definitions
        self._unsent.update(notes)
        self._remember(notes)

    def _read(self, footing: _SourceSession) -> Work:
        start = footing.bearings.position
        yield from footing.looking
        if self._schema:
            self._unsent.update(apply_schema_file(self._schema, footing.history.catalog, self._notes, start))
        replica = self._replica._replace(server_id=self._replica.server_id or self._drawn_id)
        opening = partial(ResumableDump, footing.source, start, follow=True, replica=replica)
        with (yield from in_background(opening, ResumableDump.close)) as dump:
            look_up = XaPrepareSearch(ServerLog(footing.source), footing.history, self._open_spill).look_up
            transactions = TransactionAssembler(
                footing.history, start, self._notes, self._open_spill, checksum=dump.checksum, look_up=look_up
            )
            self._transactions, self.link = transactions, self.link + 1
            try:
                while not (footing.end and transactions.has_reached(footing.end)) or self.is_needed():
                    try:
                        data = dump.read(self.pause)
                    except SourceConnectionError as error:
                        if not transactions.in_transaction:
                            raise
                        yield from self._reconnect(footing, dump, self._losses.count(error, transactions.read_up_to))
                        continue
                    is_idle = True
                    for step in self._feed(transactions, data):
                        is_idle, self._is_feeding = False, step is None
                        yield step and self._hand_over(step, transactions)
                    self._is_feeding = False
                    if self._losses.are_behind(transactions.read_up_to):
                        self._end_outage()
                    if is_idle:
                        yield None
            finally:
                self._transactions, self._is_feeding = None, False
                transactions.close()

    def _reconnect(self, footing: _SourceSession, dump: ResumableDump, error: SourceConnectionError) -> Iterator[None]:
        """Continues the open transaction on the same server, so that a link that keeps breaking still gets it all.

        Raises SourceConnectionError if the transaction must be read again from its start, here or on another host.
        """
        if isinstance(error, CannotResumeError) or not dump.can_resume:
            raise error
        outage = self._outage = self._outage or ReconnectBackoff()
        # The grace period starts at this disconnect. The outage may be older: it ends only when the stream advances.
        deadline = time.monotonic() + GRACE
        while len(self._whole_source.hosts) == 1 or time.monotonic() < deadline:
            yield from outage.back_off(error)
            try:
                dump.resume((yield from in_background(partial(_connect_again, footing, dump), BinlogDump.close)))
                return
            except SourceConnectionError as again:
                error = again
            except TailraceError:
                break
        raise error

    def _end_outage(self) -> None:
        if self._outage:
            log.info("The source is back after %.0f s, at %s.", self._outage.seconds, self.source.hosts[0])
        self._outage, self._losses = None, Losses()

    def _feed(self, transactions: TransactionAssembler, data: bytes) -> Steps:
        at = 0
        for mark in sorted(self.cut_at() if data else (), key=lambda mark: place(mark.file, mark.offset)):
            file, offset = transactions.read_up_to
            if file == mark.file and offset < mark.offset:
                start, at = at, at + whole_events(data[at : at + mark.offset - offset])
                yield from transactions.feed(data[start:at])
        yield from transactions.feed(data[at:])

    def _hand_over(self, batch: RawBatch, transactions: TransactionAssembler) -> RawBatch:
        if self._outage:
            self._end_outage()
        notes, self._unsent = {**self._unsent, **batch.notes}, {}
        if batch.position.rows and (name := transactions.open_name):
            notes[PARTIAL_NOTE] = name.encode()
        elif not batch.position.rows and PARTIAL_NOTE in self._notes:
            notes[PARTIAL_NOTE] = None
        self._remember(notes)
        self._position, self._needs_definitions = batch.position, False
        return batch._replace(records=in_era(batch.records, int(self._notes.get(ERA_NOTE, 0))), notes=notes)

    def _remember(self, notes: Mapping[str, bytes | None]) -> None:
        for key, value in notes.items():
            if value is None:
                self._notes.pop(key, None)
            else:
                self._notes[key] = value
