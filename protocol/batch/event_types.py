"""The events that handlers and consumers see. They are dataclasses, built by keyword."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Any, ClassVar, Self

from tailrace.protocol.batch._events import LazyField, PackedRow
from tailrace.protocol.batch.definitions import column_of_type
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table

Image = dict[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Kind(Enum):
    """The kind of an event, as its `kind` attribute gives it."""

    BEGIN = "begin"
    ROW = "row"
    COMMIT = "commit"
    DDL = "ddl"
    HEARTBEAT = "heartbeat"


@dataclass(slots=True, kw_only=True)
class Event:
    """The base class of all events. It has their transaction, their time and their binlog position."""

    kind: ClassVar[Kind | None] = None

    tx: str | None = None
    """The transaction's GTID, or else the binlog position at which it starts."""
    time: int = 0
    """When the source executed it, in microseconds since 1970; 0 if unknown."""
    file: str = ""
    pos: int = 0
    server_id: int = 0

    @property
    def ts(self) -> datetime | None:
        """The event's `time` as a datetime in UTC, or None if it is unknown."""
        return _EPOCH + timedelta(microseconds=self.time) if self.time else None


@dataclass(slots=True, kw_only=True)
class Begin(Event):
    """The start of a transaction."""

    kind: ClassVar[Kind] = Kind.BEGIN


@dataclass(slots=True, kw_only=True)
class Commit(Event):
    """The end of a transaction."""

    kind: ClassVar[Kind] = Kind.COMMIT

    xid: int | None = None


@dataclass(slots=True, kw_only=True)
class Heartbeat(Event):
    """A sign that the stream is alive. It changes no data."""

    kind: ClassVar[Kind] = Kind.HEARTBEAT

    from_server: bool = True
    """The server sent it, which means that the server has nothing newer."""


@dataclass(slots=True, kw_only=True)
class Ddl(Event):
    """What a DDL statement did to one table or database."""

    kind: ClassVar[Kind] = Kind.DDL

    op: str = "ddl"
    """`ddl` or `truncate`."""
    db: str | None = None
    table: str | None = None
    sql: str = ""
    effects: tuple[str, ...] = ()
    """The ways in which the statement changed rows without row events."""
    outcome: DdlOutcome | None = None
    """What became of the table; None for a database."""
    id: str | None = None


class _Decoded(Event):
    """Holds a row's original bytes, which must not be a field of the dataclass."""

    __slots__ = ("_origin",)
    _origin: PackedRow | None


@dataclass(slots=True, kw_only=True, init=False)
class Row(_Decoded):
    """One row's change. An image is decoded when it is first read, and may be edited in place or replaced."""

    kind: ClassVar[Kind] = Kind.ROW

    op: str
    """`insert`, `update`, `delete` or `read`."""
    db: str
    table: str
    before: Image | None
    after: Image | None
    id: str | None
    """A row that a handler builds without an id has None, and gets an id when it is stored."""
    thread_id: int = field(repr=False)
    definition: Table = field(repr=False, compare=False)
    """The table's definition when the row arrived. Later stages get one that follows the edits to this row."""

    def __init__(
        self,
        *,
        op: str = "insert",
        db: str | None = None,
        table: str | None = None,
        key: Mapping[str, Any] | None = None,
        before: Image | None = None,
        after: Image | None = None,
        id: str | None = None,
        definition: Table | None = None,
        tx: str | None = None,
        time: int = 0,
        file: str = "",
        pos: int = 0,
        server_id: int = 0,
        thread_id: int = 0,
    ) -> None:
        self._origin = None
        self.tx, self.time, self.file, self.pos, self.server_id = tx, time, file, pos, server_id
        self.op, self.before, self.after, self.id, self.thread_id = op, before, after, id, thread_id
        self.definition = definition or Table(db or "", table or "", ())
        self.db = self.definition.db if db is None else db
        self.table = self.definition.name if table is None else table
        if key is not None:
            self.key = key

    @property
    def key(self) -> Image | None:
        """The primary key of `after`, or of `before` in a delete, as a new dict; None if the table has none.

        Assigning to it makes its columns the key, and writes its values into that image.
        """
        names = self.definition.key
        if not names:
            return None
        image = (self.before if self.op == "delete" else self.after) or {}
        if self.op == "update" and not all(name in image for name in names):
            image = {**(self.before or {}), **image}
        return {name: image[name] for name in names if name in image} or None

    @key.setter
    def key(self, key: Mapping[str, Any] | None) -> None:
        self.definition = self.definition._replace(key=tuple(key or ()))
        if key and self.op == "delete":
            self.before = {**(self.before or {}), **key}
        elif key:
            self.after = {**(self.after or {}), **key}

    def add_column(self, name: str, kind: type) -> None:
        """Add a nullable column for values of a type such as `int`, and set it to None in each image that lacks it.

        Its type then does not depend on a batch's values. This does nothing if the definition has the column.
        """
        columns = self.definition.columns
        if all(column.name != name for column in columns):
            self.definition = self.definition._replace(columns=(*columns, column_of_type(name, kind)))
            for image in (self.before, self.after):
                if image is not None:
                    image.setdefault(name, None)

    def __copy__(self) -> Self:
        """A copy has its own images, whether or not they have been read."""
        clone = object.__new__(type(self))
        for name in _SHARED_BY_COPIES:
            setattr(clone, name, getattr(self, name))
        for name in ("_before", "_after"):
            setattr(clone, name, copy.deepcopy(getattr(self, name)))
        if hasattr(self, "__dict__"):
            vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()


_SHARED_BY_COPIES = (*Event.__slots__, "op", "db", "table", "thread_id", "definition", "_id", "_origin")

# Each of these slots moves to `_name` and holds `...` until it is first read through `LazyField`.
for _name in ("before", "after", "id"):
    setattr(Row, f"_{_name}", getattr(Row, _name))
    setattr(Row, _name, LazyField(_name))
