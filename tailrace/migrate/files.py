"""This module reads the old tool's files: Java properties, or the JSON of a Kafka Connect connector."""

import json
import re

from tailrace.protocol.errors import UsageError
from tailrace.settings.files import read_text

_PAIR = re.compile(r"((?>\\.|[^\\=: \t\f])*+)[ \t\f]*[=:]?[ \t\f]*(.*)", re.S)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.S)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_YAML = re.compile(r"^(apiVersion|kind|services): ?", re.M)


def settings_in(path: str) -> dict[str, str]:
    """Return the keys and values in a Java properties file, or in the JSON of Kafka Connect's REST interface."""
    text = read_text(path, "the file")
    if re.search("[\ud800-\udfff]", text):  # It is not UTF-8, so use Java's default.
        text = text.encode(errors="surrogateescape").decode("latin-1")
    is_json = str(path).lower().endswith(".json") or text.lstrip().startswith(("{", "["))
    if not is_json and _YAML.search(text):
        hint = "Give the connector as JSON, such as the output of: kubectl get kafkaconnector NAME -o json"
        raise UsageError(f"{path} is YAML, which migrate does not read.", code="migrate.invalid_file", hint=hint)
    settings = _connector(text, path) if is_json else _properties(text)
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
    config = _config_in(document)
    if not isinstance(config, dict) or any(isinstance(value, dict | list) for value in config.values()):
        hint = "Give the response of GET /connectors/NAME/config."
        raise UsageError(f"{path} is not the settings of one connector.", code="migrate.not_one_connector", hint=hint)
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in config.items()
        if value is not None
    }


def _config_in(document: object) -> object:
    """Find the settings in what Kafka Connect takes or returns, or in one of Strimzi's resources."""
    match document:
        case {"spec": {"class": kind, "config": dict(config)}}:
            return {"connector.class": kind} | config
        case {"spec": {"bootstrapServers": brokers} as spec} if isinstance(config := spec.get("config", {}), dict):
            return {"bootstrap.servers": brokers} | config
        case {"config": config}:
            return config
    return document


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
