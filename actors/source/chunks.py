"""This module reads a table's rows in chunks by key. Each read is one statement, so its read view is short."""

import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from pymysql.constants import COMMAND

from tailrace.actors.source import driver, session
from tailrace.actors.source.connection import Closeable, MysqlConnection, connection_lost
from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog.rows._rows import ResultRows
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot import columns, ranges
from tailrace.protocol.snapshot.records import Chunk, Key, last_key, layout_of, row_keys, without_keys
from tailrace.protocol.table_filter import quote

_READ_SIZE = 1 << 18
_EOF = b"\xfe"
_KEYS_PER_QUERY = 500
_MAX_DRAINED_BYTES = 1 << 22
"""This much of an unwanted result is read and dropped. Beyond that, a new connection is cheaper."""

# No such database, column, table (two codes) or index; ER_TABLE_DEF_CHANGED; ER_NEED_REPREPARE.
_TABLE_CHANGED = frozenset({1049, 1054, 1146, 1932, 1176, 1412, 1615})
_DENIED = frozenset({1044, 1142, 1143})
# The server's messages for these errors quote a row's value.
_QUOTES_A_VALUE = frozenset({1064, 1292, 1300, 1366, 1367, 1411, 1525, 1977, 3854})


class TableChangedError(TailraceError):
    """The table on the server does not match the definition by which it was to be read."""

    code = "snapshot.table_changed"


class _ResultSet:
    """The rows of one SELECT, as the binary protocol sends them. Its connection is busy until `ended` is true."""

    def __init__(self, connection: MysqlConnection, sql: str) -> None:
        self._connection = connection
        connection.call(driver.send_command, COMMAND.COM_STMT_PREPARE, sql.encode())
        self._statement = connection.call(driver.read_packet)[1:5]
        self._read_columns()
        connection.call(driver.send_command, COMMAND.COM_STMT_EXECUTE, self._statement + struct.pack("<BI", 0, 1))
        connection.call(driver.read_packet)
        self.columns = self._read_columns()
        self._rows = ResultRows(connection.call(driver.next_sequence))

    @property
    def ended(self) -> bool:
        """Whether every row has been taken."""
        return self._rows.closing is not None and not self._rows.size

    def take(self, max_bytes: int) -> tuple[bytes, int]:
        """Return the next rows and their count. The count is 0 only if no row is left."""
        rows, connection = self._rows, self._connection
        while rows.closing is None and rows.size <= max_bytes:
            rows.feed(connection.call(driver.receive, _READ_SIZE))
            if rows.closing is None:
                continue
            if not rows.closing:
                raise connection_lost(connection.host, "it sent a malformed result packet")
            if not rows.closing.startswith(_EOF):
                connection.call(driver.raise_error, rows.closing)
            connection.call(driver.send_command, COMMAND.COM_STMT_CLOSE, self._statement)
        return rows.take(max_bytes)

    def _read_columns(self) -> list[columns.ResultColumn]:
        found = []
        while not (packet := self._connection.call(driver.read_packet)).startswith(_EOF):
            found.append(columns.ResultColumn.parse(packet))
        return found


class _Index(NamedTuple):
    """The index that serves a table's key. It `sorts` unless it cannot order whole values, as with a prefix."""

    name: str
    parts: list[ranges.KeyPart]
    sorts: bool

    def where(self, condition: str) -> str:
        """Return the clauses that select the rows which meet a condition, through this index."""
        return f"FORCE INDEX ({quote(self.name)}) WHERE {condition}"

    def range(self, after: Key | None, through: Key | None) -> str:
        """Return the clauses that select the rows with after < key <= through."""
        sql = self.where(ranges.between(self.parts, after, through))
        return f"{sql} ORDER BY {ranges.order(self.parts, after)}" if self.sorts else sql


class ChunkReader(Closeable):
    """Reads chunks of rows over one connection. Only one thread may use it at a time.

    Keys are in the order of the table's index. So a range means something else after DDL that changes the key's
    collation or direction, neither of which shows in a `Table`.
    """

    def __init__(self, source: SourceUrl) -> None:
        self._source = source
        self._server: SourceServer | None = None
        self._collations = self.server.collations

    @property
    def server(self) -> SourceServer:
        """The connected server. After a failure or an unread result, it has a new connection to the same host."""
        if self._server is None:
            self._server = SourceServer.connect(self._source, session.ROWS)
            self._source = self._server.source
        return self._server

    def query(self, sql: str, args: Any = None) -> list[tuple[Any, ...]]:
        """Run a statement on the current connection, and return its rows."""
        return self.server.query(sql, args)

    def bound(self, table: Table, after: Key | None, rows: int) -> Key | None:
        """Return the key that lies `rows` rows past `after`, or None at the end of the table."""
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

    def read(self, table: Table, after: Key | None, through: Key | None, max_bytes: int) -> Chunk:
        """Read the rows with after < key <= through, or the first `max_bytes` of them. None means no limit."""
        with self._reading(table):
            index = self._index(table)
            chunk = self._read(table, index, after, through, max_bytes)
            narrowed = False
            while not chunk.whole and not index.sorts:
                # The rows that arrived may not have the lowest keys, so only a completely read range is usable.
                middle = row_keys(chunk)[(chunk.count - 1) // 2]
                chunk = self._read(table, index, after, middle, sys.maxsize if middle == through else max_bytes)
                through, narrowed = middle, True
            self._check_names(table)
            return chunk._replace(last=through, whole=False) if narrowed else chunk

    def read_keys(self, table: Table, keys: Iterable[Key]) -> Chunk:
        """Read the rows that have exactly these keys. Each row is as it was at some moment during the call."""
        layout, remaining = layout_of(table), iter(dict.fromkeys(keys))
        bodies, count = [], 0
        with self._reading(table):
            index = self._index(table)
            while wanted := set(islice(remaining, _KEYS_PER_QUERY)):
                result = self._select(table, index.where(ranges.among(index.parts, wanted)))
                found = Chunk(*result.take(sys.maxsize), None, True, layout)
                found = without_keys(found, set(row_keys(found)) - wanted)  # A collation matches other spellings too.
                bodies.append(found.body)
                count += found.count
            self._check_names(table)
        body = b"".join(bodies)
        return Chunk(body, count, last_key(layout, body), True, layout)

    def scan(self, table: Table, max_bytes: int) -> Iterator[Chunk]:
        """Read every row in one statement. Stopping early closes the connection, with any lock or transaction."""
        layout = layout_of(table)
        with self._reading(table):
            self._check_names(table)
            result = self._select(table, "")
            while not result.ended:
                body, count = result.take(max_bytes)
                if count:
                    yield Chunk(body, count, last_key(layout, body), result.ended, layout)

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def _drop(self) -> None:
        if self._server:
            self._server.connection.call(driver.drop)
            self._server = None

    @contextmanager
    def _reading(self, table: Table) -> Iterator[None]:
        try:
            yield
        except ServerError as error:
            self._drop()
            raise _read_error(table, error) from None
        except BaseException:
            self._drop()
            raise

    def _read(self, table: Table, index: _Index, after: Key | None, through: Key | None, max_bytes: int) -> Chunk:
        result = self._select(table, index.range(after, through))
        body, count = result.take(max_bytes)
        layout, whole = layout_of(table), result.ended
        if not whole:
            result.take(_MAX_DRAINED_BYTES)
            if not result.ended:
                self._drop()
        return Chunk(body, count, last_key(layout, body), whole, layout)

    def _select(self, table: Table, rest: str) -> _ResultSet:
        selected = ", ".join(map(columns.select_expression, table.columns))
        result = _ResultSet(self.server.connection, f"SELECT {selected} FROM {_quoted_name(table)} {rest}")
        for column, sent in zip(table.columns, result.columns, strict=True):
            if not sent.fits(column, self._collations):
                raise _table_changed(table, f"its column {column.name!r} has another type")
        return result

    def _index(self, table: Table) -> _Index:
        indexes: dict[str, list[tuple[Any, ...]]] = {}
        by_name = {column.name: column for column in table.columns}
        rows = self.query(f"SHOW INDEX FROM {_quoted_name(table)}")
        for _, non_unique, name, _, column, direction, _, prefix, *_ in rows:
            # MariaDB may show the hidden end of a row's period, which is the same in every current row.
            if not int(non_unique) and (column in by_name or column != "row_end"):
                indexes.setdefault(name, []).append((column, direction == "D", prefix))
        for name, shown in indexes.items():
            if tuple(column for column, _, _ in shown) == table.key:
                has_text = any(by_name[column].charset for column in table.key)
                described = self.query(f"SHOW FULL COLUMNS FROM {_quoted_name(table)}") if has_text else []
                collations = {column: collation for column, _, collation, *_ in described}
                parts = []
                for column, descending, prefix in shown:
                    in_order = ranges.is_in_order(by_name[column], collations.get(column), is_prefix=bool(prefix))
                    parts.append(ranges.KeyPart(by_name[column], descending, in_order))
                whole = not any(prefix for _, _, prefix in shown)
                return _Index(name, parts, whole and all(part.is_indexed for part in parts))
        raise _table_changed(table, "it has another key")

    def _check_names(self, table: Table) -> None:
        # A grant on some columns hides the others from every description. Only SELECT * is then refused.
        self.query(f"SELECT * FROM {_quoted_name(table)} LIMIT 0")
        names = [row[0] for row in self.query(f"SHOW COLUMNS FROM {_quoted_name(table)}")]
        if names != [column.name for column in table.columns]:
            raise _table_changed(table, "it has other columns")


def _quoted_name(table: Table) -> str:
    return f"{quote(table.db)}.{quote(table.name)}"


def _table_changed(table: Table, how: str) -> TableChangedError:
    name = f"{table.db}.{table.name}"
    return TableChangedError(f"the table {name!r} on the server does not match its known definition: {how}.")


def _read_error(table: Table, error: ServerError) -> TailraceError:
    name, errno = f"{table.db}.{table.name}", error.errno
    if errno in _TABLE_CHANGED:
        return _table_changed(table, f"the server answers with error {errno}")
    cause = f"the server refused a key (error {errno})." if errno in _QUOTES_A_VALUE else error.message
    code, hint = "snapshot.read_failed", error.hint
    if errno in _DENIED:
        code, hint = "source.missing_privileges", f"Run GRANT SELECT ON {_quoted_name(table)} for this account."
    error = ServerError(f"cannot read the rows of {name!r}: {cause}", errno, code=code, hint=hint)
    return error.with_context(hint="To continue without this table, leave it out with --tables.")
