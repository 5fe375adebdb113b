"""Each parser takes text or a TOML value. It raises `ValueError` with words that can follow the setting's name."""

import os
import re
from collections.abc import Callable
from datetime import date
from typing import Any

from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import FORMAT_OPTIONS
from tailrace.protocol.quantities import duration as duration
from tailrace.protocol.quantities import size as size
from tailrace.protocol.quantities import whole as whole
from tailrace.protocol.urls import HostPort

Parser = Callable[[Any], Any]


def parse_value(parse: Parser, value: Any, where: str, code: str = "settings.invalid_value") -> Any:
    """Parse a value. Turn `ValueError(clause)` or `ValueError(clause, hint)` into a `UsageError` about `where`."""
    try:
        return parse(value)
    except ValueError as error:
        # The arguments of a subclass, such as UnicodeEncodeError, may include the value, which may be a secret.
        clause, *hint = error.args if type(error) is ValueError else (error,)
        raise UsageError(f"{where} {clause}.", code=code, hint=" ".join(hint)) from None
    except UsageError as error:
        raise error.with_context(f"{where} ") from None


def verbatim(value: Any) -> str:
    """Accept any text that is not empty. A password may consist of spaces."""
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("takes text that is not empty")
    return value


def text(value: Any) -> str:
    """Accept text that is not blank."""
    if (written := verbatim(value)).isspace():
        raise ValueError("takes text that is not blank")
    return written


def path(value: Any) -> str:
    """Accept a path, and expand a leading `~`."""
    return os.path.expanduser(text(value))


def stream_name(value: Any) -> str:
    """Accept a stream's name. It becomes part of names in every destination, and of `_shard` before a dot."""
    if not isinstance(value, str) or not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,31}", value):
        raise ValueError("takes up to 32 lower-case letters, digits, dashes or underscores", "For example: eu-1.")
    return value


def host_and_port(value: Any) -> str:
    """Accept HOST:PORT."""
    return str(HostPort.parse(str(value).strip()))


def patterns(value: Any) -> str:
    """Join a list of table patterns. Blank patterns become empty, which selects the default tables."""
    return (",".join(map(verbatim, value)) if isinstance(value, list) and value else verbatim(value)).strip()


def start(value: Any) -> str:
    """Accept the text of a start position, or a TOML date or time."""
    return value.isoformat() if isinstance(value, date) else text(value)


def switch(value: Any) -> bool:
    """Accept the usual spellings of true and false."""
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("takes true or false")
    return word in ("true", "1", "yes", "on")


def choice(*words: str) -> Parser:
    """Return a parser that accepts one of `words`, in any case."""

    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in words:
            raise ValueError(f"takes one of: {', '.join(words)}")
        return word

    vars(parse)["words"] = words  # Shell completion offers these.
    return parse


def format(value: Any) -> str:
    """Accept the name of a format, with any options after a `?`."""
    name, separator, options = text(value).partition("?")
    return f"{choice(*FORMAT_OPTIONS)(name)}{separator}{options}"
