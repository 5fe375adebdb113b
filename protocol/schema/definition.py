"""A definition is all that the catalog keeps of a table: what decoding needs, and what later DDL depends on."""

from itertools import takewhile
from typing import Any, NamedTuple, Self

from tailrace.protocol.schema.encodings import WIDTHS
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import GEOMETRIES


class IndexPart(NamedTuple):
    """An indexed column. `column` is None for an expression, which MySQL keeps as a hidden column."""

    column: str | None
    prefix: int | None = None
    """This is None if the whole column is indexed. A TEXT or BLOB keeps its prefix, however long."""

    def covers(self, column: Column) -> bool:
        """Return whether this part indexes the column's whole value."""
        tiny = column.type in ("tinyblob", "tinytext")
        return not self.prefix or (tiny and self.prefix * WIDTHS[column.charset or "binary"] == 255)


class Index(NamedTuple):
    """An index. The primary key is named `PRIMARY`."""

    name: str
    unique: bool
    parts: tuple[IndexPart, ...]
    hashed: bool = False
    """This is a long unique index, which MariaDB keeps as a hidden hash column."""
    implied: bool = False
    """The server created it for a foreign key, and drops it once another index can serve that key."""
    using_hash: bool = False
    """A MEMORY table's index was declared USING HASH. MariaDB makes it `hashed` when the table changes its engine."""
    fulltext: bool = False


class ForeignKey(NamedTuple):
    """A foreign key that the server enforces. It is stored by field order."""

    name: str
    """It is empty if the DDL leaves it uncertain."""
    columns: tuple[str, ...]
    """These are spelled as in the table's definition."""
    parent: tuple[str, str]
    """The database and name of the table that it refers to, which need not exist."""
    parent_columns: tuple[str, ...]
    """These may differ in case from the parent's definition."""
    on_delete: str = "restrict"
    """`cascade`, `set null`, or `restrict` for every rule that changes no row."""
    on_update: str = "restrict"

    @property
    def cascades(self) -> bool:
        """Whether one of its rules changes rows."""
        return self.on_delete != "restrict" or self.on_update != "restrict"


class Period(NamedTuple):
    """A MariaDB period, with its name in lower case, and its start and end columns."""

    name: str
    start: str
    end: str


class Definition(NamedTuple):
    """A table's full definition. It is stored by field order, so a new field goes last and has a default."""

    db: str
    name: str
    columns: tuple[Column, ...]
    indexes: tuple[Index, ...] = ()
    charset: str | None = None
    """A new text column gets this character set. It is None if it is not known."""
    engine: str | None = None
    """The name is in lower case. None means the session's default, which the binlog does not name."""
    versioned: bool = False  # MariaDB's WITH SYSTEM VERSIONING
    ordered: bool = True
    """Whether `indexes` is in the server's order beyond the key. MySQL 8's information_schema does not give it."""
    periods: tuple[Period, ...] = ()
    mariadb: bool = False
    """In MariaDB, only the first index can stand in for a primary key."""
    union: tuple[tuple[str, str], ...] | None = None
    """The tables whose rows a MERGE table shows. It is None if they are not known."""
    foreign_keys: tuple[ForeignKey, ...] | None = None
    """It is None if they are not known, as in a definition that was stored without them."""

    @property
    def is_merge(self) -> bool:
        """Whether this is a MERGE table."""
        return self.engine in ("merge", "mrg_myisam")

    @property
    def is_versioned_by_transaction(self) -> bool:
        """Whether its period holds transaction ids. MariaDB logs no rows of such a table in any binlog_format."""
        return any(column.row_end and column.type == "bigint" for column in self.columns)

    def computed_columns(self) -> list[str]:
        """List the columns that are generated from an expression. A versioned table's period columns are not."""
        # In MariaDB, which has such periods, a column with an expression cannot be NOT NULL, and a period's always is.
        return [each.name for each in self.columns if each.generated and (each.nullable or not self.versioned)]

    def table(self) -> Table:
        """Return the table's columns and key, including hidden columns."""
        return Table(self.db, self.name, self.columns, self._key())

    def visible(self) -> Table:
        """Return the table as its rows are delivered, without the columns that MariaDB hides in a versioned table."""
        columns = self.columns[:-2] if self.columns[-1].row_end == "implicit" else self.columns
        names = {column.name for column in columns}
        return Table(self.db, self.name, columns, tuple(name for name in self._key() if name in names))

    def candidates(self) -> list[Index]:
        """List the indexes that can be the key. The first is TABLE_SHARE::primary_key, which a table map names."""
        eligible = {each.name: each for each in self.columns if not each.nullable and each.generated != "virtual"}
        indexes = sorted(self.indexes, key=lambda index: index.name != "PRIMARY")
        return [
            index
            for index in (indexes[:1] if self.mariadb else indexes)
            if index.name == "PRIMARY"
            or (
                index.unique
                and not index.hashed
                and all(p.column in eligible and p.covers(eligible[p.column]) for p in index.parts)
            )
        ]

    def secondary_indexes(self) -> tuple[tuple[str, ...], ...]:
        """Return the visible columns of each index but the key's, in sorted order and without duplicates.

        FULLTEXT and SPATIAL indexes are left out, and an index with an expression ends before that expression.
        """
        table = self.visible()
        plain = {column.name for column in table.columns if column.type not in (*GEOMETRIES, "vector")}
        found = {
            tuple(takewhile(plain.__contains__, (part.column or "" for part in index.parts)))
            for index in self.indexes
            if not index.fulltext
        }
        return tuple(sorted(found - {(), table.key}))

    def _key(self) -> tuple[str, ...]:
        return tuple(part.column for index in self.candidates()[:1] for part in index.parts if part.column is not None)

    @classmethod
    def from_tuple(cls, fields: tuple[Any, ...]) -> Self:
        """Rebuild a definition from its unpacked msgpack."""
        stored = cls(*fields)
        return stored._replace(
            columns=tuple(Column(*column) for column in stored.columns),
            indexes=tuple(Index(i[0], i[1], tuple(IndexPart(*part) for part in i[2]), *i[3:]) for i in fields[3]),
            periods=tuple(Period(*period) for period in stored.periods),
            foreign_keys=stored.foreign_keys and tuple(ForeignKey(*key) for key in stored.foreign_keys),
        )
