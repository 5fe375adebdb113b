"""All that the history keeps of a table: what rows need, and what later DDL on it depends on."""

from typing import Any, NamedTuple, Self

from tailrace.protocol.schema.encodings import WIDTHS
from tailrace.protocol.schema.table import Column, Table


class IndexPart(NamedTuple):
    column: str | None
    """None for an expression, which MySQL keeps as a hidden column."""
    prefix: int | None = None
    """None when the whole column is indexed. A TEXT or BLOB keeps its prefix, however long."""

    def covers(self, column: Column) -> bool:
        tiny = column.type in ("tinyblob", "tinytext")
        return not self.prefix or (tiny and self.prefix * WIDTHS[column.charset or "binary"] == 255)


class Index(NamedTuple):
    name: str
    """`PRIMARY` for the primary key."""
    unique: bool
    parts: tuple[IndexPart, ...]
    hashed: bool = False
    """MariaDB's long unique index, which it keeps as a hidden column."""
    implied: bool = False
    """Made for a foreign key, and dropped by the server once another index can serve."""
    using_hash: bool = False
    """A MEMORY table's index was declared USING HASH. MariaDB makes it `hashed` when the table changes its engine."""


class Period(NamedTuple):
    name: str
    """In lower case."""
    start: str
    end: str


class Definition(NamedTuple):
    """Packed by position, so a new field goes last and has a default."""

    db: str
    name: str
    columns: tuple[Column, ...]
    indexes: tuple[Index, ...] = ()
    charset: str | None = None
    """What a new text column gets; None if it is not known."""
    engine: str | None = None
    """In lower case; None for the session's default, which the log does not name."""
    versioned: bool = False
    """MariaDB's WITH SYSTEM VERSIONING."""
    ordered: bool = True
    """Whether `indexes` is in the server's order beyond the key. MySQL 8's information_schema does not give it."""
    periods: tuple[Period, ...] = ()
    mariadb: bool = False
    """There, only the first index can stand in for a primary key."""

    @property
    def is_versioned_by_transaction(self) -> bool:
        """Its period holds transaction ids. MariaDB logs no rows of such a table, whatever binlog_format is."""
        return any(column.row_end and column.type == "bigint" for column in self.columns)

    def computed_columns(self) -> list[str]:
        """The columns that are generated from an expression, unlike those of a versioned table's period."""
        # In MariaDB, which has such periods, a column with an expression cannot be NOT NULL, and a period's always is.
        return [each.name for each in self.columns if each.generated and (each.nullable or not self.versioned)]

    def table(self) -> Table:
        return Table(self.db, self.name, self.columns, self._key())

    def visible(self) -> Table:
        """As rows are delivered: without the columns that MariaDB hides in a versioned table."""
        columns = self.columns[:-2] if self.columns[-1].row_end == "implicit" else self.columns
        names = {column.name for column in columns}
        return Table(self.db, self.name, columns, tuple(name for name in self._key() if name in names))

    def candidates(self) -> list[Index]:
        """Mirrors how the server picks TABLE_SHARE::primary_key, the key that a table map names: it is the first."""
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

    def _key(self) -> tuple[str, ...]:
        return tuple(part.column for index in self.candidates()[:1] for part in index.parts if part.column is not None)

    @classmethod
    def from_tuple(cls, fields: tuple[Any, ...]) -> Self:
        db, name, columns, indexes, *rest = fields
        return cls(
            db,
            name,
            tuple(Column(*column) for column in columns),
            tuple(Index(i[0], i[1], tuple(IndexPart(*part) for part in i[2]), *i[3:]) for i in indexes),
            *rest,
        )._with_periods()

    def _with_periods(self) -> Self:
        return self._replace(periods=tuple(Period(*each) for each in self.periods))
