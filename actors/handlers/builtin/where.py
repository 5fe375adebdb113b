"""This module evaluates the option `where` on one column's value."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from tailrace.actors.handlers.builtin import options

_TESTS = ("in", "not", "min", "max", "null")
_TEMPORAL_TYPES = ("date", "datetime", "timestamp")


class Condition:
    """A condition is a value, a list, or a table of tests that all hold. NULL passes only `not` and `null = true`."""

    def __init__(self, column: str, written: object) -> None:
        self.column = column
        tests = written if isinstance(written, dict) else {"in": written}
        if not tests or not set(tests) <= set(_TESTS):
            raise ValueError(f"takes a value, a list or a table of {', '.join(_TESTS)} for where.{column}")
        self._null = options.boolean(f"where.{column}.null", tests["null"]) if "null" in tests else None
        self._tests = {
            test: list(given) if isinstance(given, list | tuple) and test in ("in", "not") else [given]
            for test, given in tests.items()
            if test != "null"
        }
        for given in self._tests.values():
            if not given or not all(isinstance(each, str | int | float | date) and each == each for each in given):
                raise ValueError(f"takes text, numbers, dates, true or false to compare where.{column} with")
        self._converted: dict[tuple[type, str], dict[str, list[Any]]] = {}

    def holds(self, value: Any, declared: str) -> bool:
        """Test a value. Raise ValueError if its column's type cannot be compared with the condition's values."""
        if self._null is not None and self._null != (value is None):
            return False
        if value is None or not self._tests:
            return self._tests.keys() <= {"not"}
        if declared in _TEMPORAL_TYPES and isinstance(value, str):
            # A zero date equals only the same text, and sorts before every other date.
            tests = self._tests
            return "min" not in tests and value in tests.get("in", [value]) and value not in tests.get("not", ())
        if declared == "set":
            return any(self._passes(member, declared, "in") for member in value or [""]) and all(
                self._passes(member, declared, "not", "min", "max") for member in value
            )
        return self._passes(value, declared, *_TESTS)

    def _passes(self, value: Any, declared: str, *which: str) -> bool:
        if (tests := self._converted.get(key := (type(value), declared))) is None:
            tests = {test: [_coerce(value, each) for each in given] for test, given in self._tests.items()}
            self._converted[key] = tests
        return all(_passes(test, value, given) for test, given in tests.items() if test in which)


def _passes(test: str, value: Any, given: list[Any]) -> bool:
    if test in ("in", "not"):
        return (value in given) == (test == "in")
    return bool(value >= given[0] if test == "min" else value <= given[0])


def _coerce(value: object, given: Any) -> object:
    """Convert a condition's value to the type of the column's values."""
    if isinstance(value, int | float | Decimal) and not isinstance(given, date):
        try:
            number = Decimal(int(given) if isinstance(given, bool) else str(given))
        except ArithmeticError:
            raise ValueError from None
        if not number.is_nan():
            return float(number) if isinstance(value, float) else number
    elif isinstance(value, str | bytes) and isinstance(given, str):
        return given if isinstance(value, str) else given.encode()
    elif isinstance(value, date) and isinstance(given, str | date):
        if str(given).startswith("0000-00-00"):
            given = "0001-01-01"
        moment = datetime.fromisoformat(str(given))
        if isinstance(value, datetime) and value.tzinfo:
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        if isinstance(value, datetime) and not moment.tzinfo:
            return moment
        if moment == datetime(moment.year, moment.month, moment.day):
            return moment.date()
    raise ValueError
