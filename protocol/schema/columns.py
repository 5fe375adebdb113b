"""This module parses one column's definition in CREATE TABLE or ALTER TABLE."""

import re
from dataclasses import dataclass

from tailrace.protocol.schema import encodings
from tailrace.protocol.schema.context import MODE_EMPTY_STRING_IS_NULL, UnsupportedDdlError
from tailrace.protocol.schema.generated import read_names
from tailrace.protocol.schema.references import Reference, read_reference
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.schema.types import Type, read_type

_ENDS = (",", ")", ";", "FIRST", "AFTER", "PARTITION", "REMOVE")
_EMPTY = re.compile(rb"[Nn]?''|\"\"")

# Each attribute maps to the fields that it sets. Of two that start alike, the longer comes first.
_ATTRIBUTES: dict[tuple[str, ...], dict[str, object]] = {
    ("NOT", "NULL"): {"nullable": False},
    ("NULL",): {"nullable": True},
    ("AUTO_INCREMENT",): {"auto_increment": True, "nullable": False},
    ("SERIAL", "DEFAULT", "VALUE"): {"auto_increment": True, "nullable": False, "unique": True},
    ("PRIMARY", "KEY"): {"primary": True},
    ("KEY",): {"primary": True},
    ("UNIQUE", "KEY"): {"unique": True},
    ("UNIQUE",): {"unique": True},
    ("INVISIBLE",): {"invisible": True},
    ("VISIBLE",): {"invisible": False},
    ("VIRTUAL",): {"generated": "virtual"},
    ("STORED",): {"generated": "stored"},
    ("PERSISTENT",): {"generated": "stored"},
    ("AS", "ROW", "START"): {"generated": "stored", "nullable": False},
    ("AS", "ROW", "END"): {"generated": "stored", "nullable": False, "row_end": True},
    ("WITH", "SYSTEM", "VERSIONING"): {"versioned": True},
    ("WITHOUT", "SYSTEM", "VERSIONING"): {},
    ("GENERATED", "ALWAYS"): {},
    ("NOT", "SECONDARY"): {},
    ("NOT", "ENFORCED"): {},
    ("ENFORCED",): {},
    ("ENABLE",): {},
}
_STARTS = {words[0] for words in _ATTRIBUTES}
_WITH_A_VALUE = (
    *("COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "CHECK"),
    *("ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE", "EXTERNAL_FORMAT"),
)


@dataclass
class ColumnClause:
    """A column's definition as it was written."""

    name: str
    type: Type
    nullable: bool | None = None
    generated: str | None = None
    default: str | None = None
    auto_increment: bool = False
    invisible: bool = False
    primary: bool = False
    unique: bool = False
    references: tuple[Reference, ...] = ()
    versioned: bool = False
    row_end: bool = False
    inputs: tuple[str, ...] | None = None

    def column(self, table_charset: str | None, *, mariadb: bool, forced: str | None = None) -> Column:
        """Resolve the clause into a column. `forced` is the character set of CONVERT TO."""
        return self.type.column(self.name, table_charset, mariadb=mariadb, forced=forced)._replace(
            nullable=self.nullable is not False and not self.primary and not (mariadb and self.auto_increment),
            generated=self.generated,
            default=self.default,
            auto_increment=self.auto_increment,
            invisible=self.invisible,
            row_end="declared" if self.row_end else None,
            inputs=self.inputs,
        )


def read_column_name(tokens: Tokens) -> str:
    """Parse a column's name. Older servers allow a database and a table in front of it."""
    name = tokens.name()
    while tokens.accept("."):
        name = tokens.name()
    return name


def read_column(tokens: Tokens) -> ColumnClause:
    """Parse a column, up to a comma, a closing parenthesis, FIRST, AFTER or a partitioning clause."""
    name = read_column_name(tokens)
    serial = tokens.at("SERIAL")
    clause = ColumnClause(name, read_type(tokens))
    if serial:
        vars(clause).update(_ATTRIBUTES["SERIAL", "DEFAULT", "VALUE"])
    while tokens.word not in _ENDS:
        _read_attribute(tokens, clause)
    if clause.type.name == "timestamp" and clause.nullable is None and not clause.generated:
        clause.nullable = tokens.context.timestamps_are_nullable
    return clause


def _read_attribute(tokens: Tokens, clause: ColumnClause) -> None:
    if tokens.word in _STARTS:
        for words, fields in _ATTRIBUTES.items():
            if tokens.accept(*words):
                vars(clause).update(fields)
                return
    if tokens.accept("DEFAULT"):
        clause.default = read_value(tokens)
    elif tokens.accept("ON", "UPDATE"):
        read_value(tokens)
    elif tokens.accept("AS"):
        clause.inputs = read_names(tokens)
        clause.generated = "virtual"
    elif tokens.accept_any(*_WITH_A_VALUE):
        tokens.accept("=")
        tokens.skip()
    elif tokens.accept("MASKING", "POLICY"):
        tokens.name()
    elif tokens.accept("CONSTRAINT"):
        name = None if tokens.word in ("CHECK", "REFERENCES") else tokens.name()
        if tokens.accept("REFERENCES"):
            clause.references += (read_reference(tokens, (clause.name,))._replace(constraint=name),)
    elif tokens.accept("REFERENCES"):
        clause.references += (read_reference(tokens, (clause.name,)),)
    elif tokens.peek(1).word == "=":  # MariaDB's REF_SYSTEM_ID, COMPRESSED=zlib and the engines' own
        for _ in range(3):
            tokens.take()
    elif not tokens.accept("COMPRESSED") and not clause.type.accept_modifier(tokens):
        raise tokens.unexpected()


def read_value(tokens: Tokens) -> str | None:
    """Consume a literal, a function call or an expression in parentheses, and return its text."""
    if tokens.accept("NULL"):
        return None
    start = tokens.peek().start
    while tokens.accept_any("+", "-", ".", "@"):
        pass
    if tokens.accept("NEXT", "VALUE", "FOR") or tokens.accept("PREVIOUS", "VALUE", "FOR"):
        read_column_name(tokens)
    elif tokens.accept("CASE"):
        depth = 1
        while depth:
            depth += tokens.at("CASE") - tokens.at("END")
            tokens.skip()
    elif tokens.word.startswith("_") and tokens.peek(1).kind == "bits":
        tokens.take()
        tokens.take()
    else:
        tokens.skip()
    # Consume adjacent strings, a call's arguments, and the tokens that a number such as 1.5e-3 was split into.
    while tokens.peek().kind == "string" or tokens.word in ("(", ".", "+", "-") or _continues_number(tokens):
        tokens.skip()
    context = tokens.context
    if (
        context.dialect.mariadb
        and context.sql_mode & MODE_EMPTY_STRING_IS_NULL
        and _EMPTY.fullmatch(tokens.sql, start, tokens.taken_to)
    ):
        return None
    try:
        return encodings.decode(tokens.sql[start : tokens.taken_to], tokens.context.client_charset)
    except UnsupportedDdlError:  # The string's bytes are not valid text.
        raw = Tokens(tokens.sql[start : tokens.taken_to], tokens.context)
        while raw.peek().kind != "string":
            raw.take()
        return f"x'{raw.literal().hex()}'"


def _continues_number(tokens: Tokens) -> bool:
    token = tokens.peek()
    return token.kind in ("word", "name") and token.start == tokens.taken_to and tokens.sql[token.start - 1] in b".+-"
