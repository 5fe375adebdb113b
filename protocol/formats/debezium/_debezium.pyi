from collections.abc import Callable

from tailrace.protocol.formats._flat import BatchWriter
from tailrace.protocol.formats.debezium.schemas import DebeziumSettings
from tailrace.protocol.state.store_metadata import StoredBatch

class DebeziumTable:
    """The forms and schemas of a packed table's columns."""

    def __init__(self, settings: DebeziumSettings, packed: bytes) -> None: ...

class EnvelopeWriter(BatchWriter):
    """Writes Debezium's envelopes. `prepare` gives the `DebeziumTable` for a packed table."""

    def __init__(
        self, stored: StoredBatch, settings: DebeziumSettings, prepare: Callable[[bytes], DebeziumTable]
    ) -> None: ...
