"""This module matches tables against a list of patterns, such as `shop.*,!shop.tmp_*`."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tailrace.protocol.errors import UsageError
from tailrace.protocol.topic_names import with_legal_characters

SYSTEM_DATABASES = frozenset({"mysql", "sys", "information_schema", "performance_schema"})

_WORD = r"(?>`(?>[^`]|``)++`|[^`.,\s])++"
_NAME = rf"{_WORD}(?>\s++{_WORD})*+"
_PATTERN = re.compile(rf"\s*+(!?+)\s*+(?!!)({_NAME})\s*+\.\s*+({_NAME})\s*+(?:,\s*+|\Z)")
_REGEX = re.compile(r"\s*+!(?:regex|topic:`([^`]++)`):`((?>[^`]|``)++)`\s*+(?:,\s*+|\Z)")
_NAMES = re.compile(rf"{_NAME}\.({_NAME})")
_PIECE = re.compile(r"`((?>[^`]|``)++)`|(\*+|.)", re.S)


def quote(name: str) -> str:
    """Quote a name in backticks, so that SQL and table patterns take it literally."""
    return "`" + name.replace("`", "``") + "`"


class _Pattern(NamedTuple):
    """One DATABASE.TABLE pattern, as written and compiled."""

    text: str
    db: re.Pattern[str]
    table: re.Pattern[str]

    def matches(self, db: str, table: str) -> bool:
        """Return whether both names match."""
        return bool(self.db.fullmatch(db) and self.table.fullmatch(table))


def _compile(name: str, flags: int) -> re.Pattern[str]:
    """Compile a wildcard name. Text between two stars is an atomic group, so that many stars cannot make it slow."""
    runs = [""]
    for quoted, plain in _PIECE.findall(name):
        if plain.startswith("*"):
            runs.append("")
        else:
            runs[-1] += "." if plain == "?" else re.escape(plain or quoted.replace("``", "`"))
    between = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    return re.compile(runs[0] + between + (f".*{runs[-1]}" if runs[1:] else ""), flags | re.S)


def _expression(text: str, topic_prefix: str | None) -> Callable[[str], object]:
    """Return a test of `DATABASE.TABLE`."""
    from tailrace.protocol.java_regex import compiled

    try:
        pattern = compiled(text, ignore_case=not topic_prefix)
    except ValueError as error:
        message = f"the regular expression {text!r} in a table pattern {error}."
        raise UsageError(message, code="settings.invalid_table_pattern", hint="Correct or simplify it.") from None
    if not topic_prefix:
        return pattern.fullmatch
    return lambda name: pattern.fullmatch(with_legal_characters(f"{topic_prefix}.{name}"))


class TableFilter:
    """A table is captured if it matches a pattern and none that starts with `!`.

    `*` and `?` are wildcards, and backticks quote a name. With only exclusions, every other table is captured.
    A system database is captured only by a pattern that names it without wildcards.
    !regex:`…` excludes by a Java regular expression, which must match all of `DATABASE.TABLE` and ignores case.
    !topic:`PREFIX`:`…` does the same by the topic that Debezium gives a table, in which case matters.
    """

    def __init__(self, text: str = "", *, ignore_case: bool = False) -> None:
        self.text = text
        self._included: list[_Pattern] = []
        self._excluded: list[_Pattern] = []
        self._expressions: list[Callable[[str], object]] = []
        flags = re.I if ignore_case else 0
        at = 0
        while text[at:].strip():
            if found := _REGEX.match(text, at):
                self._expressions.append(_expression(found[2].replace("``", "`"), found[1]))
                at = found.end()
                continue
            found = _PATTERN.match(text, at)
            if not found:
                rest = text[at:].split(",")[0].strip()
                hint = "Write DATABASE.TABLE, as in 'shop.*,!shop.tmp_*'."
                raise UsageError(f"{rest!r} is not a table pattern.", code="settings.invalid_table_pattern", hint=hint)
            negated, db, table = found.groups()
            pattern = _Pattern(f"{db}.{table}", _compile(db, flags), _compile(table, flags))
            (self._excluded if negated else self._included).append(pattern)
            at = found.end()

    def captures(self, db: str, table: str) -> bool:
        """Return whether this table is captured."""
        if self.excludes(db, table):
            return False
        return any(pattern.table.fullmatch(table) for pattern in self._included_in(db)) or self._takes_all_of(db)

    def excludes(self, db: str, table: str) -> bool:
        """Return whether this table matches a pattern that starts with `!`."""
        if any(pattern.matches(db, table) for pattern in self._excluded):
            return True
        return any(matches(f"{db}.{table}") for matches in self._expressions)

    def table_names(self) -> list[str]:
        """Return the table's part of each pattern, without its quotes."""
        names = (_NAMES.fullmatch(pattern.text) for pattern in (*self._included, *self._excluded))
        return ["".join(a.replace("``", "`") or b for a, b in _PIECE.findall(name[1])) for name in names if name]

    def may_capture_in(self, db: str) -> bool:
        """Return whether any table of this database could be captured."""
        if any(pattern.db.fullmatch(db) and pattern.table.pattern == ".*" for pattern in self._excluded):
            return False
        return bool(self._included_in(db)) or self._takes_all_of(db)

    def unmatched(self, tables: Iterable[tuple[str, str]]) -> list[str]:
        """Return the including patterns that match none of these tables."""
        names = list(tables)
        return [pattern.text for pattern in self._included if not any(pattern.matches(*name) for name in names)]

    def _included_in(self, db: str) -> list[_Pattern]:
        matching = [pattern for pattern in self._included if pattern.db.fullmatch(db)]
        if db in SYSTEM_DATABASES:
            return [pattern for pattern in matching if pattern.db.pattern.lower() == db]
        return matching

    def _takes_all_of(self, db: str) -> bool:
        return not self._included and db not in SYSTEM_DATABASES
