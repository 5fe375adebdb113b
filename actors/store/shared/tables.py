"""The tables of a state database. Any number of streams may share one.

The tables that streams share are only changed one row at a time. Each stream has its own tables for batches and reader
state, so that no lock of a frozen writer, not even one on a gap between rows, can hold up another stream.
"""

import hashlib

from tailrace.actors.store.shared.database import MissingTableError, StateDatabase
from tailrace.protocol.errors import TailraceError

FORMAT = 1

_LEASES = """name {key} PRIMARY KEY, generation BIGINT NOT NULL DEFAULT 0, run {key} NOT NULL DEFAULT '',
    host {bytes}, pid BIGINT, folder {bytes}, since BIGINT, expires BIGINT NOT NULL DEFAULT 0,
    status {bytes}, last_run {bytes}"""
_STANDBYS = "run {key} PRIMARY KEY, name {key} NOT NULL, host {bytes}, pid BIGINT, since BIGINT, expires BIGINT"
_STREAMS = """name {key} PRIMARY KEY, generation BIGINT NOT NULL DEFAULT 0, writer {key} NOT NULL DEFAULT '',
    commits BIGINT NOT NULL DEFAULT 0, stream {key}, crc BIGINT, metadata {bytes},
    entries BIGINT NOT NULL DEFAULT 0, entry_crcs BIGINT NOT NULL DEFAULT 0"""
_ENTRIES = "id {key}, part INTEGER, crc BIGINT, data {bytes}, PRIMARY KEY (id, part)"
_BATCHES = """seq BIGINT, part INTEGER, size BIGINT, crc BIGINT, head {bytes}, audience {bytes}, data {bytes},
    PRIMARY KEY (seq, part)"""


class StateTables:
    """The quoted names of the tables that hold one stream."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database
        # A stream's name may be too long for a table's, or differ from another only by case.
        suffix = hashlib.sha256(database.url.name.encode()).hexdigest()[:16]
        self.format = database.table("_tailrace_format")
        self.leases = database.table("_tailrace_leases")
        self.standbys = database.table("_tailrace_standbys")
        self.streams = database.table("_tailrace_streams")
        self.entries = database.table(f"_tailrace_entries_{suffix}")
        self.batches = database.table(f"_tailrace_batches_{suffix}")

    def exist(self) -> bool:
        """Return whether the shared tables exist. Refuse a newer format. Call it outside a transaction."""
        try:
            ((version,),) = self._database.query(f"SELECT max(format) FROM {self.format}")
        except MissingTableError:
            return False
        if version is not None and version > FORMAT:
            message = (
                f"{self._database.url} was written by a newer Tailrace (format {version}; this one reads {FORMAT})."
            )
            hint = "Upgrade Tailrace, or choose another database with --state."
            raise TailraceError(message, code="state.newer_format", hint=hint)
        return version is not None

    def create(self) -> None:
        """Create what the stream lacks. A row is inserted only after the tables and rows that it stands for."""
        database, name = self._database, self._database.url.name
        if not self.exist():
            shared = {self.leases: _LEASES, self.standbys: _STANDBYS, self.streams: _STREAMS}
            self._create({**shared, self.format: "format INTEGER PRIMARY KEY"})
            database.insert_missing(self.format, {"format": FORMAT})
        if not database.query(f"SELECT 1 FROM {self.streams} WHERE name = %s", name):
            self.create_own()
            database.insert_missing(self.streams, {"name": name})
        if not database.query(f"SELECT 1 FROM {self.leases} WHERE name = %s", name):
            database.insert_missing(self.leases, {"name": name})

    def create_own(self) -> None:
        """Create those of the stream's own tables that are missing. If none is, this waits for no reader's lock."""
        try:
            self._database.query(f"SELECT 1 FROM {self.entries}, {self.batches} LIMIT 0")
        except MissingTableError:
            self._create({self.entries: _ENTRIES, self.batches: _BATCHES}, *self._database.tune_queue(self.batches))

    def _create(self, definitions: dict[str, str], *more: str) -> None:
        types = self._database.TYPES
        statements = [
            f"CREATE TABLE IF NOT EXISTS {table} ({columns.format_map(types)}) {types['options']}"
            for table, columns in definitions.items()
        ]
        self._database.create([*statements, *more])
