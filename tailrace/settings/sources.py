"""Settings are gathered from the file, variables and flags. No error repeats a value, which may be a password."""

import codecs
import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tailrace.actors.handlers.builtin import BUILT_IN
from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.protocol.errors import UsageError
from tailrace.settings.table import SETTINGS, Setting
from tailrace.settings.values import parse_value

CONFIG = "tailrace.toml"
_MAX_FILE_BYTES = 1 << 20

# Kubernetes and Docker set these for any service that is named tailrace.
_SERVICE_VARIABLE = re.compile(r"TAILRACE_(\w+_)?(PORT|SERVICE_HOST|SERVICE_PORT)(_\w+)?")
_TOML_MISTAKES = (
    (r"\r.", "Its lines end in a bare carriage return. Save it with LF or CRLF."),
    (r"^\s*```", "That line is a Markdown fence. Remove it."),
    (r"[^\S \t\r]|[\u200b\ufeff]", "That line has a no-break or invisible space. Type it again."),
    (r"[\u2018\u2019\u201c\u201d]", "That line has curly quotes. Use straight ones."),
    (r"^\s*\[handler]", "Put each handler under [[handler]], with two brackets."),
    (r"^\s*\[\[handler]]", "A file with [[handler]] tables cannot also have a handler = line or [handler]."),
)

_Layer = Iterator[tuple[Setting, Any, str]]
"""Each setting, its value as written, and the words by which an error names it."""


def gather(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parsed value of each setting that is given anywhere."""
    config = flags.get("config") or os.environ.get("TAILRACE_CONFIG")
    settings: dict[str, Any] = {}
    for layer in (_from_file(config), _from_variables(), _from_flags(flags)):
        found = {setting.name: _parse(setting, value, where) for setting, value, where in layer}
        if found.keys() & {"password", "password-file"}:
            settings = {name: value for name, value in settings.items() if not name.startswith("password")}
        if "handler" in found and any(HandlerSpec.unpack(each).options for each in settings.get("handler", ())):
            raise UsageError(
                "--handler or TAILRACE_HANDLER would replace the settings file's [[handler]] tables, including masks.",
                code="settings.conflict",
                hint='Add your handler to that file instead, as a [[handler]] with use = "module:Class".',
            )
        settings |= found
    return settings


def parse_settings(written: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parsed values of settings that a program wrote in the form of the settings file."""
    return {name: _parse(SETTINGS[name], value, name) for name, value in written.items()}


def read_text(path: str, what: str) -> str:
    """Read a small text file in UTF-8 or UTF-16. `what` names the file in errors."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{what} {path} cannot be read: {error.strerror}.", code="settings.unreadable_file") from None
    if len(data) > _MAX_FILE_BYTES:
        raise _invalid_file(f"{what} {path} is larger than the limit of 1 MB.", "Check that it is the right file.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16", "replace") if wide else data.decode("utf-8-sig", "surrogateescape")


def suggestion(word: str, known: Iterable[str], command: str = "run") -> str:
    """Return a hint for an unknown word: the closest known word, or else how to list them."""
    close = difflib.get_close_matches(word, list(known), 1)
    return f"Did you mean {close[0]}?" if close else f"For a list, run: tailrace {command} --help"


def _parse(setting: Setting, value: Any, where: str) -> Any:
    if setting.repeats:
        return [parse_value(setting.parse, item, where) for item in (value if isinstance(value, list) else [value])]
    return parse_value(setting.parse, value, where)


def _from_flags(flags: Mapping[str, Any]) -> _Layer:
    for name, setting in SETTINGS.items():
        if (value := flags.get(name)) not in (None, []):
            yield setting, value, f"--{name}" if setting.has_flag else setting.metavar


def _from_variables() -> _Layer:
    known = {setting.variable: setting for setting in SETTINGS.values()}
    for variable, written in os.environ.items():
        if not variable.startswith("TAILRACE_") or variable == "TAILRACE_CONFIG" or not written:
            continue
        if variable not in known:
            if _SERVICE_VARIABLE.fullmatch(variable):
                continue
            raise _unknown_setting(f"the variable {variable}", suggestion(variable, known))
        setting = known[variable]
        yield setting, _items(setting, written) if setting.repeats else written, variable


def _items(setting: Setting, written: str) -> Any:
    """Split a variable that holds a list. Paths and URLs may contain commas, so a list of those is a JSON array."""
    if not written.startswith("["):
        return [item.strip() for item in written.split(",")] if setting.name in ("handler", "consumer") else written
    try:
        return json.loads(written)
    except (ValueError, RecursionError):
        message = f'{setting.variable} starts with [ but is not a JSON array such as ["a", "b"].'
        raise UsageError(message, code="settings.invalid_value") from None


def _toml_hint(text: str, cause: str) -> str:
    """Return a hint for a TOML error, which may come from an invisible or pasted character."""
    found = re.search(r"at line (\d+)", cause)
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    for pattern, hint in _TOML_MISTAKES:
        if re.search(pattern, line):
            return hint
    return 'A line looks like: tables = "shop.*"'


def _from_file(path: str | None) -> _Layer:
    if not path and not os.path.lexists(CONFIG):
        return
    path = os.path.expanduser(path or CONFIG)
    text = read_text(path, "the settings file")
    if undecoded := re.search("[\ud800-\udfff]", text):
        line = text.count("\n", 0, undecoded.start()) + 1
        raise _invalid_file(f"{path} is not UTF-8 (line {line}).", "Save it in that encoding.")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "it is nested too deeply"
        raise _invalid_file(f"{path} is not valid TOML: {cause}.", _toml_hint(text, str(cause))) from None
    seen = set()
    for key, value in document.items():
        name = key.replace("_", "-")
        if name not in SETTINGS:
            hint = "Put settings at the top of the file, not under a [heading]." if isinstance(value, dict) else ""
            if name.lower() in ("handlers", *BUILT_IN):
                hint = 'Put each handler under [[handler]], with a line such as use = "mask".'
            raise _unknown_setting(f"{key!r} in {path}", hint or suggestion(name.lower(), SETTINGS))
        if name in seen:
            raise _invalid_file(f"{path} sets {name} twice, with a dash and with an underscore.", "Remove one of them.")
        seen.add(name)
        yield SETTINGS[name], value, f"{key} in {path}"


def _invalid_file(message: str, hint: str) -> UsageError:
    return UsageError(message, code="settings.invalid_file", hint=hint)


def _unknown_setting(what: str, hint: str) -> UsageError:
    return UsageError(f"{what} is not a setting.", code="settings.unknown_setting", hint=hint)
