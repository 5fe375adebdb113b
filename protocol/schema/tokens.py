"""This module tokenizes SQL lazily, as the server's lexer does. It reads bytes, since strings may be binary."""

import re
from collections import deque
from collections.abc import Container, Iterator
from functools import cache
from typing import NamedTuple

from tailrace.protocol.schema import encodings
from tailrace.protocol.schema.context import (
    MODE_ANSI_QUOTES,
    MODE_MSSQL,
    MODE_NO_BACKSLASH_ESCAPES,
    DdlContext,
    Name,
    UnsupportedDdlError,
)
from tailrace.protocol.schema.dialect import Dialect

MAX_TOKENS = 1_000_000
"""An ENUM of 65,535 labels and 8,192 partitions take a quarter of this. Nothing recurses, so nesting has no limit."""
MAX_NAME_BYTES = 1024

# In these character sets the second byte of a character can look like a backslash or a backtick.
_PAIRS = {
    "big5": rb"[\xa1-\xf9][\x40-\x7e\xa1-\xfe]",
    "cp932": rb"[\x81-\x9f\xe0-\xfc][\x40-\x7e\x80-\xfc]",
    "sjis": rb"[\x81-\x9f\xe0-\xfc][\x40-\x7e\x80-\xfc]",
    "gbk": rb"[\x81-\xfe][\x40-\x7e\x80-\xfe]",
    "gb18030": rb"[\x81-\xfe][\x30-\x39\x40-\x7e\x80-\xfe]",
}
_ESCAPES = {b"0": b"\0", b"b": b"\b", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"Z": b"\x1a", b"%": b"\\%", b"_": b"\\_"}
_OPENING = re.compile(rb"/\*(M?)!(\d{5}\d?)?")
_NESTED = re.compile(rb"(?>[^*/]++|/\*.*?\*/|\*(?!/)|/(?!\*))*+\*/", re.S)


class Token(NamedTuple):
    """A token, whose `kind` is word, name (quoted), string, bits (hexadecimal or binary), mark (punctuation) or end."""

    kind: str
    word: str
    """The word in upper case, or the punctuation. It is empty for anything quoted, which is never a keyword."""
    start: int
    end: int


@cache
def _pattern(charset: str, ansi_quotes: bool, escapes: bool, brackets: bool) -> re.Pattern[bytes]:
    pair = _PAIRS[charset] + b"|" if charset in _PAIRS else b""

    def quoted(opening: bytes, closing: bytes, escapes: bool) -> bytes:
        plain = rb"[^%s\\\x80-\xff]++|" % closing + (rb"\\." if escapes else rb"\\") + rb"|[\x80-\xff]"
        return opening + b"(?>" + pair + plain + b"|" + closing * 2 + b")*+" + closing

    names, strings = [quoted(b"`", b"`", False)], [quoted(b"'", b"'", escapes)]
    (names if ansi_quotes else strings).append(quoted(b'"', b'"', escapes and not ansi_quotes))
    if brackets:
        names.append(quoted(rb"\[", rb"\]", False))
    parts = (
        rb"(?P<space>(?:\#|--(?=[\x00-\x20\x7f]|\Z))[^\n]*+|\Z)",
        rb"(?P<comment>/\*)",
        rb"(?P<bits>[xX]'[0-9a-fA-F]*+'|[bB]'[01]*+'|(?:0x[0-9a-fA-F]++|0b[01]++)(?![\w$\x80-\xff]))",
        rb"(?P<word>(?>" + pair + rb"[\w$]++|[\x80-\xff])++)",
        b"(?P<name>" + b"|".join(names) + b")",
        b"(?P<string>" + b"|".join(strings) + b")",
        rb"(?P<open>['\"`])",
        rb"(?P<mark>.)",
    )
    return re.compile(rb"\s*+(?:" + b"|".join(parts) + b")", re.S)


def _skip_comment(sql: bytes, start: int, dialect: Dialect) -> tuple[int, bool]:
    """Return where scanning continues, and whether that is inside a version comment that this server runs."""
    opening = _OPENING.match(sql, start)
    if not opening or (opening[1] and not dialect.mariadb):
        end = sql.find(b"*/", start + 2)
        if end < 0:
            raise UnsupportedDdlError("a comment is not closed")
        return end + 2, False
    digits, end = opening[2] or b"", opening.end()
    if len(digits) == 6 and not dialect.mariadb and not (dialect.version >= (8, 0, 34) and sql[end:][:1].isspace()):
        digits, end = digits[:5], end - 1
    version = int(digits or 0)
    only_for_mysql = dialect.mariadb and not opening[1] and 50700 <= version <= 99999
    if version <= dialect.version_id and not only_for_mysql:
        return end, True
    skipped = _NESTED.match(sql, end)
    if not skipped:
        raise UnsupportedDdlError("a comment is not closed")
    return skipped.end(), False


def scan(sql: bytes, context: DdlContext, at: int = 0) -> Iterator[Token]:
    """Yield the tokens from byte `at` on, without spaces and comments."""
    mode = context.sql_mode
    brackets = context.dialect.mariadb and bool(mode & MODE_MSSQL)
    escapes = not mode & MODE_NO_BACKSLASH_ESCAPES
    match = _pattern(context.client_charset, bool(mode & MODE_ANSI_QUOTES), escapes, brackets).match
    in_comment = False
    for _ in range(MAX_TOKENS):
        found = match(sql, at)
        if at >= len(sql) or not found or not (kind := found.lastgroup):
            return
        start, at = found.span(kind)
        if kind == "comment":
            at, entered = _skip_comment(sql, start, context.dialect)
            in_comment |= entered
        elif kind == "open":
            raise UnsupportedDdlError("a quotation is not closed")
        elif in_comment and sql.startswith(b"*/", start):
            at, in_comment = start + 2, False
        elif kind != "space":
            yield Token(kind, found[kind].upper().decode("latin-1") if kind in ("word", "mark") else "", start, at)
    raise UnsupportedDdlError(f"it has more than {MAX_TOKENS:,} tokens")


class Tokens:
    """The token stream of one statement. Any unexpected token raises UnsupportedDdlError."""

    def __init__(self, sql: bytes, context: DdlContext) -> None:
        self.sql = sql
        self.context = context
        self.taken_to = 0
        self._rest = scan(sql, context)
        self._ahead: deque[Token] = deque()
        self._end = Token("end", ";", len(sql), len(sql))

    def peek(self, ahead: int = 0) -> Token:
        """Return a coming token without consuming it."""
        while len(self._ahead) <= ahead:
            self._ahead.append(next(self._rest, self._end))
        return self._ahead[ahead]

    @property
    def word(self) -> str:
        """The next token's word, or `;` at the end."""
        return self.peek().word

    def take(self) -> Token:
        """Consume the next token."""
        if self.peek().kind == "end":
            raise self.unexpected()
        token = self._ahead.popleft()
        self.taken_to = token.end
        return token

    def at(self, *words: str) -> bool:
        """Return whether these words come next."""
        return all(self.peek(ahead).word == word for ahead, word in enumerate(words))

    def accept(self, *words: str) -> bool:
        """Consume these words if all of them come next, and return whether they did."""
        if self.word != words[0] or not self.at(*words):
            return False
        for _ in words:
            self.take()
        return True

    def accept_any(self, *words: str) -> str | None:
        """Consume and return the next word if it is one of these."""
        return self.take().word if self.word in words else None

    def expect(self, *words: str) -> None:
        """Consume these words, or raise."""
        if not self.accept(*words):
            raise self.unexpected()

    def comma_separated(self) -> Iterator[None]:
        """Yield once for each item of a list, which the caller consumes, and consume the commas."""
        yield
        while self.accept(","):
            yield

    def unexpected(self) -> UnsupportedDdlError:
        """Return the error for the next token."""
        token = self.peek()
        if token.kind == "end":
            return UnsupportedDdlError("it ends too soon")
        what = token.word if token.word.isascii() and token.word.isidentifier() else f"the {token.kind}"
        return UnsupportedDdlError(f"{what[:64]} at byte {token.start} is not understood")

    def skip(self) -> None:
        """Skip one token, or everything up to the matching parenthesis."""
        depth = int(self.take().word == "(")
        while depth:
            word = self.take().word
            depth += (word == "(") - (word == ")")

    def skip_to(self, words: Container[str]) -> None:
        """Skip to the first of these words outside parentheses, or to the end."""
        while self.word not in words and self.word != ";":
            if self.accept("."):
                self.take()  # After a dot, even a reserved word is a name.
            else:
                self.skip()

    def number(self) -> int:
        """Consume an unsigned integer."""
        if not (self.word.isascii() and self.word.isdigit() and len(self.word) <= 40):
            raise self.unexpected()
        return int(self.take().word)

    def name(self) -> str:
        """Consume an identifier, quoted or not."""
        token = self.peek()
        if token.kind not in ("word", "name") or token.end - token.start > MAX_NAME_BYTES:
            raise self.unexpected()
        data = self.sql[token.start : self.take().end]
        if token.kind == "name":
            data = self._unquote(data, escapes=False)
        return encodings.decode(data, self.context.client_charset)

    def name_or_string(self) -> str:
        """Consume an identifier or a string, as in an option's value."""
        return self.literal().decode("latin-1") if self.peek().kind == "string" else self.name()

    def database(self) -> str:
        """Consume a database's name, and return it as the server stores it."""
        return self.context.dialect.stored(self.name())

    def table(self) -> Name:
        """Consume a table's name. Its database defaults to the session's."""
        self.accept(".")
        first = self.database()
        if self.word == "." and self.peek(1).word != "*":
            self.take()
            return first, self.database()
        if not self.context.db:
            raise UnsupportedDdlError("it names a table without a database")
        return self.context.dialect.stored(self.context.db), first

    def literal(self) -> bytes:
        """Consume a string, or a hexadecimal or binary literal, and return its bytes."""
        token = self.peek()
        if token.kind not in ("string", "bits"):
            raise self.unexpected()
        data = self.sql[token.start : self.take().end]
        if token.kind == "string":
            return self._unquote(data, escapes=not self.context.sql_mode & MODE_NO_BACKSLASH_ESCAPES)
        digits = data[2:].rstrip(b"'")
        bits = 4 if b"x" in data[:2].lower() else 1
        return int(digits or b"0", 1 << bits).to_bytes((len(digits) * bits + 7) // 8)

    def _unquote(self, data: bytes, *, escapes: bool) -> bytes:
        quote, inside = data[-1:], data[1:-1]
        if quote not in inside and b"\\" not in inside:
            return inside
        pair = _PAIRS.get(self.context.client_charset, b"(?!)")
        pattern = b"(%s)|%s(%s)" % (pair, re.escape(quote), re.escape(quote)) + (rb"|\\(.)" if escapes else b"")
        return re.sub(pattern, lambda m: m[1] or m[2] or _ESCAPES.get(m[3], m[3]), inside, flags=re.S)
