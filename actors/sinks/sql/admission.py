"""Whether a replica may start on a new cursor: only if the stream will make it equal to the source."""

import logging
from collections.abc import Mapping
from contextlib import closing

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import ResumeState
from tailrace.actors.sinks.sql.dialect import SqlDialect
from tailrace.actors.sinks.sql.metadata_tables import SqlCheckpoint
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.actors.store.database import SqliteStore
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.plural import counted
from tailrace.protocol.snapshot.coverage import full_copy_follows, gap_follows
from tailrace.protocol.snapshot.requests import waiting_in
from tailrace.protocol.table_filter import TableFilter

logger = logging.getLogger(__name__)

COPY_ALL = "tailrace snapshot '*'"


class Admission:
    """Only reads: the replica, the state folder and the source."""

    def __init__(self, target: SqlDialect, config: PipelineConfig) -> None:
        self._target = target
        self._config = config
        self._folder = StateFolder(config.state)

    def fills_tables(self, seq: int) -> bool:
        """Whether a table that the batches after `seq` create will get the rows that it already has in the source."""
        return self._config.snapshot != "never" or self._copy_follows(self._notes(), seq)

    def check(self, copies: Mapping[Name, DestinationTable], found: SqlCheckpoint | None, place: ResumeState) -> None:
        """Raises unless the batches that the replica is about to get can make it right. `copies` are its tables."""
        target, notes = self._target, self._notes()
        held = {source: copy for source, copy in copies.items() if target.comment_of(copy.name) is not None}
        is_own = bool(found and found.stream == place.stream)
        seq = max(place.seq, found.seq) if found and is_own else place.seq
        has_missed = seq > (found.seq if found and is_own else 0)
        has_snapshot = self._config.snapshot != "never"
        # A gap just before the first batch of an empty replica is only where its stream starts.
        has_gap = gap_follows(notes, seq if held else seq + 1)
        takes_over = bool(held) and not is_own
        if not (takes_over or has_gap or (has_missed and (held or has_snapshot))):
            return
        if self._copy_follows(notes, seq) or (has_snapshot and not has_missed and not has_gap):
            self._check_leftovers(held, is_own)
        elif takes_over:
            raise self._no_copy_follows(len(held))
        elif target.settings.stale == "accept":
            logger.warning("%s lacks some of this stream's changes, as stale=accept allows.", target.address)
        else:
            copy = f"To copy every table again, run: {COPY_ALL}\n" * self._config.reads_server
            raise TailraceError(
                f"{target.address} would differ from the source, since the stream went on without its cursor. "
                f"It is left as it is.\n{copy}To give it only the changes from here on, add stale=accept to its URL."
            )

    def _copy_follows(self, notes: Mapping[str, bytes], seq: int) -> bool:
        """Whether a snapshot of every captured table follows. A pending request for 'shop.*' may be one."""
        if full_copy_follows(notes, seq):
            return True
        if not (waiting := waiting_in(notes)):
            return False
        captured, ignore_case = self._captured()
        filters = (TableFilter(order.patterns, ignore_case=ignore_case) for order in waiting)
        return any(all(wanted.captures(*name) for name in captured) for wanted in filters)

    def _no_copy_follows(self, count: int) -> TailraceError:
        if not self._config.reads_server:
            hint = "Binlog files have no tables to copy. Give --to an empty replica, or run from the server."
        elif self._folder.stream():
            hint = f"To copy every table, also to this stream's other destinations, run: {COPY_ALL}"
        else:
            hint = "To fill it anew, keep takeover=true, and run without --from and --snapshot never."
        return TailraceError(
            f"{self._target.address} has {counted(count, 'table')} of another stream. A takeover drops them, and "
            f"this run would not copy their rows again, so the replica is left as it is.\n{hint}"
        )

    def _check_leftovers(self, held: Mapping[Name, DestinationTable], is_own: bool) -> None:
        """No copy replaces a table that the source has dropped, or that this stream does not capture."""
        if not held:
            return
        target, (captured, _) = self._target, self._captured()
        needed = {held[name].name if is_own and name in held else target.name_for(*name) for name in captured}
        unlisted = sorted({copy.name for copy in held.values()} - needed)
        if not (left := [name for name in unlisted if not any(target.same(name, each) for each in needed)]):
            return
        text = (
            f"{target.address} has {counted(len(left), 'table')} that no captured table of the source would replace, "
            "and whose rows would stay as they are."
        )
        drops = " ".join(f"{step.sql};" for name in left for step in target.drop(name))
        if self._config.handler:
            logger.warning("%s\nIf no handler writes to them, run in the replica: %s", text, drops)
        else:
            raise TailraceError(
                f"{text} Nothing is changed.\n"
                f"Check --tables, and table= in the URL. Or rename those tables; or, in the replica, run: {drops}"
            )

    def _captured(self) -> tuple[list[Name], bool]:
        """The source's captured tables, and whether it ignores the case of their names."""
        source = SourceUrl.parse(self._config.source[0], self._config.password)
        try:
            with SourceServer.connect(source) as server:
                ignore_case = bool(server.dialect.lower_case_table_names)
                found = server.query(
                    "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES"
                    " WHERE TABLE_TYPE NOT IN ('VIEW', 'SYSTEM VIEW')"
                )
        except SourceConnectionError:
            raise self._target.unavailable("the source cannot be asked which tables it has") from None
        tables = TableFilter(self._config.tables.strip() or source.default_tables, ignore_case=ignore_case)
        return [(db, table) for db, table in found if tables.captures(db, table)], ignore_case

    def _notes(self) -> Mapping[str, bytes]:
        if not self._folder.has_store():
            return {}
        with closing(SqliteStore(self._folder, write=False)) as database:
            return database.notes()
