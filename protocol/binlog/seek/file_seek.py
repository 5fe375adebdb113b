"""Finds where a `--from` lies in binlog files, by skimming them from their beginning."""

from datetime import UTC, datetime, timedelta

from tailrace.protocol.binlog.events.gtid_event import OPENINGS, GtidEvent
from tailrace.protocol.binlog.events.header import BinlogEvent, EventType
from tailrace.protocol.binlog.events.query import Query, forget_touched
from tailrace.protocol.binlog.gtid import decode_gtids, parse_gtids
from tailrace.protocol.binlog.seek.skim import STATEMENTS, skim
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET, StartPosition
from tailrace.protocol.binlog.transactions._scan import Skimmer
from tailrace.protocol.errors import MalformedError, TailraceError, UsageError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.statement import StatementKind

_SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class FileSeek:
    """The DDL before the start goes into `catalog`, if there is one."""

    def __init__(self, start: StartPosition, dialect: Dialect, catalog: Catalog | None) -> None:
        self._start = start
        self._dialect = dialect
        self._catalog = catalog
        self._skimmer = Skimmer("", FIRST_OFFSET, False)
        self._skimmer.stops_at_transactions = True
        self._boundary = FIRST_OFFSET
        self._time = (start.time - _EPOCH) // timedelta(microseconds=1) if start.time else 0
        self._passed = parse_gtids("", mariadb=dialect.mariadb)
        try:
            self._given = parse_gtids(start.gtids, mariadb=dialect.mariadb)
        except MalformedError:
            raise UsageError(f"--from {start} is not a GTID set of the kind of server that wrote the files.") from None

    def enter(self, file: str) -> None:
        self._skimmer.file = file
        self._skimmer.offset = self._boundary = FIRST_OFFSET

    def feed(self, data: bytes) -> Position | None:
        for event in skim(self._skimmer, data, follow_rotations=False):
            if event.type in OPENINGS:
                opening = GtidEvent.of(event, mariadb=self._dialect.mariadb)
                if found := self._find(event, opening):
                    return found
                self._boundary = self._skimmer.start
                if opening.prefix:
                    self._passed.add(opening.gtid)
            elif event.type in STATEMENTS:
                self._apply(Query.of(event))
            elif event.type == EventType.ROTATE:
                if self._is_named(self._skimmer.start):
                    return self._position(self._skimmer.start)
            else:
                self._passed.update(decode_gtids(event.body, mariadb=self._dialect.mariadb))
                if self._start.kind == "gtid" and not self._passed <= self._given:
                    raise TailraceError(
                        f"the files lack some of what follows {self._start}: they come after {self._passed}.\n"
                        "Give the earlier files too, or use --from earliest."
                    )
        return None

    def leave(self, *, is_last: bool) -> Position | None:
        """At the end of a file."""
        end = self._skimmer.offset
        if self._start.file == self._skimmer.file:
            return self._at_offset(end)
        return self._position(end) if is_last else None

    def _find(self, event: BinlogEvent, opening: GtidEvent) -> Position | None:
        """The start, if this transaction is the first to be wanted."""
        offset = self._skimmer.start
        if self._start.kind == "position":
            is_reached = self._start.file == self._skimmer.file and offset >= self._start.offset
            return self._at_offset(offset) if is_reached else None
        if self._start.kind == "time":
            is_reached = opening.time >= self._time if opening.time else event.seconds >= self._time // _SECOND
        elif not opening.prefix:
            raise UsageError("--from gtid: needs files with GTIDs, and these lack them. Use --from FILE:POS or a time.")
        elif self._dialect.mariadb:
            # A domain's transactions are in the set until the given one has passed, whichever server wrote them.
            domain = opening.prefix.partition("-")[0] + "-"
            awaited = set(str(self._given).split(",")) - set(str(self._passed).split(","))
            is_reached = not any(gtid.startswith(domain) for gtid in awaited)
        else:
            is_reached = not self._given.contains(opening.gtid)
        return self._position(offset) if is_reached else None

    def _is_named(self, offset: int) -> bool:
        return (self._start.file, self._start.offset) == (self._skimmer.file, offset)

    def _at_offset(self, boundary: int) -> Position:
        """`boundary` is the first at or after the offset that was asked for, or else the file's end."""
        file, offset = self._skimmer.file, self._start.offset
        if offset > boundary:
            raise UsageError(f"--from {self._start} lies past the end of that file, which is {file}:{boundary}.")
        if offset < boundary and self._boundary > FIRST_OFFSET:
            raise UsageError(
                f"{self._start} lies inside a transaction or an event, where a stream cannot start.\n"
                f"Use --from {file}:{self._boundary} to start with it, or --from {file}:{boundary} to start after it."
            )
        return self._position(boundary)

    def _position(self, offset: int) -> Position:
        self._passed.update(self._given)
        return Position(self._skimmer.file, offset, str(self._passed) or None)

    def _apply(self, query: Query) -> None:
        if self._catalog is None or query.is_tentative:
            return
        statement = query.statement(self._dialect, {})
        self._catalog.apply(statement)
        if statement.kind is StatementKind.DDL and query.error:
            forget_touched(self._catalog, statement, "DDL before the start failed partway")
