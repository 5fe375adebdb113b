"""This module lists every character of a character set, and asks a server how it reads them.

Run with the port of a MySQL server on loopback, this prints protocol/charsets/differences.py.
"""

import sys
import textwrap
from itertools import product

import pymysql

from tailrace.protocol.charsets import CHARSETS

HEAD = '''"""This table lists where the server's character sets differ from Python's nearest codecs.

An entry is a character's bytes, or a range of them, then `=` and the first one's code point, or `?` if it has none.
tests/protocol/binlog/characters.py generates it from a server's own conversions.
"""

DIFFERENCES = {'''


def byte_values(ranges):
    ends = (each.split("-") for each in ranges.split(","))
    return [byte for first, last in ends for byte in range(int(first, 16), int(last, 16) + 1)]


def every_character(name):
    charset = CHARSETS[name]
    if charset.codec.startswith("utf"):
        points = [*range(0xD800), *range(0xE000, 0x10000), *range(0x10000, 0x110000 * (charset.max_bytes == 4), 97)]
        return [chr(point).encode(charset.codec) for point in points]
    singles = (
        "00-7f,a1-df" if name in ("sjis", "cp932") else "00-7f" if charset.sequences or name == "ascii" else "00-ff"
    )
    forms = (singles, *charset.sequences)
    return [bytes(each) for form in forms for each in product(*map(byte_values, form.split()))]


def converted(cursor, name, characters):
    parts = []
    for start in range(0, len(characters), 200_000):
        data = b"".join(characters[start : start + 200_000])
        cursor.execute(f"SELECT CAST(CONVERT(CONVERT(X'{data.hex()}' USING {name}) USING utf8mb4) AS BINARY)")
        parts.append(cursor.fetchone()[0].decode())
    return "".join(parts)


def differences(cursor, name):
    characters = every_character(name)
    served = dict(zip(characters, converted(cursor, name, characters), strict=True))
    runs = []
    for data, wanted in ({bytes([byte]): "?" for byte in range(256)} | served).items():
        try:
            found = data.decode(CHARSETS[name].codec)
        except UnicodeDecodeError:
            found = "?"
        if found != wanted:
            code = int.from_bytes(data)
            offset = None if wanted == "?" else ord(wanted) - code
            if runs and runs[-1][1:] == [code - 1, offset]:
                runs[-1][1] = code
            else:
                runs.append([code, code, offset])
    for first, last, offset in runs:
        yield f"{first:x}" + f"-{last:x}" * (last > first) + ("=?" if offset is None else f"={first + offset:x}")


if __name__ == "__main__":
    cursor = pymysql.connect(host="127.0.0.1", port=int(sys.argv[1]), user="root").cursor()
    cursor.execute("SET sql_mode=''")
    print(HEAD)
    for name, charset in CHARSETS.items():
        if not charset.codec.startswith("utf") and (runs := " ".join(differences(cursor, name))):
            lines = textwrap.wrap(runs, 108, break_on_hyphens=False)
            print(f'"{name}": (', ' "\n'.join(f'"{line}' for line in lines) + '"', "),")
    print("}")
