class Packets:
    """Strips packet headers and OK bytes, and joins the packets of an event of 16 MB or more."""

    @property
    def closing(self) -> bytes | None:
        """The payload of the EOF or error packet that ended the stream, or b"" if a packet broke the protocol."""
    def feed(self, data: bytes | bytearray | memoryview) -> bytes:
        """Return the events that `data` completes, one after the other. The input may be split anywhere."""

def find_events(events: bytes, types: bytes) -> list[int]:
    """Return the offset of each event of one of these types, and of the last event, whatever its type."""
