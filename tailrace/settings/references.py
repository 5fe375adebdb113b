"""Any text in a setting may refer to a variable or a file, as `${env:NAME}` or `${file:PATH}`.

No error repeats the text around a reference or the value that it stands for, since either may be a secret.
"""

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from tailrace.protocol.errors import UsageError
from tailrace.settings.files import read_text

_REFERENCE = re.compile(r"(?<!\$)(?P<dollars>\$+)(?P<braces>\{(?P<kind>env|file):(?P<name>[^{}]*)(?P<end>\}?))")
_VARIABLE = re.compile(r"[A-Za-z_][\w.-]*", re.A)
_ESCAPE_HINT = "If you mean that text itself, double its dollar sign: $${env:NAME}."
_MAX_DEPTH = 64
"""Anything deeper is left as it is. The setting's parser rejects such a value."""


def resolve(value: Any, where: str) -> Any:
    """Return a flag's or a TOML value with each reference replaced. `where` names the setting in errors."""
    return _map_texts(value, lambda text: _resolve_text(text, where))


def variables_in(value: Any) -> set[str]:
    """Return the names of the variables that a value refers to."""
    found: list[re.Match[str]] = []
    _map_texts(value, lambda text: found.extend(_REFERENCE.finditer(text)))
    return {each["name"] for each in found if each["kind"] == "env" and _is_reference(each)}


def _map_texts(value: Any, change: Callable[[str], object], depth: int = 0) -> Any:
    if isinstance(value, list) and depth < _MAX_DEPTH:
        return [_map_texts(each, change, depth + 1) for each in value]
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        return {key: _map_texts(each, change, depth + 1) for key, each in value.items()}
    return change(value) if isinstance(value, str) else value


def _is_reference(found: re.Match[str]) -> bool:
    """Each pair of dollar signs before the brace stands for one, so only an odd number starts a reference."""
    return len(found["dollars"]) % 2 == 1


def _resolve_text(text: str, where: str) -> str:
    result, rest = "", text
    while found := _REFERENCE.search(rest):
        result += rest[: found.start()] + "$" * (len(found["dollars"]) // 2)
        rest = rest[found.end() :]
        if _is_reference(found):
            result += _encoded(_look_up(found, where), before=result, after=_REFERENCE.sub("", rest))
        else:
            result += found["braces"]
    return result + rest


def _look_up(found: re.Match[str], where: str) -> str:
    name, is_variable = found["name"], found["kind"] == "env"
    if not found["end"] or not name or "\0" in name or (is_variable and not _VARIABLE.fullmatch(name)):
        hint = f"Write ${{env:NAME}} or ${{file:PATH}}, with no default and no other reference inside. {_ESCAPE_HINT}"
        raise UsageError(f"{where} has a malformed reference.", code="settings.invalid_reference", hint=hint)
    if is_variable:
        what, value = f"{where} needs the variable {name}, which", os.environ.get(name)
        if value is None:
            raise UsageError(f"{what} is not set.", code="settings.missing_value", hint=f"Set it. {_ESCAPE_HINT}")
    else:
        what = f"{where} needs the file {name}, which"
        try:
            value = read_text(os.path.expanduser(name), "its file")
        except UsageError as error:
            raise error.with_context(f"{where}: ") from None
    if not (value := value.rstrip("\r\n")):  # as a shell's $(cat FILE) does; spaces may belong to a password
        raise UsageError(f"{what} is empty.", code="settings.missing_value", hint="Put the value in it.")
    if "\0" in value:
        raise UsageError(f"{what} is not text.", code="settings.invalid_file", hint="Check that it is the right file.")
    return value


def _encoded(value: str, before: str, after: str) -> str:
    """Percent-encode a value that is part of a URL's login, path or option. A whole URL or a host stays as it is."""
    if re.match(r"([\w+.:-]+://.*[?#]|file:.*\?|[\w.:-]+\?)", before, re.S):
        if not re.search(r"=[^&]*\Z", re.split(r"[?#]", before)[-1]):
            return value  # It stands for whole options.
        safe = ""
    elif re.fullmatch(r"[\w+.:-]+://[^/]*", before):
        if not re.match(r"[^/?#]*@", after):
            return value
        safe = ":"  # One value may hold USER:PASSWORD. Only the first colon divides them.
    elif re.match(r"[\w+.:-]+://|file:", before):
        safe = "/:"
    else:
        return value
    return quote(value, safe=safe, errors="surrogateescape")
