"""Tailrace's own two tables in a replica: where it stands, and which tables it has made."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.actors.sinks.sql.dialect import SqlDialect
from tailrace.actors.sinks.sql.payload import Row
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Column, Table

_FORMAT = 1
_TEXT = Column("", "longtext", charset="utf8mb4")
_CURSOR = Table(
    "",
    "_tailrace_cursor",
    (Column("id", "int"), *(_TEXT._replace(name=name) for name in ("writer", "place", "intent"))),
    ("id",),
)
_TABLES = Table("", "_tailrace_tables", (Column("id", "char", length=64), _TEXT._replace(name="copy")), ("id",))


class SqlCheckpoint(NamedTuple):
    stream: str
    seq: int
    """The last batch that is applied whole."""
    records: int = 0
    """How many records of the next one are applied too."""
    digest: int | None = None
    """Of the last batch of which anything is applied, to tell it from another of the same number."""
    position: Position | None = None
    """All of the source's transactions up to here are applied."""

    @property
    def last(self) -> int:
        return self.seq + bool(self.records)

    @classmethod
    def of(cls, fields: list[Any]) -> "SqlCheckpoint":
        cursor = cls(*fields)
        return cursor._replace(position=cursor.position and Position(*cursor.position))


def copy_of(fields: list[Any]) -> DestinationTable:
    def table_of(db: str, name: str, columns: list[Any], key: list[str]) -> Table:
        plain = (Column(*column) for column in columns)
        return Table(db, name, tuple(column._replace(labels=tuple(column.labels)) for column in plain), tuple(key))

    name, shape, announced = fields
    return DestinationTable(tuple(name), table_of(*shape), announced and table_of(*announced))


class MetadataTables:
    def __init__(self, target: SqlDialect) -> None:
        self._target = target
        self.names = ((target.home, _CURSOR.name), (target.home, _TABLES.name))
        self._cursor, self._tables = map(target.table, self.names)

    def exist(self) -> bool:
        return all(self._target.comment_of(name) is not None for name in self.names)

    def create(self) -> None:
        for name, shape in zip(self.names, (_CURSOR, _TABLES), strict=True):
            if self._target.comment_of(name) is None:
                for step in self._target.create(name, shape):
                    self._target.query(step.sql)

    def cursor(self) -> SqlCheckpoint | None:
        """None if no stream has written here."""
        if not self.exist() or not (rows := self._run(f"SELECT place FROM {self._cursor}")):
            return None
        format, fields = self._parsed(rows[0][0])
        if format != _FORMAT:
            raise TailraceError(f"{self._target.address} was written by a newer Tailrace. Upgrade this one.")
        return SqlCheckpoint.of(fields)

    def tables(self) -> dict[Name, DestinationTable]:
        """By the source's database and table."""
        rows = self._run(f"SELECT copy FROM {self._tables}") if self.exist() else []
        copies = (copy_of(self._parsed(text)) for (text,) in rows)
        return {(copy.shape.db, copy.shape.name): copy for copy in copies}

    def writer(self) -> str | None:
        """Waits for a commit that is under way, and keeps others from committing until this transaction ends."""
        lock = "" if self._target.address.kind == "sqlite" else " FOR UPDATE"
        rows = self._run(f"SELECT writer FROM {self._cursor}{lock}")
        return rows[0][0] if rows else None

    def claim(self, writer: str, first: bool) -> None:
        self._run(
            f"INSERT INTO {self._cursor} (id, writer) VALUES (1, "
            if first
            else f"UPDATE {self._cursor} SET writer = (",
            writer,
            ")",
        )

    def save(self, cursor: SqlCheckpoint) -> None:
        self._run(f"UPDATE {self._cursor} SET place = ", json.dumps((_FORMAT, cursor)))

    def record(self, copies: Mapping[Name, DestinationTable | None]) -> None:
        for source, copy in copies.items():
            name = hashlib.sha256(json.dumps(source).encode()).hexdigest()
            self._run(f"DELETE FROM {self._tables} WHERE id = ", name)
            if copy:
                self._run(f"INSERT INTO {self._tables} (id, copy) VALUES (", name, ", ", json.dumps(copy), ")")

    def intent(self) -> Any:
        ((text,),) = self._run(f"SELECT intent FROM {self._cursor}")
        return text and self._parsed(text)

    def intend(self, intent: object) -> None:
        self._run(f"UPDATE {self._cursor} SET intent = ", None if intent is None else json.dumps(intent))

    def _parsed(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, TypeError):
            raise TailraceError(
                f"Tailrace's own tables in {self._target.address} are damaged.\n"
                f"Drop {self._cursor} and {self._tables}, and start a new stream with takeover=true in the URL, "
                "and without --from and --snapshot never."
            ) from None

    def _run(self, *parts: Any) -> list[Row]:
        """SQL and values in turn."""
        args: list[Any] = []
        sql = "".join(self._target.bind(args, part) if at % 2 else part for at, part in enumerate(parts))
        return self._target.query(sql, args)
