"""What DDL depends on in a character set: its names, its width, and which characters it has."""

from functools import cache

from tailrace.protocol import charsets
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.context import UnsupportedDdlError

_SINGLE_BYTE = (
    "armscii8 ascii binary cp1250 cp1251 cp1256 cp1257 cp850 cp852 cp866 dec8 geostd8 greek hebrew hp8 keybcs2 "
    "koi8r koi8u latin1 latin2 latin5 latin7 macce macroman swe7 tis620"
)
# Each with its longest character in bytes, and the nearest Python codec.
_MULTI_BYTE = {
    "big5": (2, "big5"),
    "cp932": (2, "cp932"),
    "eucjpms": (3, "euc_jp"),
    "euckr": (2, "cp949"),
    "gb18030": (4, "gb18030"),
    "gb2312": (2, "gb2312"),
    "gbk": (2, "gbk"),
    "sjis": (2, "shift_jis"),
    "ucs2": (2, "utf-16-be"),
    "ujis": (3, "euc_jp"),
    "utf16": (4, "utf-16-be"),
    "utf16le": (4, "utf-16-le"),
    "utf32": (4, "utf-32-be"),
    "utf8mb3": (3, "utf-8"),
    "utf8mb4": (4, "utf-8"),
}
WIDTHS = dict.fromkeys(_SINGLE_BYTE.split(), 1) | {name: width for name, (width, _) in _MULTI_BYTE.items()}


def named(name: str) -> str:
    """The server's own name for a character set."""
    name = name.lower()
    name = "utf8mb3" if name == "utf8" else name
    if name not in WIDTHS:
        raise UnsupportedDdlError(f"the character set {name[:64]!r} is not known")
    return name


def of_collation(collation: str) -> str | None:
    """None for a collation that fits any character set, such as MariaDB's `uca1400_ai_ci`."""
    prefix = collation.lower().partition("_")[0]
    return None if prefix in ("default", "uca1400") else named(prefix)


def decode(data: bytes, charset: str) -> str:
    try:
        text = data.decode() if charset in ("utf8", "utf8mb3", "utf8mb4", "binary") else charsets.decode(data, charset)
    except (ValueError, TailraceError):
        raise UnsupportedDdlError(f"a name or label is not valid {charset} text") from None
    if charset in ("utf8", "utf8mb3") and max(text, default="") > "\uffff":
        raise UnsupportedDdlError(f"a name or label is not valid {charset} text")
    return text


def convert(text: str, charset: str) -> str:
    """The text once the server has put it in this character set, with `?` for each character that the set lacks."""
    if charset in ("utf8mb3", "ucs2"):
        return "".join(letter if letter <= "\uffff" else "?" for letter in text)
    if WIDTHS[charset] == 4 or charset == "binary":
        return text
    if WIDTHS[charset] == 1:
        return "".join(letter if letter in _repertoire(charset) else "?" for letter in text)
    try:
        if decode(text.encode(_MULTI_BYTE[charset][1]), charset) == text:
            return text
    except UnicodeError:
        pass
    raise UnsupportedDdlError(f"a label has a character that {charset} may lack")


def is_misprinted(label: str, charset: str | None) -> bool:
    """Whether a label that the server printed may differ from the true one.

    The server prints definitions in utf8mb3, where any character past U+FFFF becomes `?`.
    """
    return "?" in label and charset is not None and (WIDTHS[charset] == 4 or charset == "binary")


@cache
def _repertoire(charset: str) -> frozenset[str]:
    letters = set()
    for byte in range(256):
        try:
            letters.add(decode(bytes([byte]), charset))
        except UnsupportedDdlError:
            continue
    return frozenset(letters)
