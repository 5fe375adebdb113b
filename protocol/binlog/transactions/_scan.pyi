def whole_events(data: bytes) -> int:
    """How many of these bytes are whole events."""

class Frames:
    """A place in a log."""

    file: str
    start: int
    """Where the latest event starts."""
    offset: int
    """Where the latest event ends."""
    checksum: bool
    def __init__(self, file: str, offset: int, checksum: bool) -> None: ...

class Skimmer(Frames):
    """Passes over all but statements and the events that say which file this is."""

    stops_at_transactions: bool
    stops_at_payloads: bool
    def pass_to(self, data: bytes, at: int, offset: int) -> int:
        """The index of the first event that starts at or after `offset` in this file; else the length of `data`."""

    def skim(self, data: bytes, at: int) -> int:
        """The index of the next such event, now the latest; else the length of `data`."""

class MappedTable:
    """What a table map stands for. A table that is not captured has no number and no layout."""

    def __init__(self, shape: bytes, number: int | None = None, layout: bytes | None = None) -> None: ...
    @property
    def layout(self) -> bytes | None: ...
    def count_as(self, least_size: int, compressed: tuple[int, ...]) -> None:
        """Have its rows counted by these fields of a `RowSize`, and not only by their bytes."""

class Scanner(Frames):
    """Turns events into records. The open transaction's are *held*; at its commit they move to *out*."""

    delivered: int
    """Rows to cut off the front of the next transaction that ends."""
    latest_time: int
    """When the latest transaction that has ended was written, in microseconds."""
    leaves_openings: bool
    """Every event that opens a transaction is left to the caller."""
    is_group: bool
    """The open transaction lasts until a commit or rollback, rather than for one statement."""
    is_watched: bool
    """Its end is left to the caller."""
    is_skipped: bool
    """Its rows are not looked at."""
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
    def is_open(self) -> bool: ...
    @property
    def held_size(self) -> int:
        """Its bytes and their growth, which is what its rows count for beyond them (see sizes.py)."""

    @property
    def out_size(self) -> int: ...
    def scan(self, data: bytes, at: int, inner: bool = False) -> tuple[int, bool]:
        """Go on until the data ends, a buffer holds a batch, or an event needs the caller.

        Returns the index reached, and whether the event there is the caller's: checked, now the latest, else untouched.
        An event with more rows than a batch is taken in parts: the index stays at it until its last part.
        `inner` events are unpacked from the latest one: they have no checksum and no place of their own.
        """

    def start_run(self, key: bytes, prefix: str, number: int, limit: int) -> None:
        """Take GTIDs of this origin without asking, while they count up from `number` and stay below `limit`."""

    def take_run(self) -> range:
        """The run's numbers that have finished since the last call."""

    def open(self, event: bytes, time: int, *, numbered: bool) -> None:
        """Open a transaction, named by the run's next GTID or by its place. A time of 0 means each event's own."""

    def finish(self, event: bytes, xid: int | None) -> None:
        """Commit: what is held goes out between a BEGIN and a COMMIT. Then `close()`."""

    def close(self) -> int:
        """The transaction is over: drop what is held, and move the boundary and the run past it."""

    def abandon(self) -> int:
        """Drop the open transaction as if it had never begun."""

    def settle(self) -> None:
        """Move the boundary to the end of the latest event."""

    def learn(self, body: bytes, table: MappedTable) -> None:
        """Take a table map, and from now on every one like it."""

    def forget_maps(self) -> None: ...
    def head(self, record: int, more: int, event: bytes) -> bytes:
        """The common start of a record of the open transaction, which has `more` fields to come."""

    def begin_record(self) -> bytes: ...
    def hold(self, record: bytes) -> None: ...
    def take_held(self) -> tuple[dict[int, bytes], bytes, int]:
        """The layouts, the records and their growth."""

    def emit(self, layouts: dict[int, bytes], records: bytes, growth: int = 0) -> None: ...
    def take_out(self) -> tuple[dict[int, bytes], bytes, int]: ...
