"""Runs schema changes in MySQL and MariaDB, where DDL commits by itself, so that a kill at any point is safe.

Before each step, an intent is committed with the checkpoint. It has all the steps, and the number of those that are
done. So after a kill only one step is in doubt, and that step can be run twice, or its result shows that it has run.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql import mysql_ddl, mysql_replace
from tailrace.actors.sinks.sql.metadata_tables import MetadataTables, stored_fields, with_changes
from tailrace.actors.sinks.sql.mysql_server import MysqlSession
from tailrace.actors.sinks.tables.state import WriterState, decode_tables
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.table_filter import quote
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableIndex, TableName

logger = logging.getLogger(__name__)

Action = Literal["", "change", "rename", "drop", "alter", "replace", "create_index", "drop_index", "rows"]


def new_comment() -> str:
    """Return a comment that nothing has yet, by which a statement shows that it has run."""
    return f"tailrace {os.urandom(8).hex()}"


class SchemaStep(NamedTuple):
    """One step of a schema change. It is stored by field order.

    A step without `sql` builds its statements when it runs, from what the table has by then.
    """

    sql: str = ""
    creates: TableName | None = None
    """A table that exists once the step has run."""
    comment: str | None = None
    """The comment that this table, or one of its columns, then has."""
    action: Action = ""
    """`change` is any `sql` that changes one table. It is empty for a new database, and in earlier versions' steps."""
    name: TableName | None = None
    """The table's name before the step."""
    old: DestinationTable | None = None
    new: DestinationTable | None = None
    """The table after `alter`, or the staging table of `replace`."""
    sources: Mapping[str, str] = {}
    fills: Mapping[str, str] = {}
    """The literal for each value in `SchemaDiff.fills`."""
    table_index: TableIndex | None = None
    statements: Sequence[str] = ()
    """The statements of `rows`, which change a shard. They are committed together with the next intent."""

    @classmethod
    def decode(cls, fields: list[Any]) -> Self:
        """Return the step that JSON stored as this list."""
        step: Any = cls(*fields)
        old, new = (table and next(iter(decode_tables([table]).values())) for table in (step.old, step.new))
        creates, name = (name and tuple(name) for name in (step.creates, step.name))
        index = step.table_index and TableIndex(step.table_index[0], tuple(step.table_index[1]))
        return cls(*fields)._replace(creates=creates, name=name or creates, old=old, new=new, table_index=index)


class SchemaChanges:
    """Runs and recovers the steps. `commit` commits a state, or returns False if the writer is fenced."""

    def __init__(self, server: MysqlSession, metadata: MetadataTables, commit: Callable[[WriterState], bool]) -> None:
        self._server, self._metadata, self._commit = server, metadata, commit

    def run(self, steps: Sequence[SchemaStep], after: WriterState, done: int = 0, is_retry: bool = False) -> bool:
        """Run the steps after the first `done`, and commit `after`. Return False if the writer is fenced."""
        before, created = self._metadata.state, {step.creates for step in steps}
        # A restart removes the entry of a missing table. So the intent lists each created table, even an unchanged one.
        recreated = {source: table for source, table in after.tables.items() if table.name in created}
        changes = list((recreated | dict(self._metadata.changed_tables(after))).items())
        assert after.checkpoint
        self._server.lock_schema()
        for at, step in enumerate(steps[done:], done):
            if not self._commit_intent((at, steps, changes, stored_fields(after.checkpoint)), before):
                return False
            try:
                self._server.changing = [*filter(None, (step.old, step.new)), *after.tables.values()]
                with self._server.untimed(), self._server.fencing_ddl():
                    self._run_step(step)
            except UnavailableError:
                raise
            except TailraceError as error:
                self._server.rollback()
                if step.table_index:
                    logger.warning("%s The index %s is left as it is.", error.message, step.table_index.name)
                elif not self._has_begun(steps, at):
                    # The next run may make another plan, with other settings.
                    self._commit_intent(None, before)
                    raise
                elif not self._can_give_up(step):
                    raise
                elif is_retry:
                    logger.warning("%s That table is left as it is, until a snapshot replaces it.", error.message)
                    rest, after = _without_table(steps, at, before, after)
                    return self.run([*steps[:at], *rest], after, at, is_retry)
                else:
                    hint = "If the statement fails again in that run, Tailrace goes on, and snapshots the table again."
                    raise error.with_context(hint=hint) from None
            finally:
                self._server.changing = ()
        return self._commit_intent(None, after)

    def recover(self, state: WriterState) -> None:
        """Finish the steps of a stored intent."""
        if state.checkpoint and (intent := self._metadata.read_intent()):
            done, steps, changes, fields = intent
            tables = with_changes(state.tables, changes)
            writer, generation = state.checkpoint.writer, state.checkpoint.generation
            after = WriterState(Checkpoint.of(fields)._replace(writer=writer, generation=generation), tables)
            self.run(list(map(SchemaStep.decode, steps)), after, done, is_retry=True)

    def _commit_intent(self, intent: object, state: WriterState) -> bool:
        self._metadata.save_intent(intent)
        return self._commit(state)

    def _run_step(self, step: SchemaStep) -> None:
        server, old, new = self._server, step.old, step.new
        if (name := step.creates) and (
            server.has_comment(name, step.comment) if step.comment else server.has_table(name)
        ):
            return
        if step.sql:
            # A table that is missing under both names is repaired like any other missing table.
            if step.action != "rename" or (step.name and server.has_table(step.name)):
                server.query(step.sql)
        elif step.statements:
            server.begin()
            for sql in step.statements:
                server.query(sql)
        elif old and step.table_index:
            (mysql_ddl.create_index if step.action == "create_index" else mysql_ddl.drop_index)(
                server, old, step.table_index
            )
        else:
            assert old and new and step.comment
            if step.action == "alter":
                diff = SchemaDiff(new.schema, step.sources, step.fills)
                mysql_ddl.MysqlAlter(server, old, diff, server.definition_of(old.name)).run(step.comment)
            else:
                mysql_replace.Replacement(server, old, new, step.comment).run()

    def _has_begun(self, steps: Sequence[SchemaStep], at: int) -> bool:
        """Return whether any table has changed, given that the step at this index has failed."""
        if any(not step.sql.startswith("CREATE DATABASE") for step in steps[:at]):
            return True
        step = steps[at]
        altered = mysql_replace.altered_comment(step.comment or "")
        return bool(step.action == "replace" and step.name and self._server.has_comment(step.name, altered))

    def _can_give_up(self, step: SchemaStep) -> bool:
        """A snapshot would not help a rename, a drop or a replacement, whose obstacles a user can always remove."""
        if step.old and step.old.revision:  # The other shards of a merged table would be left without their columns.
            return False
        if step.action == "replace":
            return bool(step.new and not self._server.has_table(step.new.name))
        return step.action in ("change", "alter") or (not step.action and bool(step.comment))


def _without_table(
    steps: Sequence[SchemaStep], at: int, before: WriterState, after: WriterState
) -> tuple[list[SchemaStep], WriterState]:
    """Give up on the table of the step that failed. Return the steps that remain, and the state with it frozen."""
    name, rest = steps[at].name, []
    known = {table.name: table for table in before.tables.values()}
    actual = steps[at].old or (known.get(name) if name else None)
    for step in steps[at + 1 :]:
        if step.action == "replace" and step.new and step.new.name == name:
            name, actual = step.name, step.old
        elif name is None or step.name != name:
            rest.append(step)
        elif step.action in ("rename", "drop"):
            rest.append(step)
            name = step.creates
    tables = dict(after.tables)
    for source, table in after.tables.items():
        is_staging = bool(table.staging and table.staging.name == name)
        if table.name == name or is_staging:
            schema = actual.schema._replace(db=source[0], name=source[1]) if actual and not is_staging else table.schema
            tables[source] = table._replace(schema=schema, is_stale=True, is_frozen=True, staging=None)
            rest += [drop_step(table.staging.name)] if table.staging else []
    return rest, after._replace(tables=tables)


def drop_step(name: TableName) -> SchemaStep:
    """Return the step that drops a table, if it exists."""
    return SchemaStep(f"DROP TABLE IF EXISTS {'.'.join(map(quote, name))}", action="drop", name=name)
