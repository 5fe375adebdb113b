"""The kinds of value that built-in handlers take. Each raises ValueError, with text that goes on from "the handler"."""

import difflib
from collections.abc import Iterable

from tailrace.protocol.errors import UsageError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.table_filter import TableFilter


def text(option: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"takes text that is not empty for {option}")
    return value.strip()


def switch(option: str, value: object) -> bool:
    if (spelled := str(value).strip().lower()) not in ("true", "false"):
        raise ValueError(f"takes true or false for {option}")
    return spelled == "true"


def words(option: str, value: object) -> list[str]:
    """A list, or text with commas; in lower case."""
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str) for item in items) and (
        found := [word.strip().strip("`").lower() for item in items for word in str(item).split(",") if word.strip()]
    ):
        return found
    raise ValueError(f'takes one or more names for {option}, as in {option} = ["a", "b"]')


def patterns(value: object) -> TableFilter:
    items = value if isinstance(value, list | tuple) and value else [value]
    try:
        return TableFilter(",".join(text("tables", item) for item in items))
    except UsageError as error:
        raise ValueError(f"cannot take its tables: {str(error).removesuffix('.')}") from None


def hint(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""


class Columns:
    """Names of columns, which match in any case, as the server's do. A table may lack one that ends in `?`."""

    def __init__(self, option: str, value: object) -> None:
        written = words(option, value)
        self._required = [name for name in written if not name.endswith("?")]
        self.names = frozenset(name.removesuffix("?") for name in written)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.names

    def missing_from(self, table: Table) -> list[str]:
        present = {column.name.lower() for column in table.columns}
        return [name for name in self._required if name not in present]
