from collections.abc import Callable
from typing import Any, TypeAlias

from tailrace.protocol.batch.records import DdlRecord
from tailrace.protocol.formats import Message
from tailrace.protocol.formats.maxwell.options import MaxwellOptions
from tailrace.protocol.state.store_metadata import StoredBatch

# Takes a DDL record's id, the record, and the batch's previous DDL record. Returns its message, if it has one.
_DdlMessage: TypeAlias = Callable[[str, DdlRecord, DdlRecord | None], Message | None]
# Converts a TIMESTAMP's UTC text, in whole seconds.
_Localize: TypeAlias = Callable[[bytes], bytes] | None

class BatchWriter:
    """Writes one batch. Call one of its methods, once."""

    def lines(self) -> bytes:
        """Return the batch as lines of JSON."""
    def messages(self) -> list[Message]:
        """Return the batch as messages."""

class CanalWriter(BatchWriter):
    """Writes Canal's flat messages."""

    def __init__(self, stored: StoredBatch, partition_by: str, localize: _Localize, ddl: _DdlMessage, /) -> None: ...

class MaxwellWriter(BatchWriter):
    """Writes Maxwell's rows."""

    def __init__(self, stored: StoredBatch, options: MaxwellOptions, ddl: _DdlMessage, /) -> None: ...

def canal_records(payload: bytes, localize: _Localize) -> list[DdlRecord | tuple[Any, ...]]:
    """Return each DDL record, and the fields of a `TextRecord` for each BEGIN, ROWS and COMMIT."""

def jackson_text(text: bytes) -> bytes:
    """Return Tailrace's JSON with the escapes that Jackson would write."""
