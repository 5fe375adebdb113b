"""This package decodes the server's character sets exactly as its CONVERT(… USING utf8mb4) does.

Like the server, this gives `?` for a character that Unicode lacks and for each byte that is not part of a character.
A lone surrogate, which some of the server's sets can hold and UTF-8 cannot, is `?` too.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import NamedTuple

from tailrace.protocol.charsets.differences import DIFFERENCES
from tailrace.protocol.errors import TailraceError


class Charset(NamedTuple):
    """One of the server's character sets.

    `codec` is Python's nearest codec, and DIFFERENCES corrects it. `collations` has the ids of both MySQL and MariaDB,
    which never conflict. `sequences` lists the forms of a multi-byte character, as each byte's ranges in hex.
    """

    codec: str
    collations: str
    max_bytes: int = 1
    sequences: tuple[str, ...] = ()


_SHIFT_JIS = ("81-9f,e0-fc 40-7e,80-fc",)
_EUC_JP = ("a1-fe a1-fe", "8e-8e a1-df", "8f-8f a1-fe a1-fe")
_GBK = ("81-fe 40-7e,80-fe",)

CHARSETS = {
    "armscii8": Charset("latin_1", "32 64 1056 1088"),
    "ascii": Charset("ascii", "11 65 1035 1089"),
    "big5": Charset("big5", "1 84 1025 1108", 2, ("a1-f9 40-7e,a1-fe",)),
    "binary": Charset("utf_8", "63"),
    "cp1250": Charset("cp1250", "26 34 44 66 99 1050 1090"),
    "cp1251": Charset("cp1251", "14 23 50-52 1074-1075"),
    "cp1256": Charset("cp1256", "57 67 1081 1091"),
    "cp1257": Charset("cp1257", "29 58-59 1082-1083"),
    "cp850": Charset("cp850", "4 80 1028 1104"),
    "cp852": Charset("cp852", "40 81 1064 1105"),
    "cp866": Charset("cp866", "36 68 1060 1092"),
    "cp932": Charset("cp932", "95-96 1119-1120", 2, _SHIFT_JIS),
    "dec8": Charset("latin_1", "3 69 1027 1093"),
    "eucjpms": Charset("euc_jp", "97-98 1121-1122", 3, _EUC_JP),
    "euckr": Charset("cp949", "19 85 1043 1109", 2, ("81-fe 41-5a,61-7a,81-fe",)),
    "gb18030": Charset("gb18030", "248-250", 4, (*_GBK, "81-fe 30-39 81-fe 30-39")),
    "gb2312": Charset("gb2312", "24 86 1048 1110", 2, ("a1-f7 a1-fe",)),
    "gbk": Charset("gbk", "28 87 1052 1111", 2, _GBK),
    "geostd8": Charset("cp1252", "92-93 1116-1117"),
    "greek": Charset("iso8859_7", "25 70 1049 1094"),
    "hebrew": Charset("iso8859_8", "16 71 1040 1095"),
    "hp8": Charset("hp_roman8", "6 72 1030 1096"),
    "keybcs2": Charset("cp437", "37 73 1061 1097"),
    "koi8r": Charset("koi8_r", "7 74 1031 1098"),
    "koi8u": Charset("koi8_u", "22 75 1046 1099"),
    "latin1": Charset("cp1252", "5 8 15 31 47-49 94 1032 1071"),
    "latin2": Charset("iso8859_2", "2 9 21 27 77 1033 1101"),
    "latin5": Charset("iso8859_9", "30 78 1054 1102"),
    "latin7": Charset("iso8859_13", "20 41-42 79 1065 1103"),
    "macce": Charset("mac_latin2", "38 43 1062 1067"),
    "macroman": Charset("mac_roman", "39 53 1063 1077"),
    "sjis": Charset("shift_jis", "13 88 1037 1112", 2, _SHIFT_JIS),
    "swe7": Charset("ascii", "10 82 1034 1106"),
    "tis620": Charset("tis_620", "18 89 1042 1113"),
    "ucs2": Charset("utf_16_be", "35 90 128-151 159 640-642 1059 1114 1152 1174 2560-2815", 2),
    "ujis": Charset("euc_jp", "12 91 1036 1115", 3, _EUC_JP),
    "utf16": Charset("utf_16_be", "54-55 101-124 672-674 1078-1079 1125 1147 2816-3071", 4),
    "utf16le": Charset("utf_16_le", "56 62 1080 1086", 4),
    "utf32": Charset("utf_32_be", "60-61 160-183 736-738 1084-1085 1184 1206 3072-3327", 4),
    "utf8mb3": Charset("utf_8", "33 76 83 192-215 223 576-579 1057 1107 1216 1238 2048-2303", 3),
    "utf8mb4": Charset("utf_8", "45-46 224-247 255-323 608-611 1069-1070 1248 1270 2304-2559", 4),
}

_SURROGATE_IN_UTF8 = re.compile(b"\xed[\xa0-\xbf][\x80-\xbf]")


def decode(data: bytes, charset: str) -> str:
    """Decode bytes, and never fail on invalid ones. `binary` is read as UTF-8, as the server reads it."""
    return decoder(charset)(data)


def charset_of(collation_id: int, collations: Mapping[int, str]) -> str:
    """Return a collation's character set. `collations` is the server's own list, or empty without a server."""
    name = collations.get(collation_id) or _known_collations().get(collation_id)
    if name is None:
        raise TailraceError(f"the binlog uses the unknown collation {collation_id}.", code="schema.unknown_charset")
    return _canonical(name)


def describe(charset: str) -> Charset:
    """Look up a character set by its name."""
    try:
        return CHARSETS[_canonical(charset)]
    except KeyError:
        raise TailraceError(f"the character set {charset!r} is not known.", code="schema.unknown_charset") from None


@cache
def decoder(charset: str) -> Callable[[bytes], str]:
    """Return a function that decodes bytes in this character set."""
    codec, _, _, sequences = describe(charset)
    if charset == "ucs2":
        # UCS-2 has no surrogate pairs, so each surrogate is a character of its own.
        return lambda data: re.sub("[\U00010000-\U0010ffff]", "??", data.decode(codec, _QUESTION_MARKS))
    if codec.startswith("utf"):
        return lambda data: data.decode(codec, _QUESTION_MARKS)
    characters = _Characters(codec, DIFFERENCES.get(charset, ""))
    if not sequences:
        table = "".join(characters[bytes([byte])] for byte in range(256))
        return lambda data: codecs.charmap_decode(data, "strict", table)[0]
    forms = ("".join(f"[{_escaped(byte)}]" for byte in sequence.split()) for sequence in sequences)
    character = re.compile("|".join((*forms, ".")).encode(), re.DOTALL)

    def decode_each(data: bytes) -> str:
        if len(data) < 1 << 20:
            return "".join(map(characters.__getitem__, character.findall(data)))
        # A list of every character would take fifty times the memory of the value.
        text = bytearray()
        for match in character.finditer(data):
            text += characters[match[0]].encode()
        return text.decode()

    return decode_each


def loses_bytes(data: bytes, text: str, charset: str) -> bool:
    """Return whether `data`, which decodes to `text`, is other than that text's usual bytes.

    Of two values that decode to the same text, this is true of at least one.
    """
    codec = describe(charset).codec
    if codec.startswith("utf"):
        return text.encode(codec) != data
    usual = _usual_bytes(charset)
    return b"".join(usual.get(character) or character.encode(codec, "replace") for character in text) != data


@cache
def _usual_bytes(charset: str) -> dict[str, bytes]:
    """Map each character to the first bytes that mean it. The codec has the many four-byte characters of gb18030."""
    codec, _, _, sequences = describe(charset)
    characters = _Characters(codec, DIFFERENCES.get(charset, ""))
    forms = [form.split() for form in ("00-ff", *sequences) if form.count(" ") < 3]
    ranges = ([_numbers(byte.replace(",", " "), 16) for byte in form] for form in forms)
    every = [*(bytes(each) for form in ranges for each in product(*form)), *characters]
    if charset == "cp932":  # NEC's copy of IBM's characters comes before IBM's own, which the server prefers.
        every.sort(key=lambda data: data[0] in b"\xed\xee")
    return {characters[data]: data for data in reversed(every)}


@cache
def extends_ascii(charset: str) -> bool:
    """Return whether text with no byte above 127 is ASCII in this character set."""
    plain = bytes(range(128))
    return decode(plain, charset) == plain.decode()


class _Characters(dict[bytes, str]):
    """Maps each character's bytes to the server's reading of them. It is filled on demand."""

    def __init__(self, codec: str, differences: str) -> None:
        self._codec = codec
        for run in differences.split():
            codes, _, first = run.partition("=")
            for step, code in enumerate(_numbers(codes, 16)):
                data = code.to_bytes(max(1, (code.bit_length() + 7) // 8))
                self[data] = "?" if first == "?" else chr(int(first, 16) + step)

    def __missing__(self, data: bytes) -> str:
        try:
            character = data.decode(self._codec)
        except UnicodeDecodeError:
            character = "?"
        if len(data) < 4:  # There are too many longer ones to keep.
            self[data] = character
        return character


def _question_marks(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    if error.encoding != "utf-8":
        return "?", min(error.start + (2 if "16" in error.encoding else 4), len(error.object))
    return "?", error.start + (3 if _SURROGATE_IN_UTF8.match(error.object, error.start) else 1)


_QUESTION_MARKS = "tailrace.question_marks"
codecs.register_error(_QUESTION_MARKS, _question_marks)


def _canonical(charset: str) -> str:
    return "utf8mb3" if charset == "utf8" else charset


def _escaped(ranges: str) -> str:
    return re.sub(r"(\w\w)", r"\\x\1", ranges).replace(",", "")


def _numbers(ranges: str, base: int) -> Iterator[int]:
    for each in ranges.split():
        first, _, last = each.partition("-")
        yield from range(int(first, base), int(last or first, base) + 1)


@cache
def _known_collations() -> dict[int, str]:
    return {number: name for name, charset in CHARSETS.items() for number in _numbers(charset.collations, 10)}
