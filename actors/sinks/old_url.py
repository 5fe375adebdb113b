"""Parts of a destination's URL that several kinds share. No message repeats a value, which may be a secret."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import SplitResult, urlsplit

from tailrace.actors.sinks.options import format_options, reject_unknown
from tailrace.protocol.errors import UsageError

_T = TypeVar("_T")
_LONGEST_SECRET = 4096


def option(options: Mapping[str, str], key: str, parse: Callable[[str], _T]) -> _T | None:
    try:
        return parse(options[key]) if key in options else None
    except ValueError as error:
        raise UsageError(f"a destination's option {key} {error}.") from None


def label(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,199}", text):
        raise ValueError("takes up to 200 letters, digits, dots, dashes or underscores")
    return text


def secret_of(options: Mapping[str, str], key: str) -> bytes | None:
    """The option's value, or the content of the file that `KEY-file` names, without its line's end."""
    path = options.get(f"{key}-file")
    if path is None:
        secret = os.fsencode(options[key]) if key in options else None
    elif key in options:
        raise UsageError(f"a destination has both {key} and {key}-file. Leave one out.")
    else:
        try:
            with open(os.path.expanduser(path), "rb") as file:
                secret = re.sub(rb"\r?\n\Z", b"", file.read(_LONGEST_SECRET + 3))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", "that is no path")
            raise UsageError(f"a destination's {key}-file cannot be read: {cause}.") from None
    if secret is not None and not 0 < len(secret) <= _LONGEST_SECRET:
        raise UsageError(f"a destination's {key} must have from 1 to {_LONGEST_SECRET} bytes.")
    return secret


def split_url(url: str, form: str) -> SplitResult:
    """A URL with a valid host and port."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        if re.fullmatch(r"[\w.:%-]+", host) and parts.port != 0 and not re.search(r"[\0-\x1f\ud800-\udfff]", url):
            return parts
    except ValueError:
        pass
    raise UsageError(
        f"a destination's URL has no valid host and port, or has a control character.\nWrite it as {form}. "
        "In a password, write / as %2F, ? as %3F and # as %23."
    )


def without_secrets(parts: SplitResult) -> str:
    """The scheme and the host, and a digest in place of the path, since many services keep a token there."""
    digest = "/~" + hashlib.sha256(os.fsencode(parts.path)).hexdigest()[:8] if parts.path.strip("/") else ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{digest}"


def refuse_unknown(options: Mapping[str, str], known: Any, what: str, format: Any) -> None:
    reject_unknown(options, (*format_options(format), *known), what)
