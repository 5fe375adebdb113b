"""A table's definition: what it takes to name and read its rows."""

from typing import NamedTuple, Self

import msgpack


class Column(NamedTuple):
    """Packed by position, so a new field goes last and has a default."""

    name: str
    type: str
    """One of: tinyint smallint mediumint int bigint year bit decimal float double date datetime timestamp time
    char varchar tinytext text mediumtext longtext binary varbinary tinyblob blob mediumblob longblob enum set
    json vector uuid inet4 inet6 geometry point linestring polygon multipoint multilinestring multipolygon
    geometrycollection. MariaDB's JSON and XMLTYPE are longtext, as the server stores them."""
    nullable: bool = True
    unsigned: bool = False
    length: int | None = None
    """Characters, bytes or bits of a string type or BIT; DECIMAL's precision; VECTOR's dimensions."""
    scale: int | None = None
    """Digits after the point, in DECIMAL, DATETIME, TIMESTAMP and TIME."""
    charset: str | None = None
    """The server's name for it (`utf8mb3`, never `utf8`), for text, ENUM and SET; otherwise None."""
    labels: tuple[str, ...] = ()
    """ENUM's or SET's members, in order."""
    generated: str | None = None
    """`virtual` or `stored`."""
    declared: str | None = None
    """The type with the numbers and flags that it was given, as in `tinyint(1)` or `float(7,2) unsigned`.

    The log's own metadata has neither this nor the fields below, and no row is read by them.
    """
    default: str | None = None
    """SQL text, in the spelling of whoever gave the definition. None also for `DEFAULT NULL`."""
    auto_increment: bool = False
    invisible: bool = False
    row_end: str | None = None
    """`declared` or `implicit`, for the column that says until when a row of a system-versioned table was current."""
    sequence: bool = False
    """It is of one of MariaDB's sequences, whose one row is replaced by each insert."""


class Table(NamedTuple):
    """The columns that a user can select, invisible ones too, in the order of the log's rows."""

    db: str
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """The primary key's columns, spelled as in `columns`.

    Without a PRIMARY KEY, those of the first unique index over whole NOT NULL columns: the server takes that for the
    primary key, and the log's metadata does not tell the two apart.
    """

    def pack(self) -> bytes:
        return msgpack.packb(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        db, name, columns, key = msgpack.unpackb(packed, use_list=False)
        return cls(db, name, tuple(Column(*column) for column in columns), key)
