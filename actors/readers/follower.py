"""Follows a source's log from a checkpoint, over one connection after another: the work of BinlogReader."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from tailrace.actors.readers.bearings import ERA_NOTE, HOST_NOTE, PARTIAL_NOTE, Bearings, awaits_offset, take_bearings
from tailrace.actors.readers.lookahead import LookAhead
from tailrace.actors.readers.outage import Losses, Outage, in_background
from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.schema_file import apply_schema_file
from tailrace.actors.readers.server_log import ServerLog
from tailrace.actors.readers.stepped import Work
from tailrace.actors.readers.watch import watched
from tailrace.actors.source import failover
from tailrace.actors.source.address import Source
from tailrace.actors.source.dump import Dump, Replica, random_id
from tailrace.actors.source.errors import BehindError, LinkError, TornError
from tailrace.actors.source.gaps import warn_of_gaps
from tailrace.actors.source.replication import logs_replicated_changes
from tailrace.actors.source.resumable import CannotResumeError, ResumableDump
from tailrace.actors.source.server import Server
from tailrace.protocol.batch import RawBatch
from tailrace.protocol.binlog._scan import whole_events
from tailrace.protocol.binlog.eras import in_era
from tailrace.protocol.binlog.event import place
from tailrace.protocol.binlog.history import History
from tailrace.protocol.binlog.older_logs import OlderLogs
from tailrace.protocol.binlog.transactions import Steps, Transactions
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Checkpoint, Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.start import Start
from tailrace.protocol.tables import TableFilter

log = logging.getLogger(__name__)

GRACE = 3.0
"""Seconds for which a host that cannot be reached may come back, before another's refusal halts the stream."""


class _Footing(NamedTuple):
    """All that was asked of a server that the stream can go on from."""

    source: Source
    identity: str
    bearings: Bearings
    history: History
    looking: Iterator[None]
    end: Position | None
    look_ahead: LookAhead
    server_id: int
    logs_replicated_changes: bool


def _connect_again(footing: _Footing, dump: ResumableDump) -> Dump:
    """Raises TailraceError unless the same server answers, in the same version, and still passes the checks."""
    with Server.connect(footing.source) as server:
        before = footing.identity, footing.history.dialect, footing.logs_replicated_changes
        if (server.identity, server.dialect, logs_replicated_changes(server)) != before:
            raise TailraceError(f"the server at {footing.source.hosts[0]} has changed.")
        server.check()
    return dump.connect()


class Follower:
    """Remembers what it has handed over, and goes on from there after a lost link, as a new run would.

    With `until_end` its work ends once it has handed over all that was committed when it first reached a server.
    With `continues`, another follower of this run has already said where the stream starts, and given its warnings.
    """

    history: History
    """That of the latest connection."""
    source: Source
    """With only the host of the latest connection."""
    identity: str
    server_id: int

    def __init__(
        self,
        source: Source,
        tables: str,
        start: Start,
        checkpoint: Checkpoint,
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
        self._footing: _Footing | None = None
        self._outage: Outage | None = None
        self._losses = Losses()
        self._torn_after: Position | None = None
        self._transactions: Transactions | None = None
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
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._position, dict(self._notes))

    @property
    def is_reading(self) -> bool:
        return self._transactions is not None

    @property
    def is_level(self) -> bool:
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
            except (LinkError, TornError) as error:
                if isinstance(error, TornError):
                    if self._torn_after == self._position:
                        raise
                    self._torn_after = self._position
                footing, self._outage = None, self._outage or Outage()
                waiting = self._outage.back_off(error)
            yield from waiting

    def _choose(self, *, check: bool, is_patient: bool) -> _Footing:
        """The first host that the stream can go on from, beginning with the one that it read last."""
        last = self._notes.get(HOST_NOTE, b"").decode()
        hosts = sorted(self._whole_source.hosts, key=lambda host: str(host) != last)
        failures: list[TailraceError] = []
        for host in hosts:
            try:
                with Server.connect(self._whole_source._replace(hosts=(host,))) as server:
                    if check:
                        server.check()
                    return self._survey(server)
            except TailraceError as error:
                if len(hosts) > 1 and awaits_offset(self.checkpoint, self._start):
                    remedy = "If they are another server's, give that one alone for this run."
                    error.args = (f"{error}\nA file and offset to start from count only on {host}. {remedy}",)
                    raise
                failures.append(error)
        behind = [each for each in failures if isinstance(each, BehindError)]
        lost = [each for each in failures if isinstance(each, LinkError)]
        refused = [each for each in failures if each not in lost]
        if behind:
            raise behind[0]
        if refused and not (lost and is_patient):
            raise refused[0]
        raise LinkError("\n".join(map(str, lost)))

    def _survey(self, server: Server) -> _Footing:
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
        history = History(catalog, server.dialect, chosen, server.collations, look_ahead.recover)
        looking: Iterator[None] = iter(())
        if self._needs_definitions or bearings.needs_definitions:
            looking = look_ahead.load_all(server, bearings.position)
        if self._footing.identity != server.identity if self._footing else not self._continues:
            warn_of_gaps(server, chosen)
        if self._until_end and end is None:
            end = server.end()
        return _Footing(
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

    def _stand_on(self, footing: _Footing) -> None:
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

    def _read(self, footing: _Footing) -> Work:
        start = footing.bearings.position
        yield from footing.looking
        if self._schema:
            self._unsent.update(apply_schema_file(self._schema, footing.history.catalog, self._notes, start))
        replica = self._replica._replace(server_id=self._replica.server_id or self._drawn_id)
        opening = partial(ResumableDump, footing.source, start, follow=True, replica=replica)
        with (yield from in_background(opening, ResumableDump.close)) as dump:
            look_up = OlderLogs(ServerLog(footing.source), footing.history, self._open_spill).look_up
            transactions = Transactions(
                footing.history, start, self._notes, self._open_spill, checksum=dump.checksum, look_up=look_up
            )
            self._transactions, self.link = transactions, self.link + 1
            try:
                while not (footing.end and transactions.has_reached(footing.end)) or self.is_needed():
                    try:
                        data = dump.read(self.pause)
                    except LinkError as error:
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

    def _reconnect(self, footing: _Footing, dump: ResumableDump, error: LinkError) -> Iterator[None]:
        """Continues the open transaction on the same server, so that a link that keeps breaking still gets it all.

        Raises LinkError if the transaction must be read again from its start, here or on another host.
        """
        if isinstance(error, CannotResumeError) or not dump.can_resume:
            raise error
        outage = self._outage = self._outage or Outage()
        # The grace period starts at this disconnect. The outage may be older: it ends only when the stream advances.
        deadline = time.monotonic() + GRACE
        while len(self._whole_source.hosts) == 1 or time.monotonic() < deadline:
            yield from outage.back_off(error)
            try:
                dump.resume((yield from in_background(partial(_connect_again, footing, dump), Dump.close)))
                return
            except LinkError as again:
                error = again
            except TailraceError:
                break
        raise error

    def _end_outage(self) -> None:
        if self._outage:
            log.info("The source is back after %.0f s, at %s.", self._outage.seconds, self.source.hosts[0])
        self._outage, self._losses = None, Losses()

    def _feed(self, transactions: Transactions, data: bytes) -> Steps:
        at = 0
        for mark in sorted(self.cut_at() if data else (), key=lambda mark: place(mark.file, mark.offset)):
            file, offset = transactions.read_up_to
            if file == mark.file and offset < mark.offset:
                start, at = at, at + whole_events(data[at : at + mark.offset - offset])
                yield from transactions.feed(data[start:at])
        yield from transactions.feed(data[at:])

    def _hand_over(self, batch: RawBatch, transactions: Transactions) -> RawBatch:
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
