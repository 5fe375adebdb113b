"""What both stores record while `move-state` moves a stream, and how the stream's cursors are renamed on the way."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.messages import pack, unpack

INCOMING = "incoming"
"""The target has a whole copy, and the origin may still be able to run."""
OUTGOING = "outgoing"
"""The origin can no longer run, and the target may not be able to yet."""
MOVED = "moved"
"""The target can run, and the origin has only this record left."""


class StateMove(NamedTuple):
    """The record of a move. A store that has one cannot run its stream. It is stored by field order."""

    phase: str
    id: str
    origin: str
    target: str
    """Like `origin`, a value of `--state` without its password."""

    def refusal(self) -> TailraceError:
        """Return the error for any other use of a store that has this record."""
        if self.phase == MOVED:
            hint = f"Use --state {shlex.quote(self.target)}, with its password if it has one."
            return TailraceError(f"the stream was moved to {self.target}.", code="state.moved", hint=hint)
        message = f"the move of the stream from {self.origin} to {self.target} has not finished."
        hint = f"Nothing is lost. To finish it, run: tailrace move-state {shlex.join((self.origin, self.target))}"
        return TailraceError(message, code="state.move_unfinished", hint=hint)


def renamed_record(packed: bytes, names: Mapping[str, str]) -> bytes:
    """Return a msgpack record in which each text that is a key of `names` is replaced. Other bytes stay as they are.

    Cursors are named in many records, so this goes by the text and not by the field. Only names with a scheme and a
    path ever change, and row values are stored as bytes.
    """
    if not any(pack(name) in packed for name in names):
        return packed
    try:
        record = unpack(packed)
    except ValueError:
        return packed
    return packed if (renamed := _renamed(record, names)) == record else pack(renamed)


def renamed_entries(entries: Mapping[str, bytes], names: Mapping[str, str]) -> dict[str, bytes]:
    """Return a reader state with its cursors renamed. A key that is kept for each cursor ends with that name."""
    renamed = {}
    for key, value in entries.items():
        section, _, rest = key.partition("/")
        kind, _, suffix = rest.partition("/")
        if section == "schema":
            renamed[key] = value
        else:
            renamed[f"{section}/{kind}/{names[suffix]}" if suffix in names else key] = renamed_record(value, names)
    return renamed


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, tuple):
        return tuple(_renamed(each, names) for each in value)
    if isinstance(value, dict):
        return {_renamed(key, names): _renamed(each, names) for key, each in value.items()}
    return names.get(value, value) if isinstance(value, str) else value
