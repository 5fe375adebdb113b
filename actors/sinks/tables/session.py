"""Opens a table destination under the resume rule, and keeps its checkpoint and its list of tables."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.fence import WriterFence, add_cursor_command
from tailrace.actors.sinks.tables.admission import WITH_SNAPSHOT, Admission, snapshot_all_command
from tailrace.actors.sinks.tables.planner import SchemaPlan, SchemaPlanner
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.errors import command
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeState


class TableSession:
    """One process's use of a table destination. The writer that opened it last owns it, as each commit checks."""

    checkpoint: Checkpoint
    """The checkpoint as committed."""

    def __init__(self, writer: TableWriter, config: PipelineConfig, cursor: str) -> None:
        self._writer, self._config, self._cursor = writer, config, cursor
        self._admission = Admission(writer, config)
        self.fence = WriterFence(writer.name, self._hint_for, takeover=writer.settings.takeover)

    def resume_point(self, found: WriterState, state: ResumeState) -> Checkpoint:
        """Return the checkpoint at which the destination resumes, or raise if it must not. Write nothing."""
        checkpoint = self.fence.resume(found.checkpoint, state, state.acknowledged())
        if state.resume_token is None:
            self._admission.check(found, state)
        return checkpoint

    def open(self, state: ResumeState) -> None:
        """Open the destination for writing, and fence any other writer."""
        writer = self._writer
        previous, tables = found = writer.open(write=True)
        checkpoint = self.resume_point(found, state)
        if previous and previous.stream != state.stream:
            tables = {}
        elif previous and previous.seq != checkpoint.seq:
            # The batches that it missed may have dropped these tables. If not, their snapshots create them again.
            tables = {source: table for source, table in tables.items() if writer.has_table(table.name)}
        if not writer.commit(WriterState(checkpoint, tables), previous):
            raise UnavailableError(f"{writer.name} is unavailable: another run wrote to it while it was being opened.")
        self.fence.is_acquired = True
        recovered, self._committed_tables = writer.recover(WriterState(checkpoint, tables))
        if recovered and recovered != checkpoint:
            checkpoint = self.fence.resume(recovered, state, state.acknowledged())
        self.checkpoint, self.tables, self._tables_changed = checkpoint, dict(self._committed_tables), False
        snapshot_follows = writer.settings.takeover and self._admission.fills_new_tables(checkpoint.seq)
        self.planner = SchemaPlanner(writer, self.tables, self._config.reads_server, snapshot_follows)

    def change_schema(self, plan: SchemaPlan) -> None:
        """Pass a plan's changes to the writer, and update `tables`, without a commit."""
        for step in plan.steps:
            step()
        for source, table in plan.tables.items():
            self._tables_changed = True
            if table:
                self.tables[source] = table
            else:
                self.tables.pop(source, None)

    def commit(self, checkpoint: Checkpoint) -> None:
        """Commit all that the writer has accepted, with this checkpoint. Raise if this writer is fenced."""
        tables = dict(self.tables) if self._tables_changed else self._committed_tables
        if not self._writer.commit(WriterState(checkpoint, tables), self.checkpoint):
            raise self.fence.refusal(RefusalReason.FENCED)
        self.checkpoint, self._committed_tables, self._tables_changed = checkpoint, tables, False

    def rollback(self) -> None:
        """Discard all that is not committed."""
        self._writer.rollback()
        self.tables.clear()
        self.tables.update(self._committed_tables)

    def _hint_for(self, reason: RefusalReason) -> str:
        state = self._config.state
        refill = f"run: {add_cursor_command(self._cursor, state)} && {snapshot_all_command(state)}"
        takeover = "To drop its tables and fill them again, add takeover=true to its URL, and"
        return {
            RefusalReason.AHEAD: f"{takeover} {WITH_SNAPSHOT}. First forget this stream: {command('reset', state)}",
            RefusalReason.BEHIND: f"To snapshot every table again, {refill}\nTo give it only the changes from here on, "
            "which leaves it stale, run only the first command, and add stale=accept to its URL.",
            RefusalReason.FOREIGN: f"{takeover} {WITH_SNAPSHOT}.",
            RefusalReason.FENCED: "Give each run a destination of its own.",
        }.get(reason, f"{takeover} {refill}")
