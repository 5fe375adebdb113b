"""Decides whether and where a table destination may resume, and words its refusals."""

import logging
from collections.abc import Mapping
from operator import attrgetter

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.fence import WriterFence
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.url import SourceUrl
from tailrace.actors.store import admin
from tailrace.actors.store.location import locate
from tailrace.actors.store.opening import cursor_command
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.plural import counted
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeState
from tailrace.protocol.state.reader_state import ReaderState
from tailrace.protocol.state.recovery import is_exact
from tailrace.protocol.table_filter import TableFilter
from tailrace.protocol.tables.hints import WITH_SNAPSHOT, snapshot_command
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName

logger = logging.getLogger(__name__)


class Admission:
    """Applies the resume rule, and finds out what a new cursor needs for its tables to equal the source's.

    It reads the destination, the state folder and the source, and writes nothing.
    """

    def __init__(self, writer: TableWriter, config: PipelineConfig, cursor: str) -> None:
        self._writer, self._config, self._cursor = writer, config, cursor
        self.fence = WriterFence(writer.name, self._hint_for, takeover=writer.settings.takeover)

    def resume_point(self, found: WriterState, state: ResumeState) -> tuple[Checkpoint, bool]:
        """Return the checkpoint at which the destination resumes, and whether it needs a backfill. Or refuse it."""
        stored, is_new = found.checkpoint, state.resume_token is None
        if stored and state.adopts(stored):
            return self.fence.resume(stored, state, None), not is_exact(stored)
        # After the state folder was restored, the destination's batch numbers are no longer this store's.
        starts_over = bool(is_new and self._writer.settings.takeover and stored and stored.digest is not None)
        given = stored._replace(stream="") if stored and starts_over else stored
        checkpoint = self.fence.resume(given, state, state.acknowledged())
        return checkpoint, is_new and self._check_new_cursor(found, state, starts_over)

    def _hint_for(self, reason: RefusalReason) -> str:
        refill = f"run: {cursor_command('add', self._cursor)}"
        takeover = "To drop its tables and fill them again, add takeover=true to its URL, and"
        return {
            RefusalReason.AHEAD: f"To have its tables backfilled from this state folder, add takeover=true to its URL, "
            f"and {refill}",
            RefusalReason.BEHIND: f"To have its tables backfilled by the next run, {refill}\nTo give it only the "
            "changes from here on, which leaves it stale, also add stale=accept to its URL.",
            RefusalReason.FOREIGN: f"{takeover} {WITH_SNAPSHOT}.",
            RefusalReason.FENCED: "Give each run a destination of its own.",
        }.get(reason, f"{takeover} {refill}")

    def fills_new_tables(self, seq: int) -> bool:
        """Return whether a table that the batches after `seq` create gets the rows that it has in the source."""
        config = self._config
        return config.snapshot != "never" or self._snapshot_follows(admin.read_reader_state(config.state), seq)

    def _check_new_cursor(self, found: WriterState, state: ResumeState, starts_over: bool) -> bool:
        """Return whether the destination needs a snapshot of every table that nobody has requested."""
        writer, config, reader_state = self._writer, self._config, admin.read_reader_state(self._config.state)
        existing = {source: table for source, table in found.tables.items() if writer.has_table(table.name)}
        existing = {source: table for source, table in existing.items() if not table.shard}
        own = found.checkpoint if found.checkpoint and found.checkpoint.stream == state.stream else None
        applied = 0 if not own else -1 if starts_over else own.seq
        seq, has_missed, has_snapshot = max(state.seq, applied), state.seq > applied, config.snapshot != "never"
        # A gap just before an empty destination's first batch is only where its stream starts.
        has_gap = reader_state.snapshot.gap_follows(seq if existing else seq + 1)
        takes_over = bool(existing) and not own
        if not (takes_over or has_gap or (has_missed and (existing or has_snapshot))):
            return False
        if self._snapshot_follows(reader_state, seq) or (has_snapshot and not has_missed and not has_gap):
            self._check_leftovers(existing, bool(own))
            return False
        if takes_over and not (has_snapshot and config.reads_server):
            raise self._takeover_refusal(len(existing))
        if writer.settings.accepts_stale and not takes_over:
            logger.warning("%s lacks some of this stream's changes, which stale=accept allows.", writer.name)
            return False
        if not config.reads_server:
            raise TailraceError(
                f"{writer.name} would differ from the source, since the stream went on without it, and binlog files "
                "have no snapshot. It is unchanged.",
                code="table.needs_snapshot",
                hint="To give it only later changes, which leaves it stale, add stale=accept to its URL.",
            )
        self._check_leftovers(existing, bool(own))
        return True

    def _snapshot_follows(self, reader_state: ReaderState, seq: int) -> bool:
        """Return whether a snapshot of every captured table follows. A waiting request for 'shop.*' may be one."""
        if reader_state.snapshot.full_snapshot_follows(seq):
            return True
        requests = [each for each in reader_state.snapshot.requests.values() if each.is_whole_for(self._cursor)]
        if not (requests := [each for each in requests if not each.target]):
            return False
        captured, ignore_case = self._captured_tables()
        filters = (TableFilter(request.patterns, ignore_case=ignore_case) for request in requests)
        return any(all(wanted.captures(*name) for name in captured) for wanted in filters)

    def _takeover_refusal(self, count: int) -> TailraceError:
        if not self._config.reads_server:
            hint = "Binlog files have no tables to snapshot. Give --to an empty destination, or run from the server."
        elif locate(self._config.state).stream():
            hint = f"To snapshot every table for it, run: {snapshot_command('*', self._cursor)}"
        else:
            hint = f"To fill it again, keep takeover=true, and {WITH_SNAPSHOT}."
        message = (
            f"{self._writer.name} has {counted(count, 'table')} of another stream. A takeover drops them, and no "
            "snapshot of their rows follows, so the destination is unchanged."
        )
        return TailraceError(message, code="table.takeover_needs_snapshot", hint=hint)

    def _check_leftovers(self, existing: Mapping[TableName, DestinationTable], is_own: bool) -> None:
        """No snapshot replaces a table that the source has dropped, or that this stream does not capture."""
        if not existing:
            return
        writer, (captured, _) = self._writer, self._captured_tables()
        needed = {existing[name].name if is_own and name in existing else writer.name_for(*name) for name in captured}
        unlisted = sorted(
            (table for table in existing.values() if table.name not in needed and not table.revision),
            key=attrgetter("name"),
        )
        if not (left := [table for table in unlisted if not any(writer.same_name(table.name, n) for n in needed)]):
            return
        text = f"{writer.name} has {counted(len(left), 'table')} that no captured table would replace or update."
        drop = f"in the destination, {writer.describe_step('drop', *left)}"
        if not self._config.handler:
            hint = f"Nothing is changed. Check --tables, and table= in the URL. Or rename those tables; or, {drop}"
            raise TailraceError(text, code="table.leftover_tables", hint=hint)
        logger.warning("%s\nIf no handler writes to them, then %s", text, drop)

    def _captured_tables(self) -> tuple[list[TableName], bool]:
        """Return the source's captured tables, and whether it ignores the case of their names."""
        from tailrace.actors.source.server import SourceServer  # Its driver is slow to import, and seldom needed.

        source = SourceUrl.parse(self._config.source[0], self._config.password)
        try:
            with SourceServer.connect(source) as server:
                ignore_case = bool(server.dialect.lower_case_table_names)
                found = server.query(
                    "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES"
                    " WHERE TABLE_TYPE NOT IN ('VIEW', 'SYSTEM VIEW')"
                )
        except SourceConnectionError:
            raise UnavailableError(f"{self._writer.name} must wait until the source can list its tables.") from None
        tables = TableFilter(self._config.tables.strip() or source.default_tables, ignore_case=ignore_case)
        return [(db, table) for db, table in found if tables.captures(db, table)], ignore_case
