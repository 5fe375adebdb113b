"""The config carries each handler and its options as text: `USE` or `USE {JSON}`."""

import json
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time
from typing import Any, NamedTuple, Self

from tailrace.protocol.errors import TailraceError

CHANGES_ONLY = "changes_only"
"""With this option, a user promises that their handler passes on every event, and edits only the listed columns."""

_TAG = "\0"
_TEMPORAL_TYPES: dict[str, type[date] | type[time]] = {"datetime": datetime, "date": date, "time": time}


class HandlerSpec(NamedTuple):
    """A spec names a handler, as `module:Class` or a built-in name. Its options may hold secrets, so none is shown."""

    use: str
    options: Mapping[str, Any]

    @classmethod
    def unpack(cls, text: str) -> Self:
        """Reverse `pack`."""
        use, _, options = text.partition(" ")
        return cls(use, json.loads(options or "{}", object_hook=_untagged))

    def pack(self) -> str:
        """Return the spec as text. The options may be any TOML values."""
        return f"{self.use} {json.dumps(self.options, default=_tagged)}" if self.options else self.use

    @property
    def module(self) -> str | None:
        """This is the user's module, or None for a built-in handler."""
        return self.use.rpartition(":")[0] or None

    @property
    def arguments(self) -> dict[str, Any]:
        """The options that a user's constructor gets."""
        return {name: value for name, value in self.options.items() if name != CHANGES_ONLY}

    def __repr__(self) -> str:
        return f"HandlerSpec({self.use!r})"


def modules_of(specs: Iterable[str]) -> list[str]:
    """Return the users' modules that these packed specs name, each once."""
    return list(dict.fromkeys(filter(None, (HandlerSpec.unpack(text).module for text in specs))))


def module_not_found(what_failed: str, module: str) -> TailraceError:
    """Return the error for a user's module that does not exist."""
    text = f"{what_failed}: there is no module {module!r} in the current folder or on Python's path."
    hint = "Run from the folder that holds it, install it, or set PYTHONPATH."
    return TailraceError(text, code="settings.module_not_found", hint=hint)


def _tagged(value: date | time) -> dict[str, list[str]]:
    return {_TAG: [type(value).__name__, value.isoformat()]}


def _untagged(table: dict[str, Any]) -> object:
    match table.get(_TAG):
        case [str(kind), str(text)] if kind in _TEMPORAL_TYPES:
            return _TEMPORAL_TYPES[kind].fromisoformat(text)
    return table
