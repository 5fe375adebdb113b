"""This module finds where `--from` lies in binlog files, by skimming them from their beginning."""

from tailrace.protocol.binlog.events.gtid_event import GTID_EVENT_TYPES, GtidEvent
from tailrace.protocol.binlog.events.header import BinlogEvent, EventType
from tailrace.protocol.binlog.events.query import Query, forget_touched
from tailrace.protocol.binlog.gtid import decode_gtids, parse_gtids
from tailrace.protocol.binlog.seek.skim import STATEMENTS, skim
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET, SECOND, StartPosition, invalid_start
from tailrace.protocol.binlog.transactions._scan import Skimmer
from tailrace.protocol.errors import MalformedError, TailraceError, UsageError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.statement import StatementKind


class FileSeek:
    """A search through binlog files for a start. It applies the DDL before the start to `catalog`, if given."""

    def __init__(self, start: StartPosition, dialect: Dialect, catalog: Catalog | None) -> None:
        self._start = start
        self._dialect = dialect
        self._catalog = catalog
        self._skimmer = Skimmer("", FIRST_OFFSET, False)
        self._skimmer.stops_at_transactions = True
        self._boundary = FIRST_OFFSET
        self._time = start.microseconds
        self._passed = parse_gtids("", mariadb=dialect.mariadb)
        try:
            self._given = parse_gtids(start.gtids, mariadb=dialect.mariadb)
        except MalformedError:
            problem = "is not a GTID set of the kind of server that wrote the files"
            raise invalid_start("--from", str(start), problem, "") from None

    def enter(self, file: str) -> None:
        """Start the next file."""
        self._skimmer.file = file
        self._skimmer.offset = self._boundary = FIRST_OFFSET

    def feed(self, data: bytes) -> Position | None:
        """Skim whole events, and return the start's position if it is among them."""
        for event in skim(self._skimmer, data, follow_rotations=False):
            if event.type in GTID_EVENT_TYPES:
                gtid_event = GtidEvent.of(event, mariadb=self._dialect.mariadb)
                if found := self._find(event, gtid_event):
                    return found
                self._boundary = self._skimmer.start
                if gtid_event.prefix:
                    self._passed.add(gtid_event.gtid)
            elif event.type in STATEMENTS:
                self._apply(Query.of(event))
            elif event.type == EventType.ROTATE:
                if (self._start.file, self._start.offset) == (self._skimmer.file, self._skimmer.start):
                    return self._position(self._skimmer.start)
            else:
                self._passed.update(decode_gtids(event.body, mariadb=self._dialect.mariadb))
                if self._start.kind == "gtid" and not self._passed <= self._given:
                    message = f"the files lack some of what follows {self._start}: they come after {self._passed}."
                    hint = "Give the earlier files too, or use --from earliest to start without them."
                    raise TailraceError(message, code="binlog.missing_files", hint=hint)
        return None

    def leave(self, *, is_last: bool) -> Position | None:
        """Finish a file, and return the start's position if that is the file's end."""
        end = self._skimmer.offset
        if self._start.file == self._skimmer.file:
            return self._at_offset(end)
        return self._position(end) if is_last else None

    def _find(self, event: BinlogEvent, gtid_event: GtidEvent) -> Position | None:
        """Return this transaction's position if it is the first one wanted."""
        offset = self._skimmer.start
        if self._start.kind == "position":
            is_reached = self._start.file == self._skimmer.file and offset >= self._start.offset
            return self._at_offset(offset) if is_reached else None
        if self._start.kind == "time":
            is_reached = gtid_event.time >= self._time if gtid_event.time else event.seconds >= self._time // SECOND
        elif not gtid_event.prefix:
            message = "cannot start after a GTID set, because the files have no GTIDs."
            raise UsageError(message, code="binlog.no_gtids", hint="Give a time, or use: --from FILE:POS")
        elif self._dialect.mariadb:
            # A domain's transactions are in the set until the given one has passed, whichever server wrote them.
            domain = gtid_event.prefix.partition("-")[0] + "-"
            pending = set(str(self._given).split(",")) - set(str(self._passed).split(","))
            is_reached = not any(gtid.startswith(domain) for gtid in pending)
        else:
            is_reached = not self._given.contains(gtid_event.gtid)
        return self._position(offset) if is_reached else None

    def _at_offset(self, boundary: int) -> Position:
        """Check the requested offset against `boundary`, the first one at or after it, or else the file's end."""
        if self._start.offset > boundary:
            raise self._start.past_end(boundary, UsageError)
        if self._start.offset < boundary and self._boundary > FIRST_OFFSET:
            raise self._start.inside_transaction(self._boundary, boundary, "--from", UsageError)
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
