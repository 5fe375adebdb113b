"""Partial JSON updates: the log holds changes, and the whole new document is made from the old one."""

import json
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from json.encoder import encode_basestring
from typing import Any

from tailrace.protocol.errors import MalformedError

_LEG = re.compile(r'\.("(?:[^"\\]|\\.)*")|\.([^.\["*]+)|\[(\d{1,10})\]|\[last(?:-(\d{1,10}))?\]', re.DOTALL)


class Operation(IntEnum):
    REPLACE = 0
    INSERT = 1
    REMOVE = 2


def apply(document: bytes, changes: Iterable[tuple[int, bytes, bytes]]) -> bytes:
    """Each change is an operation, a path and a value's text. Mirrors apply_json_diffs."""
    try:
        root = [_parse(document)]
        for operation, path, value in changes:
            _change(root, Operation(operation), list(_legs(path.decode())), _parse(value))
        return _text(root[0]).encode()
    except (LookupError, ValueError, RecursionError):
        raise MalformedError("a partial JSON update does not fit the document that it changes") from None


def _parse(text: bytes) -> Any:
    """Numbers stay as their text, in bytes, so that a decimal keeps its digits."""
    return json.loads(text.decode(), parse_int=str.encode, parse_float=str.encode)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list):
        return "[" + ",".join(map(_text, value)) + "]"
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: (len(name.encode()), name))  # The server's order.
        return "{" + ",".join([f"{encode_basestring(name)}:{_text(value[name])}" for name in names]) + "}"
    return json.dumps(value)


def _legs(path: str) -> Iterator[str | int]:
    """Members' names and arrays' indexes; an index from the end is negative."""
    if not path.startswith("$"):
        raise ValueError
    at = 1
    while at < len(path):
        if not (leg := _LEG.match(path, at)):
            raise ValueError
        quoted, bare, index, from_last = leg.groups()
        yield json.loads(quoted) if quoted else bare or (int(index) if index else -1 - int(from_last or 0))
        at = leg.end()


def _takes(value: object, leg: str | int) -> bool:
    return isinstance(value, dict if isinstance(leg, str) else list)


def _find(root: list[Any], legs: list[str | int]) -> tuple[Any, str | int]:
    """The container of the value at a path, and its place there."""
    container: Any = root
    place: str | int = 0
    for leg in legs:
        value = container[place]
        if _takes(value, leg):
            container, place = value, leg
        elif leg not in (0, -1):  # Any other value is its own first and last element.
            raise LookupError
    _ = container[place]  # It must be there.
    return container, place


def _change(root: list[Any], operation: Operation, legs: list[str | int], value: Any) -> None:
    if operation is Operation.REPLACE:
        container, place = _find(root, legs)
        container[place] = value
        return
    container, place = _find(root, legs[:-1])
    parent, last = container[place], legs[-1]
    if not _takes(parent, last):
        raise LookupError
    if operation is Operation.REMOVE:
        del parent[last]
    elif isinstance(last, int):
        parent.insert(last, value)
    elif last in parent:
        raise LookupError
    else:
        parent[last] = value
