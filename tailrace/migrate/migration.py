"""A migration accounts for each of the old settings: it is either converted, or listed with a reason."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import FORMAT_OPTIONS, format_for

NOT_NEEDED = "not needed: it is internal to the old tool"
SERVER_ID = "Tailrace uses a random id, so that a test run cannot disconnect the old tool; server-id sets one"
HANDLER = "THESE VALUES WILL BE DELIVERED AS THEY ARE unless a handler changes them (docs/handlers.md)"
_SALT = re.compile(r"(?<=\.with\.salt\.).+", re.S)
"""Debezium keeps the secret of a hashed column in the setting's name."""
_PLACEHOLDER = re.compile(r"\$\{[^{}]+\}")


class Migration:
    """The old tool's settings (`given`), the new `settings`, and the `warnings` that the user should check."""

    def __init__(self, tool: str, path: str, given: Mapping[str, str]) -> None:
        self.tool = tool
        self.path = path
        self.settings: dict[str, str | list[str]] = {}
        self.warnings: list[str] = []
        self.given = {key: value for key, value in given.items() if value.strip()}
        self.prefix = ""
        """This is put before each key that a method is given."""
        self._taken: set[str] = set()
        self._reasons: dict[str, str] = {}

    def take(self, *keys: str, verbatim: bool = False) -> str:
        """Mark the first of these keys that is set as migrated, and return its value. If none is, return empty text."""
        for key in (self.prefix + key for key in keys):
            if _PLACEHOLDER.search(value := self.given.get(key, "")):
                self._reasons[key] = "its value is a ${...} placeholder; write the value itself"
            elif value:
                self._taken.add(key)
                return value if verbatim else value.strip()
        return ""

    def require(self, *keys: str) -> str:
        """Return a value as `take` does, and raise if there is none."""
        if value := self.take(*keys):
            return value
        message = f"{self.path} lacks {keys[-1]}, or has a ${{...}} placeholder there."
        raise UsageError(message, code="migrate.missing_setting", hint="Write its value in that file.")

    def skip(self, key: str, reason: str) -> None:
        """Record why a setting is not migrated, if it is set."""
        if self.prefix + key in self.given:
            self._reasons[self.prefix + key] = reason

    def take_if_equal(self, values: Mapping[str, str]) -> None:
        """Take each setting whose value asks for what Tailrace always does."""
        for key, value in values.items():
            if self.given.get(self.prefix + key, "").strip().lower() == value:
                self.take(key)

    def explain(self, reasons: Mapping[str, str]) -> None:
        """Give a reason to each remaining setting whose key matches one of these regular expressions."""
        for key in self.given.keys() - self._taken:
            for pattern, reason in reasons.items():
                if re.fullmatch(pattern, key.removeprefix(self.prefix)):
                    self._reasons.setdefault(key, reason)

    def unmigrated(self) -> dict[str, str]:
        """Return the reason for each setting that was not migrated, by its key."""
        return {
            _SALT.sub("***", key): self._reasons.get(key, "Tailrace has no such setting")
            for key in self.given
            if key in self._reasons or key not in self._taken
        }

    def set_source(self, user: str, password: str, hosts: Iterable[str], ssl_mode: str = "") -> None:
        """Set `source` and `password`."""
        options = query({"ssl-mode": ssl_mode.upper()})
        self.settings["source"] = f"mysql://{quote(user, safe='')}@{','.join(hosts)}{options}"
        if password:
            self.settings["password"] = password

    def set_format(self, name: str, defaults: Mapping[str, str], keys: Mapping[str, str] | None = None) -> None:
        """Set `format`. `keys` names the old key of each option. By default, every option has its own name."""
        options = dict(defaults)
        for option, key in ({each: each for each in FORMAT_OPTIONS[name]} if keys is None else keys).items():
            if value := self.take(key):
                try:
                    format_for(name, {option: value})
                    options[option] = value
                except UsageError:
                    self.skip(key, f"the {name} format does not take this value")
        self.settings["format"] = name + query(options)

    def toml(self) -> str:
        """Return the new settings as the text of a settings file."""
        # JSON strings and arrays are valid TOML, except for the DEL character.
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in self.settings.items())
        return f"# Made by tailrace migrate from {self.tool}'s settings.\n" + "".join(lines).replace("\x7f", "\\u007f")


def address(host: str, port: str) -> str:
    """Return HOST:PORT, with brackets around an IPv6 address."""
    return f"[{host}]:{port}" if ":" in host and not host.startswith("[") else f"{host}:{port}"


def query(options: Mapping[str, str]) -> str:
    """Return the query of a URL with the options that have a value, or nothing if none has."""
    pairs = "&".join(f"{key}={quote(value, safe=',/:{}*')}" for key, value in options.items() if value)
    return pairs and f"?{pairs}"
