"""How one handler and its options travel in a plan: as text, `USE` or `USE {JSON}`."""

import json
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time
from typing import Any, NamedTuple, Self

_TAG = "\0"
_MOMENTS: dict[str, type[date] | type[time]] = {"datetime": datetime, "date": date, "time": time}


class HandlerSpec(NamedTuple):
    """Options may hold secrets, so only `use` is ever shown."""

    use: str
    """`module:Class`, or the name of a built-in handler."""
    options: Mapping[str, Any]
    """Whatever TOML can hold."""

    @classmethod
    def unpack(cls, text: str) -> Self:
        use, _, options = text.partition(" ")
        return cls(use, json.loads(options or "{}", object_hook=_untagged))

    def pack(self) -> str:
        return f"{self.use} {json.dumps(self.options, default=_tagged)}" if self.options else self.use

    @property
    def module(self) -> str | None:
        """None for a built-in handler."""
        return self.use.rpartition(":")[0] or None

    def __repr__(self) -> str:
        return f"Spec({self.use!r})"


def modules_of(specs: Iterable[str]) -> list[str]:
    """The users' own modules that a plan's handlers come from, each once."""
    return list(dict.fromkeys(filter(None, (HandlerSpec.unpack(text).module for text in specs))))


def _tagged(moment: date | time) -> dict[str, list[str]]:
    return {_TAG: [type(moment).__name__, moment.isoformat()]}


def _untagged(table: dict[str, Any]) -> object:
    match table.get(_TAG):
        case [str(kind), str(text)] if kind in _MOMENTS:
            return _MOMENTS[kind].fromisoformat(text)
    return table
