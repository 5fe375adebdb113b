"""Tailrace's own tables in a SQL destination. Each stream has two, which hold its `WriterState`."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tailrace.actors.sinks.tables.state import WriterState, decode_tables
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.protocol.tables.values import Row

if TYPE_CHECKING:
    from tailrace.actors.sinks.sql.writer import SqlWriter

_FORMAT = 2
"""Format 2 added staging tables and indexes to a table's entry. Format 1 is read as it is."""
_TEXT = Column("", "longtext", charset="utf8mb4")
_CHECKPOINT_COLUMNS = (Column("id", "int"), *(_TEXT._replace(name=name) for name in ("writer", "place", "intent")))
_CHECKPOINT = Table("", "_tailrace_cursor", _CHECKPOINT_COLUMNS, ("id",))
_TABLES = Table("", "_tailrace_tables", (Column("id", "char", length=64), _TEXT._replace(name="copy")), ("id",))
_OWN_NAME = re.compile(r"_tailrace_(?:cursor|tables)(_[a-z0-9_-]+)?")
_PLAIN_NAME = re.compile(r"[a-z0-9_-]{1,40}")


def _suffix_of(stream_name: str) -> str:
    """Return the end of a stream's table names. It is short, and differs even where the case of names is ignored."""
    if not stream_name or _PLAIN_NAME.fullmatch(stream_name):
        return stream_name and f"_{stream_name}"
    plain = re.sub(r"[^a-z0-9-]", "_", stream_name.lower())[:32]
    return f"_{plain}_{hashlib.sha256(stream_name.encode()).hexdigest()[:8]}"


def with_changes(tables: Mapping[TableName, DestinationTable], changes: list[Any]) -> dict[TableName, DestinationTable]:
    """Return the tables after the result of `MetadataTables.changed_tables`, as JSON stored it."""
    changed = {tuple(source) for source, _ in changes}
    kept = {source: table for source, table in tables.items() if source not in changed}
    return kept | decode_tables([table for _, table in changes if table])


def stored_fields(checkpoint: Checkpoint) -> tuple[object, ...]:
    """Return the fields of a checkpoint that are stored as JSON. Its writer has a column of its own."""
    return tuple(checkpoint._replace(writer=None))


class MetadataTables:
    """Reads and writes a stream's tables. One has a single row for the checkpoint, the other a row for each table.

    Streams share no table, so that one stream's locks, grants and repairs never concern another.
    """

    def __init__(self, writer: "SqlWriter", schema: str, stream_name: str = "", suffix: str | None = None) -> None:
        self._writer, self.schema, self.stream_name = writer, schema, stream_name
        self.suffix = suffix = _suffix_of(stream_name) if suffix is None else suffix
        self.names = ((schema, _CHECKPOINT.name + suffix), (schema, _TABLES.name + suffix))
        self._checkpoint, self._tables = map(writer.format_name, self.names)
        self.state = WriterState()
        """The state that was last loaded or saved."""
        self.unfinished: dict[TableName, str] = {}
        """Each table that another stream's unfinished DDL changes, with its name, as `other_streams` last found."""
        self._is_created = False
        self._others: dict[str, MetadataTables] = {}
        self._decoded: dict[str, dict[TableName, DestinationTable]] = {}
        """The entries that were last read, by their text."""

    def load(self, lock: bool) -> WriterState:
        """Return the stored state. With `lock`, no other writer can change it until this transaction ends."""
        # Each table is looked up once. A checkpoint that another writer creates later would be read without its lock.
        has_checkpoint, has_tables = map(self._writer.has_table, self.names)
        if lock and has_checkpoint:
            self._lock_writer()
        checkpoint = self._select_checkpoint() if has_checkpoint else None
        self.state = WriterState(checkpoint, self._select_tables() if has_tables else {})
        self._is_created = has_checkpoint and has_tables  # A user may have dropped only one.
        return self.state

    def save(self, state: WriterState, previous: Checkpoint | None) -> bool:
        """Store the state without a commit, or return False if the stored checkpoint is not `previous`."""
        assert state.checkpoint
        if not self._is_created:
            self._create()
        # The checkpoint was loaded under its lock, and another writer stores its id first. So that id is enough.
        if self._lock_writer() != (previous and previous.writer):
            return False
        if not previous:
            self._run(f"INSERT INTO {self._checkpoint} (id) VALUES (1)")
        text = json.dumps((_FORMAT, stored_fields(state.checkpoint), *filter(None, [self.stream_name])))
        self._run(f"UPDATE {self._checkpoint} SET place = ", text, ", writer = ", state.checkpoint.writer)
        for source, table in self.changed_tables(state):
            key = hashlib.sha256(json.dumps(source).encode()).hexdigest()
            self._run(f"DELETE FROM {self._tables} WHERE id = ", key)
            if table:
                self._run(f"INSERT INTO {self._tables} (id, copy) VALUES (", key, ", ", json.dumps(table), ")")
        self.state = state
        return True

    def changed_tables(self, state: WriterState) -> list[tuple[TableName, DestinationTable | None]]:
        """Return the tables that differ from the stored ones, by their source's names. None removes a table."""
        old, new = self.state.tables, state.tables
        return [] if old is new else [(key, new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)]

    def is_own_name(self, name: TableName) -> bool:
        """Return whether some stream would keep its checkpoint or its list of tables under this name."""
        folded = (self.schema, name[1].lower())
        return bool(_OWN_NAME.fullmatch(folded[1])) and self._writer.same_name(name, folded)

    def other_streams(self) -> dict[str, dict[TableName, DestinationTable]]:
        """Return the tables of each other stream by its name, as they will be once its unfinished DDL has run."""
        names, streams = self._writer.tables_starting_with(self.schema, "_tailrace_"), {}
        suffixes = {found[1] or "" for name in names if (found := _OWN_NAME.fullmatch(name))}
        self.unfinished = {}
        for suffix in sorted(suffixes - {self.suffix}):
            other = self._others.setdefault(suffix, MetadataTables(self._writer, self.schema, suffix[1:], suffix))
            # The intent is read first, because the commit that removes it also lists its tables.
            has_checkpoint = other.names[0][1] in names and other._select_checkpoint()
            intent = other.read_intent() if has_checkpoint else None
            tables = other._select_tables() if other.names[1][1] in names else {}
            streams[other.stream_name] = with_changes(tables, intent[2]) if intent else tables
            changed = decode_tables([table for _, table in intent[2] if table]) if intent else {}
            self.unfinished |= {table.name: other.stream_name for table in changed.values()}
        return streams

    def _create(self) -> None:
        self._writer.lock_schema()
        for name, schema in zip(self.names, (_CHECKPOINT, _TABLES), strict=True):
            if not self._writer.has_table(name):
                for step in self._writer.create_steps(name, schema):
                    self._writer.query(step.sql)
        self._is_created = True

    def _lock_writer(self) -> str | None:
        """Return the writer's id. Wait for a commit under way, and block others until this transaction ends."""
        self._writer.begin()
        rows = self._run(f"SELECT writer FROM {self._checkpoint}{self._writer.row_lock}")
        return rows[0][0] if rows else None

    def select_other_writer(self) -> str:
        """Return a query for MySQL that has a row if another writer has opened since the last `load` or `save`."""
        assert self.state.checkpoint
        return f"SELECT 1 FROM {self._checkpoint} WHERE writer <> {self._writer.bind([], self.state.checkpoint.writer)}"

    def read_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint, or None if no stream has written here."""
        return self._select_checkpoint() if self._writer.has_table(self.names[0]) else None

    def _select_checkpoint(self) -> Checkpoint | None:
        if not (rows := self._run(f"SELECT place, writer FROM {self._checkpoint}")):
            return None
        format, fields, *named = self._parse(rows[0][0])
        if format not in range(1, _FORMAT + 1):
            message = f"{self._writer.name} was written by a newer version of Tailrace."
            raise TailraceError(message, code="destination.newer_format", hint="Upgrade Tailrace.")
        self.stream_name = named[0] if named else self.stream_name
        return Checkpoint.of(fields)._replace(writer=rows[0][1])

    def read_tables(self) -> dict[TableName, DestinationTable]:
        """Return the destination's tables, by their source's names."""
        return self._select_tables() if self._writer.has_table(self.names[1]) else {}

    def _select_tables(self) -> dict[TableName, DestinationTable]:
        texts, known = [text for (text,) in self._run(f"SELECT copy FROM {self._tables}")], self._decoded
        self._decoded = {text: known.get(text) or decode_tables([self._parse(text)]) for text in texts}
        return {source: table for entry in self._decoded.values() for source, table in entry.items()}

    def read_intent(self) -> Any:
        """Return the record of unfinished DDL, or None."""
        ((text,),) = self._run(f"SELECT intent FROM {self._checkpoint}")
        return text and self._parse(text)

    def save_intent(self, intent: object) -> None:
        """Store a record of the DDL that is about to run, or None, without a commit."""
        self._writer.begin()
        self._run(f"UPDATE {self._checkpoint} SET intent = ", None if intent is None else json.dumps(intent))

    def _parse(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, TypeError):
            raise TailraceError(
                f"Tailrace's own tables in {self._writer.name} are damaged.",
                code="destination.damaged",
                hint=f"Drop {self._checkpoint} and {self._tables}. Then, to have every table filled again, add "
                f"takeover=true to the URL, and run: {command('cursors add URL')}",
            ) from None

    def _run(self, *parts: Any) -> list[Row]:
        """Run a statement whose parts are SQL and values in turn."""
        args: list[Any] = []
        sql = "".join(self._writer.bind(args, part) if at % 2 else part for at, part in enumerate(parts))
        return self._writer.query(sql, args)
