"""Collects what a table destination needs to have read again, and knows which snapshots are on their way to it."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.store import admin
from tailrace.protocol.snapshot.keys import MAX_REQUESTED_KEYS, pack_keys
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.state.reader_state import ReaderState, SnapshotRequest
from tailrace.protocol.table_filter import TableFilter, quote
from tailrace.protocol.tables.hints import snapshot_command
from tailrace.protocol.tables.schema_diff import TableName
from tailrace.protocol.tables.shards import label_of, merged_name, shard_in
from tailrace.protocol.tables.values import ABSENT, Row

logger = logging.getLogger(__name__)

_NOT_PASSED_BY_SNAPSHOT = ("table.dependent_object", "table.already_exists", "table.reserved_name")
_MAX_KEYS = 10 * MAX_REQUESTED_KEYS
"""If one commit needs more rows of a table than this, the whole table is requested."""


class RepairRequests:
    """The requests of one sink. Tables have the names that the handlers give them. `name` is for messages."""

    def __init__(self, name: str, config: PipelineConfig, cursor: str) -> None:
        self._name, self._config, self._cursor = name, config, cursor
        self._tables: dict[TableName, None] = {}
        self._rows: dict[tuple[TableName, Sequence[str]], dict[Row, None]] = {}
        self._skipped: dict[TableName, float] = {}
        """The last batch whose changes each refused table skips."""
        self._explained: set[TableName] = set()

    @cached_property
    def requirements(self) -> SnapshotRequirements:
        """What the stream's handlers mean for snapshots."""
        if not self._config.handler:
            return SnapshotRequirements()
        from tailrace.actors.handlers.builtin.snapshot_requirements import HandlerRequirements

        return HandlerRequirements(self._config.handler)

    @cached_property
    def is_mariadb(self) -> bool:
        """Whether the source is a MariaDB server."""
        return (admin.read_reader_state(self._config.state).binlog.server or "").startswith("MariaDB")

    # What the destination needs

    def backfill(self, *, is_empty: bool, former: Iterable[TableName] = ()) -> SnapshotRequest:
        """Return the request for every captured table. `is_empty` says that the destination has no table yet.

        Those of its tables in `former` that the source lacks are dropped, unless a handler may have named them.
        """
        logger.info("%s lacks this stream's earlier changes, so it gets a snapshot of every table.", self._name)
        known = tuple(sorted(filter(None, map(self._source_of_shard, former)) if self._config.handler else former))
        return SnapshotRequest.new("", known, (self._cursor,))._replace(removes_rows=not is_empty)

    def _source_of_shard(self, table: TableName) -> TableName | None:
        return self.requirements.source_of_shard(_shard_of(table))

    def for_table(self, table: TableName) -> SnapshotRequest:
        """Return the request for one whole table."""
        logger.info("%s needs a new snapshot of %r, and requests it.", self._name, label_of(table))
        return self._request(table)

    def _request(self, table: TableName, keys: bytes = b"") -> SnapshotRequest:
        """A sink only lacks rows or values, so its request needs no truncate. That lets it repair any merged table."""
        request = SnapshotRequest.repair(self._cursor, merged_name(table), keys)
        return request._replace(removes_rows=False, shard=_shard_of(table))

    def add_tables(self, tables: Iterable[TableName]) -> None:
        """Note that these tables are needed whole."""
        self._tables.update(dict.fromkeys(tables))

    def add_rows(self, table: TableName, columns: Sequence[str], keys: Sequence[Row]) -> bool:
        """Note that the rows with these keys are needed. Return False if only the whole table will do."""
        if table not in self._explained:
            self._explained.add(table)
            text = "The binlog lacks values of some rows of %r, so they are read again for %s."
            logger.info(text, label_of(table), self._name)
        if not columns or not self.requirements.is_predictable or any(ABSENT in key for key in keys):
            return False
        if len(wanted := self._rows.setdefault((table, columns), {})) >= _MAX_KEYS:
            return False
        wanted.update(dict.fromkeys(keys))
        return True

    def tables_lacking_rows(self) -> set[TableName]:
        """Return the tables of which some rows were noted."""
        return {table for table, _ in self._rows}

    def take(self) -> Iterator[SnapshotRequest]:
        """Yield the requests for all that was noted, and forget it."""
        for table in self._tables:
            yield self.for_table(table)
        for (table, columns), wanted in self._rows.items():
            keys = [] if table in self._tables else list(wanted)
            for at in range(0, len(keys), MAX_REQUESTED_KEYS):
                yield self._request(table, pack_keys(columns, keys[at : at + MAX_REQUESTED_KEYS]))
        self.clear()

    def clear(self) -> None:
        """Forget what was noted."""
        self._tables.clear()
        self._rows.clear()

    def forgotten(self, stale: Sequence[TableName], seq: int) -> list[SnapshotRequest]:
        """Return requests for these stale tables if the destination is at the store's end, and no snapshot is due."""
        if not self.requirements.is_predictable or not (stream := admin.read_stream(self._config.state)):
            return []
        metadata, snapshot = stream[0], stream[1].reader_state.snapshot
        is_due = seq < metadata.end or snapshot.tables or snapshot.requests
        return [] if is_due else list(map(self.for_table, stale))

    # The way on after a refusal

    def skips(self, table: TableName, seq: int) -> bool:
        """Return whether a table that was refused after batch `seq` skips more changes from now on.

        It skips those that a snapshot will replace, or all of them if the stream no longer captures it.
        """
        if not (stream := admin.read_stream(self._config.state)):
            return False
        metadata, state = stream[0], stream[1].reader_state
        sources, captured = self._sources_of(table, state), TableFilter(self._config.tables, ignore_case=True)
        requests = [
            *state.snapshot.recent_requests,
            *((metadata.end, each) for each in state.snapshot.requests.values()),
        ]
        last: float = max(
            (after for after, request in requests if self._replaces(request, table, sources)),
            default=0,
        )
        if sources and not any(captured.captures(*name) for name in sources):
            last = math.inf
        if last <= max(seq, self._skipped.get(table, 0)):
            return False
        why = "--tables leaves it out" if last == math.inf else "a new snapshot replaces them"
        logger.warning("%s skips the stored changes to %r, since %s.", self._name, label_of(table), why)
        self._skipped[table] = last
        return True

    def skipped(self, seq: int) -> list[TableName]:
        """Return the tables whose changes in batch `seq` are skipped."""
        return [table for table, last in self._skipped.items() if seq <= last]

    def way_on(self, table: TableName, code: str) -> str:
        """Return the hint that says how to get past a table's stored change, which was refused with this code."""
        leave_out = "To stop capturing this table, for every destination, leave it out with --tables."
        if not self._config.reads_server or code in _NOT_PASSED_BY_SNAPSHOT:
            return leave_out
        sources = self._sources_of(table, admin.read_reader_state(self._config.state))
        plain = (".".join(part if part.isidentifier() else quote(part) for part in name) for name in sources)
        command = snapshot_command(",".join(plain) or "*", self._cursor)
        return f"Or fix the cause in the source, and then replace the table's stored changes: {command}\n{leave_out}"

    def _replaces(self, request: SnapshotRequest, table: TableName, sources: Sequence[TableName]) -> bool:
        if not request.is_whole_for(self._cursor):
            return False
        if request.target:
            return request.target == merged_name(table) and request.shard in ("", _shard_of(table))
        wanted = TableFilter(request.patterns, ignore_case=True)
        return all(wanted.captures(*name) for name in sources) if sources else request.patterns in ("", "*.*")

    def _sources_of(self, table: TableName, state: ReaderState) -> list[TableName]:
        """Return the source's tables that become this one. The result is empty if that is not known."""
        if not self._config.handler:
            return [table]
        return self.requirements.sources_of(merged_name(table), admin.known_tables(state), _shard_of(table))


def _shard_of(table: TableName) -> str:
    return shard[1] if (shard := shard_in(table)) else ""
