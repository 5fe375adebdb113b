"""Finds the position that a `--from` stands for, by reading the openings of transactions in the server's log."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from tailrace.actors.source.errors import PurgedError
from tailrace.actors.source.resumable import ResumableDump
from tailrace.protocol.binlog.gtid import GtidSet, MariadbGtidSet, parse_gtids
from tailrace.protocol.binlog.seek.boundaries import Boundaries, Boundary
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET, StartPosition
from tailrace.protocol.errors import MalformedError, TailraceError, UsageError
from tailrace.protocol.position import Position

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer

_SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class PositionSearch:
    """Sees the log as it was when the search began."""

    def __init__(self, server: "SourceServer") -> None:
        self._server = server
        self._mariadb = server.dialect.mariadb
        self._sizes = dict(server.logs())
        self._files = list(self._sizes)
        self._end = Position(self._files[-1], self._sizes[self._files[-1]])
        self._has_gtids = server.has_gtids
        # Besides purged files, this has what a restored backup brought, which no file's list of GTIDs need name.
        self._purged = MariadbGtidSet() if self._mariadb else server.gtids("gtid_purged")

    def locate(self, start: StartPosition) -> Position:
        if start.kind == "gtid":
            return self._after(start.gtids)
        if start.time:
            return self._at_time(start, (start.time - _EPOCH) // timedelta(microseconds=1))
        if start.kind == "position":
            return self._at_offset(start.file, start.offset)
        return self._at_offset(self._files[0], FIRST_OFFSET)

    def resume(self, read: GtidSet) -> tuple[Position, bool, str | None]:
        """The place of the first transaction outside a set, whether all of the set lies before it, and its GTID."""
        found = self._after(str(read))
        before = parse_gtids(self._at_offset(found.file, found.offset).gtids or "", mariadb=self._mariadb)
        following = next((each.gtid for _, each in self.walk(found, self._end) if each.transaction), None)
        return found, read <= before, following

    def past_tear(self, position: Position) -> Position:
        """The next file's start, if its GTIDs prove that nothing committed after `position`; else `position`."""
        later = self._files[self._index(position.file) + 1 :]
        if not later or position.rows or position.gtids is None or not self._has_gtids:
            return position
        is_whole = self._previous(later[0]) == parse_gtids(position.gtids, mariadb=self._mariadb)
        return Position(later[0], FIRST_OFFSET, position.gtids) if is_whole else position

    def walk(self, first: Position, last: Position) -> Iterator[tuple[str, Boundary]]:
        """Each boundary from `first` up to but not including `last`."""
        for file in self._files[self._index(first.file) : self._index(last.file) + 1]:
            offset = first.offset if file == first.file else FIRST_OFFSET
            limit = last.offset if file == last.file else self._sizes[file]
            if offset >= limit:
                continue
            boundaries = Boundaries(offset)
            # It follows, because the server holds back the log's last bytes until they are synced.
            with ResumableDump(self._server.source, Position(file, offset), follow=True) as dump:
                while boundaries.offset < limit and not boundaries.left_file:
                    yield from (
                        (file, each) for each in boundaries.feed(dump.read_or_reconnect(1.0)) if each.offset < limit
                    )

    def _from(self, file: str) -> Iterator[tuple[str, Boundary]]:
        return self.walk(Position(file, FIRST_OFFSET), self._end)

    def _index(self, file: str) -> int:
        if file in self._sizes:
            return self._files.index(file)
        (base, _, number), (own, _, oldest) = file.rpartition("."), self._files[0].rpartition(".")
        if base == own and number.isdecimal() and len(number) == len(oldest) and number < oldest:
            raise PurgedError(
                f"the server no longer has {file} (it was purged; the oldest is {self._files[0]}).\n"
                "To start with what it still has, use --from earliest."
            )
        raise TailraceError(
            f"the server has no log file {file!r}. Its log runs from {self._files[0]} to {self._files[-1]}.\n"
            "Take the name from SHOW BINARY LOGS on this server."
        )

    def _previous(self, file: str) -> GtidSet:
        """All that was logged before a file."""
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
        """The index of the last file that is not too late, or -1."""
        return bisect_left(self._files, True, key=too_late) - 1

    def _at_offset(self, file: str, offset: int) -> Position:
        self._index(file)
        size = self._sizes[file]
        if offset > size:
            raise TailraceError(f"{file}:{offset} lies past the end of that file, which is {file}:{size}.")
        gtids, before, after = self._previous(file), FIRST_OFFSET, size
        for _, boundary in self.walk(Position(file, FIRST_OFFSET), Position(file, size)):
            if boundary.offset >= offset:
                after = boundary.offset
                break
            before = boundary.offset
            if boundary.gtid:
                gtids.add(boundary.gtid)
        if after != offset:
            raise TailraceError(
                f"{file}:{offset} lies inside a transaction or an event, where a stream cannot start.\n"
                f"Use --from {file}:{before} to start with it, or --from {file}:{after} to start after it."
            )
        return self._position(file, offset, gtids)

    def _at_time(self, start: StartPosition, time: int) -> Position:
        now = self._server.query("SELECT UTC_TIMESTAMP(6)")[0][0].replace(tzinfo=UTC)
        if _EPOCH + timedelta(microseconds=time - _SECOND) > now:
            raise TailraceError(
                f"--from {start} is in the future: the server's clock says {now:%Y-%m-%dT%H:%M:%SZ}.\n"
                "A time without a zone is in UTC. Add yours, as in 2026-03-01T15:00+05:30, or use --from now."
            )

        def reached(boundary: Boundary) -> bool:
            return boundary.time >= (time if boundary.precise else time - time % _SECOND)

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
        whole_from = next(self._from(oldest))[1].time + _SECOND
        if time < whole_from:
            raise PurgedError(
                f"the server no longer has its log from {start} (it was purged; the oldest file, {oldest}, "
                f"has all from {_EPOCH + timedelta(microseconds=whole_from):%Y-%m-%dT%H:%M:%SZ}).\n"
                "To start with what it still has, use --from earliest."
            )

    def _after(self, text: str) -> Position:
        if not self._has_gtids:
            raise TailraceError(
                "--from gtid: needs a server with gtid_mode = ON, and this one's is not.\n"
                "Use --from FILE:POS or a time."
            )
        try:
            given = parse_gtids(text, mariadb=self._mariadb)
        except MalformedError:
            family, variable = ("MariaDB", "gtid_binlog_pos") if self._mariadb else ("MySQL", "gtid_executed")
            raise UsageError(
                f"--from gtid:{text} is not a GTID set of {family}. Write it like this server's @@global.{variable}."
            ) from None
        logged = parse_gtids(self._server.end().gtids or "", mariadb=self._mariadb)
        if not given <= logged:
            raise _foreign(given, logged)
        index = self._last_file(lambda file: not self._previous(file) <= given)
        if index < 0 or not self._purged <= given:
            raise PurgedError(
                f"the server no longer has all that follows gtid:{given} "
                f"(it has purged {self._purged or self._previous(self._files[0])}).\n"
                "The set must name all that is not wanted. To start with what the server has, use --from earliest."
            )
        if isinstance(given, MariadbGtidSet):
            return self._after_domains(given, self._files[index], logged)
        for file, boundary in self._from(self._files[index]):
            if boundary.transaction and not (boundary.gtid and given.contains(boundary.gtid)):
                return self._position(file, boundary.offset, given)
        return self._position(self._end.file, self._end.offset, given)

    def _after_domains(self, given: MariadbGtidSet, first: str, logged: GtidSet) -> Position:
        """Each domain's transactions are in the set until the given one has passed, whatever their numbers."""
        passed = str(self._previous(first)).split(",")
        awaited = {gtid.partition("-")[0]: gtid for gtid in str(given).split(",") if gtid not in passed}
        found = None
        for file, boundary in self._from(first):
            if not boundary.gtid:
                continue
            domain = boundary.gtid.partition("-")[0]
            if domain not in awaited:
                found = found or self._position(file, boundary.offset, given)
            elif found and not given.contains(boundary.gtid):
                raise TailraceError(
                    f"gtid:{given} is no single place in the log: {boundary.gtid}, from another server, belongs to it "
                    f"but comes after {found}, which does not.\nUse --from {found} to get both."
                )
            elif awaited[domain] == boundary.gtid:
                del awaited[domain]
            if found and not awaited:
                return found
        if awaited:
            raise _foreign(given, logged)
        return self._position(self._end.file, self._end.offset, given)


def _foreign(given: GtidSet, logged: GtidSet) -> TailraceError:
    return TailraceError(
        f"gtid:{given} has transactions that this server never logged (it has {logged or 'none'}).\n"
        "Check the set, and that this is the server it came from or a replica that has caught up."
    )
