"""The `TableWriter` for SQL databases: their transactions, and DDL that survives a kill."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql.dialect import DdlStep, SqlDialect
from tailrace.actors.sinks.sql.metadata_tables import MetadataTables, stored_fields
from tailrace.actors.sinks.tables.state import WriterState, decode_checkpoint, decode_tables
from tailrace.actors.sinks.tables.writer import ManualStep, ReadableTableWriter
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName
from tailrace.protocol.tables.values import RowSet, Values


class SqlWriter(ReadableTableWriter):
    """Writes rows, the checkpoint and, where the database allows it, DDL in one transaction.

    Elsewhere DDL waits for `commit`, which stores an intent before each statement, so that `recover` can finish it.
    """

    keyless_tables = True

    def __init__(self, dialect: SqlDialect) -> None:
        super().__init__(str(dialect.url), dialect.url.settings)
        self.dialect, self._metadata = dialect, MetadataTables(dialect)
        self.transactional_ddl, self.loads_packed = dialect.transactional_ddl, dialect.loads_packed
        self.reserved_names = self._metadata.names

    def check(self, config: PipelineConfig) -> None:
        self.dialect.check(config)

    def open(self, *, write: bool) -> WriterState:
        metadata, resumes = self._metadata, " It resumes with nothing lost or repeated." * write
        self.dialect.retry_hint = f"Fix that, and run the same command again.{resumes}"
        self.dialect.connect(write=write)
        self._in_transaction, self._state = False, WriterState()
        self._pending_ddl: list[DdlStep] = []
        if write:
            self.dialect.lock_ddl(True)
        if metadata.exist():
            if write:
                # The checkpoint cannot move while its row is locked, so `commit` needs to compare only the writer.
                self._begin()
                metadata.lock_writer()
            self._state = WriterState(metadata.read_checkpoint(), metadata.read_tables())
        return self._state

    def close(self) -> None:
        self.dialect.close()

    def _begin(self) -> None:
        if not self._in_transaction:
            self.dialect.begin()
            self._in_transaction = True

    def rollback(self) -> None:
        if self._in_transaction:
            self.dialect.query("ROLLBACK")
            self._in_transaction = False

    def commit(self, state: WriterState, previous: Checkpoint | None) -> bool:
        if not previous:
            self._metadata.create()
        if not (steps := self._pending_ddl):
            return self._commit(state, previous)
        self._pending_ddl = []
        self.dialect.lock_ddl(True)
        is_committed = self._run_with_intent(steps, 0, state)
        self.dialect.lock_ddl(False)
        return is_committed

    def _commit(self, state: WriterState, previous: Checkpoint | None, intent: object = ...) -> bool:
        """Commit the open transaction. The stored intent stays unless one is given, or it is another stream's."""
        metadata = self._metadata
        assert state.checkpoint
        self._begin()
        if metadata.lock_writer() != (previous and previous.writer):
            return False
        metadata.save_checkpoint(state.checkpoint, is_first=not previous)
        metadata.save_tables(self._changed_tables(state))
        if intent is not ... or (previous and previous.stream != state.checkpoint.stream):
            metadata.save_intent(None if intent is ... else intent)
        self.dialect.query("COMMIT")
        self._in_transaction, self._state = False, state
        return True

    def _changed_tables(self, state: WriterState) -> dict[TableName, DestinationTable | None]:
        old, new = self._state.tables, state.tables
        return {} if old is new else {name: new.get(name) for name in {**old, **new} if old.get(name) != new.get(name)}

    def _run_with_intent(self, steps: Sequence[DdlStep], done: int, after: WriterState) -> bool:
        """Commit an intent before each step, so that after a kill only that one step is in doubt."""
        before, changes = self._state, list(self._changed_tables(after).items())
        assert after.checkpoint
        for at, step in enumerate(steps[done:], done):
            if not self._commit(before, before.checkpoint, (at, steps, changes, stored_fields(after.checkpoint))):
                return False
            comment = step.creates and self.dialect.comment_of(step.creates)
            if comment is None or step.comment not in (None, comment):
                try:
                    with self.dialect.untimed():
                        self.dialect.query(step.sql)
                except TailraceError as error:
                    # Nothing is done yet, so the next run may make another plan, with other settings.
                    if at == 0 and not isinstance(error, UnavailableError):
                        self._commit(before, before.checkpoint, None)
                    raise
        return self._commit(after, before.checkpoint, None)

    def recover(self, state: WriterState) -> WriterState:
        if state.checkpoint and (intent := self._metadata.read_intent()):
            done, steps, changes, fields = intent
            changed = {tuple(source) for source, _ in changes}
            tables = {source: table for source, table in state.tables.items() if source not in changed}
            tables |= decode_tables([table for _, table in changes if table])
            after = WriterState(decode_checkpoint(fields)._replace(writer=state.checkpoint.writer), tables)
            self._run_with_intent([DdlStep(sql, name and tuple(name), text) for sql, name, text in steps], done, after)
        self.dialect.lock_ddl(False)
        return self._state

    # Names and the schema

    def name_for(self, db: str, table: str) -> TableName:
        return self.dialect.name_for(db, table)

    def format_name(self, name: TableName) -> str:
        return self.dialect.table(name)

    def same_name(self, one: TableName, other: TableName) -> bool:
        return self.dialect.same_name(one, other)

    def has_table(self, name: TableName) -> bool:
        return self.dialect.comment_of(name) is not None

    def has_rows(self, table: DestinationTable, column: Column | None = None) -> bool:
        where = f" WHERE {self.dialect.column(column.name)} IS NOT NULL" if column else ""
        return bool(self.dialect.query(f"SELECT 1 FROM {self.format_name(table.name)}{where} LIMIT 1"))

    def shares_columns(self, table: DestinationTable) -> bool:
        existing = set(map(str.lower, self.dialect.columns_of(table.name)))
        return any(column.name.lower() in existing for column in table.schema.columns)

    def describe_step(self, step: ManualStep, *tables: DestinationTable) -> str:
        def statements(table: DestinationTable) -> list[DdlStep]:
            if step == "empty":
                return [DdlStep(f"DELETE FROM {self.format_name(table.name)}")]
            return self.dialect.create(table.name, table.schema) if step == "create" else self.dialect.drop(table.name)

        return "run: " + " ".join(f"{each.sql};" for table in tables for each in statements(table))

    def needs_alter(self, table: DestinationTable, diff: SchemaDiff) -> bool:
        return bool(self.dialect.alter(table, diff, True))

    def casts_to_text(self, column: Column) -> bool:
        return self.dialect.casts_to_text(column)

    def create_table(self, table: DestinationTable) -> None:
        self._run_ddl(self.dialect.create(table.name, table.schema))

    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        self._run_ddl(self.dialect.alter(table, diff, not self.has_rows(table)))

    def rename_table(self, old: TableName, new: TableName) -> None:
        self._run_ddl(self.dialect.rename(old, new))

    def truncate_table(self, name: TableName) -> None:
        self._run_ddl(self.dialect.truncate(name))

    def drop_table(self, name: TableName) -> None:
        self._run_ddl(self.dialect.drop(name))

    def _run_ddl(self, steps: list[DdlStep]) -> None:
        if not self.transactional_ddl:
            self._pending_ddl += steps
            return
        self._begin()
        with self.dialect.untimed():
            for step in steps:
                self.dialect.query(step.sql)

    # Rows

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        return self.dialect.convert_values(table, column, values)

    def upsert(self, table: DestinationTable, rows: RowSet) -> None:
        self._begin()
        # A key that already exists is rare, so none is looked for until the database reports one.
        if not self.dialect.insert_new(table, rows):
            self.dialect.delete(table, rows.select(table.schema.key))
            self.dialect.insert(table, rows)

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        self._begin()
        self.dialect.delete(table, keys)

    def update(self, table: DestinationTable, key: RowSet, changed: RowSet) -> None:
        self._begin()
        dialect, args, values = self.dialect, list[Any](), zip(changed.columns, changed.values, strict=True)
        sets = ", ".join(
            f"{dialect.column(each.name)} = {dialect.bind(args, value, each)}" for each, (value,) in values
        )
        dialect.query(f"UPDATE {dialect.table(table.name)} SET {sets} WHERE {self._matching(args, table, key)}", args)

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        self._begin()
        self.dialect.insert(table, rows)

    def delete_matching(self, table: DestinationTable, row: RowSet, count: int) -> None:
        self._begin()
        args: list[Any] = []
        self.dialect.query(self.dialect.limited_delete(table, self._matching(args, table, row), count), args)

    def replace_rows(self, table: DestinationTable, rows: RowSet) -> None:
        self._begin()
        self.dialect.query(f"DELETE FROM {self.format_name(table.name)}")
        self.dialect.insert(table, rows)

    def encode_packed(self, table: DestinationTable, images: bytes) -> bytes | None:
        return self.dialect.encode_packed(table, images)

    def load_packed(self, table: DestinationTable, parts: Sequence[bytes]) -> bool:
        self._begin()
        return self.dialect.load_packed(table, parts)

    def _matching(self, args: list[Any], table: DestinationTable, row: RowSet) -> str:
        dialect = self.dialect
        tests = [
            f"{dialect.column(column.name)} IS NULL"
            if value is None
            else dialect.equals(table, column, dialect.bind(args, value, column))
            for column, (value,) in zip(row.columns, row.values, strict=True)
        ]
        # The tests are grouped, because SQLite limits an expression's depth.
        return " AND ".join(f"({' AND '.join(tests[at : at + 100])})" for at in range(0, len(tests), 100))

    # Reading back

    def read_checkpoint(self) -> Checkpoint | None:
        return self._metadata.read_checkpoint() if self._metadata.exist() else None

    def read_tables(self) -> Mapping[TableName, DestinationTable]:
        return self._metadata.read_tables() if self._metadata.exist() else {}

    def read_rows(self, table: DestinationTable) -> Iterator[RowSet]:
        dialect, columns = self.dialect, table.schema.columns
        select = f"SELECT {', '.join(map(dialect.select_expression, columns))} FROM {dialect.table(table.name)}"
        with dialect.untimed():
            for rows in dialect.stream(select):
                yield RowSet(columns, list(map(dialect.decode_values, columns, zip(*rows, strict=True))))
