"""The column values that Python has no type for."""

from enum import Enum
from typing import Final, NamedTuple, Self


class Geometry(NamedTuple):
    """A spatial value as the server stores it: longitude comes first, whatever the reference system says."""

    srid: int
    wkb: bytes


class JsonNull(Enum):
    """The type of `JSON_NULL`."""

    JSON_NULL = "null"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "JSON_NULL"

    __str__ = __repr__


JSON_NULL: Final = JsonNull.JSON_NULL
"""A JSON column whose whole document is `null`. SQL's NULL is None, and so is a `null` inside a document."""


class JsonNumber(float):
    """A number in a JSON document that a float would print differently, such as `1.50` or a decimal of 30 digits.

    It is written back with its original text, and `Decimal(str(number))` is its exact value.
    """

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)
