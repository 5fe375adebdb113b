"""Applies the options `as-text`, `as-boolean` and `as-uuid`, which give a column another type in a destination."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from urllib.parse import quote

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.values import AS_BOOLEAN, AS_TEXT, AS_UUID, UnstorableValueError, kind_of

_UUID_TYPES = {(type, 16) for type in ("binary", "varbinary")} | {
    (type, length) for type in ("char", "varchar") for length in (32, 36)
}


def option_of(column: Column) -> str | None:
    """Return the option that gave a destination's column its type, if one did."""
    return column.declared if column.declared in (AS_TEXT, AS_BOOLEAN, AS_UUID) else None


def supports_as_text(column: Column) -> bool:
    """Return whether `as-text` can apply to the column. Binary columns stay binary."""
    return kind_of(column) != "bytes"


def unstorable_error(destination: str, table: str, column: Column, error: UnstorableValueError) -> TailraceError:
    """Return the error for a value that a destination cannot store, with the settings that resolve it."""
    where = f"{table}.{column.name}"
    settings = [error.setting] if error.setting else []
    if error.as_text_helps and column.declared != AS_TEXT and supports_as_text(column):
        settings.append(f"as-text={quote(where)} to make it a text column")
    if (option := option_of(column)) not in (None, AS_TEXT):
        hint = f"Add ,!{quote(where)} to {option} in the destination's URL, and start the run again."
    elif settings:
        hint = f"In the destination's URL, add {', or add '.join(settings)}. Then start the run again."
    else:
        hint = "Change that value in the source or in a handler, or drop the column in a handler."
    message = f"{destination} cannot store {error.what} in {where}."
    return TailraceError(message, code="table.unstorable_value", hint=hint)


def apply_options(table: Table, options: Mapping[str, Sequence[str]]) -> Table:
    """Return the table with another type for each column that an option matches. `options` has each one's patterns."""

    def convert(column: Column) -> Column:
        name = f"{table.db}.{table.name}.{column.name}"
        for option, patterns in options.items():
            if _matches(name, patterns) and _fits(option, column, name in patterns):
                return _CONVERTED[option]._replace(name=column.name)
        return column

    return table._replace(columns=tuple(map(convert, table.columns))) if options else table


def unused_names(table: Table, options: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Return each option and pattern that names a column of this converted table in full, and has no effect."""
    prefix = f"{table.db}.{table.name}."
    used = {(option_of(column), prefix + column.name) for column in table.columns}
    named = ((option, each) for option, patterns in options.items() for each in patterns if each.startswith(prefix))
    return [pair for pair in named if pair not in used and not set("*?[") & set(pair[1])]


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern that starts with `!` excludes columns."""
    found = {
        each[:1] == "!" for each in patterns if name == (bare := each.removeprefix("!")) or fnmatchcase(name, bare)
    }
    return found == {False}


def _fits(option: str, column: Column, is_named: bool) -> bool:
    """A wildcard matches only the types that usually hold such values. A column that is named may have others."""
    if option == AS_TEXT:
        return supports_as_text(column)
    if column.declared == option or (is_named and kind_of(column) in _NAMED_KINDS[option]):
        return True
    if option == AS_BOOLEAN:
        return (column.declared or "").startswith("tinyint(1)") or (column.type, column.length) == ("bit", 1)
    return (column.type, column.length) in _UUID_TYPES


_NAMED_KINDS = {AS_BOOLEAN: ("integer",), AS_UUID: ("text", "bytes")}
_CONVERTED = {
    AS_TEXT: Column("", "longtext", charset="utf8mb4", declared=AS_TEXT),
    AS_BOOLEAN: Column("", "tinyint", declared=AS_BOOLEAN),
    AS_UUID: Column("", "uuid", declared=AS_UUID),
}
