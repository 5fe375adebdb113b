"""Gathers settings from the three places that can hold them. No message repeats a value, which may be a password."""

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

CONFIG = "tailrace.toml"
LARGEST_FILE = 1 << 20

# Kubernetes and Docker set these for any service that is named tailrace.
_NOT_OURS = re.compile(r"TAILRACE_(\w+_)?(PORT|SERVICE_HOST|SERVICE_PORT)(_\w+)?")
_TOML_SLIPS = (
    (r"\r.", "Its lines end in a bare carriage return. Save it with LF or CRLF."),
    (r"^\s*```", "That line is a Markdown fence. Remove it."),
    (r"[^\S \t\r]|[\u200b\ufeff]", "That line has a no-break or invisible space. Type it again."),
    (r"[\u2018\u2019\u201c\u201d]", "That line has curly quotes. Use straight ones."),
    (r"^\s*\[handler]", "Each handler stands under [[handler]], with two brackets."),
    (r"^\s*\[\[handler]]", "Beside [[handler]] tables there can be no handler = line or [handler]."),
)

Given = Iterator[tuple[Setting, Any, str]]
"""Each setting with its value as written, and how a message names it."""


def gather(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The parsed value of each setting that is given anywhere."""
    config = flags.get("config") or os.environ.get("TAILRACE_CONFIG")
    settings: dict[str, Any] = {}
    for place in (_from_file(config), _from_variables(), _from_flags(flags)):
        found = {setting.name: _parse(setting, value, where) for setting, value, where in place}
        if found.keys() & {"password", "password-file"}:
            settings = {name: value for name, value in settings.items() if not name.startswith("password")}
        if "handler" in found and any(HandlerSpec.unpack(each).options for each in settings.get("handler", ())):
            raise UsageError(
                "--handler or TAILRACE_HANDLER would replace the [[handler]] tables of the settings file, masks and "
                'all.\nAdd yours there instead, as a [[handler]] with use = "module:Class".'
            )
        settings |= found
    return settings


def parsed(written: Mapping[str, Any]) -> dict[str, Any]:
    """The values of settings that are about to be saved."""
    return {name: _parse(SETTINGS[name], value, name) for name, value in written.items()}


def read_text(path: str, what: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"{what} {path} cannot be read: {error.strerror}.") from None
    if len(data) > LARGEST_FILE:
        raise UsageError(f"{what} {path} is larger than the limit of 1 MB. Check that it is the right file.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16", "replace") if wide else data.decode("utf-8-sig", "surrogateescape")


def suggestion(word: str, known: Iterable[str], command: str = "run") -> str:
    close = difflib.get_close_matches(word, list(known), 1)
    return f"Did you mean {close[0]}?" if close else f"For a list, run: tailrace {command} --help"


def _parse(setting: Setting, value: Any, where: str) -> Any:
    try:
        if setting.repeats:
            return [setting.parse(item) for item in (value if isinstance(value, list) else [value])]
        return setting.parse(value)
    except ValueError as error:
        text = f"{where} {error}"
        raise UsageError(text + ("?" if "Did you mean" in text else ".")) from None


def _from_flags(flags: Mapping[str, Any]) -> Given:
    for name, setting in SETTINGS.items():
        if (value := flags.get(name)) not in (None, []):
            yield setting, value, f"--{name}" if setting.has_flag else setting.metavar


def _from_variables() -> Given:
    known = {setting.variable: setting for setting in SETTINGS.values()}
    for variable, written in os.environ.items():
        if not variable.startswith("TAILRACE_") or variable == "TAILRACE_CONFIG" or not written:
            continue
        if variable not in known:
            if _NOT_OURS.fullmatch(variable):
                continue
            raise UsageError(f"the variable {variable} is not a setting. {suggestion(variable, known)}")
        setting = known[variable]
        yield setting, _items(setting, written) if setting.repeats else written, variable


def _items(setting: Setting, written: str) -> Any:
    """Paths and URLs may hold commas, so several of those are written as a JSON array."""
    if not written.startswith("["):
        return [item.strip() for item in written.split(",")] if setting.name in ("handler", "consumer") else written
    try:
        return json.loads(written)
    except (ValueError, RecursionError):
        raise UsageError(f'{setting.variable} starts with [ and is no JSON array, such as ["a", "b"].') from None


def _toml_advice(text: str, cause: str) -> str:
    """For what an editor does not show, or a paste brings along."""
    found = re.search(r"at line (\d+)", cause)
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    for pattern, advice in _TOML_SLIPS:
        if re.search(pattern, line):
            return advice
    return 'A line looks like: tables = "shop.*"'


def _from_file(path: str | None) -> Given:
    if not path and not os.path.lexists(CONFIG):
        return
    path = os.path.expanduser(path or CONFIG)
    text = read_text(path, "the settings file")
    if undecoded := re.search("[\ud800-\udfff]", text):
        line = text.count("\n", 0, undecoded.start()) + 1
        raise UsageError(f"{path} is not UTF-8 (line {line}). Save it in that encoding.")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "it is nested too deeply"
        raise UsageError(f"{path} is not valid TOML: {cause}.\n{_toml_advice(text, str(cause))}") from None
    seen = set()
    for key, value in document.items():
        name = key.replace("_", "-")
        if name not in SETTINGS:
            advice = "Settings stand at the top, under no [heading]." if isinstance(value, dict) else ""
            if name.lower() in ("handlers", *BUILT_IN):
                advice = 'Each handler stands under [[handler]], with a line such as use = "mask".'
            raise UsageError(f"{key!r} in {path} is not a setting. {advice or suggestion(name.lower(), SETTINGS)}")
        if name in seen:
            raise UsageError(f"{path} sets {name} twice, with a dash and with an underscore. Leave one out.")
        seen.add(name)
        yield SETTINGS[name], value, f"{key} in {path}"
