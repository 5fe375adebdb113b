"""These parse the options of built-in handlers. Each raises a ValueError whose text follows the handler's name."""

import difflib
from collections.abc import Iterable

from tailrace.protocol.errors import UsageError
from tailrace.protocol.table_filter import TableFilter

_NO_NAMES = object()


def text(option: str, value: object) -> str:
    """Parse text that is not empty."""
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"takes text that is not empty for {option}")
    return value.strip()


def boolean(option: str, value: object) -> bool:
    """Parse true or false."""
    if (word := str(value).strip().lower()) not in ("true", "false"):
        raise ValueError(f"takes true or false for {option}")
    return word == "true"


def words(option: str, value: object) -> list[str]:
    """Parse a list, or comma-separated text, into lower-case names."""
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str) for item in items) and (
        found := [word.strip().strip("`").lower() for item in items for word in str(item).split(",") if word.strip()]
    ):
        return found
    raise ValueError(f'takes one or more names for {option}, as in {option} = ["a", "b"]')


def patterns(value: object) -> TableFilter:
    """Parse the option `tables`."""
    items = value if isinstance(value, list | tuple) and value else [value]
    try:
        return TableFilter(",".join(text("tables", item) for item in items))
    except UsageError as error:
        raise error.with_context("a handler's tables are invalid: ") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests a similar known word, or "" if there is none."""
    close = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""


class Columns:
    """These column names match in any case, as the server's do. A name that ends in `?` is optional."""

    def __init__(self, option: str, value: object = _NO_NAMES) -> None:
        written = [] if value is _NO_NAMES else words(option, value)
        self.required = [name for name in written if not name.endswith("?")]
        self.names = frozenset(name.removesuffix("?") for name in written)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.names
