"""The names of Tailrace's tables and columns in ClickHouse, and their spelling in SQL."""

import hashlib
import re
import secrets
from collections.abc import Iterable

from tailrace.protocol.tables.schema_diff import TableName

VERSION, DELETED = "_version", "_deleted"
"""The two columns of a data table by which ReplacingMergeTree picks the current row."""
RECORD = "_tailrace_record"
DATA_PREFIX, PENDING_PREFIX = "_tailrace_data_", "_tailrace_pending_"

_RESERVED_COLUMN = re.compile(r"_(part|block_)\w*|_(version|deleted|row_exists|sample_factor|table|database)_*", re.A)
_LONGEST_DATABASE, _LONGEST_PAIR = 100, 210
"""ClickHouse puts a database's and a table's name into one file name, with three bytes for each unusual byte."""


def quoted(*parts: str) -> str:
    """Return a name, or a database's and a table's, as SQL."""
    return ".".join("`" + re.sub(r"[`\\]", r"\\\g<0>", part) + "`" for part in parts)


def literal(text: str) -> str:
    """Return a text as SQL."""
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


def stored_name(column: str) -> str:
    """Return a column's name in the data table. It gains a `_` if ClickHouse or Tailrace has a use for that name."""
    return column + "_" if _RESERVED_COLUMN.fullmatch(column) else column


def stored_list(columns: Iterable[str]) -> str:
    """Return these columns of a data table as SQL."""
    return ", ".join(quoted(stored_name(column)) for column in columns)


def fitting(database: str, table: str) -> TableName:
    """Return the names, shortened if ClickHouse could not create them."""
    database = _shortened(database, _LONGEST_DATABASE)
    return database, _shortened(table, _LONGEST_PAIR - _file_length(database))


def new_id(version: int) -> str:
    """Return an id that no other intent has. It names the tables that the intent creates."""
    return f"{version:x}x{secrets.token_hex(4)}"


def version_in(id: str) -> int:
    """Return the version of the commit that made an id."""
    return int(id.partition("x")[0], 16)


def data_name(view: TableName, id: str) -> TableName:
    """Return the name of the data table that an intent gives a view."""
    database, table = view
    room = _LONGEST_PAIR - _file_length(f"{database}{DATA_PREFIX}__{id}")
    return database, f"{DATA_PREFIX}{_shortened(table, room)}__{id}"


def pending_prefix(stream_name: str) -> str:
    """Return the start of the names of a stream's pending tables, which hold what waits for a commit."""
    return f"{PENDING_PREFIX}{_checksum(stream_name)}_"


def _shortened(name: str, room: int) -> str:
    if _file_length(name) <= room:
        return name
    suffix = f"_{_checksum(name)}"
    while name and _file_length(name + suffix) > room:
        name = name[:-1]
    return name + suffix


def _file_length(name: str) -> int:
    return len(re.sub(rb"\W", b"%XX", name.encode()))


def _checksum(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]
