"""A migration accounts for each of the old settings: it is converted, listed with a reason, or refused."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tailrace.migrate.placeholders import PLACEHOLDER, REFERENCE, escaped, query, reference_for, stand_in, variable_for
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import FORMAT_OPTIONS, format_for

NEEDLESS = "not needed"
"""A reason starts with this if nothing is lost with the setting. One that starts in capitals calls for action."""
NOT_NEEDED = f"{NEEDLESS}: it is internal to the old tool"
SERVER_ID = "Tailrace uses a random id, so that a test run cannot disconnect the old tool; server-id sets one"
METRICS = "`metrics` serves Prometheus metrics and health checks (docs/operations.md)"
_UNKNOWN = "migrate does not know this setting"
_SALT = re.compile(r"(?<=\.with\.salt\.).+", re.S)
"""Debezium keeps the secret of a hashed column in the setting's name."""


class Migration:
    """The old tool's settings (`given`), the new `settings` and `handlers`, and the `warnings` to check."""

    def __init__(self, tool: str, path: str, files: Sequence[Mapping[str, str]]) -> None:
        self.tool = tool
        self.path = path
        self.files = files
        self.settings: dict[str, str | list[str]] = {}
        self.handlers: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        merged = {key: next(each[key] for each in files if key in each) for file in files for key in file}
        self.given = {key: value for key, value in merged.items() if value.strip()}
        self.blank = merged.keys() - self.given.keys()
        """These keys are set to nothing, which for most means the default."""
        self.prefix = ""
        """This is put before each key that a method is given."""
        self.has_providers = False
        """Placeholders name Kafka Connect's config providers."""
        self.snapshot_limits: list[str] = []
        """These settings keep rows out of a snapshot, so they are refused unless the first run takes none."""
        self._ignored: dict[str, str] = {}
        self._taken: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._refusals: dict[str, str] = {}
        self._written_as: dict[str, str] = {}
        self._stand_ins: dict[str, str] = {}

    def rename(self, name_for: Callable[[str], str]) -> None:
        """Give the settings other keys. Messages still use those in the files."""
        self._written_as = {name_for(key): key for key in reversed(self.given)}
        self.given = {name_for(key): self.given[key] for key in self.given if self._written_as[name_for(key)] == key}
        self.blank = set(map(name_for, self.blank))

    def take(self, *keys: str, verbatim: bool = False) -> str:
        """Mark the first of these keys that is set as migrated, and return its value. If none is, return empty text.

        The conversion depends on the value, so a placeholder in it is refused.
        """
        key, value = self._first(keys, verbatim)
        if PLACEHOLDER.search(value):
            self._refusals[key] = "migrate needs its value, which is a ${...} placeholder; write the value itself"
            return ""
        return value

    def take_template(self, key: str) -> str:
        """Take a value in which `${name}` is no placeholder, such as the replacement for a regular expression."""
        if re.search(r"\$\{[^{}]*:", self.given.get(self.prefix + key, "")):
            return self.take(key)
        value = self._first([key], verbatim=False)[1]
        return value if self.has_providers else re.sub(r"[$\\](?=\$\{)|\$(?=\$)", "", value)

    def carry(self, *keys: str, verbatim: bool = False) -> str:
        """Take a value that is only passed on, so that its placeholders can become references."""
        return self.with_references(*self._first(keys, verbatim))

    def require(self, *keys: str) -> str:
        """Return a value as `carry` does, and raise if there is none."""
        if value := self.carry(*keys):
            return value
        message = f"{self.path} lacks {keys[-1]}."
        raise UsageError(message, code="migrate.missing_setting", hint="Write its value in that file.")

    def _first(self, keys: Iterable[str], verbatim: bool) -> tuple[str, str]:
        for key in (self.prefix + key for key in keys):
            if value := self.given.get(key):
                self._taken.add(key)
                return key, value if verbatim else value.strip()
        return "", ""

    def with_references(self, key: str, value: str) -> str:
        """Replace each placeholder in a setting's value, and say which variable or file the run will need."""
        found = [each[1] for each in PLACEHOLDER.finditer(value)]

        def replaced(placeholder: re.Match[str]) -> str:
            suffix = f"_{found.index(placeholder[1]) + 1}" if len(found) > 1 else ""
            reference = reference_for(placeholder[1], self.has_providers) or f"${{env:{variable_for(key)}{suffix}}}"
            self._stand_ins[reference] = stand_in(key) if placeholder[0] == value else "1"
            self.warnings.append(f"A placeholder in {self._shown(key)} became {reference}. Each run needs that value.")
            return reference

        return PLACEHOLDER.sub(replaced, value)

    def accept(self, *keys: str) -> None:
        """Mark these settings as migrated, whatever their values are."""
        self._taken.update(self.prefix + key for key in keys)

    def skip(self, key: str, reason: str) -> None:
        """Record why a setting is not migrated, if it is set."""
        if self.prefix + key in self.given:
            self._reasons[self.prefix + key] = reason

    def ignore(self, key: str, reason: str) -> None:
        """List a setting that the old tool ignores, and go on as if it were not set."""
        del self.given[key]
        self._ignored[key] = reason

    def left_over(self) -> list[str]:
        """Return the keys that have been neither taken nor given a reason."""
        return [key for key in self.given if key not in self._taken and key not in self._reasons]

    def refuse(self, key: str, reason: str) -> None:
        """Record that nothing may be written if this setting is set, since it hides data. `reason` has a way on."""
        if self.prefix + key in self.given:
            self._refusals.setdefault(self.prefix + key, reason)

    def take_if_equal(self, values: Mapping[str, str]) -> None:
        """Take each setting whose value asks for what Tailrace always does."""
        for key, value in values.items():
            if self.given.get(self.prefix + key, "").strip().lower() == value.lower():
                self.take(key)

    def under(self, prefix: str) -> list[str]:
        """Return the rest of each key that starts with this prefix."""
        return [key.removeprefix(prefix) for key in self.given if key.startswith(prefix)]

    def explain(self, reasons: Mapping[str, str]) -> None:
        """Give a reason to each remaining setting whose key matches one of these regular expressions."""
        for key in self.given.keys() - self._taken:
            for pattern, reason in reasons.items():
                if re.fullmatch(pattern, key.removeprefix(self.prefix)):
                    self._reasons.setdefault(key, reason)

    def unmigrated(self) -> dict[str, str]:
        """Return the reason for each setting that was not migrated, by its key."""
        left = (key for key in self.given if key in self._reasons or key not in self._taken)
        return {self._shown(key): self._reasons.get(key, _UNKNOWN) for key in left} | self._ignored

    def refused(self) -> dict[str, str]:
        """Return the reason for each setting that stops the migration, by its key."""
        return {self._shown(key): reason for key, reason in self._refusals.items()}

    def _shown(self, key: str) -> str:
        return _SALT.sub("***", self._written_as.get(key, key))

    def set_source(self, user: str, password: str, hosts: Iterable[str], ssl_mode: str = "") -> None:
        """Set `source` and `password`."""
        options = query({"ssl-mode": ssl_mode.upper()})
        self.settings["source"] = f"mysql://{escaped(user)}@{','.join(hosts)}{options}"
        if password:
            self.settings["password"] = password

    def set_format(self, name: str, defaults: Mapping[str, str], keys: Mapping[str, str] | None = None) -> None:
        """Set `format`. `keys` names the old key of each option. By default, every option has its own name."""
        options = dict(defaults)
        for option, key in ({each: each for each in FORMAT_OPTIONS[name]} if keys is None else keys).items():
            if value := self.take(key):
                self.add_options(name, options, {option: value}, key)
        self.settings["format"] = name + query(options)

    def add_options(self, name: str, options: dict[str, str], added: Mapping[str, str], key: str) -> bool:
        """Add to a format's options, and return True. If it does not take them, list the setting `key` instead."""
        try:
            format_for(name, self._filled({**options, **added}))
        except UsageError:
            self.skip(key, f"MESSAGES WILL DIFFER: the {name} format does not take this value")
            return False
        options.update(added)
        return True

    def with_stand_ins(self) -> dict[str, Any]:
        """Return all new settings in a form that can be checked without the variables and files that they refer to."""
        return dict(self._filled(self.settings | ({"handler": self.handlers} if self.handlers else {})))

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._filled, value))
        return REFERENCE.sub(lambda at: self._stand_ins.get(at[0], at[0]), value) if isinstance(value, str) else value

    def toml(self) -> str:
        """Return the new settings as the text of a settings file."""
        tables = [_lines(self.settings), *(f"[[handler]]\n{_lines(each)}" for each in self.handlers)]
        return f"# Made by tailrace migrate from {self.tool}'s settings.\n" + "\n".join(tables)


def _lines(table: Mapping[str, object]) -> str:
    return "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list):
        if any(isinstance(each, dict) for each in value):
            return "[\n" + "".join(f"  {_toml(each)},\n" for each in value) + "]"
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    # JSON's strings, numbers and booleans are valid TOML, except for the DEL character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def address(host: str, port: str) -> str:
    """Return HOST:PORT, with brackets around an IPv6 address."""
    return f"[{host}]:{port}" if ":" in REFERENCE.sub("", host) and not host.startswith("[") else f"{host}:{port}"
