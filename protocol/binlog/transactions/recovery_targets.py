"""After a recovery, a batch ends exactly at each destination's checkpoint, so that the store can skip whole batches."""

from tailrace.protocol.batch.records import DdlRecord, RawRowsRecord, read_records
from tailrace.protocol.binlog.events.header import position_key
from tailrace.protocol.binlog.transactions._scan import Scanner
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.reader_state import BinlogState

RECOVER_ALONE = (
    "First run with --recover and --until-end, and with only that destination in --to. "
    "Then run with --recover and every destination."
)


class RecoveryTargets:
    """The checkpoints that a scanner has not reached. Each is deleted from the reader state when it is reached."""

    def __init__(self, state: BinlogState, scanner: Scanner) -> None:
        self._state, self._scanner = state, scanner
        self._left = dict(state.recovery_targets)

    def __bool__(self) -> bool:
        return bool(self._left)

    def next_row(self) -> int:
        """Return the next ordinal of the open transaction at which a checkpoint lies, or 0."""
        scanner = self._scanner
        if not (self._left and scanner.is_open):
            return 0
        here = (each.position for each in self._left.values() if each.position[:2] == (scanner.file, scanner.boundary))
        return min((position.rows for position in here if position.rows > scanner.ordinal), default=0)

    def reach(self, rows: int, next_records: bytes = b"") -> bool:
        """Delete the checkpoints up to this row of the next transaction. Return whether the batch must end here."""
        if not self._left:
            return False
        here = position_key(self._scanner.file, self._scanner.boundary), rows
        reached = [name for name, (at, *_) in self._left.items() if (position_key(*at[:2]), at.rows) <= here]
        for name in reached:
            position = self._left.pop(name).position
            first = read_records(next_records)[0] if next_records else None
            if isinstance(first, RawRowsRecord | DdlRecord) and int(first.ordinal) < position.rows:
                message = f"{name} has a part of the XA transaction at {position}, which cannot be divided there."
                raise TailraceError(message, code="recovery.cannot_align", hint=RECOVER_ALONE)
            del self._state.recovery_targets[name]
        if reached:
            self._scanner.clear_table_maps()  # Rows that are skipped from now on concern these cursors too.
        return bool(reached)

    def contradicts(self, file: tuple[str, int, int]) -> bool:
        """Return whether a checkpoint lies in another file of this one's name."""
        return any(each.file and each.file[0] == file[0] and each.file != file for each in self._left.values())
