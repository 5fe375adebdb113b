"""Settings are gathered from the file, variables and flags. No error repeats a value, which may be a password."""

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
from tailrace.settings.files import read_text
from tailrace.settings.references import resolve, variables_in
from tailrace.settings.table import SETTINGS, Setting
from tailrace.settings.values import parse_value

CONFIG = "tailrace.toml"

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


class Settings(Mapping[str, Any]):
    """The parsed settings by name. One whose reference cannot be resolved raises that error when it is read.

    So `tailrace status` works in a shell that lacks the source's password, and a flag can replace such a setting.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        if isinstance(value := self._values[name], UsageError):
            raise value
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def gather(flags: Mapping[str, Any]) -> Settings:
    """Return the parsed value of each setting that is given anywhere."""
    config = flags.get("config") or os.environ.get("TAILRACE_CONFIG")
    layers = [list(_from_file(config)), list(_from_variables()), list(_from_flags(flags))]
    _check_variables(variables_in([*flags.values(), *(value for layer in layers for _, value, _ in layer)]))
    settings: dict[str, Any] = {}
    for layer in layers:
        found = {setting.name: _parse_or_defer(setting, value, where) for setting, value, where in layer}
        if found.keys() & {"password", "password-file"}:
            settings = {name: value for name, value in settings.items() if not name.startswith("password")}
        replaced = Settings(settings).get("handler", ()) if "handler" in found else ()
        if any(HandlerSpec.unpack(each).options for each in replaced):
            raise UsageError(
                "--handler or TAILRACE_HANDLER would replace the settings file's [[handler]] tables, including masks.",
                code="settings.conflict",
                hint='Add your handler to that file instead, as a [[handler]] with use = "module:Class".',
            )
        settings |= found
    return Settings(settings)


def other_arguments(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags, with references resolved in those that are not settings, such as the URLs of `verify`."""
    return {name: value if name in SETTINGS else resolve(value, "an argument") for name, value in flags.items()}


def parse_settings(written: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parsed values of settings that a program wrote in the form of the settings file."""
    return {name: _parse(SETTINGS[name], resolve(value, name), name) for name, value in written.items()}


def suggestion(word: str, known: Iterable[str], command: str = "run") -> str:
    """Return a hint for an unknown word: the closest known word, or else how to list them."""
    close = difflib.get_close_matches(word, list(known), 1)
    return f"Did you mean {close[0]}?" if close else f"For a list, run: tailrace {command} --help"


def _parse_or_defer(setting: Setting, value: Any, where: str) -> Any:
    """Return the parsed value, or the error of a reference in it, for `Settings` to raise."""
    try:
        value = resolve(value, where)
    except UsageError as error:
        return error
    return _parse(setting, value, where)


def _parse(setting: Setting, value: Any, where: str) -> Any:
    if setting.repeats:
        return [parse_value(setting.parse, item, where) for item in (value if isinstance(value, list) else [value])]
    return parse_value(setting.parse, value, where)


def _from_flags(flags: Mapping[str, Any]) -> _Layer:
    for name, setting in SETTINGS.items():
        if (value := flags.get(name)) not in (None, []):
            yield setting, value, f"--{name}" if setting.has_flag else setting.metavar


def _from_variables() -> _Layer:
    for setting in SETTINGS.values():
        if written := os.environ.get(setting.variable):
            yield setting, _items(setting, written) if setting.repeats else written, setting.variable


def _check_variables(referred_to: set[str]) -> None:
    """Reject a `TAILRACE_*` variable that nothing reads, since it is probably a misspelled setting."""
    known = [setting.variable for setting in SETTINGS.values()]
    for variable in sorted(os.environ.keys() - {*known, *referred_to, "TAILRACE_CONFIG"}):
        if variable.startswith("TAILRACE_") and os.environ[variable] and not _SERVICE_VARIABLE.fullmatch(variable):
            raise _unknown_setting(f"the variable {variable}", suggestion(variable, known))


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
