"""XA transactions between their prepare, where the log has their rows, and their commit or rollback."""

from collections.abc import Callable, Generator, Mapping
from typing import IO, NamedTuple

import msgpack

from tailrace.protocol.binlog.events.header import BinlogEvent
from tailrace.protocol.binlog.transactions.buffer import Piece, TransactionBuffer
from tailrace.protocol.position import Position

XA_NOTE = "log/xa/"
"""One for each prepared transaction whose records are few enough to keep in the store."""
MOST_IN_NOTE = 256 << 10
MOST_ON_DISK = 64
"""Each takes a file descriptor. Any more are read from the log again when they commit."""


class PreparedXa(NamedTuple):
    begin: bytes
    """Its BEGIN record. The part that was prepared names the transaction, so ids do not depend on how it was found."""
    held: TransactionBuffer


LookUp = Callable[[str, Position], Generator[None, None, PreparedXa]]
"""Reads again what was prepared under an xid before a position, less that position's rows; or raises a Halt."""


def xid_of(prepare: BinlogEvent) -> str:
    """Spelled as in the statements that the server logs."""
    format_id, gtrid_size, bqual_size = prepare.fields("<xIII")
    gtrid, bqual = prepare.body[13:][:gtrid_size], prepare.body[13 + gtrid_size :][:bqual_size]
    return f"x'{gtrid.hex()}',x'{bqual.hex()}',{format_id}"


def xid_in(argument: bytes) -> str:
    return argument.decode("ascii", "replace").lower()


class PreparedXaStore:
    """Small transactions outlast the run, in notes; large ones wait on disk while it lasts.

    `tables` is the filter that their records have passed. Those kept under another filter are of no use.
    """

    def __init__(
        self,
        notes: Mapping[str, bytes],
        note: Callable[[str, bytes | None], None],
        open_spill: Callable[[], IO[bytes]],
        tables: str,
    ) -> None:
        self._notes = notes
        self._note = note
        self._open_spill = open_spill
        self._tables = tables
        self._large: dict[str, PreparedXa] = {}

    def keep(self, xid: str, prepared: PreparedXa) -> None:
        self.drop(xid)
        if prepared.held.size <= MOST_IN_NOTE:
            pieces = list(prepared.held.pieces())
            layouts = [layout for piece in pieces for layout in piece.layouts.items()]
            records, rows = b"".join(piece.records for piece in pieces), pieces[-1].rows if pieces else 0
            self._note(XA_NOTE + xid, msgpack.packb((self._tables, prepared.begin, layouts, records, rows)))
            prepared.held.clear()
        elif len(self._large) < MOST_ON_DISK:
            prepared.held.spill()
            self._large[xid] = prepared
        else:
            prepared.held.clear()

    def find(self, xid: str) -> PreparedXa | None:
        if not (note := self._notes.get(XA_NOTE + xid)):
            return self._large.get(xid)
        tables, begin, layouts, records, rows = msgpack.unpackb(note)
        if tables != self._tables:
            return None
        held = TransactionBuffer(self._open_spill)
        if records:
            held.add(Piece(dict(layouts), records, rows))
        return PreparedXa(begin, held)

    def drop(self, xid: str) -> None:
        if XA_NOTE + xid in self._notes:
            self._note(XA_NOTE + xid, None)
        if prepared := self._large.pop(xid, None):
            prepared.held.clear()

    def close(self) -> None:
        while self._large:
            self._large.popitem()[1].held.clear()
