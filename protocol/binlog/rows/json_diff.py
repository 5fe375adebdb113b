"""This module applies a partial JSON update to the old document, to get the whole new document."""

import json
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from json.encoder import encode_basestring
from typing import Any

from tailrace.protocol.errors import MalformedError

_LEG = re.compile(r'\.("(?:[^"\\]|\\.)*")|\.([^.\["*]+)|\[(\d{1,10})\]|\[last(?:-(\d{1,10}))?\]', re.DOTALL)


class Operation(IntEnum):
    """MySQL's enum_json_diff_operation."""

    REPLACE = 0
    INSERT = 1
    REMOVE = 2


def apply(document: bytes, changes: Iterable[tuple[int, bytes, bytes]]) -> bytes:
    """Apply changes, each an operation, a path and a value's text. This mirrors apply_json_diffs."""
    try:
        root = [_parse(document)]
        for operation, path, value in changes:
            _change(root, Operation(operation), list(_legs(path.decode())), _parse(value))
        return _text(root[0]).encode()
    except (LookupError, ValueError, RecursionError):
        raise MalformedError("a partial JSON update does not fit the document that it changes") from None


def _parse(text: bytes) -> Any:
    """Parse JSON, but keep each number as the bytes of its text, so that a decimal keeps its digits."""
    return json.loads(text.decode(), parse_int=str.encode, parse_float=str.encode)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list):
        return "[" + ",".join(map(_text, value)) + "]"
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: (len(name.encode()), name))  # The server sorts this way.
        return "{" + ",".join([f"{encode_basestring(name)}:{_text(value[name])}" for name in names]) + "}"
    return json.dumps(value)


def _legs(path: str) -> Iterator[str | int]:
    """Yield a path's member names and array indexes. An index from the end is negative."""
    if not path.startswith("$"):
        raise ValueError
    at = 1
    while at < len(path):
        if not (leg := _LEG.match(path, at)):
            raise ValueError
        quoted, bare, index, from_last = leg.groups()
        yield json.loads(quoted) if quoted else bare or (int(index) if index else -1 - int(from_last or 0))
        at = leg.end()


def _accepts(value: object, leg: str | int) -> bool:
    return isinstance(value, dict if isinstance(leg, str) else list)


def _find(root: list[Any], legs: list[str | int]) -> tuple[Any, str | int]:
    """Return the container of the value at a path, and the value's key in it."""
    container: Any = root
    key: str | int = 0
    for leg in legs:
        value = container[key]
        if _accepts(value, leg):
            container, key = value, leg
        elif leg not in (0, -1):  # Any other value is its own first and last element.
            raise LookupError
    _ = container[key]  # This raises if the value is missing.
    return container, key


def _change(root: list[Any], operation: Operation, legs: list[str | int], value: Any) -> None:
    if operation is Operation.REPLACE:
        container, key = _find(root, legs)
        container[key] = value
        return
    container, key = _find(root, legs[:-1])
    parent, last = container[key], legs[-1]
    if not _accepts(parent, last):
        raise LookupError
    if operation is Operation.REMOVE:
        del parent[last]
    elif isinstance(last, int):
        parent.insert(last, value)
    elif last in parent:
        raise LookupError
    else:
        parent[last] = value
