from tailrace.protocol.formats import Message
from tailrace.protocol.formats.debezium.schemas import DebeziumSettings

class DebeziumEncoder:
    """Writes Debezium's envelopes. `time` is the processing time, in microseconds since 1970."""

    def __init__(self, settings: DebeziumSettings) -> None: ...
    def lines(self, payload: bytes, time: int) -> bytes:
        """Return one line for each envelope."""
    def messages(self, payload: bytes, time: int) -> list[Message]:
        """Return the envelopes as messages, with their keys, headers and tombstones."""
