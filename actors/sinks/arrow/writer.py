"""The base class of the table destinations that take Arrow tables, and have no transaction over rows and checkpoint."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from tailrace.actors.sinks.arrow.changes import DELETED, Changes
from tailrace.actors.sinks.arrow.commits import Committer
from tailrace.actors.sinks.arrow.interface import Intent
from tailrace.actors.sinks.arrow.record import MetadataRecord, StreamEntry
from tailrace.actors.sinks.arrow.reshaping import ROW_ID, with_key
from tailrace.actors.sinks.arrow.rows import ArrowRowWriter
from tailrace.actors.sinks.arrow.steps import Action, StepPreparer, TableStep, named_only
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.tables.settings import TableSettings
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName


class ArrowWriter(ArrowRowWriter):
    """Implements all of `TableWriter` with the few methods of `ArrowTables`. Nothing is written before `commit`.

    Streams hold no lock. Instead a commit is repeated if another stream has changed one of its tables meanwhile.
    """

    transactional_ddl = False
    fills_columns = separates_shards = True

    def __init__(self, name: str, settings: TableSettings, stream_name: str) -> None:
        super().__init__(name, settings)
        self.stream_name = stream_name
        self._commits = Committer(self, StepPreparer(self, self._fit).prepare, self._require_unchanged)
        self._steps: list[TableStep] = []
        self._stored_tables: dict[TableName, DestinationTable] = {}
        """The stored tables that the uncommitted work has looked up, created or altered."""
        self._planned_with: MetadataRecord | None = None
        """The record that `lock_schema` read, and on which the uncommitted plans depend."""
        self._planned: set[TableName] = set()
        """While a commit is under way, the tables that those plans change."""
        self._has_stored = False

    # Opening and reading

    def open(self, *, write: bool) -> WriterState:
        self._forget()
        self._has_stored = False
        self.connect(write=write)
        entry = self._commits.load().committed(self.stream_name)
        self._encoded: tuple[object, Mapping[str, str]] = (None, {})
        """The mapping of tables that was last committed, and its stored form."""
        return entry.state()

    def close(self) -> None:
        self._forget()
        self.disconnect()

    def _forget(self) -> None:
        self._buffer.close()
        self._steps, self._stored_tables, self._planned_with, self._planned, self._is_repeatable = (
            [],
            {},
            None,
            set(),
            True,
        )

    def read_checkpoint(self) -> Checkpoint | None:
        return self._commits.load().finished(self.stream_name).checkpoint

    def read_tables(self) -> Mapping[TableName, DestinationTable]:
        return self._commits.load().finished(self.stream_name).tables()

    def has_table(self, name: TableName) -> bool:
        return self.table_exists(name)

    def is_reserved(self, name: TableName) -> bool:
        return name[1].lower().startswith("_tailrace") or super().is_reserved(name)

    # Commits

    def commit(self, state: WriterState, previous: Checkpoint | None) -> bool:
        changes = [each for each in self._buffer.tables.values() if each]
        try:
            is_committed = self._commit(state, previous, changes)
        finally:
            self._forget()
        if is_committed and changes:
            self.after_commit([each.table for each in changes])
        return is_committed

    def _commit(self, state: WriterState, previous: Checkpoint | None, changes: list[Changes]) -> bool:
        commits, stream = self._commits, self.stream_name
        before = commits.record.committed(stream)
        if state.tables is not self._encoded[0]:
            self._encoded = state.tables, before.with_tables(state.tables).buckets
        after = StreamEntry(state.checkpoint, self._encoded[1])
        if self._planned_with:
            old = before.tables()
            self._planned = {each.name for source, each in state.tables.items() if old.get(source) != each}
            self._planned |= {step.table.name for step in self._steps}
        if commits.settle().finished(stream).checkpoint != previous:
            return False
        if (unfinished := commits.record.unfinished) and not changes:
            if not unfinished.has_begun or self._takes_over(state.checkpoint, previous):
                commits.abandon()
        elif changes and not self._has_stored:
            commits.raise_version()
            if commits.record.finished(stream).checkpoint != previous:
                return False
        # A plan may depend on whether a table has rows, so rows must not arrive ahead of that plan.
        is_repeatable = self._is_repeatable and after.buckets == before.buckets
        intents = [intent for each in changes if (intent := self._prepare(each, is_repeatable))]
        self._has_stored = commits.commit(after, previous, intents, [step.pack() for step in self._steps])
        return self._has_stored

    def _takes_over(self, new: Checkpoint | None, previous: Checkpoint | None) -> bool:
        is_adopted = bool(self.resume_state and self.resume_state.adopts(previous))
        return bool(new and previous and new.stream != previous.stream) and not is_adopted

    def _prepare(self, changes: Changes, is_repeatable: bool) -> Intent | None:
        changes.is_repeatable = is_repeatable
        with self._accessing(changes.table):
            return self.prepare_changes(changes.table, changes)

    @contextmanager
    def _accessing(self, stored: DestinationTable) -> Iterator[None]:
        try:
            yield
        except TailraceError as error:
            if not isinstance(error, UnavailableError):
                self._commits.settle()
                if not self.table_exists(stored.name):
                    raise UnavailableError(f"{self.name} no longer has {self.format_name(stored.name)}.") from None
            raise

    def recover(self, state: WriterState) -> WriterState:
        commits = self._commits
        if commits.record.unfinished:
            commits.finish()
            found, tables = commits.record.finished(self.stream_name).state()
            assert found and state.checkpoint
            # If yet another writer has opened the destination, this one's next commit must fail.
            state = WriterState(found._replace(writer=state.checkpoint.writer), tables)
            if found != state.checkpoint:
                return state  # That writer's prepared changes may have a lower version than this one now has.
        self.clean_up()
        return state

    # Other streams

    @property
    def committing_stream(self) -> str:
        """The stream that a `prepare_` method works for. It is another while this one finishes its schema change."""
        commit = self._commits.record.unfinished
        return commit.stream if commit and commit.changes_schema else self.stream_name

    def lock_schema(self) -> None:
        self._planned_with = self._planned_with or self._commits.settle()

    def other_streams(self) -> Mapping[str, Mapping[TableName, DestinationTable]]:
        record = self._planned_with or self._commits.load()
        return {name: entry.tables() for name, entry in record.streams.items() if name != self.stream_name}

    def is_shared(self, name: TableName) -> bool:
        """Return whether another stream writes this table. Unlike `other_streams`, a `prepare_` method may call this.

        Reading the record again would raise `version`, and a fenced writer's rows would outrank its successor's.
        """
        return bool(self._entries(self._commits.record, [name]))

    def has_unfinished_ddl(self, name: TableName) -> bool:
        commit = (self._planned_with or self._commits.record).unfinished
        return bool(commit and commit.changes_schema and commit.stream != self.stream_name)

    def describe_removal(self, stream_name: str) -> str:
        flag = f"with --name {stream_name}" if stream_name else "without --name"
        return f"start a new stream {flag}, which takes its place."

    def _require_unchanged(self, record: MetadataRecord) -> None:
        """Raise if another stream has changed a table on which the uncommitted work depends."""
        if not (self._stored_tables or self._planned) or record.streams.keys() <= {self.stream_name}:
            return
        old, planned = self._commits.record, self._planned_with
        shared = [each for each in self._entries(old, self._stored_tables) if not each.shard]
        if shared != [each for each in self._entries(record, self._stored_tables) if not each.shard] or (
            planned and self._entries(planned, self._planned) != self._entries(record, self._planned)
        ):
            raise UnavailableError(f"{self.name} is unavailable: another stream has just changed a shared table.")

    def _entries(self, record: MetadataRecord, names: Iterable[TableName]) -> list[DestinationTable]:
        """Return the entries that other streams have for these tables."""
        others = (entry for stream, entry in record.streams.items() if stream != self.stream_name)
        entries = (table for entry in others for table in entry.tables().values())
        return sorted((each for each in entries if any(self.same_name(each.name, name) for name in names)), key=repr)

    # The stored tables

    def _stored(self, table: DestinationTable) -> DestinationTable:
        return self._named(table.name) if table.shard else DestinationTable(table.name, with_key(table.schema))

    def _named(self, name: TableName) -> DestinationTable:
        """Return a stored table by its name. A merged table is as the stream that changed it last has left it."""
        if name not in self._stored_tables:
            streams = self._commits.record.streams.values()
            entries = (
                each for entry in streams for table in entry.tables().values() for each in (table, table.staging)
            )
            found = [each for each in entries if each and not each.shard and self.same_name(each.name, name)]
            self._stored_tables[name] = DestinationTable(
                name, with_key(max(found, key=lambda each: each.revision).schema)
            )
        return self._stored_tables[name]

    def _define(self, table: DestinationTable, schema: Table) -> DestinationTable:
        """Return a stored table with a new schema, which the later steps of this commit will find."""
        own = {DELETED} if schema.key else {DELETED, ROW_ID.name}
        if taken := own.intersection(column.name for column in schema.columns):
            raise TailraceError(
                f"{table.source}.{min(taken)} has the name of one of Tailrace's own columns in {self.name}.",
                code="table.reserved_name",
                hint="Rename that column, or drop it, with a handler.",
            )
        self._stored_tables[table.name] = stored = DestinationTable(table.name, with_key(schema))
        return stored

    # Schema changes

    def create_table(self, table: DestinationTable) -> None:
        self._steps.append(TableStep("create", self._define(table, table.schema)))

    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        ids = {} if table.schema.key or diff.schema.key else {ROW_ID.name: ROW_ID.name}
        old, new = self._stored(table), self._define(table, diff.schema)
        try:
            self._check_fills(new, diff.fills)
        except TailraceError:
            if self.has_rows(table):
                raise
            diff = diff._replace(fills={})
        self._steps.append(TableStep("alter", old, new, {**diff.sources, **ids}, diff.fills))

    def rename_table(self, old: TableName, new: TableName) -> None:
        self._steps.append(TableStep("rename", named_only(old), named_only(new)))

    def truncate_table(self, name: TableName) -> None:
        self._steps.append(TableStep("create", self._named(name)))

    def drop_table(self, name: TableName) -> None:
        self._steps.append(TableStep("drop", named_only(name)))

    def replace_table(self, table: DestinationTable, staging: DestinationTable) -> None:
        self._steps.append(TableStep("swap", self._stored(table), self._stored(staging)))
        self.drop_table(staging.name)

    def delete_shard(self, shard: DestinationTable) -> None:
        self._change_shard("delete_shard", shard)

    def update_shard(self, shard: DestinationTable, moved: Mapping[str, str], values: Mapping[str, object]) -> None:
        self._check_fills(self._stored(shard), values)
        self._change_shard("update_shard", shard, sources=moved, values=values)

    def replace_shard(self, shard: DestinationTable, staging: DestinationTable) -> None:
        self._change_shard("replace_shard", shard, other=self._stored(staging))
        self.drop_table(staging.name)

    def _change_shard(self, action: Action, shard: DestinationTable, **fields: object) -> None:
        self._steps.append(TableStep(action, self._stored(shard), shard=shard.shard)._replace(**fields))  # type: ignore[arg-type]
