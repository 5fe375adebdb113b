"""Holds XA transactions between their prepare, where the binlog has their rows, and their commit or rollback."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from tailrace.protocol.binlog.events.header import BinlogEvent
from tailrace.protocol.binlog.transactions.buffer import OpenSpill, RecordRun, TransactionBuffer
from tailrace.protocol.position import Position
from tailrace.protocol.state.reader_state import BinlogState, SavedXa

MAX_SAVED_BYTES = 256 << 10
MAX_SPILLED = 64
"""Each spilled transaction takes a file descriptor. Any more are read from the binlog again when they commit."""


class PreparedXa(NamedTuple):
    """The records of a prepared XA transaction."""

    begin: bytes
    """The BEGIN record. The prepare names the transaction, so event ids do not depend on how it was found."""
    buffer: TransactionBuffer
    cascades: Sequence[bytes]


FindPrepared = Callable[[str, Position], Generator[None, None, PreparedXa]]
"""Rereads what was prepared under an xid before a position, without that position's rows, or raises BinlogError."""


def xid_of_prepare(prepare: BinlogEvent) -> str:
    """Return an XA_PREPARE event's xid, spelled as in the statements that the server logs."""
    format_id, gtrid_size, bqual_size = prepare.fields("<xIII")
    gtrid, bqual = prepare.body[13:][:gtrid_size], prepare.body[13 + gtrid_size :][:bqual_size]
    return f"x'{gtrid.hex()}',x'{bqual.hex()}',{format_id}"


def xid_of_statement(argument: bytes) -> str:
    """Return the xid that is the argument of an XA statement."""
    return argument.decode("ascii", "replace").lower()


class PreparedXaStore:
    """Saves small prepared transactions in the reader state, and keeps large ones on disk until the run ends.

    `tables` is the filter that their records have passed. A transaction that was saved under another filter is ignored.
    """

    def __init__(self, state: BinlogState, open_spill: OpenSpill, tables: str) -> None:
        self._small = state.prepared_xa
        self._open_spill = open_spill
        self._tables = tables
        self._large: dict[str, PreparedXa] = {}

    def add(self, xid: str, prepared: PreparedXa) -> None:
        """Keep a transaction if there is room. The store takes ownership of its buffer."""
        self.drop(xid)
        if prepared.buffer.size <= MAX_SAVED_BYTES:
            pieces = list(prepared.buffer.pieces())
            layouts = [layout for piece in pieces for layout in piece.layouts.items()]
            records, rows = b"".join(piece.records for piece in pieces), pieces[-1].rows if pieces else 0
            self._small[xid] = SavedXa(self._tables, prepared.begin, layouts, records, rows, prepared.cascades)
            prepared.buffer.clear()
        elif len(self._large) < MAX_SPILLED:
            prepared.buffer.spill()
            self._large[xid] = prepared
        else:
            prepared.buffer.clear()

    def find(self, xid: str) -> PreparedXa | None:
        """Return a transaction, or None if it must be read from the binlog again."""
        if not (saved := self._small.get(xid)):
            return self._large.get(xid)
        if saved.tables != self._tables:
            return None
        buffer = TransactionBuffer(self._open_spill)
        if saved.records:
            buffer.add(RecordRun(dict(saved.layouts), saved.records, saved.rows))
        return PreparedXa(saved.begin, buffer, saved.cascades)

    def add_cascades(self, cascades: Sequence[bytes]) -> None:
        """Have every transaction that is prepared now cause these packed cascades too."""
        for xid, saved in list(self._small.items()):
            self._small[xid] = saved._replace(cascades=sorted({*saved.cascades, *cascades}))
        for xid, prepared in self._large.items():
            self._large[xid] = prepared._replace(cascades=sorted({*prepared.cascades, *cascades}))

    def drop(self, xid: str) -> None:
        """Forget a transaction that has committed or rolled back."""
        del self._small[xid]
        if prepared := self._large.pop(xid, None):
            prepared.buffer.clear()

    def close(self) -> None:
        """Release the files of the large transactions."""
        while self._large:
            self._large.popitem()[1].buffer.clear()
