"""The options that choose columns by regular expressions. As in Debezium, these match whole names and ignore case."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from tailrace.protocol import java_regex
from tailrace.protocol.formats import flag, invalid_value
from tailrace.protocol.schema.key_copies import MESSAGE_KEY, original_of
from tailrace.protocol.schema.table import Column, Table

_COLON = re.compile(r"(?<!\(\?)(?<!\\):")
"""It separates a table from its columns, unless it is escaped or opens a group."""


def expressions(name: str, text: str, prefix: str = "") -> tuple[re.Pattern[str], ...]:
    """Compile the list of Java's regular expressions in the option `name`, each after `prefix`."""
    try:
        return tuple(
            java_regex.compiled(f"{prefix}(?:{part})" if prefix else part, ignore_case=True)
            for part in java_regex.split(text)
        )
    except ValueError as error:
        raise invalid_value(name, text, f"An expression in it {error}.") from None


def _qualified(table: Table, column: Column) -> str:
    return f"{table.db}.{table.name}.{column.name}"


class KeyColumns(NamedTuple):
    """The option `message.key.columns`."""

    patterns: tuple[re.Pattern[str], ...]

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Check the option."""
        name = "message.key.columns"
        patterns: list[re.Pattern[str]] = []
        for rule in filter(str.strip, options.get(name, "").split(";")):
            table, *columns = (part.strip() for part in _COLON.split(rule))
            if not table or len(columns) != 1 or not columns[0].strip(", "):
                hint = "Write DATABASE.TABLE:COLUMN,COLUMN for each table, with semicolons between."
                raise invalid_value(name, options[name], hint)
            patterns += expressions(name, columns[0], rf"(?:{table})\.")
        return cls(tuple(patterns))

    def of(self, table: Table) -> list[int]:
        """Return the indexes of the columns that the option chooses, in its order. There may be none."""
        names = {column.name: at for at, column in enumerate(table.columns) if not original_of(column)}
        names |= {name: at for at, column in enumerate(table.columns) if (name := original_of(column, MESSAGE_KEY))}
        columns = sorted((at, f"{table.db}.{table.name}.{name}") for name, at in names.items())
        chosen = (at for pattern in self.patterns for at, name in columns if pattern.fullmatch(name))
        return list(dict.fromkeys(chosen))


class BooleanColumns(NamedTuple):
    """The options of Debezium's TinyIntOneToBooleanConverter."""

    patterns: tuple[re.Pattern[str], ...]
    checks_length: bool

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Check the options that start with `boolean.`."""
        patterns = expressions("boolean.selector", options.get("boolean.selector", ""))
        return cls(patterns, flag(options, "boolean.length.checker", True))

    def includes(self, table: Table, column: Column) -> bool:
        """Return whether the column is written as a boolean."""
        declared = column.declared or ""
        if column.type != "tinyint" or declared.endswith("zerofill"):
            return False
        if self.checks_length and not declared.startswith("tinyint(1)"):
            return False
        return not self.patterns or any(each.fullmatch(_qualified(table, column)) for each in self.patterns)
