"""The kinds of value that a setting takes. Each parser gets text, or whatever TOML holds, and raises ValueError."""

import os
import re
from collections.abc import Callable
from datetime import date
from typing import Any

from tailrace.protocol.formats import FORMAT_OPTIONS
from tailrace.protocol.quantities import duration as duration
from tailrace.protocol.quantities import size as size
from tailrace.protocol.quantities import whole as whole

Parser = Callable[[Any], Any]


def verbatim(value: Any) -> str:
    """Text that may be only spaces, as a password may."""
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("takes text that is not empty")
    return value


def text(value: Any) -> str:
    if (written := verbatim(value)).isspace():
        raise ValueError("takes text that is not blank")
    return written


def path(value: Any) -> str:
    return os.path.expanduser(text(value))


def host_and_port(value: Any) -> str:
    found = re.fullmatch(r"(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9][\w.-]{0,252}):([0-9]{1,5})", str(value).strip())
    if not found or not 0 < int(found[1]) < 65536:
        raise ValueError("takes HOST:PORT, such as 127.0.0.1:6379")
    return found[0]


def patterns(value: Any) -> str:
    """Blank patterns become empty, which every command takes for the default tables."""
    return (",".join(map(verbatim, value)) if isinstance(value, list) and value else verbatim(value)).strip()


def moment(value: Any) -> str:
    """TOML has times of its own."""
    return value.isoformat() if isinstance(value, date) else text(value)


def switch(value: Any) -> bool:
    spelled = str(value).strip().lower()
    if spelled not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("takes true or false")
    return spelled in ("true", "1", "yes", "on")


def choice(*words: str) -> Parser:
    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in words:
            raise ValueError(f"takes one of: {', '.join(words)}")
        return word

    vars(parse)["words"] = words  # for shell completion
    return parse


def format(value: Any) -> str:
    name, mark, options = text(value).partition("?")
    return f"{choice(*FORMAT_OPTIONS)(name)}{mark}{options}"
