"""What a replica asks of a database, and the part of it that is the same in all."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql import values as forms
from tailrace.actors.sinks.sql.payload import ABSENT, Row
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name, SchemaDiff
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.sql.values import UnstorableValueError, Values
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table

PATIENCE = 5
"""Seconds to wait for a connection or a lock, before the replica counts as unavailable."""

_KEYS_A_QUERY = 200


class DuplicateError(TailraceError):
    """A unique index refused a row."""


class Step(NamedTuple):
    """One statement of DDL. Where DDL is not transactional, it can be run twice, or shows that it has run."""

    sql: str
    makes: Name | None = None
    """A table that exists once it has run…"""
    comment: str | None = None
    """…and then has this comment."""


def shortened(name: str, most: int) -> str:
    """Within a number of bytes, and still unlike other names."""
    if len(whole := name.encode()) <= most:
        return name
    return f"{whole[: most - 9].decode(errors='ignore')}_{hashlib.sha256(whole).hexdigest()[:8]}"


class SqlDialect:
    """One connection, for one thread. Rows and keys that come in are as `Payload` gives them, in a copy's columns."""

    transactional_ddl = True
    loads = False
    """Whether it has `loadable` and `load`."""
    hint = "Fix that, and run the same command: it resumes with nothing lost or repeated."
    home: str
    """The database or schema of Tailrace's own two tables."""

    def __init__(self, address: SqlUrl) -> None:
        self.address = address
        self.settings = address.settings

    def connect(self, *, write: bool) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Rolls back what is not committed."""
        raise NotImplementedError

    def check(self, config: PipelineConfig) -> None:
        """Raise if this plan cannot write here. Writes nothing."""
        self.connect(write=False)
        self.close()

    def exists(self) -> bool:
        """False for a database that the first connection for writing would create."""
        return True

    def check_loop(self, config: PipelineConfig) -> None:
        """Raise if what is written here would come back in the stream."""

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        raise NotImplementedError

    def stream(self, sql: str) -> Iterator[list[Row]]:
        raise NotImplementedError

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        """What stands for a value in a statement; `args` gets whatever must go with it."""
        raise NotImplementedError

    def begin(self) -> None:
        self.query("BEGIN")

    def lock_structure(self, held: bool) -> None:
        """Where DDL is not transactional: keep others from starting until ours has ended, even if we are killed."""

    # Names

    def name_for(self, db: str, table: str) -> Name:
        """For a new table. `Books.tables` has the names of those that exist."""
        raise NotImplementedError

    def same(self, one: Name, other: Name) -> bool:
        return one == other

    def comment_of(self, name: Name) -> str | None:
        """None if there is no such table."""
        raise NotImplementedError

    def columns_of(self, name: Name) -> list[str]:
        """Empty if there is no such table."""
        args: list[Any] = []
        where = f"table_schema = {self.bind(args, name[0])} AND table_name = {self.bind(args, name[1])}"
        return [
            each for (each,) in self.query(f"SELECT column_name FROM information_schema.columns WHERE {where}", args)
        ]

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def table(self, name: Name) -> str:
        return ".".join(map(self.quote, filter(None, name)))

    def column(self, name: str) -> str:
        return self.quote(name)

    def listed(self, columns: Sequence[Column]) -> str:
        return ", ".join(self.column(column.name) for column in columns)

    # Structure

    def type_of(self, column: Column, table: Table) -> str:
        raise NotImplementedError

    def make_home(self, home: str) -> list[Step]:
        return []

    def create(self, name: Name, shape: Table) -> list[Step]:
        parts = [f"{self.column(column.name)} {self.type_of(column, shape)}" for column in shape.columns]
        if shape.key:
            parts.append(self.key_of(shape))
        return [*self.make_home(name[0]), Step(f"CREATE TABLE {self.table(name)} ({', '.join(parts)})")]

    def key_of(self, shape: Table) -> str:
        return f"PRIMARY KEY ({', '.join(map(self.column, shape.key))})"

    def alter(self, copy: DestinationTable, change: SchemaDiff, empty: bool) -> list[Step]:
        """Nothing if the table already fits. Unless it is `empty`, each type can be cast to the new one."""
        raise NotImplementedError

    def spells_as_events(self, column: Column) -> bool:
        """Whether its values, cast to text here, are the texts that `as-text` gives them."""
        return forms.kind_of(column) in ("integer", "decimal", "date", "text") and column.type not in ("bit", "year")

    def rename(self, old: Name, new: Name) -> list[Step]:
        raise NotImplementedError

    def truncate(self, name: Name) -> list[Step]:
        return [Step(f"TRUNCATE TABLE {self.table(name)}")]

    def drop(self, name: Name) -> list[Step]:
        return [Step(f"DROP TABLE IF EXISTS {self.table(name)}")]

    def is_empty(self, copy: DestinationTable, column: Column | None = None) -> bool:
        where = f" WHERE {self.column(column.name)} IS NOT NULL" if column else ""
        return not self.query(f"SELECT 1 FROM {self.table(copy.name)}{where} LIMIT 1")

    # Values

    def fitted(self, column: Column, values: Values) -> Values:
        """What this database needs beyond `forms.checked`."""
        return values

    def formed(self, copy: DestinationTable, columns: Sequence[Column], rows: Sequence[Row]) -> list[Values]:
        """The values of each column, as they are held here."""
        formed = []
        for column, values in zip(columns, zip(*rows, strict=True), strict=True):
            try:
                formed.append(self.fitted(column, forms.checked(column, values)))
                if column.name in copy.shape.key and None in formed[-1]:
                    raise UnstorableValueError("NULL in a key")
            except UnstorableValueError as error:
                raise self.unfit(copy, column.name, error) from None
        return formed

    def unfit(self, copy: DestinationTable, column: str, error: UnstorableValueError) -> TailraceError:
        name = f"{copy.source}.{column}"
        as_text = f"as-text={quote(name)} to make it a column of text" if error.text_helps else ""
        return TailraceError(
            f"{self.address} cannot hold {error.what}, in the column {name}.\n"
            f"Add to the replica's URL {'; or '.join(filter(None, (error.setting, as_text)))}. Then run again."
        )

    def unavailable(self, why: str) -> UnavailableError:
        return UnavailableError(f"{self.address} is unavailable: {' '.join(why.split()).rstrip('.')}.")

    def refused(self, why: str) -> TailraceError:
        return TailraceError(f"{self.address} refused: {' '.join(why.split()).rstrip('.')}.\n{self.hint}")

    def duplicate(self) -> DuplicateError:
        return DuplicateError(
            f"{self.address} refused a row as a duplicate.\n"
            "Drop any unique index that was added to the replica, and check that a key set by a handler is unique."
        )

    # Writing

    def insert(self, copy: DestinationTable, rows: Sequence[Row]) -> None:
        raise NotImplementedError

    def insert_new(self, copy: DestinationTable, rows: Sequence[Row]) -> bool:
        """False if some key may be there already. Some of the rows may then have been inserted."""
        try:
            self.insert(copy, rows)
        except DuplicateError:
            return False
        return True

    def loadable(self, copy: DestinationTable, images: bytes) -> bytes | None:
        """Packed rows as `load` takes them, if `formed` would neither change nor refuse any value."""
        raise NotImplementedError

    def load(self, copy: DestinationTable, parts: Sequence[bytes]) -> bool:
        """False, with nothing inserted, if some key is there already or comes twice."""
        raise NotImplementedError

    def delete(self, copy: DestinationTable, keys: Sequence[Row]) -> None:
        raise NotImplementedError

    def delete_equal(self, copy: DestinationTable, row: Row, count: int) -> None:
        args: list[Any] = []
        where = self._matching(args, copy, copy.shape.columns, row)
        self.query(self.delete_some(copy, where, count), args)

    def delete_some(self, copy: DestinationTable, where: str, count: int) -> str:
        raise NotImplementedError

    def patch(self, copy: DestinationTable, key: Row, after: Row) -> None:
        """Set the columns that are not absent."""
        columns, row = zip(
            *(pair for pair in zip(copy.shape.columns, after, strict=True) if pair[1] is not ABSENT), strict=True
        )
        args: list[Any] = []
        values = zip(columns, self.formed(copy, columns, [row]), strict=True)
        changes = ", ".join(f"{self.column(each.name)} = {self.bind(args, value, each)}" for each, (value,) in values)
        where = self._matching(args, copy, copy.key_columns, key)
        self.query(f"UPDATE {self.table(copy.name)} SET {changes} WHERE {where}", args)

    def equals(self, copy: DestinationTable, column: Column, bound: str) -> str:
        return f"{self.column(column.name)} = {bound}"

    def _matching(self, args: list[Any], copy: DestinationTable, columns: Sequence[Column], row: Row) -> str:
        tests = [
            f"{self.column(each.name)} IS NULL"
            if value is None
            else self.equals(copy, each, self.bind(args, value, each))
            for each, (value,) in zip(columns, self.formed(copy, columns, [row]), strict=True)
        ]
        # In groups, since SQLite limits an expression's depth.
        return " AND ".join(f"({' AND '.join(tests[at : at + 100])})" for at in range(0, len(tests), 100))

    # Reading

    def selected(self, column: Column) -> str:
        return self.column(column.name)

    def restored(self, column: Column, values: Values) -> Values:
        """From what `selected` gives, to what `formed` does."""
        return values

    def expected(self, copy: DestinationTable, rows: Sequence[Row]) -> list[Row]:
        """The source's rows as `rows` and `rows_by_key` give them if the replica is right. They can be hashed."""
        return _comparable(copy, self.formed(copy, copy.shape.columns, rows)) if rows else []

    def rows(self, copy: DestinationTable) -> Iterator[list[Row]]:
        """Every row as of one moment, some at a time and in no order. The connection is busy until the last."""
        for rows in self.stream(self._select(copy)):
            yield self._read(copy, rows)

    def rows_by_key(self, copy: DestinationTable, keys: Sequence[Row]) -> list[Row]:
        """Those that exist, in no order. Keys are the source's, or taken from rows that were read here."""
        found, columns = [], copy.key_columns
        for at in range(0, len(keys), _KEYS_A_QUERY):
            args: list[Any] = []
            where = " OR ".join(self._matching(args, copy, columns, key) for key in keys[at : at + _KEYS_A_QUERY])
            found += self._read(copy, self.query(f"{self._select(copy)} WHERE {where}", args))
        return found

    def _select(self, copy: DestinationTable) -> str:
        return f"SELECT {', '.join(map(self.selected, copy.shape.columns))} FROM {self.table(copy.name)}"

    def _read(self, copy: DestinationTable, rows: Sequence[Row]) -> list[Row]:
        return _comparable(copy, list(map(self.restored, copy.shape.columns, zip(*rows, strict=True)))) if rows else []


def _comparable(copy: DestinationTable, columns: Sequence[Values]) -> list[Row]:
    pairs = zip(copy.shape.columns, columns, strict=True)
    plain = (forms.each(forms.document, values) if column.type == "json" else values for column, values in pairs)
    return list(zip(*plain, strict=True))
