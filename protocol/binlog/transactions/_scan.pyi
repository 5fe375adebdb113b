from collections.abc import Set

def whole_events(data: bytes) -> int:
    """Return how many of these bytes are whole events."""

class Frames:
    """Tracks the position in a binlog while its events are read."""

    file: str
    start: int
    """Where the latest event starts."""
    offset: int
    """Where the latest event ends."""
    checksum: bool
    def __init__(self, file: str, offset: int, checksum: bool) -> None: ...

class Skimmer(Frames):
    """Skips all events except statements and the events that identify a binlog file."""

    stops_at_transactions: bool
    stops_at_payloads: bool
    def skip_to(self, data: bytes, at: int, offset: int) -> int:
        """Return the index of the first event that starts at or after `offset` in this file, or `len(data)`."""
    def skim(self, data: bytes, at: int) -> int:
        """Return the index of the next event that is not skipped, which becomes the latest; or `len(data)`."""

class MappedTable:
    """The table that a table map refers to. One that is not captured has no number and no layout."""

    on_outdated_delete: bytes | None
    """The packed `Cascade` that follows if a deleted row may have been logged as it was before a cascade."""
    def __init__(self, value_sizes: bytes, number: int | None = None, layout: bytes | None = None) -> None: ...
    @property
    def layout(self) -> bytes | None:
        """The table's packed `Layout`."""
    def set_row_size(self, min_size: int, compressed: tuple[int, ...]) -> None:
        """Size its rows by these fields of a `RowSize`, and not only by their bytes."""
    def add_cascade(
        self, on_update: bool, cascade: bytes, number: int | None, layout: bytes | None, watched: Set[int] | None = None
    ) -> None:
        """Give another number and layout to the deletes, or else the updates, that cause this packed `Cascade`.

        With `watched`, an update causes it only if it changes a column with one of these indexes.
        """

class Scanner(Frames):
    """Turns events into records. Those of the open transaction are *held*, and move to *out* at its commit."""

    delivered: int
    """How many leading rows of the next transaction were already delivered, and are dropped."""
    latest_time: int
    """When the latest transaction that has ended was written, in microseconds."""
    stops_at_begin: bool
    """Every event that opens a transaction is left to the caller."""
    stops_at_row: int
    """Unless it is 0, a record ends before the row with this ordinal, and `scan` returns there."""
    is_group: bool
    """The open transaction lasts until a commit or rollback, rather than for one statement."""
    stops_at_end: bool
    """The event that ends the open transaction is left to the caller."""
    is_skipped: bool
    """The open transaction's rows are not read."""
    ordinal: int
    thread_id: int
    def __init__(self, file: str, offset: int, checksum: bool, batch_size: int) -> None: ...
    @property
    def boundary(self) -> int:
        """The latest offset that lay outside every transaction."""
    @property
    def passed(self) -> int:
        """How many transactions have ended."""
    @property
    def is_open(self) -> bool:
        """Whether a transaction is open."""
    @property
    def held_cascades(self) -> set[bytes]:
        """The packed cascades of the open transaction. A rollback to a savepoint removes none."""
    @property
    def out_cascades(self) -> set[bytes]:
        """The packed cascades of the committed transactions, until the caller clears them."""
    @property
    def held_size(self) -> int:
        """The bytes of the held records plus their growth on decoding (see rows/sizes.py)."""
    @property
    def out_size(self) -> int:
        """The bytes of the committed records plus their growth."""
    def scan(self, data: bytes, at: int, inner: bool = False) -> tuple[int, bool]:
        """Read events until the data ends, a buffer holds a batch, or an event needs the caller.

        Return the index reached, and whether the caller must handle the event there. Such an event is verified and is
        the latest, but is otherwise untouched. An event with more rows than a batch is read in parts, and the index
        stays at it until the last part. `inner` events come from the latest event, and have no checksum or position.
        """
    def start_run(self, key: bytes, prefix: str, number: int, limit: int) -> None:
        """Accept GTIDs with this key without the caller, while they count up from `number` and stay below `limit`."""
    def take_run(self) -> range:
        """Return the GTID numbers of the run that have finished since the last call."""
    def open(self, event: bytes, time: int, *, numbered: bool) -> None:
        """Open a transaction, named by the run's next GTID or by its position. With time 0, events keep their own."""
    def finish(self, event: bytes, xid: int | None) -> None:
        """Commit: move the held records to the output, between a BEGIN and a COMMIT. Then call `close()`."""
    def close(self) -> int:
        """End the transaction: drop the held records, and move the boundary and the GTID run past it."""
    def abandon(self) -> int:
        """Drop the open transaction as if it had never begun."""
    def advance_boundary(self) -> None:
        """Move the boundary to the end of the latest event."""
    def add_table_map(self, body: bytes, table: MappedTable) -> None:
        """Register a table map, and from now on accept every identical one without the caller."""
    def clear_table_maps(self) -> None:
        """Forget the registered table maps, so that the caller sees each one again."""
    def head(self, record: int, more: int, event: bytes) -> bytes:
        """Return the packed head of a record of the open transaction, which `more` fields will follow."""
    def begin_record(self) -> bytes:
        """Return the open transaction's packed BEGIN record."""
    def hold(self, record: bytes) -> None:
        """Add a packed record to the open transaction."""
    def take_held(self) -> tuple[dict[int, bytes], bytes, int]:
        """Remove the held records, and return their layouts, their bytes and their growth."""
    def emit(self, layouts: dict[int, bytes], records: bytes, growth: int = 0) -> None:
        """Add packed records straight to the output."""
    def take_out(self) -> tuple[dict[int, bytes], bytes, int]:
        """Remove the output, and return its layouts, its bytes and its growth."""
