from collections.abc import Callable, Iterable
from typing import Protocol

from tailrace.protocol.batch.records import AnyRecord
from tailrace.protocol.formats import Message
from tailrace.protocol.formats._flat import BatchWriter
from tailrace.protocol.formats.debezium.fields import ConnectField
from tailrace.protocol.formats.debezium.settings import DebeziumSettings
from tailrace.protocol.formats.debezium.tables import TableSchemas
from tailrace.protocol.formats.debezium.templates import Template
from tailrace.protocol.schema.table import Table
from tailrace.protocol.state.store_metadata import StoredBatch

class _Observer(Protocol):
    """Sees each record in order, to make the messages that are not rows."""

    def record(self, record: AnyRecord) -> Iterable[Message]:
        """Return the messages for a record that is not of rows. For DDL, they precede a truncate's message."""
    def before_rows(self, tx: str | None, db: str, table: str) -> tuple[str, int, int] | None:
        """Return the id for `transaction`, and how many messages it has so far: in all, and of this table."""
    def after_rows(self, db: str, table: str, count: int) -> None:
        """Called with the number of those rows' messages, without tombstones, unless `before_rows` returned None."""

class DebeziumTable:
    """How the columns of a packed table are written."""

    def __init__(self, describe: Callable[[Table], TableSchemas], packed: bytes) -> None: ...

class MessagePlan:
    """What is computed once from the options. `prepare` gives the `DebeziumTable` for a packed table."""

    def __init__(
        self, settings: DebeziumSettings, prepare: Callable[[bytes], DebeziumTable], *templates: Template
    ) -> None:
        """The templates are for a row without `transaction`, and for one with it."""

class RowWriter(BatchWriter):
    """Writes the messages of rows and truncates."""

    def __init__(self, stored: StoredBatch, plan: MessagePlan, observer: _Observer | None = None) -> None: ...

def default_of(field: ConnectField, packed: bytes) -> object:
    """Return a packed default as Connect's JSON has it, or None if it does not fit the field."""

def jackson_text(text: bytes) -> bytes:
    """Return Tailrace's JSON with the escapes that Jackson would write."""

def java_double(number: float) -> bytes:
    """Return the number as Java prints it."""
