"""One line of the doctor's report, with its fix."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Level = Literal["ok", "note", "warn", "fail"]


class Finding(NamedTuple):
    level: Level
    """`fail` only for what ends a run."""
    topic: str
    text: str
    """A line that starts with two spaces is to be used as it is: SQL if it ends in `;`, and else a line of my.cnf."""


def found(level: Level, topic: str, faults: Sequence[str], otherwise: str = "") -> Iterator[Finding]:
    yield from (Finding(level, topic, fault) for fault in faults)
    if otherwise and not faults:
        yield Finding("ok", topic, otherwise)
