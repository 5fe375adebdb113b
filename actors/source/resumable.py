"""This module continues a dump on a new connection at the next event, even in the middle of a transaction."""

from functools import partial

from tailrace.actors.source.connection import Closeable
from tailrace.actors.source.dump import BinlogDump, ReplicaOptions
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog._packets import find_events
from tailrace.protocol.binlog.events import header
from tailrace.protocol.binlog.events.header import ARTIFICIAL_F, HEADER, BinlogEvent, EventType
from tailrace.protocol.binlog.transactions._scan import Skimmer
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.position import Position


class CannotResumeError(SourceConnectionError):
    """The server no longer has the same file, so the caller must start again from a position between transactions."""

    code = "source.cannot_resume"


class ResumableDump(Closeable):
    """A `BinlogDump` that returns the same events across a `resume` as one unbroken connection would.

    The only difference is that the file's FORMAT_DESCRIPTION_EVENT is repeated.
    """

    def __init__(
        self, source: SourceUrl, position: Position, *, follow: bool, replica: ReplicaOptions | None = None
    ) -> None:
        self._host = source.hosts[0]
        self._open = partial(BinlogDump, source, follow=follow, replica=replica)
        self._dump = self._open(position)
        self.checksum = self._dump.checksum
        self._skimmer = Skimmer(position.file, position.offset, self.checksum)
        self._opened_at = self._position
        self._file_identity: tuple[int, int] | None = None
        self._is_resuming = False
        self._is_damaged = False
        self._latest = b""

    @property
    def ended(self) -> bool:
        """Whether the server has sent everything, and all of it has been read."""
        return self._dump.ended

    @property
    def can_resume(self) -> bool:
        """This is false inside a compressed transaction, which is one event and cannot be requested in part."""
        if self._is_damaged or not self._latest:
            return False
        _, kind, _, _, _, flags = HEADER.unpack_from(self._latest, find_events(self._latest, b"")[-1])
        return self._file_identity is not None and not (kind == EventType.SLICE and flags & ARTIFICIAL_F)

    def read(self, timeout: float) -> bytes:
        """Read as `BinlogDump.read` does. After a lost connection, call `connect` and `resume` if `can_resume`."""
        if events := self._read_first(timeout) if self._is_resuming else self._dump.read(timeout):
            self._latest = events
            self._track(events)
        return events

    def read_or_reconnect(self, timeout: float) -> bytes:
        """Read, and replace a lost connection at once if it delivered at least one new event."""
        try:
            return self.read(timeout)
        except SourceConnectionError:
            if not self.can_resume or self._position == self._opened_at:
                raise
        self.resume(self.connect())
        return b""

    def connect(self) -> BinlogDump:
        """Request the binlog from the next event. This changes nothing in this object, so any thread may call it."""
        return self._open(self._position)

    def resume(self, dump: BinlogDump) -> None:
        """Continue with the result of `connect`."""
        self._dump.close()
        self._dump, self._opened_at, self._is_resuming = dump, self._position, True

    @property
    def _position(self) -> Position:
        return Position(self._skimmer.file, self._skimmer.offset)

    def _read_first(self, timeout: float) -> bytes:
        """Drop the artificial ROTATE_EVENT that opens every dump, and check that the file is still the same."""
        try:
            events = self._dump.read(timeout)
        except SourceConnectionError:
            raise
        except TailraceError as error:  # A crash has shortened the file, or it was purged.
            raise CannotResumeError(error.message, hint=error.hint) from None
        if events and (first := BinlogEvent.at(events, 0, self._dump.checksum)).type == EventType.ROTATE:
            events = events[first.size :]
        if events:
            seconds, kind, server_id, *_ = HEADER.unpack_from(events)
            if kind != EventType.FORMAT_DESCRIPTION or (seconds, server_id) != self._file_identity:
                raise CannotResumeError(f"the server at {self._host} has replaced {self._skimmer.file}.")
            self._is_resuming = False
        return events

    def _track(self, events: bytes) -> None:
        skimmer, at = self._skimmer, 0
        try:
            while not self._is_damaged and (at := skimmer.skim(events, at)) < len(events):
                event = BinlogEvent.at(events, at, skimmer.checksum)
                at += event.size
                if event.type == EventType.FORMAT_DESCRIPTION:
                    skimmer.checksum = header.FormatDescription.of(event).checksum
                    self._file_identity = event.seconds, event.server_id
                elif event.type == EventType.ROTATE:
                    header.follow_rotation(skimmer, event)
                    self._file_identity = None
        except MalformedError:  # The caller finds the same damage, and reports it after the earlier events.
            self._is_damaged = True

    def close(self) -> None:
        self._dump.close()
