from collections.abc import Callable
from typing import Any

from tailrace.protocol.formats import Message
from tailrace.protocol.formats.maxwell.options import MaxwellOptions
from tailrace.protocol.formats.statements import DdlStatement
from tailrace.protocol.state.store_metadata import StoredBatch

class FlatWriter:
    """Writes one batch. Call one of its methods, once."""

    def lines(self) -> bytes:
        """Return the batch as lines of JSON."""
    def messages(self) -> list[Message]:
        """Return the batch as messages."""

class CanalWriter(FlatWriter):
    """`localize` converts a TIMESTAMP's UTC text, in whole seconds. `ddl` returns a statement's message, if any."""

    def __init__(
        self,
        stored: StoredBatch,
        partition_by: str,
        localize: Callable[[bytes], bytes] | None,
        ddl: Callable[[DdlStatement], Message | None],
    ) -> None: ...

class MaxwellWriter(FlatWriter):
    """`ddl` returns a statement's message, if it has one."""

    def __init__(
        self, stored: StoredBatch, options: MaxwellOptions, ddl: Callable[[DdlStatement], Message | None]
    ) -> None: ...

def canal_records(payload: bytes, localize: Callable[[bytes], bytes] | None) -> list[DdlStatement | tuple[Any, ...]]:
    """Return a `DdlStatement` for each DDL record, and the fields of a `TextRecord` for BEGIN, ROWS and COMMIT."""

def jackson_text(text: bytes) -> bytes:
    """Return Tailrace's JSON with the escapes that Jackson would write."""
