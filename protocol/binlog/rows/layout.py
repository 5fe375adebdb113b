"""This module merges a table map with the catalog's definition, and checks each against the other."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import msgpack

from tailrace.protocol import charsets
from tailrace.protocol.binlog.events import field_types
from tailrace.protocol.binlog.events.field_types import FieldType as T
from tailrace.protocol.binlog.events.table_map import MappedColumn, TableMap
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.schema.definition import Index
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import GEOMETRIES


class IncompleteMetadataError(TailraceError):
    """The table map alone does not describe the table. The message is a clause, which the caller completes."""

    code = "schema.incomplete_metadata"


class DefinitionMismatchError(TailraceError):
    """The table map contradicts the known definition. The message is a clause, which the caller completes."""

    code = "schema.mismatch"


_PLAIN_TYPES = {
    T.TINY: "tinyint",
    T.SHORT: "smallint",
    T.INT24: "mediumint",
    T.LONG: "int",
    T.LONGLONG: "bigint",
    **{kind: kind.name.lower() for kind in (T.YEAR, T.BIT, T.FLOAT, T.DOUBLE, T.DATE, T.ENUM, T.SET, T.JSON, T.VECTOR)},
    **{kind: kind.name.lower().removesuffix("2") for kind in (*field_types.OLD_TEMPORALS, *field_types.NEW_TEMPORALS)},
    T.NEWDECIMAL: "decimal",
}
_BLOB_SIZES = {1: "tiny", 2: "", 3: "medium", 4: "long"}
_LOGGED_AS_BINARY = {16: ("uuid", "inet6"), 4: ("inet4",)}
_STRINGS = (*field_types.SHORT_STRINGS, T.BLOB, T.BLOB_COMPRESSED)
_WITH_CHARSET = (*_STRINGS, T.ENUM, T.SET)
_MAX_INDEX_BYTES = 1000  # This is MyISAM's limit, the lowest of any engine.


class Layout(NamedTuple):
    """Everything that is needed to decode a table's rows.

    `fields` has the type, size and scale of each column in the binlog: the table's own, then the hidden ones. It is
    empty for a snapshot's rows, whose format follows from the table (see result_forms.py). The binlog of a
    system-versioned table also has history rows, and `row_end` is the index of the field that tells them apart.
    """

    table: Table
    fields: tuple[tuple[T, int, int], ...]
    row_end: int | None = None

    @classmethod
    def of(
        cls, table_map: TableMap, known: Table | None, collations: Mapping[int, str], indexes: Sequence[Index] = ()
    ) -> Self:
        """Build a layout. `indexes` are those of the `known` table, and tell which hidden columns it can have."""
        fields = table_map.fields
        table_map.value_sizes()  # This raises for impossible sizes.
        if known is None:
            columns = tuple(_from_table_map(field, table_map.mariadb, collations) for field in fields)
            if table_map.mariadb and _may_be_versioned(table_map):
                raise IncompleteMetadataError("the binlog does not say whether it is system-versioned")
        else:
            _check_count(table_map, known, indexes)
            pairs = zip(fields, known.columns, strict=False)
            columns = tuple(_merged(field, column, table_map.mariadb, collations) for field, column in pairs)
        physical = [(field.type, field.size, field.scale) for field in fields]
        for index, column in enumerate(columns):
            if fields[index].type in field_types.OLD_TEMPORALS:
                physical[index] = (fields[index].type, 0, column.scale or 0)
            elif column.type == "vector" and fields[index].type is T.VARCHAR:
                # MariaDB's VECTOR holds the same bytes as MySQL's, after a length of one or two bytes.
                physical[index] = (T.VECTOR, 1 if fields[index].size < 256 else 2, 0)
        # A table map that names the columns also gives the key, and is right even after DDL that was not logged.
        key = known.key if known and fields[0].name is None else [fields[index].name for index in table_map.key]
        row_end = next((index for index, column in enumerate(columns) if column.row_end), None)
        if columns[-1].row_end == "implicit":
            columns = columns[:-2]
        names = {column.name for column in columns}
        table = Table(table_map.db, table_map.name, columns, tuple(name for name in key if name in names))
        return cls(table, tuple(physical), row_end)

    def value_sizes(self) -> bytes:
        """Return the size of each column's values, in the form that `open_rows` in _walk.pxi takes."""
        return b"".join(field_types.value_size(*field) for field in self.fields)

    def pack(self) -> bytes:
        """Return the layout as msgpack."""
        return msgpack.packb((self.table.pack(), self.fields, self.row_end))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Reverse `pack`, or raise MalformedError."""
        try:
            table, fields, row_end = msgpack.unpackb(packed)
            return cls(Table.unpack(table), tuple((T(kind), size, scale) for kind, size, scale in fields), row_end)
        except (ValueError, TypeError) as error:
            raise MalformedError("a table's layout is damaged") from error


def _types(field: MappedColumn, mariadb: bool) -> Sequence[str]:
    """Return the column types that are logged as this field. For strings, the text type comes before the binary one."""
    if field.type is T.STRING:
        return ("char", "binary", *(_LOGGED_AS_BINARY.get(field.size, ()) if mariadb else ()))
    if field.type in field_types.SHORT_STRINGS:
        return ("varchar", "varbinary", *(("vector",) if field.dimensions else ()))
    if field.type in (T.BLOB, T.BLOB_COMPRESSED):
        return (_BLOB_SIZES[field.size] + "text", _BLOB_SIZES[field.size] + "blob")
    if field.type is T.GEOMETRY:
        return GEOMETRIES if field.geometry is None else GEOMETRIES[field.geometry : field.geometry + 1]
    return (_PLAIN_TYPES[field.type],) if field.type in _PLAIN_TYPES else ()


def _length(field: MappedColumn, charset: str | None) -> int | None:
    if field.type in field_types.SHORT_STRINGS:
        size = field.size - (field.type is T.VARCHAR_COMPRESSED)  # One byte says how it is compressed.
        return size // charsets.describe(charset or "binary").max_bytes
    return field.size if field.type in (T.BIT, T.NEWDECIMAL) else field.dimensions


def _scale(field: MappedColumn) -> int | None:
    scaled = (T.NEWDECIMAL, *field_types.NEW_TEMPORALS, *field_types.OLD_TEMPORALS)
    return field.scale if field.type in scaled else None


def _charset(field: MappedColumn, collations: Mapping[int, str]) -> str | None:
    """Return the field's character set: `binary` for bytes, or None if the table map does not say."""
    if field.collation is None or field.type not in _WITH_CHARSET:
        return None
    return charsets.charset_of(field.collation, collations)


def _from_table_map(field: MappedColumn, mariadb: bool, collations: Mapping[int, str]) -> Column:
    if field.name is None:
        raise IncompleteMetadataError("the binlog does not name its columns (binlog_row_metadata is not FULL)")
    types, charset = _types(field, mariadb), _charset(field, collations)
    missing = None
    if mariadb and field.type in field_types.OLD_TEMPORALS:
        missing = "how many digits of a second it has"
    elif mariadb and (_may_be_hash(field) or (_may_be_period(field) and field.name == "row_end")):
        missing = "whether it is one of the server's hidden columns"
    elif charset == "binary" and len(types) > 2:
        missing = "whether it is " + " or ".join(map(str.upper, types[1:]))
    elif field.type in field_types.INTEGERS and field.unsigned is None:
        missing = "whether it is signed"
    elif field.type in (T.ENUM, T.SET) and field.labels is None:
        missing = "what its labels are"
    elif field.type in _WITH_CHARSET and charset is None:
        missing = "what its character set is"
    elif not types:
        missing = "what its type is"
    if missing:
        raise IncompleteMetadataError(f"for column {field.name!r}, the binlog does not say {missing}")
    is_bytes = charset == "binary" and field.type in _STRINGS
    return Column(
        field.name,
        types[is_bytes],
        field.nullable,
        bool(field.unsigned) and field.type is not T.YEAR,
        _length(field, charset),
        _scale(field),
        None if is_bytes else charset,
        tuple(charsets.decode(label, charset or "binary") for label in field.labels or ()),
    )


def _merged(field: MappedColumn, column: Column, mariadb: bool, collations: Mapping[int, str]) -> Column:
    def agree(what: str, logged: object, known: object) -> None:
        if logged is not None and known is not None and logged != known:
            values = f"{logged!r} in the binlog and {known!r} in the known definition"
            raise DefinitionMismatchError(f"the {what} of column {column.name!r} is {values}")

    agree("name", field.name, column.name)
    types = _types(field, mariadb)
    if column.type not in types:
        agree("type", " or ".join(types[:2]) or field.type.name, column.type)
    if field.type in field_types.INTEGERS and field.unsigned is not None:
        agree("sign", *("unsigned" if each else "signed" for each in (field.unsigned, column.unsigned)))
    charset = _charset(field, collations)
    if field.type in _STRINGS:
        if column.type == types[0] and column.charset is None:
            if charset is None:
                raise DefinitionMismatchError(f"the character set of column {column.name!r} is not known")
            column = column._replace(charset=charset)
        agree("character set", charset, column.charset or "binary")
    agree("length", field.dimensions if column.type == "vector" else _length(field, column.charset), column.length)
    if not (mariadb and field.type in field_types.OLD_TEMPORALS):
        agree("scale", _scale(field), column.scale or 0)
    if field.labels is not None:
        labels = tuple(charsets.decode(label, charset or column.charset or "binary") for label in field.labels)
        agree("number of labels", len(labels), len(column.labels))
        for logged, known in zip(labels, column.labels, strict=True):
            if "?" not in known:  # The server's catalog shows `?` for what utf8mb3 lacks.
                agree("label", logged, known)
        column = column._replace(labels=labels)
    elif field.type in (T.ENUM, T.SET):
        agree("width", field.size, _label_bytes(field.type, len(column.labels)))
    return column._replace(nullable=field.nullable)


def _label_bytes(kind: T, count: int) -> int:
    if kind is T.ENUM:
        return 1 if count < 256 else 2
    return (count + 7) // 8 if count <= 32 else 8


def _may_be_period(field: MappedColumn) -> bool:
    return field.type is T.TIMESTAMP2 and field.scale == 6 and not field.nullable


def _may_be_versioned(table_map: TableMap) -> bool:
    """Such a table has two columns for its period, and the server adds the second of them to its key."""
    in_key = any(_may_be_period(table_map.fields[index]) for index in table_map.key)
    return in_key and sum(map(_may_be_period, table_map.fields)) >= 2


def _may_be_hash(field: MappedColumn) -> bool:
    named = field.name is None or re.fullmatch(r"DB_ROW_HASH_\d+", field.name)
    return field.type is T.LONGLONG and field.unsigned is not False and bool(named)


def _max_hashes(fields: Sequence[MappedColumn], indexes: Sequence[Index]) -> int:
    """Which keys count as long depends on the default engine and the page size, and the binlog gives neither."""
    may_be_long = any(field.type in field_types.BLOBS for field in fields) or (
        sum(field.size for field in fields if field.type in field_types.SHORT_STRINGS) > _MAX_INDEX_BYTES
    )
    return sum(index.hashed or (may_be_long and index.unique and index.name != "PRIMARY") for index in indexes)


def _check_count(table_map: TableMap, known: Table, indexes: Sequence[Index]) -> None:
    """Reject columns past the known ones, unless the server hides such columns.

    MariaDB logs a hash for each UNIQUE key that is long or USING HASH, after the table's own columns. MySQL leaves the
    columns of functional indexes out of the binlog.
    """
    own, extra = table_map.fields[: len(known.columns)], table_map.fields[len(known.columns) :]
    if table_map.mariadb:
        # A nameless BIGINT could be a column that unlogged DDL added, unless an index accounts for it.
        has_room = len(extra) <= _max_hashes(own, indexes)
        extra = tuple(each for each in extra if not (_may_be_hash(each) and (each.name or has_room)))
    if extra or len(own) < len(known.columns):
        counts = f"{len(table_map.fields)} columns and the known definition has {len(known.columns)}"
        raise DefinitionMismatchError(f"the binlog has {counts}")
