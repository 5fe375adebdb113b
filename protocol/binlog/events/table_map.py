"""This module parses a TABLE_MAP_EVENT, which is the binlog's own description of a table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from tailrace.protocol.binlog.events import field_types
from tailrace.protocol.binlog.events.field_types import FieldType as T
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.dialect import Dialect

_SIGNED = {*field_types.INTEGERS, T.YEAR, T.FLOAT, T.DOUBLE, T.NEWDECIMAL}
_COLLATED = {*field_types.SHORT_STRINGS, T.BLOB, T.BLOB_COMPRESSED, T.VECTOR}
_ARRAY_ELEMENT_METADATA: dict[int, int] = {T.VARCHAR: 3, T.NEWDECIMAL: 2, T.TIME2: 1, T.DATETIME2: 1, T.TIMESTAMP2: 1}


class _OptionalField(IntEnum):
    """MySQL's Optional_metadata_field_type."""

    SIGNEDNESS = 1
    DEFAULT_CHARSET = 2
    COLUMN_CHARSET = 3
    COLUMN_NAME = 4
    SET_STR_VALUE = 5
    ENUM_STR_VALUE = 6
    GEOMETRY_TYPE = 7
    SIMPLE_PRIMARY_KEY = 8
    PRIMARY_KEY_WITH_PREFIX = 9
    ENUM_AND_SET_DEFAULT_CHARSET = 10
    ENUM_AND_SET_COLUMN_CHARSET = 11
    VECTOR_DIMENSIONALITY = 13


@dataclass(slots=True)
class MappedColumn:
    """A column as a table map describes it. A field that the optional metadata omits is None."""

    type: T
    size: int = 0
    """A string's maximum bytes, the width of a blob's length or an ENUM or SET, BIT's bits, or DECIMAL's precision."""
    scale: int = 0
    """Digits after the point. In JSON, those of a whole double: MySQL 5.7 prints `1`, and later servers `1.0`."""
    nullable: bool = True
    name: str | None = None
    unsigned: bool | None = None
    collation: int | None = None
    labels: tuple[bytes, ...] | None = None
    geometry: int | None = None
    dimensions: int | None = None
    """The dimensions of a VECTOR, or of the MariaDB VECTOR that a VARCHAR of this size may be."""


@dataclass(frozen=True, slots=True)
class TableMap:
    """A TABLE_MAP_EVENT. `key` holds indexes into `fields`, and is meaningful only if the fields have names."""

    table_id: int
    db: str
    name: str
    fields: tuple[MappedColumn, ...]
    key: tuple[int, ...]
    mariadb: bool

    @classmethod
    def parse(cls, body: bytes, dialect: Dialect) -> Self:
        """Parse the event, without its header and checksum."""
        source = _ByteReader(body)
        table_id = source.number(6)
        source.take(2)
        db, name = (_name(source.take(source.number(1) + 1)[:-1]) for _ in range(2))
        types = source.string()
        metadata = _ByteReader(source.string())
        fields = tuple(_field(code, metadata) for code in types)
        if metadata or not fields:
            raise MalformedError("a table map's metadata does not fit its columns")
        nulls = source.number((len(fields) + 7) // 8)
        for index, field in enumerate(fields):
            field.nullable = bool(nulls >> index & 1)
            if field.type is T.JSON:
                field.scale = int(dialect.version >= (8, 0, 4))
            elif field.type is T.VARCHAR and dialect.logs_vectors_as_varbinary and field.size % 4 == 0:
                field.dimensions = field.size // 4
        optional = {}
        while source:
            code = source.number(1)
            optional[code] = _ByteReader(source.string())
        _read_optional_metadata(fields, optional, dialect.mariadb)
        return cls(table_id, db, name, fields, _key(optional, len(fields)), dialect.mariadb)

    @property
    def value_sizes_are_certain(self) -> bool:
        """This is false if MariaDB's old temporal types may have a fraction, which `value_sizes` assumes they lack."""
        return not (self.mariadb and any(field.type in field_types.OLD_TEMPORALS for field in self.fields))

    def value_sizes(self) -> bytes:
        """Return the size of each column's values, in the form that `open_rows` in _walk.pxi takes."""
        return b"".join(field_types.value_size(field.type, field.size, field.scale) for field in self.fields)


class _ByteReader:
    """Reads fields from bytes in order. It is true while any bytes are left."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self.data)

    def take(self, size: int) -> bytes:
        """Read this many bytes, or raise MalformedError."""
        self._at += size
        if self._at > len(self.data):
            raise MalformedError("a table map ends before its stated length")
        return self.data[self._at - size : self._at]

    def number(self, size: int) -> int:
        """Read a little-endian integer of this many bytes."""
        return int.from_bytes(self.take(size), "little")

    def packed(self) -> int:
        """Read a length-encoded integer."""
        first = self.number(1)
        if first in (251, 255):
            raise MalformedError("a length-encoded integer has a bad first byte")
        return first if first < 251 else self.number((2, 3, 8)[first - 252])

    def string(self) -> bytes:
        """Read a string that follows its length."""
        return self.take(self.packed())

    def strings(self) -> tuple[bytes, ...]:
        """Read a list of strings that follows its count."""
        return tuple(self.string() for _ in range(self.packed()))


def _name(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise MalformedError("a name in a table map is not UTF-8") from None


def _type(code: int) -> T:
    try:
        return T(code)
    except ValueError:
        raise MalformedError(f"a table map has a column of type {code}, which Tailrace does not know") from None


def _field(code: int, metadata: _ByteReader) -> MappedColumn:
    """Read one column's metadata. This mirrors each Field's do_save_field_metadata."""
    field = MappedColumn(kind := _type(code))
    if kind in (T.STRING, T.ENUM, T.SET):
        # The first byte is the real type, with the length's two high bits folded into it.
        real, low = metadata.take(2)
        field.type, field.size = _type(real | 0x30), low | (~real & 0x30) << 4
    elif kind in field_types.SHORT_STRINGS:
        field.size = metadata.number(2)
    elif kind in field_types.BLOBS or kind in (T.FLOAT, T.DOUBLE):
        field.size = metadata.number(1)
    elif kind in field_types.NEW_TEMPORALS:
        field.scale = metadata.number(1)
    elif kind is T.NEWDECIMAL:
        field.size, field.scale = metadata.take(2)
    elif kind is T.BIT:
        field.size = metadata.number(1) + 8 * metadata.number(1)
    elif kind is T.TYPED_ARRAY:
        # This is a multi-valued index's hidden column, which is stored like JSON.
        metadata.take(_ARRAY_ELEMENT_METADATA.get(metadata.number(1), 0))
        field.size = 4
    return field


def _read_optional_metadata(fields: tuple[MappedColumn, ...], optional: dict[int, _ByteReader], mariadb: bool) -> None:
    """Each list of the optional metadata has an entry only for the columns of certain types."""

    def having(*types: T) -> list[MappedColumn]:
        return [field for field in fields if field.type in types]

    def fill(name: str, code: IntEnum, columns: Iterable[MappedColumn], read: Callable[[_ByteReader], Any]) -> None:
        if (source := optional.get(code)) is not None:
            for field in columns:
                setattr(field, name, read(source))
            if source:
                raise MalformedError(f"a table map's {code.name} list does not fit its columns")

    _read_signs(having(*_SIGNED), optional.get(_OptionalField.SIGNEDNESS))
    strings = having(*_COLLATED, T.GEOMETRY) if mariadb else having(*_COLLATED)
    _read_default_collation(strings, optional.get(_OptionalField.DEFAULT_CHARSET))
    fill("collation", _OptionalField.COLUMN_CHARSET, strings, _ByteReader.packed)
    _read_default_collation(having(T.ENUM, T.SET), optional.get(_OptionalField.ENUM_AND_SET_DEFAULT_CHARSET))
    fill("collation", _OptionalField.ENUM_AND_SET_COLUMN_CHARSET, having(T.ENUM, T.SET), _ByteReader.packed)
    fill("name", _OptionalField.COLUMN_NAME, fields, lambda source: _name(source.string()))
    fill("labels", _OptionalField.SET_STR_VALUE, having(T.SET), _ByteReader.strings)
    fill("labels", _OptionalField.ENUM_STR_VALUE, having(T.ENUM), _ByteReader.strings)
    fill("geometry", _OptionalField.GEOMETRY_TYPE, having(T.GEOMETRY), _ByteReader.packed)
    fill("dimensions", _OptionalField.VECTOR_DIMENSIONALITY, having(T.VECTOR), _ByteReader.packed)


def _read_signs(numbers: list[MappedColumn], source: _ByteReader | None) -> None:
    if source is None or len(source.data) != (len(numbers) + 7) // 8:
        return
    signs = [bool(source.data[index // 8] & 0x80 >> index % 8) for index in range(len(numbers))]
    # YEAR is always unsigned. A list that says otherwise covers a different set of columns, and cannot be used.
    if all(unsigned for field, unsigned in zip(numbers, signs, strict=True) if field.type is T.YEAR):
        for field, unsigned in zip(numbers, signs, strict=True):
            field.unsigned = unsigned


def _read_default_collation(columns: list[MappedColumn], source: _ByteReader | None) -> None:
    """Read the most common collation, then the index and collation of each column that has another."""
    if source is None:
        return
    default = source.packed()
    for field in columns:
        field.collation = default
    while source:
        if (index := source.packed()) >= len(columns):
            raise MalformedError("a table map gives a collation to a column that it lacks")
        columns[index].collation = source.packed()


def _key(optional: dict[int, _ByteReader], count: int) -> tuple[int, ...]:
    key = []
    for code in (_OptionalField.SIMPLE_PRIMARY_KEY, _OptionalField.PRIMARY_KEY_WITH_PREFIX):
        while source := optional.get(code):
            key.append(source.packed())
            if code is _OptionalField.PRIMARY_KEY_WITH_PREFIX:
                source.packed()
    if any(index >= count for index in key):
        raise MalformedError("a table map's primary key has a column that the table lacks")
    return tuple(key)
