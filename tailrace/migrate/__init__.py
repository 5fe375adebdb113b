"""This package converts another tool's settings to Tailrace's. No message repeats a value, which may be a secret."""

import json
import re
from collections.abc import Sequence

from tailrace.migrate import canal, debezium, maxwell
from tailrace.migrate.migration import Migration
from tailrace.protocol.errors import UsageError
from tailrace.settings.files import read_text

_TOOLS = {"Debezium": debezium, "Canal": canal, "Maxwell": maxwell}
_PAIR = re.compile(r"((?>\\.|[^\\=: \t\f])*+)[ \t\f]*[=:]?[ \t\f]*(.*)", re.S)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.S)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def migration_of(paths: Sequence[str]) -> Migration:
    """Detect the tool that these files configure, and convert them. If two files set a key, the first one wins."""
    given: dict[str, str] = {}
    for path in paths:
        given |= {key: value for key, value in settings_in(path).items() if key not in given}
    for name, tool in _TOOLS.items():
        if any(map(tool.IDENTIFYING_KEY.fullmatch, given)):
            migration = Migration(name, paths[0], given)
            tool.convert(migration)
            return migration
    raise UsageError(
        f"{paths[0]} holds no settings of Debezium, Canal or Maxwell.",
        code="migrate.unknown_tool",
        hint="Give a connector's JSON or properties, an instance.properties, or a config.properties.",
    )


def settings_in(path: str) -> dict[str, str]:
    """Return the keys and values in a Java properties file, or in the JSON of Kafka Connect's REST interface."""
    text = read_text(path, "the file")
    if re.search("[\ud800-\udfff]", text):  # It is not UTF-8, so use Java's default.
        text = text.encode(errors="surrogateescape").decode("latin-1")
    settings = _connector(text, path) if text.lstrip().startswith(("{", "[")) else _properties(text)
    try:
        return {key: value.encode("utf-16", "surrogatepass").decode("utf-16") for key, value in settings.items()}
    except UnicodeError:
        raise UsageError(f"{path} has a \\u escape that is half of a character.", code="migrate.invalid_file") from None


def _connector(text: str, path: str) -> dict[str, str]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f" (line {error.lineno})" if isinstance(error, json.JSONDecodeError) else ""
        raise UsageError(f"{path} is not valid JSON{where}.", code="migrate.invalid_file") from None
    config = document.get("config", document) if isinstance(document, dict) else None
    if not isinstance(config, dict) or any(isinstance(value, dict | list) for value in config.values()):
        hint = "Give the response of GET /connectors/NAME/config."
        raise UsageError(f"{path} is not the settings of one connector.", code="migrate.not_one_connector", hint=hint)
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in config.items()
        if value is not None
    }


def _properties(text: str) -> dict[str, str]:
    """Parse the text as java.util.Properties.load does."""
    settings = {}
    parts: list[str] = []
    for line in (*re.split(r"\r\n?|\n", text), ""):
        line = line.lstrip(" \t\f")
        if not parts and line.startswith(("#", "!")):
            continue
        continues = (len(line) - len(line.rstrip("\\"))) % 2
        parts.append(line[:-1] if continues else line)
        if not continues:
            if (pair := _PAIR.fullmatch("".join(parts))) and pair[1]:
                settings[_unescaped(pair[1])] = _unescaped(pair[2])
            parts = []
    return settings


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda at: chr(int(at[1][1:], 16)) if at[1][1:] else _CONTROLS.get(at[1], at[1]), text)
