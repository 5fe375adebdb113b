from tailrace.protocol.formats import Message

def lines(payload: bytes) -> bytes:
    """Return the payload as lines of JSON."""

def messages(payload: bytes) -> list[Message]:
    """Return one message for each line."""
