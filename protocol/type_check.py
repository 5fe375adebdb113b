"""This module checks unpacked values against the types that messages declare."""

from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, get_args, get_origin


def conforms(value: Any, kind: Any) -> bool:
    """Return whether `value` has the annotated type `kind`, at every level of nesting."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return True
    if origin is UnionType:
        return any(conforms(value, each) for each in arguments)
    if origin is Mapping:
        keys, values = arguments
        return isinstance(value, dict) and all(conforms(k, keys) and conforms(v, values) for k, v in value.items())
    if origin is Sequence:
        return isinstance(value, tuple | list) and all(conforms(each, arguments[0]) for each in value)
    if origin is tuple:
        return isinstance(value, tuple) and len(value) == len(arguments) and all(map(conforms, value, arguments))
    if hasattr(kind, "_fields"):
        return isinstance(value, kind) and all(map(conforms, value, kind.__annotations__.values()))
    return type(value) is kind or (kind is float and type(value) is int)
