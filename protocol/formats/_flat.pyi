from collections.abc import Callable
from typing import Any

from tailrace.protocol.formats import Message
from tailrace.protocol.formats.maxwell_options import MaxwellOptions
from tailrace.protocol.formats.statements import Statement
from tailrace.protocol.ledger import StoredBatch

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
        ddl: Callable[[Statement], Message | None],
    ) -> None: ...

class Maxwell(Output):
    def __init__(
        self, stored: StoredBatch, options: MaxwellOptions, ddl: Callable[[Statement], Message | None]
    ) -> None: ...

def canal_records(payload: bytes, localize: Callable[[bytes], bytes] | None) -> list[Statement | tuple[Any, ...]]:
    """A Statement for DDL. BEGIN, ROWS and COMMIT each give the fields of a TextRecord."""

def jackson_text(text: bytes) -> bytes:
    """Our own JSON, with the escapes that Jackson would write."""
