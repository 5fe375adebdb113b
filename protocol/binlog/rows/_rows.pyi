from collections.abc import Container

from tailrace.protocol.batch.format import Batch
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.schema.table import Table

class Plan:
    def __init__(self, layout: Layout) -> None: ...
    @property
    def table(self) -> Table: ...
    @property
    def packed_table(self) -> bytes: ...

def decode_records(plans: dict[int, Plan], records: bytes) -> Batch: ...

class ResultRows:
    """Gathers the rows of a result in the binary protocol from the packets after its columns."""

    def __init__(self, sequence: int) -> None: ...
    @property
    def closing(self) -> bytes | None:
        """What ended the result: an EOF or error packet's payload, or b"" for a packet that breaks the protocol."""

    @property
    def size(self) -> int:
        """The bytes of the whole rows that are not yet taken."""

    def feed(self, data: bytes) -> None:
        """Bytes may be cut anywhere."""

    def take(self, most_bytes: int) -> tuple[bytes, int]:
        """A body and its count of rows. A row that is larger than `most_bytes` comes alone."""

class Keys:
    def __init__(self, plan: Plan) -> None: ...
    def of_result(self, body: bytes) -> list[bytes]: ...
    def last(self, body: bytes) -> bytes | None: ...
    def without(self, body: bytes, keys: Container[bytes]) -> tuple[bytes, int]: ...
    def of_event(self, body: bytes, event_type: int) -> list[tuple[bytes, bool]]: ...
