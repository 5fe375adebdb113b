"""A table and its columns hold what is needed to name and decode its rows."""

from typing import NamedTuple, Self

import msgpack


class Column(NamedTuple):
    """A column's name, type and attributes. It is stored by field order, so a new field goes last, with a default."""

    name: str
    type: str
    """One of: tinyint smallint mediumint int bigint year bit decimal float double date datetime timestamp time
    char varchar tinytext text mediumtext longtext binary varbinary tinyblob blob mediumblob longblob enum set
    json vector uuid inet4 inet6 geometry point linestring polygon multipoint multilinestring multipolygon
    geometrycollection. MariaDB's JSON and XMLTYPE are longtext, as the server stores them."""
    nullable: bool = True
    unsigned: bool = False
    length: int | None = None
    """The characters, bytes or bits of a string type or BIT, DECIMAL's precision, or VECTOR's dimensions."""
    scale: int | None = None
    """The number of digits after the point, in DECIMAL, DATETIME, TIMESTAMP and TIME."""
    charset: str | None = None
    """The server's name for the character set (`utf8mb3`, never `utf8`). Only text, ENUM and SET have one."""
    labels: tuple[str, ...] = ()
    """The members of an ENUM or a SET, in order."""
    generated: str | None = None
    """A generated column is `virtual` or `stored`."""
    declared: str | None = None
    """The type with the numbers and flags that it was given, as in `tinyint(1)` or `float(7,2) unsigned`.

    The binlog's metadata has neither this nor the fields below, and decoding does not use them.
    """
    default: str | None = None
    """The default as SQL, spelled as in the definition. It is also None for `DEFAULT NULL`."""
    auto_increment: bool = False
    invisible: bool = False
    row_end: str | None = None
    """This is `declared` or `implicit` for the ROW END column of a system-versioned table."""
    sequence: bool = False
    """The column belongs to a MariaDB sequence, whose one row is replaced by each insert."""
    inputs: tuple[str, ...] | None = None
    """The columns that a generated column's expression reads. It is None for other columns, and if it is not known."""
    shard: str | None = None
    """In the shard column of a merged table, this is the value of all rows that come with this definition."""
    parameters: tuple[tuple[str, str], ...] = ()
    """What a handler adds to the parameters of the column's Kafka Connect schema, such as `masked`."""


class Table(NamedTuple):
    """A table with the columns that a user can select, including invisible ones, in the order of the binlog's rows."""

    db: str
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """The primary key's columns, spelled as in `columns`.

    Without a PRIMARY KEY, these are the columns of the first unique index over whole NOT NULL columns. The server
    treats that index as the primary key, and the binlog's metadata does not tell the two apart.
    """
    shadow_of: str | None = None
    """In a shadow table of an online schema change, this is the name of the real table, in the same database.

    A table that a tool shares between all its changes has no real table, and has its own name here.
    """
    has_unique_index: bool = False
    """It has a unique index besides its key. This is set only in the definitions of rows from a MariaDB binlog."""
    cascade: bytes | None = None
    """A packed `Cascade`. This is set only in the definitions of deleted or updated rows that may have caused it."""

    def pack(self) -> bytes:
        """Return the table as msgpack."""
        return msgpack.packb(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Reverse `pack`."""
        db, name, columns, *rest = msgpack.unpackb(packed, use_list=False)
        return cls(db, name, tuple(Column(*column) for column in columns), *rest)
