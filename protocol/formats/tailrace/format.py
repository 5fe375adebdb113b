"""The `tailrace` format, which has one line of JSON for each row and each DDL statement."""

from collections.abc import Mapping

from tailrace.protocol.formats import Format, Message
from tailrace.protocol.formats.tailrace import _tailrace
from tailrace.protocol.state.store_metadata import StoredBatch


class TailraceFormat(Format):
    """A message's value is a line, and its key is that line's `key`."""

    name = "tailrace"
    topic = "{name}.{db}.{table}"

    def __init__(self, options: Mapping[str, str]) -> None:
        """The format has no options."""

    def lines(self, stored: StoredBatch) -> bytes:
        return _tailrace.lines(stored.batch.payload)

    def messages(self, stored: StoredBatch) -> list[Message]:
        return _tailrace.messages(stored.batch.payload)
