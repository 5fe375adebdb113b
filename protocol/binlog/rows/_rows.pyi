from collections.abc import Container

from tailrace.protocol.batch.format import Batch
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.schema.table import Table

class RowPlan:
    """A `Layout` that is prepared for decoding rows."""

    def __init__(self, layout: Layout) -> None: ...
    @property
    def table(self) -> Table:
        """The table's definition, without hidden columns."""

def decode_records(plans: dict[int, RowPlan], records: bytes) -> Batch:
    """Decode a `RawBatch`'s records. `plans` must have each table number that they use."""

class ResultRows:
    """Collects the rows of a result set in the binary protocol, from the packets that follow its columns."""

    def __init__(self, sequence: int) -> None: ...
    @property
    def closing(self) -> bytes | None:
        """The payload of the EOF or error packet that ended the result, or b"" if a packet broke the protocol."""
    @property
    def size(self) -> int:
        """The bytes of the whole rows that are not yet taken."""
    def feed(self, data: bytes) -> None:
        """Add bytes from the connection, which may be split anywhere."""
    def take(self, max_bytes: int) -> tuple[bytes, int]:
        """Remove rows, and return their body and their count. A row that is larger than `max_bytes` comes alone."""

class KeyReader:
    """Extracts primary keys. A row gives the same bytes from the binlog as from a result set (see _keys.pxi)."""

    def __init__(self, plan: RowPlan) -> None: ...
    def of_result(self, body: bytes) -> list[bytes]:
        """Return the key of each row of a result's body."""
    def last(self, body: bytes) -> bytes | None:
        """Return the key of the last row of a result's body, or None if it is empty."""
    def without(self, body: bytes, keys: Container[bytes]) -> tuple[bytes, int]:
        """Return a result's body without the rows that have these keys, and the count of the rest."""
    def of_event(self, body: bytes, event_type: int) -> list[tuple[bytes, bool]]:
        """Return the key of each image of a rows event, and whether that is an after image that lacks columns."""
