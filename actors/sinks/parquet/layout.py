"""Where a table's files go, and which columns they have."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from tailrace.actors.sinks.arrow.conversion import arrow_type
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.column_options import option_of

EVENT_FIELDS = pa.schema(
    {
        "_op": pa.string(),
        "_seq": pa.int64(),
        "_id": pa.string(),
        "_ts": pa.timestamp("us", "UTC"),
        "_tx": pa.string(),
        "_file": pa.string(),
        "_pos": pa.int64(),
        "_stream": pa.string(),
        "_absent": pa.list_(pa.string()),
        "_before_absent": pa.list_(pa.string()),
        "_sql": pa.string(),
        "_effects": pa.list_(pa.string()),
    }
)
"""The columns that every file has, after the source's."""
BEFORE = "_before"
_RESERVED = re.compile(f"({'|'.join((*EVENT_FIELDS.names, BEFORE))})_*", re.I)
_FORMAT = 1
_MAX_NAME_BYTES = 200


class FileLayout(NamedTuple):
    """The events of one table that can share a file have equal layouts."""

    db: str | None
    table: str | None
    columns: tuple[Column, ...] = ()
    """It is empty for DDL whose table is gone or unknown."""
    key: tuple[str, ...] = ()

    @classmethod
    def of(cls, db: str | None, table: str | None, columns: Sequence[Column], key: tuple[str, ...]) -> Self:
        """Return the layout for a table's definition, with only what decides how its values are stored."""
        return cls(db, table, tuple(map(_stored_form, columns)), key)

    @property
    def folder(self) -> str:
        """The folder of its files, below the destination's root."""
        return f"{escaped(self.db or '')}/{'_database' if self.table is None else escaped(self.table)}"

    def schema(self) -> pa.Schema:
        """Return the schema of its files."""
        fields = [pa.field(stored_name(column.name), arrow_type(column)) for column in self.columns]
        before = [pa.field(BEFORE, pa.struct(fields))] if fields else []
        about = {"format": _FORMAT, "db": self.db, "table": self.table, "key": list(map(stored_name, self.key))}
        return pa.schema([*fields, *EVENT_FIELDS, *before], {"tailrace": json.dumps(about)})


def _stored_form(column: Column) -> Column:
    length = column.length if column.type == "decimal" else None
    type = "text" if column.type in ("char", "varchar", "tinytext", "mediumtext", "longtext") else column.type
    return Column(
        column.name, type, unsigned=column.unsigned, length=length, scale=column.scale, declared=option_of(column)
    )


def stored_name(column: str) -> str:
    """Return a source column's name in the files. One that looks like a column of Tailrace's gets one more `_`."""
    return f"{column}_" if _RESERVED.fullmatch(column) else column


def escaped(name: str) -> str:
    """Return a folder's name that no other name has. Readers skip a folder that starts with `_` or a dot."""
    text = re.sub(r"^_|[^\w-]", lambda found: f"%{_utf8(found[0]).hex('%').upper()}", name) or "%"
    if len(encoded := text.encode()) > _MAX_NAME_BYTES:
        return f"{encoded[:160].decode(errors='ignore')}~{hashlib.sha256(encoded).hexdigest()[:32]}"
    return text


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
