"""This module says what DDL depends on in a character set: its names, its width, and which characters it has."""

from tailrace.protocol import charsets
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.context import UnsupportedDdlError

MISPRINTED = "a label of its column {!r} has a '?', which the server also prints for any 4-byte character"
WIDTHS = {name: charset.max_bytes for name, charset in charsets.CHARSETS.items()}


def named(name: str) -> str:
    """Return the server's canonical name for a character set."""
    name = name.lower()
    name = "utf8mb3" if name == "utf8" else name
    if name not in WIDTHS:
        raise UnsupportedDdlError(f"the character set {name[:64]!r} is not known")
    return name


def of_collation(collation: str) -> str | None:
    """Return a collation's character set, or None if it fits any, as MariaDB's `uca1400_ai_ci` does."""
    prefix = collation.lower().partition("_")[0]
    return None if prefix in ("default", "uca1400") else named(prefix)


def decode(data: bytes, charset: str) -> str:
    """Decode a name or a label, or raise UnsupportedDdlError."""
    try:
        text = data.decode() if charset in ("utf8", "utf8mb3", "utf8mb4", "binary") else charsets.decode(data, charset)
    except (ValueError, TailraceError):
        raise UnsupportedDdlError(f"a name or label is not valid {charset} text") from None
    if charset in ("utf8", "utf8mb3") and max(text, default="") > "\uffff":
        raise UnsupportedDdlError(f"a name or label is not valid {charset} text")
    return text


def convert(text: str, charset: str) -> str:
    """Return the text as the server stores it in this character set, with `?` for each character that is missing."""
    if charset in ("utf8mb3", "ucs2"):
        return "".join(letter if letter <= "\uffff" else "?" for letter in text)
    if WIDTHS[charset] == 4 or charset == "binary":
        return text
    if WIDTHS[charset] == 1:
        repertoire = charsets.decode(bytes(range(256)), charset)
        return "".join(letter if letter in repertoire else "?" for letter in text)
    try:
        if decode(text.encode(charsets.CHARSETS[charset].codec), charset) == text:
            return text
    except UnicodeError:
        pass
    raise UnsupportedDdlError(f"a label has a character that {charset} may lack")


def is_misprinted(label: str, charset: str | None) -> bool:
    """Return whether a label that the server printed may differ from the true one.

    The server prints definitions in utf8mb3, where any character past U+FFFF becomes `?`.
    """
    return "?" in label and charset is not None and (WIDTHS[charset] == 4 or charset == "binary")
