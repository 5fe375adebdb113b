"""These parsers read the counts, durations and sizes in settings and options. Each raises ValueError."""

import re
from collections.abc import Callable
from typing import Any

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_QUANTITY = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*([a-z]*)\s*")


def whole(minimum: int, maximum: int) -> Callable[[Any], int]:
    """Return a parser for whole numbers in this range."""

    def parse(value: Any) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,18}\s*", str(value)) or not minimum <= int(value) <= maximum:
            raise ValueError(f"takes a whole number from {minimum} to {maximum}")
        return int(value)

    return parse


def duration(value: Any) -> float:
    """Parse a duration such as "500ms" into seconds."""
    found = _QUANTITY.fullmatch(str(value).lower())
    if not found or found[2] not in _SECONDS or (seconds := float(found[1]) * _SECONDS[found[2]]) > 365 * 86400:
        raise ValueError("takes a duration of up to a year, such as 500ms, 30s, 5m or 2h")
    return seconds


def size(value: Any) -> int:
    """Parse a size into bytes. KB and KiB both mean 1024 bytes, as in MySQL's settings."""
    found = _QUANTITY.fullmatch(str(value).lower())
    unit = found and re.fullmatch(r"(?:([kmgt])i?)?b?", found[2])
    if not found or not unit or not 1 <= (count := float(found[1]) * 1024 ** " kmgt".index(unit[1] or " ")) < 2**60:
        raise ValueError("takes a size such as 64MB or 1GB")
    return int(count)
