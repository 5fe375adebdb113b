"""Walks a directed graph that may have cycles."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_T = TypeVar("_T", bound=Hashable)


def reachable(starts: Iterable[_T], following: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """Return the starts and all that follows them, breadth first. `following` is called once for each."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:  # The list grows meanwhile.
        for each in following(node):
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found
