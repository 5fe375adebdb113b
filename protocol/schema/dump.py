"""This module splits a SQL file, such as mysqldump writes, into statements as the mysql client does."""

import re
from collections.abc import Iterator

from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema import encodings
from tailrace.protocol.schema.context import MODE_ANSI_QUOTES, DdlContext, UnsupportedDdlError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.statement import Statement, parse
from tailrace.protocol.schema.tokens import Tokens, scan

_BLANK = re.compile(rb"(?>\s++|(?:\#|--(?=\s|\Z))[^\n]*+|/\*M!999999\\-[^\n]*+)*+")
_DELIMITER = re.compile(rb"DELIMITER[ \t]+(\S+)", re.I)
_HEADER = re.compile(rb"^-- Host: .*?\s+Database: (\S[^\r\n]*)", re.M)
_ANSI_TABLE = re.compile(rb'CREATE TABLE (?:IF NOT EXISTS )?"')
# mysqldump puts each INSERT on lines of its own, and never a raw line break inside a string.
_DUMPED_ROWS = re.compile(rb"(?:INSERT|REPLACE) +(?:IGNORE +)?INTO `[^\n]*? VALUES\s\(.*?\);\r?\n", re.S)


def read_dump(sql: bytes, dialect: Dialect) -> Iterator[Statement]:
    """Yield the file's statements. A dump of one database has no USE, so its name is taken from the header."""
    header = _HEADER.search(sql, 0, 4096)
    context = DdlContext(dialect, header[1].decode(errors="replace") if header else None, 0, "utf8mb4", "")
    delimiter = b";"
    at = 3 if sql.startswith(b"\xef\xbb\xbf") else 0
    while (blank := _BLANK.match(sql, at)) and (at := blank.end()) < len(sql):
        if found := _DELIMITER.match(sql, at) or _DUMPED_ROWS.match(sql, at):
            delimiter, at = found[1] if found.re is _DELIMITER else delimiter, found.end()
            continue
        context = context._replace(sql_mode=MODE_ANSI_QUOTES if _ANSI_TABLE.match(sql, at) else 0)
        try:
            end = _find_end(sql, at, delimiter, context)
            context = _follow_session(Tokens(sql[at:end], context))
            statement = parse(sql[at:end], context)
            if statement.tables is None and statement.actions:
                raise UnsupportedDdlError("its tables cannot be determined" if context.db else "no USE comes before it")
        except UnsupportedDdlError as error:
            line = sql.count(b"\n", 0, at) + 1
            message = f"the statement at line {line} of the schema file cannot be read: {error}."
            hint = "Create the file with: mysqldump --no-data --databases NAME..."
            raise MalformedError(message, code="schema.invalid_file", hint=hint) from None
        yield statement
        at = end + len(delimiter)


def _find_end(sql: bytes, at: int, delimiter: bytes, context: DdlContext) -> int:
    for token in scan(sql, context, at):
        if token.word and (end := sql.find(delimiter, token.start, token.end + len(delimiter) - 1)) >= 0:
            return end
    return len(sql)


def _follow_session(tokens: Tokens) -> DdlContext:
    context = tokens.context
    if tokens.accept("USE"):
        return context._replace(db=tokens.database())
    if tokens.accept("SET", "NAMES") or tokens.accept("SET", "CHARACTER_SET_CLIENT", "="):
        if tokens.word not in ("@", "DEFAULT"):
            return context._replace(client_charset=encodings.named(tokens.name_or_string()))
        return context._replace(client_charset="utf8mb4")
    return context
