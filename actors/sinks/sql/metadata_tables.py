"""Tailrace's own two tables in a SQL destination, which hold its `WriterState`."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from tailrace.actors.sinks.sql.dialect import SqlDialect
from tailrace.actors.sinks.tables.admission import WITH_SNAPSHOT
from tailrace.actors.sinks.tables.state import decode_checkpoint, decode_tables
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.protocol.tables.values import Row

_FORMAT = 1
_TEXT = Column("", "longtext", charset="utf8mb4")
_CHECKPOINT_COLUMNS = (Column("id", "int"), *(_TEXT._replace(name=name) for name in ("writer", "place", "intent")))
_CHECKPOINT = Table("", "_tailrace_cursor", _CHECKPOINT_COLUMNS, ("id",))
_TABLES = Table("", "_tailrace_tables", (Column("id", "char", length=64), _TEXT._replace(name="copy")), ("id",))


def stored_fields(checkpoint: Checkpoint) -> tuple[object, ...]:
    """Return the fields of a checkpoint that are stored as JSON. Its writer has a column of its own."""
    return checkpoint.stream, checkpoint.seq, checkpoint.records, checkpoint.digest, checkpoint.position


class MetadataTables:
    """Reads and writes the two tables. One has a single row for the checkpoint, the other a row for each table."""

    def __init__(self, dialect: SqlDialect) -> None:
        self._dialect = dialect
        self.names = ((dialect.metadata_schema, _CHECKPOINT.name), (dialect.metadata_schema, _TABLES.name))
        self._checkpoint, self._tables = map(dialect.table, self.names)

    def exist(self) -> bool:
        """Return whether both tables exist. The other methods, except `create`, need them."""
        return all(self._dialect.comment_of(name) is not None for name in self.names)

    def create(self) -> None:
        """Create whichever table is missing."""
        for name, schema in zip(self.names, (_CHECKPOINT, _TABLES), strict=True):
            if self._dialect.comment_of(name) is None:
                for step in self._dialect.create(name, schema):
                    self._dialect.query(step.sql)

    def lock_writer(self) -> str | None:
        """Return the writer's token. Wait for a commit under way, and block others until this transaction ends."""
        rows = self._run(f"SELECT writer FROM {self._checkpoint}{self._dialect.row_lock}")
        return rows[0][0] if rows else None

    def read_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint, or None if no stream has written here."""
        if not (rows := self._run(f"SELECT place, writer FROM {self._checkpoint}")):
            return None
        format, fields = self._parse(rows[0][0])
        if format != _FORMAT:
            message = f"{self._dialect.url} was written by a newer version of Tailrace."
            raise TailraceError(message, code="destination.newer_format", hint="Upgrade Tailrace.")
        return decode_checkpoint(fields)._replace(writer=rows[0][1])

    def save_checkpoint(self, checkpoint: Checkpoint, is_first: bool) -> None:
        """Store the checkpoint and its writer."""
        if is_first:
            self._run(f"INSERT INTO {self._checkpoint} (id) VALUES (1)")
        text = json.dumps((_FORMAT, stored_fields(checkpoint)))
        self._run(f"UPDATE {self._checkpoint} SET place = ", text, ", writer = ", checkpoint.writer)

    def read_tables(self) -> dict[TableName, DestinationTable]:
        """Return the destination's tables, by their source's names."""
        return decode_tables([self._parse(text) for (text,) in self._run(f"SELECT copy FROM {self._tables}")])

    def save_tables(self, changes: Mapping[TableName, DestinationTable | None]) -> None:
        """Store these tables, and forget those that are None."""
        for source, table in changes.items():
            key = hashlib.sha256(json.dumps(source).encode()).hexdigest()
            self._run(f"DELETE FROM {self._tables} WHERE id = ", key)
            if table:
                self._run(f"INSERT INTO {self._tables} (id, copy) VALUES (", key, ", ", json.dumps(table), ")")

    def read_intent(self) -> Any:
        """Return the record of unfinished DDL, or None."""
        ((text,),) = self._run(f"SELECT intent FROM {self._checkpoint}")
        return text and self._parse(text)

    def save_intent(self, intent: object) -> None:
        """Store a record of the DDL that is about to run, or None."""
        self._run(f"UPDATE {self._checkpoint} SET intent = ", None if intent is None else json.dumps(intent))

    def _parse(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, TypeError):
            raise TailraceError(
                f"Tailrace's own tables in {self._dialect.url} are damaged.",
                code="destination.damaged",
                hint=f"Drop {self._checkpoint} and {self._tables}. Then start a new stream: add takeover=true to the "
                f"URL, and {WITH_SNAPSHOT}.",
            ) from None

    def _run(self, *parts: Any) -> list[Row]:
        """Run a statement whose parts are SQL and values in turn."""
        args: list[Any] = []
        sql = "".join(self._dialect.bind(args, part) if at % 2 else part for at, part in enumerate(parts))
        return self._dialect.query(sql, args)
