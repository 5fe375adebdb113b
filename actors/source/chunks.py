"""A table's rows, a range of keys at a time. Each read is one statement, and so one short read view."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, Self

from tailrace.actors.source import driver, session
from tailrace.actors.source.connection import MysqlConnection
from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.results import ResultSet
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot import columns, ranges
from tailrace.protocol.snapshot.records import Chunk, Key, last_key, layout_of, row_keys, without
from tailrace.protocol.table_filter import quote

__all__ = ["Chunk", "Chunks", "Key", "TableChangedError"]

_KEYS_A_QUERY = 500
_MOST_DRAINED = 1 << 22
"""Bytes of a cut result that are read and dropped. Past that, a new connection is cheaper."""

# No such database, column, table (two codes) or index; ER_TABLE_DEF_CHANGED; ER_NEED_REPREPARE.
_CHANGED = frozenset({1049, 1054, 1146, 1932, 1176, 1412, 1615})
_DENIED = frozenset({1044, 1142, 1143})
# The server's words for these quote a value.
_QUOTING = frozenset({1064, 1292, 1300, 1366, 1367, 1411, 1525, 1977, 3854})


class TableChangedError(TailraceError):
    """The server's table does not fit the definition that it was to be read by."""


class _Index(NamedTuple):
    name: str
    parts: list[ranges.KeyPart]
    sorts: bool
    """False for one that cannot give rows in the order of their whole values, as with a prefix."""

    def where(self, condition: str) -> str:
        return f"FORCE INDEX ({quote(self.name)}) WHERE {condition}"

    def range(self, after: Key | None, through: Key | None) -> str:
        sql = self.where(ranges.between(self.parts, after, through))
        return f"{sql} ORDER BY {ranges.order(self.parts, after)}" if self.sorts else sql


class Chunks:
    """One connection, for one thread at a time.

    Keys are in the order of the table's index, so a range means something else after DDL that changes the key's
    collation or direction, neither of which shows in a `Table`.
    """

    def __init__(self, source: SourceUrl) -> None:
        self._source = source
        self._open: tuple[MysqlConnection, SourceServer] | None = None
        self._collations = self.server.collations

    @property
    def server(self) -> SourceServer:
        """After a failure, or a result that was left unread, this is a new connection to the same host."""
        return self._connect()[1]

    def query(self, sql: str, args: Any = None) -> list[tuple[Any, ...]]:
        return self.server.query(sql, args)

    def bound(self, table: Table, after: Key | None, rows: int) -> Key | None:
        """The key `rows` rows past `after`; None at the table's end."""
        with self._reading(table):
            index = self._index(table)
            needed = [part.column for part in index.parts]
            if any(column.labels for column in needed):
                # For a list of labels, MySQL would rather scan an index from its start if that has every column.
                others = [column for column in table.columns if column not in needed and column.generated != "virtual"]
                needed += sorted(others, key=lambda column: column.type.endswith(("blob", "text", "json")))[:1]
            narrow = table._replace(columns=tuple(needed))
            result = self._select(narrow, f"{index.range(after, None)} LIMIT {rows - 1:d}, 1")
            return last_key(layout_of(narrow), result.take(sys.maxsize)[0])

    def read(self, table: Table, after: Key | None, through: Key | None, most_bytes: int) -> Chunk:
        """The rows with after < key <= through, where None is no limit; or the first `most_bytes` of them."""
        with self._reading(table):
            index = self._index(table)
            chunk = self._read(table, index, after, through, most_bytes)
            narrowed = False
            while not chunk.whole and not index.sorts:
                # The rows that came need not be the least, so only a range that was read whole will do.
                middle = row_keys(chunk)[(chunk.count - 1) // 2]
                chunk = self._read(table, index, after, middle, sys.maxsize if middle == through else most_bytes)
                through, narrowed = middle, True
            self._check_names(table)
            return chunk._replace(last=through, whole=False) if narrowed else chunk

    def read_keys(self, table: Table, keys: Iterable[Key]) -> Chunk:
        """The rows that have these keys, byte for byte. Each is as it was at some moment during the call."""
        layout, remaining = layout_of(table), iter(dict.fromkeys(keys))
        bodies, count = [], 0
        with self._reading(table):
            index = self._index(table)
            while some := set(islice(remaining, _KEYS_A_QUERY)):
                result = self._select(table, index.where(ranges.among(index.parts, some)))
                found = Chunk(*result.take(sys.maxsize), None, True, layout)
                found = without(found, set(row_keys(found)) - some)  # A collation matches other spellings too.
                bodies.append(found.body)
                count += found.count
            self._check_names(table)
        body = b"".join(bodies)
        return Chunk(body, count, last_key(layout, body), True, layout)

    def scan(self, table: Table, most_bytes: int) -> Iterator[Chunk]:
        """Every row, in one statement. Leaving it early ends the connection, with any lock or transaction."""
        layout = layout_of(table)
        with self._reading(table):
            self._check_names(table)
            result = self._select(table, "")
            while not result.ended:
                body, count = result.take(most_bytes)
                if count:
                    yield Chunk(body, count, last_key(layout, body), result.ended, layout)

    def close(self) -> None:
        if self._open:
            self._open[0].close()
            self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> tuple[MysqlConnection, SourceServer]:
        if self._open is None:
            link = MysqlConnection.open(self._source, session.ROWS)
            try:
                server = SourceServer(self._source, link)
            except BaseException:
                link.close()
                raise
            self._open, self._source = (link, server), server.source
        return self._open

    def _drop(self) -> None:
        if self._open:
            self._open[0].talk(driver.drop)
            self._open = None

    @contextmanager
    def _reading(self, table: Table) -> Iterator[None]:
        name = f"{table.db}.{table.name}"
        try:
            yield
        except ServerError as error:
            self._drop()
            if error.errno in _CHANGED:
                raise _changed(table, f"the server answers with error {error.errno}") from None
            words = f"the server refused a key (error {error.errno})." if error.errno in _QUOTING else str(error)
            grant = f"Run GRANT SELECT ON {_named(table)} for this account, or leave"
            hint = f"{grant if error.errno in _DENIED else 'To go on without it, leave'} the table out with --tables."
            raise ServerError(f"cannot read the rows of {name!r}: {words}\n{hint}", error.errno) from None
        except BaseException:
            self._drop()
            raise

    def _read(self, table: Table, index: _Index, after: Key | None, through: Key | None, most_bytes: int) -> Chunk:
        result = self._select(table, index.range(after, through))
        body, count = result.take(most_bytes)
        layout, whole = layout_of(table), result.ended
        if not whole:
            result.take(_MOST_DRAINED)
            if not result.ended:
                self._drop()
        return Chunk(body, count, last_key(layout, body), whole, layout)

    def _select(self, table: Table, rest: str) -> ResultSet:
        selected = ", ".join(map(columns.selected, table.columns))
        result = ResultSet(self._connect()[0], f"SELECT {selected} FROM {_named(table)} {rest}")
        for column, sent in zip(table.columns, result.columns, strict=True):
            if not sent.fits(column, self._collations):
                raise _changed(table, f"its column {column.name!r} has another type")
        return result

    def _index(self, table: Table) -> _Index:
        indexes: dict[str, list[tuple[Any, ...]]] = {}
        by_name = {column.name: column for column in table.columns}
        for _, repeats, name, _, column, direction, _, prefix, *_ in self.query(f"SHOW INDEX FROM {_named(table)}"):
            # MariaDB may show the hidden end of a row's period, which is the same in every current row.
            if not int(repeats) and (column in by_name or column != "row_end"):
                indexes.setdefault(name, []).append((column, direction == "D", prefix))
        for name, shown in indexes.items():
            if tuple(column for column, _, _ in shown) == table.key:
                has_text = any(by_name[column].charset for column in table.key)
                described = self.query(f"SHOW FULL COLUMNS FROM {_named(table)}") if has_text else []
                collations = {column: collation for column, _, collation, *_ in described}
                parts = []
                for column, descending, prefix in shown:
                    in_order = ranges.is_in_order(by_name[column], collations.get(column), is_prefix=bool(prefix))
                    parts.append(ranges.KeyPart(by_name[column], descending, in_order))
                whole = not any(prefix for _, _, prefix in shown)
                return _Index(name, parts, whole and all(part.is_indexed for part in parts))
        raise _changed(table, "it has another key")

    def _check_names(self, table: Table) -> None:
        # A grant on some columns hides the others from every description. Only this is then refused.
        self.query(f"SELECT * FROM {_named(table)} LIMIT 0")
        names = [row[0] for row in self.query(f"SHOW COLUMNS FROM {_named(table)}")]
        if names != [column.name for column in table.columns]:
            raise _changed(table, "it has other columns")


def _named(table: Table) -> str:
    return f"{quote(table.db)}.{quote(table.name)}"


def _changed(table: Table, how: str) -> TableChangedError:
    name = f"{table.db}.{table.name}"
    return TableChangedError(f"the table {name!r} on the server does not fit its known definition: {how}.")
