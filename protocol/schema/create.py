"""This module parses what follows the name in CREATE TABLE and CREATE SEQUENCE."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tailrace.protocol.schema import encodings, foreign_keys
from tailrace.protocol.schema.columns import ColumnClause, read_column
from tailrace.protocol.schema.context import Name, UnsupportedDdlError
from tailrace.protocol.schema.definition import Definition, IndexPart, Period
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.generated import with_resolved_inputs
from tailrace.protocol.schema.indexes import IndexClause, at_index, build_indexes, in_order, is_long, read_index
from tailrace.protocol.schema.merge_tables import read_union
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.schema.types import Type, accept_charset_keyword, read_type

MAX_COLUMNS = 8192
MAX_INDEXES = 1024

# This is the format that store_create_info() prints. The server logs it instead of the client's text for CREATE ...
# SELECT, for LIKE a temporary table, and when it adds an invisible primary key.
PRINTED = re.compile(rb"CREATE (?:OR REPLACE )?TABLE [^\n]* \(\n  \S")

# MariaDB adds these columns to a table WITH SYSTEM VERSIONING that does not name its own.
ROW_START = Column(
    "row_start", "timestamp", False, scale=6, generated="stored", declared="timestamp(6)", invisible=True
)
ROW_END = ROW_START._replace(name="row_end", row_end="implicit")

# A MariaDB sequence is a table with these columns. From 11.5, `AS type` sets the type of the first four.
SEQUENCE_VALUES = ("next_not_cached_value", "minimum_value", "maximum_value", "start_value")
_SEQUENCE_SETTINGS = {
    "increment": Type("bigint"),
    "cache_size": Type("bigint", unsigned=True),
    "cycle_option": Type("tinyint", unsigned=True),
    "cycle_count": Type("bigint"),
}


@dataclass
class Options:
    """The options of a table or a database. `names_charset` without a `charset` means CHARACTER SET DEFAULT."""

    charset: str | None = None
    names_charset: bool = False
    engine: str | None = None
    versioned: bool = False
    union: tuple[Name, ...] | None = None
    sequence: bool = False

    def accept(self, tokens: Tokens) -> bool:
        """Consume one option that affects the definition, and return whether one came next."""
        if accept_charset_keyword(tokens):
            tokens.accept("=")
            self.charset = None if tokens.accept("DEFAULT") else encodings.named(tokens.name_or_string())
            self.names_charset = True
        elif tokens.accept("COLLATE"):
            tokens.accept("=")
            self.charset = encodings.of_collation(tokens.name_or_string()) or self.charset
            self.names_charset |= self.charset is not None
        elif tokens.accept("ENGINE"):
            tokens.accept("=")
            self.engine = tokens.name_or_string().lower()
        elif tokens.accept("WITH", "SYSTEM", "VERSIONING"):
            self.versioned = True
        elif tokens.accept("UNION"):
            self.union = read_union(tokens)
        elif tokens.accept("SEQUENCE"):
            tokens.accept("=")
            self.sequence = tokens.take().word == "1"
        else:
            return False
        return True

    def read(self, tokens: Tokens) -> None:
        """Consume the rest of the statement. Other options are skipped, since none of them changes a row."""
        while not tokens.at(";"):
            if not self.accept(tokens):
                tokens.accept_any("=", "TABLESPACE")
                tokens.skip()


@dataclass
class TableBody:
    """A parsed CREATE TABLE. `printed` means that the server wrote its text."""

    name: Name
    dialect: Dialect
    printed: bool
    columns: list[ColumnClause] = field(default_factory=list)
    indexes: list[IndexClause] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    options: Options = field(default_factory=Options)

    def build(self, database_charset: str | None) -> Definition:
        """Build the definition, given the database's character set."""
        charset = self.options.charset or database_charset
        columns = [clause.column(charset, mariadb=self.dialect.mariadb) for clause in self.columns]
        for column in columns:
            if self.printed and any(encodings.is_misprinted(label, column.charset) for label in column.labels):
                raise UnsupportedDdlError(encodings.MISPRINTED.format(column.name))
        versioned = self.options.versioned or any(clause.versioned for clause in self.columns)
        if versioned and not any(clause.row_end for clause in self.columns):
            columns += [ROW_START, ROW_END]
        if self.options.sequence:
            columns = [column._replace(sequence=True) for column in columns]
        table = Definition(*self.name, tuple(columns), (), charset, self.options.engine, versioned)
        if table.is_merge:
            table = table._replace(union=self.options.union or ())
        table = assemble(table._replace(periods=tuple(self.periods)), self.indexes, self.dialect)
        return table._replace(foreign_keys=foreign_keys.created(table, self.indexes, self.dialect))


def assemble(table: Definition, clauses: Sequence[IndexClause], dialect: Dialect, *, sort: bool = True) -> Definition:
    """Give a table its indexes. The columns of its primary key and of its periods become NOT NULL."""
    mariadb = dialect.mariadb
    in_primary = (part.column or "" for clause in clauses if clause.kind == "PRIMARY" for part in clause.parts)
    required = {lower(name) for name in (*in_primary, *(name for period in table.periods for name in period[1:]))}
    columns = tuple(each._replace(nullable=False) if lower(each.name) in required else each for each in table.columns)
    indexes = build_indexes([_complete(clause, table) for clause in clauses], columns, table.engine, mariadb=mariadb)
    indexes = in_order(indexes, table.columns, dialect) if sort else indexes
    return table._replace(columns=with_resolved_inputs(columns), indexes=indexes, mariadb=mariadb)


def resorted(table: Definition, dialect: Dialect) -> Definition:
    """Sort the indexes as the server does when it rebuilds a table. MariaDB then keeps only the hashes it needs."""
    by_name = {lower(column.name): column for column in table.columns}
    indexes = [i._replace(hashed=i.hashed and is_long(i.parts, by_name, table.engine)) for i in table.indexes]
    return table._replace(indexes=in_order(indexes, table.columns, dialect))


def _complete(clause: IndexClause, table: Definition) -> IndexClause:
    """Add the parts that MariaDB adds to a unique index."""
    periods = {period.name: period[1:] for period in table.periods}
    row_end = next((column.name for column in table.columns if column.row_end), None)
    added: list[str] = []
    if row_end and clause.kind in ("PRIMARY", "UNIQUE"):
        ends = {lower(name) for name in periods.get("system_time", (row_end,))}
        if not any(lower(part.column or "") in ends for part in clause.parts):
            added.append(row_end)
    if clause.period:
        if lower(clause.period) not in periods:
            raise UnsupportedDdlError("an index names a period that the table lacks")
        added += reversed(periods[lower(clause.period)])
    return clause._replace(parts=(*clause.parts, *map(IndexPart, added)))


def read_body(tokens: Tokens, name: Name) -> TableBody:
    """Parse the column list and the options."""
    body = TableBody(name, tokens.context.dialect, printed=bool(PRINTED.match(tokens.sql)))
    tokens.expect("(")
    for _ in tokens.comma_separated():
        _read_element(tokens, body)
        if len(body.columns) > MAX_COLUMNS or len(body.indexes) > MAX_INDEXES:
            raise UnsupportedDdlError(f"it has more than {MAX_COLUMNS:,} columns or {MAX_INDEXES:,} indexes")
    tokens.expect(")")
    body.options.read(tokens)
    return body


def _read_element(tokens: Tokens, body: TableBody) -> None:
    if at_index(tokens):
        if index := read_index(tokens):
            body.indexes.append(index)
    elif tokens.accept("PERIOD", "FOR"):
        body.periods.append(read_period(tokens))
    else:
        body.columns.append(column := read_column(tokens))
        body.indexes += indexes_of(column, tokens.context.dialect)


def read_period(tokens: Tokens) -> Period:
    """Parse what follows PERIOD FOR."""
    name = lower(tokens.name())
    tokens.expect("(")
    start = tokens.name()
    tokens.expect(",")
    period = Period(name, start, tokens.name())
    tokens.expect(")")
    return period


def indexes_of(column: ColumnClause, dialect: Dialect) -> list[IndexClause]:
    """Return the indexes that a column's own attributes ask for."""
    unique = column.unique and not (column.primary and dialect.mariadb)
    parts = (IndexPart(column.name),)
    clauses = [IndexClause(kind, None, parts) for kind, has in (("PRIMARY", column.primary), ("UNIQUE", unique)) if has]
    if dialect.version >= (9, 0, 0):  # MySQL before 9 parses a column's REFERENCES and ignores it.
        clauses += (IndexClause("FOREIGN", each.constraint, parts, reference=each) for each in column.references)
    return clauses


def takes_rows_from_a_query(tokens: Tokens) -> bool:
    """Consume all tokens, and return whether this is CREATE ... SELECT. No column's expression can hold a query."""
    before = ""
    while not tokens.at(";"):
        word = tokens.take().word
        if before != "." and (word in ("SELECT", "TABLE") or (word == "VALUES" and tokens.word in ("ROW", "("))):
            return True
        before = word
    return False


def read_sequence(tokens: Tokens, name: Name) -> Callable[[str | None], Definition]:
    """Parse what follows the name in CREATE SEQUENCE. Its one row is logged each time its cache is refilled."""
    options, value_type = Options(), Type("bigint")
    while not tokens.at(";"):
        if tokens.accept("AS"):
            value_type = read_type(tokens)
        elif not options.accept(tokens):
            tokens.skip()
    types = dict.fromkeys(SEQUENCE_VALUES, value_type) | _SEQUENCE_SETTINGS
    columns = [Column(each, nullable=False, sequence=True, **sequence_fields(kind)) for each, kind in types.items()]
    return lambda charset: Definition(*name, tuple(columns), charset=options.charset or charset, foreign_keys=())


def sequence_fields(kind: Type) -> dict[str, Any]:
    """Return the `Column` fields that a type sets in a sequence."""
    return {"type": kind.name, "unsigned": kind.unsigned, "declared": kind.name + " unsigned" * kind.unsigned}
