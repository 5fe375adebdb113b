"""This module finds the position that a start stands for, by reading the GTID events in the server's binlog."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import UTC, timedelta
from typing import TYPE_CHECKING

from tailrace.actors.source.errors import PurgedError
from tailrace.actors.source.resumable import ResumableDump
from tailrace.protocol.binlog.gtid import GtidSet, MariadbGtidSet, parse_gtids
from tailrace.protocol.binlog.seek.skim import Boundary, BoundaryScanner
from tailrace.protocol.binlog.seek.start_position import EPOCH, FIRST_OFFSET, SECOND, StartPosition, invalid_start
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.position import Position

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer


class PositionSearch:
    """A search of the binlog as it was when the search began. `option` names the user's start in errors."""

    def __init__(self, server: "SourceServer", option: str = "--from") -> None:
        self._server, self._option = server, option
        self._mariadb = server.dialect.mariadb
        self._sizes = dict(server.logs())
        self._files = list(self._sizes)
        self._end = Position(self._files[-1], self._sizes[self._files[-1]])
        self._has_gtids = server.has_gtids
        # This set also has what a restored backup brought, which may be in no file's list of previous GTIDs.
        self._purged = MariadbGtidSet() if self._mariadb else server.gtids("gtid_purged")

    def locate(self, start: StartPosition) -> Position:
        """Return the position of any kind of start except `now`."""
        if start.kind == "gtid":
            return self._after(start.gtids)
        if start.time:
            return self._at_time(start, start.microseconds)
        if start.kind == "position":
            return self._at_offset(start.file, start.offset, rounds_down=start.rounds_down)
        return self._at_offset(self._files[0], FIRST_OFFSET)

    def first_outside(self, read: GtidSet) -> tuple[Position, bool, str | None]:
        """Return the position of the first transaction not in `read`, whether all `read` precedes it, and its GTID."""
        found = self._after(str(read))
        before = parse_gtids(self._at_offset(found.file, found.offset).gtids or "", mariadb=self._mariadb)
        following = next((each.gtid for _, each in self.walk(found, self._end) if each.transaction), None)
        return found, read <= before, following

    def skip_truncated_tail(self, position: Position) -> Position:
        """Skip a truncated file's end, if the next file's GTIDs prove that nothing committed after `position`."""
        later = self._files[self._index(position.file) + 1 :]
        if not later or position.rows or position.gtids is None or not self._has_gtids:
            return position
        is_complete = self._previous(later[0]) == parse_gtids(position.gtids, mariadb=self._mariadb)
        return Position(later[0], FIRST_OFFSET, position.gtids) if is_complete else position

    def walk(self, first: Position, last: Position) -> Iterator[tuple[str, Boundary]]:
        """Yield each boundary with its file, from `first` up to but not including `last`."""
        for file in self._files[self._index(first.file) : self._index(last.file) + 1]:
            offset = first.offset if file == first.file else FIRST_OFFSET
            limit = last.offset if file == last.file else self._sizes[file]
            if offset >= limit:
                continue
            boundaries = BoundaryScanner(offset)
            # Follow the binlog, because the server holds back its last bytes until they are synced.
            with ResumableDump(self._server.source, Position(file, offset), follow=True) as dump:
                while boundaries.offset < limit and not boundaries.left_file:
                    found = boundaries.feed(dump.read_or_reconnect(1.0))
                    yield from ((file, each) for each in found if each.offset < limit)

    def _from(self, file: str) -> Iterator[tuple[str, Boundary]]:
        return self.walk(Position(file, FIRST_OFFSET), self._end)

    def _index(self, file: str) -> int:
        if file in self._sizes:
            return self._files.index(file)
        (base, _, number), (own, _, oldest) = file.rpartition("."), self._files[0].rpartition(".")
        if base == own and number.isdecimal() and len(number) == len(oldest) and number < oldest:
            raise self._purged_error(file, f"it was purged; the oldest file is {self._files[0]}")
        message = f"the server has no binlog file {file!r}. Its files are {self._files[0]} to {self._files[-1]}."
        raise TailraceError(message, code="binlog.unknown_file", hint="Take the name from its SHOW BINARY LOGS.")

    def _purged_error(self, what: str, detail: str, hint: str = "") -> PurgedError:
        hint += f"To start with what the server still has, and lose the purged changes, use: {self._option} earliest"
        return PurgedError(f"the server no longer has {what} ({detail}).", hint=hint)

    def _previous(self, file: str) -> GtidSet:
        """Return the GTIDs that were logged before a file."""
        for _, boundary in self.walk(Position(file, FIRST_OFFSET), Position(file, self._sizes[file])):
            if boundary.previous is not None:
                return boundary.previous
            if boundary.transaction:
                break
        return parse_gtids("", mariadb=self._mariadb)

    def _position(self, file: str, offset: int, gtids: GtidSet) -> Position:
        gtids.update(self._purged)
        return Position(file, offset, str(gtids) if self._has_gtids else None)

    def _last_file(self, too_late: Callable[[str], bool]) -> int:
        """Return the index of the last file that is not too late, or -1."""
        return bisect_left(self._files, True, key=too_late) - 1

    def _at_offset(self, file: str, offset: int, *, rounds_down: bool = False) -> Position:
        self._index(file)
        size = self._sizes[file]
        if offset > size:
            raise StartPosition("position", file, offset).past_end(size)
        gtids, before, after = self._previous(file), FIRST_OFFSET, size
        for _, boundary in self.walk(Position(file, FIRST_OFFSET), Position(file, size)):
            if boundary.offset >= offset:
                after = boundary.offset
                break
            before = boundary.offset
            if boundary.gtid:
                gtids.add(boundary.gtid)
        if after != offset and rounds_down:
            return self._at_offset(file, before)
        if after != offset:
            raise StartPosition("position", file, offset).inside_transaction(before, after, self._option)
        return self._position(file, offset, gtids)

    def _at_time(self, start: StartPosition, time: int) -> Position:
        now = self._server.query("SELECT UTC_TIMESTAMP(6)")[0][0].replace(tzinfo=UTC)
        if EPOCH + timedelta(microseconds=time - SECOND) > now:
            raise TailraceError(
                f"the time {start} is in the future: the server's clock says {now:%Y-%m-%dT%H:%M:%SZ}.",
                code="binlog.future_time",
                hint=f"A time without a zone is UTC. Add one, as in 2026-03-01T15:00+05:30, or use: {self._option} now",
            )

        def reached(boundary: Boundary) -> bool:
            return boundary.time >= (time if boundary.precise else time - time % SECOND)

        def too_late(file: str) -> bool:
            return next((reached(each) for _, each in self._from(file) if each.transaction), True)

        index = self._last_file(too_late)
        if index < 0:
            self._refuse_if_purged(start, time)
        # Without commit timestamps, a file can open with a long statement that began before the last file ended.
        precise = not self._mariadb and self._server.dialect.version >= (8, 0, 1)
        first = self._files[max(index if precise else index - 1, 0)]
        gtids = self._previous(first)
        for file, boundary in self._from(first):
            if boundary.transaction and reached(boundary):
                return self._position(file, boundary.offset, gtids)
            if boundary.gtid:
                gtids.add(boundary.gtid)
        return self._position(self._end.file, self._end.offset, gtids)

    def _refuse_if_purged(self, start: StartPosition, time: int) -> None:
        oldest = self._files[0]
        if int(oldest.rpartition(".")[2]) == 1 and not self._purged:
            return
        complete_from = next(self._from(oldest))[1].time + SECOND
        if time < complete_from:
            since = f"{EPOCH + timedelta(microseconds=complete_from):%Y-%m-%dT%H:%M:%SZ}"
            detail = f"it was purged; the oldest file, {oldest}, has everything from {since}"
            raise self._purged_error(f"its binlog from {start}", detail)

    def _after(self, text: str) -> Position:
        if not self._has_gtids:
            message = "cannot start after a GTID set, because the server does not have gtid_mode = ON."
            raise TailraceError(message, code="binlog.no_gtids", hint=f"Give a time, or use: {self._option} FILE:POS")
        try:
            given = parse_gtids(text, mariadb=self._mariadb)
        except MalformedError:
            family, variable = ("MariaDB", "gtid_binlog_pos") if self._mariadb else ("MySQL", "gtid_executed")
            problem, hint = f"is not a GTID set of {family}", f"Write it like this server's @@global.{variable}."
            raise invalid_start(self._option, f"gtid:{text}", problem, hint) from None
        logged = parse_gtids(self._server.end().gtids or "", mariadb=self._mariadb)
        if not given <= logged:
            raise _unknown_gtids(given, logged)
        index = self._last_file(lambda file: not self._previous(file) <= given)
        if index < 0 or not self._purged <= given:
            detail = f"it has purged {self._purged or self._previous(self._files[0])}"
            hint = "Check that the set names every transaction that you do not want.\n"
            raise self._purged_error(f"everything that follows gtid:{given}", detail, hint)
        if isinstance(given, MariadbGtidSet):
            return self._after_domains(given, self._files[index], logged)
        for file, boundary in self._from(self._files[index]):
            if boundary.transaction and not (boundary.gtid and given.contains(boundary.gtid)):
                return self._position(file, boundary.offset, given)
        return self._position(self._end.file, self._end.offset, given)

    def _after_domains(self, given: MariadbGtidSet, first: str, logged: GtidSet) -> Position:
        """Search MariaDB's binlog, where the set has each domain's transactions up to its GTID, in any numbering."""
        passed = str(self._previous(first)).split(",")
        pending = {gtid.partition("-")[0]: gtid for gtid in str(given).split(",") if gtid not in passed}
        found = None
        for file, boundary in self._from(first):
            if not boundary.gtid:
                continue
            domain = boundary.gtid.partition("-")[0]
            if domain not in pending:
                found = found or self._position(file, boundary.offset, given)
            elif found and not given.contains(boundary.gtid):
                raise TailraceError(
                    f"gtid:{given} is not a single position in the binlog: it includes {boundary.gtid} from another "
                    f"server, but not the earlier transaction at {found}.",
                    code="binlog.ambiguous_gtids",
                    hint=f"To get both transactions, use: {self._option} {found}",
                )
            elif pending[domain] == boundary.gtid:
                del pending[domain]
            if found and not pending:
                return found
        if pending:
            raise _unknown_gtids(given, logged)
        return self._position(self._end.file, self._end.offset, given)


def _unknown_gtids(given: GtidSet, logged: GtidSet) -> TailraceError:
    message = f"gtid:{given} has transactions that this server never logged (it has {logged or 'none'})."
    hint = "Check the set, and that this is the server it came from or a replica that has caught up."
    return TailraceError(message, code="binlog.unknown_gtids", hint=hint)
