from collections.abc import Callable
from typing import Any

from tailrace.protocol.formats import Message
from tailrace.protocol.formats.maxwell.options import MaxwellOptions
from tailrace.protocol.formats.statements import DdlStatement
from tailrace.protocol.state.store_metadata import StoredBatch

class Output:
    """Writes one batch, once."""

    def lines(self) -> bytes: ...
    def messages(self) -> list[Message]: ...

class Canal(Output):
    """`localize` takes a TIMESTAMP's text in UTC, to the second. `ddl` gives a statement's message, if it has one."""

    def __init__(
        self,
        stored: StoredBatch,
        partition_by: str,
        localize: Callable[[bytes], bytes] | None,
        ddl: Callable[[DdlStatement], Message | None],
    ) -> None: ...

class Maxwell(Output):
    def __init__(
        self, stored: StoredBatch, options: MaxwellOptions, ddl: Callable[[DdlStatement], Message | None]
    ) -> None: ...

def canal_records(payload: bytes, localize: Callable[[bytes], bytes] | None) -> list[DdlStatement | tuple[Any, ...]]:
    """A Statement for DDL. BEGIN, ROWS and COMMIT each give the fields of a TextRecord."""

def jackson_text(text: bytes) -> bytes:
    """Our own JSON, with the escapes that Jackson would write."""
