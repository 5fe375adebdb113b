"""This module parses a column's type in any spelling, and resolves it as the server does."""

from dataclasses import dataclass, field

from tailrace.protocol.schema import encodings
from tailrace.protocol.schema.context import MODE_MAXDB, MODE_REAL_AS_FLOAT, UnsupportedDdlError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.tokens import Tokens

TEXTS = ("tinytext", "text", "mediumtext", "longtext")
BLOBS = ("tinyblob", "blob", "mediumblob", "longblob")
INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
STRINGS = ("char", "varchar", *TEXTS)
BYTES = ("binary", "varbinary", *BLOBS)
GEOMETRIES = (
    *("geometry", "point", "linestring", "polygon"),
    *("multipoint", "multilinestring", "multipolygon", "geometrycollection"),
)
NUMBERS = ("tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "float", "double")
_FRACTIONAL = ("datetime", "timestamp", "time")
_AS_BYTES = {"char": "binary", "varchar": "varbinary", **dict(zip(TEXTS, BLOBS, strict=True))}
_DEFAULT_LENGTHS = {"char": 1, "binary": 1, "bit": 1, "vector": 2048, "varchar": None, "varbinary": None}
_OTHERS = ("year", "date", "enum", "set", "json", "uuid", "inet4", "inet6")

_SYNONYMS = {
    "tinyint": "INT1, BOOL, BOOLEAN",
    "smallint": "INT2",
    "mediumint": "INT3, MIDDLEINT",
    "int": "INT4, INTEGER",
    "bigint": "INT8, SERIAL",
    "decimal": "DEC, NUMERIC, FIXED",
    "float": "FLOAT4",
    "double": "FLOAT8, REAL, DOUBLE PRECISION, FLOAT8 PRECISION",
    "year": "SQL_TSI_YEAR",
    "char": "CHARACTER, NCHAR, NATIONAL CHAR, NATIONAL CHARACTER",
    "varchar": "VARCHARACTER, CHAR VARYING, CHARACTER VARYING, NVARCHAR, NCHAR VARCHAR, NCHAR VARCHARACTER, "
    "NCHAR VARYING, NATIONAL VARCHAR, NATIONAL VARCHARACTER, NATIONAL CHAR VARYING, NATIONAL CHARACTER VARYING",
    "mediumtext": "LONG, LONG VARCHAR, LONG VARCHARACTER, LONG CHAR VARYING, LONG CHARACTER VARYING",
    "longtext": "XMLTYPE",
    "mediumblob": "LONG VARBINARY",
    "geometrycollection": "GEOMCOLLECTION",
}
_SPELLINGS = {
    **{
        name.upper(): name
        for name in (*TEXTS, *BLOBS, *GEOMETRIES, *NUMBERS, *_FRACTIONAL, *_DEFAULT_LENGTHS, *_OTHERS)
    },
    **{synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms.split(", ")},
}
_ORACLE_SPELLINGS = _SPELLINGS | {"VARCHAR2": "varchar", "NUMBER": "decimal", "RAW": "varbinary", "CLOB": "longtext"}
NOT_ASCII = {"ucs2", "utf16", "utf16le", "utf32", "swe7"}
_FLAGS = {"ASCII": "latin1", "UNICODE": "ucs2", "BYTE": "binary"}


@dataclass
class Type:
    """A type as written, which may still need its table's character set. A label in bytes is in the column's set."""

    name: str
    numbers: tuple[int, ...] = ()
    labels: list[str | bytes] = field(default_factory=list)
    charset: str | None = None
    unsigned: bool = False
    zerofill: bool = False

    def accept_modifier(self, tokens: Tokens) -> bool:
        """Consume one modifier, such as UNSIGNED or a character set, and return whether one came next."""
        if flag := tokens.accept_any("UNSIGNED", "ZEROFILL", "SIGNED", "BINARY", *_FLAGS):
            self.unsigned |= flag in ("UNSIGNED", "ZEROFILL")
            self.zerofill |= flag == "ZEROFILL"
            self.charset = _FLAGS.get(flag, self.charset)
        elif accept_charset_keyword(tokens):
            self.charset = encodings.named(tokens.name_or_string())
        elif tokens.accept("COLLATE"):
            implied = encodings.of_collation(tokens.name_or_string())
            self.charset = self.charset or implied
        else:
            return False
        return True

    def column(
        self, column_name: str, table_charset: str | None, *, mariadb: bool, forced: str | None = None
    ) -> Column:
        """Resolve the type as prepare_create_field() and prepare_blob_field() do. `forced` is from CONVERT TO."""
        name, numbers, charset = self.name, self.numbers, None
        if name in _AS_BYTES or name in ("enum", "set"):
            charset = self.charset if self.charset == "binary" else forced or self.charset or table_charset
            if charset is None:
                raise UnsupportedDdlError("it takes its character set from its database, whose own is not known")
        size = numbers[0] * encodings.WIDTHS[charset or "binary"] if numbers else 0
        too_long = name in ("varchar", "varbinary") and size > (65532 if mariadb else 65535)
        if too_long or (name in ("text", "blob") and size):
            name = (TEXTS if charset else BLOBS)[sum(size >= 1 << bits for bits in (8, 16, 24))]
        if charset == "binary" and name in _AS_BYTES:
            name, charset = _AS_BYTES[name], None
        if name in TEXTS or name in BLOBS:
            numbers = ()

        length = scale = None
        if name == "decimal":
            numbers = length, scale = (*numbers, 0)[:2] if any(numbers) else (10, 0)
        elif name in _FRACTIONAL:
            scale = numbers[0] if numbers else 0
        elif name in _DEFAULT_LENGTHS:
            length = numbers[0] if numbers else _DEFAULT_LENGTHS[name]
            if length is None:
                raise UnsupportedDdlError(f"a {name} has no length")
            length = max(length, name == "bit")
            numbers = (length,)
        unsigned = self.unsigned and name in NUMBERS
        declared = name + (f"({','.join(map(str, numbers))})" if numbers else "")
        declared += " unsigned" * unsigned + " zerofill" * (unsigned and self.zerofill)
        if mariadb and charset == "utf8mb3" and any(map(_needs_four_bytes, self.labels)):
            raise UnsupportedDdlError(
                "a label has a 4-byte character, and the log does not say whether utf8 meant utf8mb4"
            )
        labels = tuple(_label(label, charset) for label in self.labels) if charset else ()
        return Column(column_name, name, True, unsigned, length, scale, charset, labels, declared=declared)


def converted(column: Column, charset: str, *, mariadb: bool) -> Column:
    """Return the column after CONVERT TO CHARACTER SET, which grows it to hold as many characters as before."""
    if column.charset in (None, "binary", charset):
        return column
    if column.labels:
        # The server keeps the labels' bytes, and so garbles those that the new character set spells differently.
        both = {column.charset, charset}
        last = "\uffff" if both == {"utf8mb3", "utf8mb4"} else "" if both & NOT_ASCII else "\x7f"
        if any(letter > last for label in column.labels for letter in label):
            raise UnsupportedDdlError(f"the labels of its column {column.name!r} may not survive the new character set")
        return column._replace(charset=charset)
    if column.type in TEXTS:
        letters = ((1 << 8 * (TEXTS.index(column.type) + 1)) - 1) // encodings.WIDTHS[column.charset or "binary"]
        found = Type("text", (letters,))
    else:
        found = Type(column.type, (column.length or 0,))
    new = found.column(column.name, charset, mariadb=mariadb)
    return column._replace(type=new.type, length=new.length, charset=new.charset, declared=new.declared)


def longest_text(column: Column) -> int:
    """Return the length in characters of the longest value of an ENUM or a SET."""
    return max(map(len, column.labels)) if column.type == "enum" else len(",".join(column.labels))


def resized(new: Column, old: Column) -> Column:
    """Size a TEXT or BLOB that changes along with CONVERT TO. MySQL 8 goes by the old column, except for LONG types."""
    if new.type not in TEXTS[:-1] + BLOBS[:-1]:
        return new
    if old.type in TEXTS + BLOBS:
        length = (1 << 8 * ((TEXTS + BLOBS).index(old.type) % 4 + 1)) - 1
    elif old.labels:
        length = longest_text(old)
    elif old.type == "decimal":
        length = (old.length or 0) + bool(old.scale) + (not old.unsigned)
    else:
        length = 1 << 31 if old.type in ("json", *GEOMETRIES) else old.length or 0
    size = length // encodings.WIDTHS[old.charset or "binary"] * encodings.WIDTHS[new.charset or "binary"]
    name = (TEXTS if new.charset else BLOBS)[sum(size >= 1 << bits for bits in (8, 16, 24))]
    return new._replace(type=name, declared=name)


def accept_charset_keyword(tokens: Tokens) -> bool:
    """Consume CHARACTER SET in any spelling, and return whether it came next."""
    return tokens.accept("CHARSET") or tokens.accept("CHARACTER", "SET") or tokens.accept("CHAR", "SET")


def read_type(tokens: Tokens) -> Type:
    """Parse a type with its arguments and modifiers."""
    context = tokens.context
    schema = ""
    if tokens.peek(1).word == ".":
        schema = tokens.name().lower()
        tokens.take()
    spellings = _ORACLE_SPELLINGS if context.oracle else _SPELLINGS
    words = [tokens.peek(ahead).word for ahead in range(3)]
    while words and " ".join(words) not in spellings:
        words.pop()
    if not words:
        raise tokens.unexpected()
    tokens.expect(*words)
    found = Type(spellings[" ".join(words)], unsigned=words == ["SERIAL"])
    if words[0] in ("NATIONAL", "NCHAR", "NVARCHAR"):
        found.charset = "utf8mb3"
    if tokens.accept("("):
        _read_arguments(tokens, found)

    if words[0] in ("BOOL", "BOOLEAN"):
        found.numbers = (1,)
    elif words == ["REAL"] and context.sql_mode & MODE_REAL_AS_FLOAT:
        found.name = "float"
    elif found.name == "float" and len(found.numbers) == 1:
        found.name, found.numbers = "double" if found.numbers[0] > 24 else "float", ()
    elif found.name == "json" and context.dialect.mariadb:
        found.name, found.charset = "longtext", "utf8mb4"
    elif context.oracle and not found.numbers and words[0] in ("NUMBER", "BLOB"):
        found.name = "double" if words[0] == "NUMBER" else "longblob"
    elif (found.name, schema or _implied_schema(tokens)) in (("date", "oracle_schema"), ("timestamp", "maxdb_schema")):
        found.name = "datetime"
    while found.accept_modifier(tokens):
        pass
    return found


def _implied_schema(tokens: Tokens) -> str:
    if tokens.context.oracle:
        return "oracle_schema"
    return "maxdb_schema" if tokens.context.sql_mode & MODE_MAXDB else ""


def _read_arguments(tokens: Tokens, found: Type) -> None:
    for _ in tokens.comma_separated():
        if found.name in ("enum", "set"):
            found.labels.append(label := _read_label(tokens))
            has_nul = "\0" in label if isinstance(label, str) else 0 in label
            if has_nul and tokens.context.dialect.version < (8, 0, 0):
                raise UnsupportedDdlError("a label has a NUL, at which this version may cut it short")
        elif len(found.numbers) < 2 and (number := tokens.number()) < 1 << 32:
            found.numbers += (number,)
        else:
            raise tokens.unexpected()
    tokens.expect(")")


def _read_label(tokens: Tokens) -> str | bytes:
    client, connection = tokens.context.client_charset, tokens.context.connection_charset
    if tokens.peek().kind == "bits" or "binary" in (client, connection):
        return tokens.literal()
    text = encodings.decode(tokens.literal(), client)
    return encodings.convert(text, encodings.named(connection)) if connection else text


def _needs_four_bytes(label: str | bytes) -> bool:
    """Such a label becomes `?` in utf8mb3, and survives if MariaDB's old_mode makes `utf8` mean utf8mb4."""
    return isinstance(label, str) and max(label, default="") > "\uffff"


def _label(label: str | bytes, charset: str) -> str:
    text = encodings.decode(label, charset) if isinstance(label, bytes) else encodings.convert(label, charset)
    return text if charset == "binary" else text.rstrip(" ")
