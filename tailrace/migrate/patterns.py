"""From regular expressions to table patterns. Where none says the same, more tables are captured, never fewer."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tailrace.migrate.migration import Migration
from tailrace.protocol.errors import UsageError
from tailrace.protocol.table_filter import TableFilter, quote

WIDER = "no table pattern says quite the same, so `tables` captures MORE than this did; narrow it by hand"
_MOST = 256
"""Patterns from one expression."""
_DEEPEST = 8
_LONGEST = 2000
_ATOM = re.compile(r"\\Q.*?(?:\\E|\Z)|\\[pP]\{\w+\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\((?:\?:)?|.", re.S)
_REPEAT = re.compile(r"(?:[*+?]|\{[0-9,]+\})[?+]?")

# A glob is text in which these two, which no name holds, stand for the wildcards.
ANY, ONE = "\0", "\1"


class TablePattern(NamedTuple):
    db: str
    name: str

    def __str__(self) -> str:
        return f"{_written(self.db)}.{_written(self.name)}"

    def may_meet(self, other: "TablePattern") -> bool:
        return all(_may_meet(*pair) for pair in zip(self, other, strict=True))


EVERY = TablePattern(ANY, ANY)


class _Inexpressible(Exception):
    pass


class Expression:
    """The globs that match what a regular expression matches whole: just that if `is_exact`, and otherwise more."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self.is_exact = True
        try:
            if len(text) > _LONGEST:
                raise _Inexpressible
            self.globs = self._choice(0)
            if self._at < len(text):
                raise _Inexpressible
        except _Inexpressible:
            self.globs, self.is_exact = [ANY], False

    def tables(self) -> list[TablePattern]:
        """Taking it as one over `db.table`. If it spells no dot, any of its wildcards may match that."""
        found = []
        for glob in self.globs:
            if "." in glob:
                found.append(TablePattern(*glob.split(".", 1)))
                continue
            found += [TablePattern(glob[:at], glob[at + 1 :]) for at, sign in enumerate(glob) if sign == ONE]
            found += [TablePattern(glob[: at + 1], glob[at:]) for at, sign in enumerate(glob) if sign == ANY]
        return [table for table in found if all(table)]

    def _choice(self, depth: int) -> list[str]:
        done, globs = [], [""]
        while (atom := _ATOM.match(self._text, self._at)) and atom[0] != ")":
            self._at = atom.end()
            if atom[0] == "|":
                done += globs
                globs = [""]
                continue
            endings = self._repeated(atom[0], self._atom(atom[0], depth))
            if len(done) + len(globs) * len(endings) > _MOST:
                raise _Inexpressible
            globs = [(glob + ending).replace(ANY * 2, ANY) for glob in globs for ending in endings]
        return done + globs

    def _atom(self, atom: str, depth: int) -> list[str]:
        if atom.startswith("("):
            if depth == _DEEPEST:
                raise _Inexpressible
            globs = self._choice(depth + 1)
            if not self._text.startswith(")", self._at):
                raise _Inexpressible
            self._at += 1
            return globs
        if atom in ("^", "$", "."):
            return [ONE if atom == "." else ""]
        if re.fullmatch(r"\[[\w.$]+\]", atom):
            return list(atom[1:-1])
        if re.fullmatch(r"\[.+\]|\\[dDwWsS]|\\[pP].+", atom):
            self.is_exact = False
            return [ONE]
        if atom in "*+?{[\\" + ANY + ONE or re.match(r"\\[^\W_]", atom):
            raise _Inexpressible
        return [atom[-1]]

    def _repeated(self, atom: str, globs: list[str]) -> list[str]:
        if not (repeat := _REPEAT.match(self._text, self._at)):
            return globs
        self._at = repeat.end()
        if repeat[0][0] == "?":
            return ["", *globs]
        self.is_exact &= atom == "." and repeat[0][0] != "{"
        return [glob + ANY for glob in globs] if repeat[0][0] == "+" else [ANY]


def expressions(old: Migration, *keys: str, excluding: bool = False) -> list[Expression]:
    """Those in a setting's list. An exclusion that is not exact is left out."""
    texts = re.split(r"(?<!\\),(?![0-9]*\})", old.take(*keys))
    found = [Expression(text.strip()) for text in texts if text.strip()]
    if not all(each.is_exact for each in found):
        for key in keys:
            old.leave(key, WIDER)
    return [each for each in found if each.is_exact or not excluding]


def capture(old: Migration, included: Iterable[TablePattern], excluded: Iterable[TablePattern]) -> None:
    included = list(included)
    if not included:
        raise UsageError(f"the filters in {old.path} capture no table. Correct them, or leave them out.")
    patterns = [*map(str, [EVERY] if EVERY in included else included), *(f"!{table}" for table in excluded)]
    if patterns != [str(EVERY)]:
        old.settings["tables"] = list(dict.fromkeys(patterns))


def is_literal(glob: str) -> bool:
    return ANY not in glob and ONE not in glob


def _may_meet(one: str, other: str) -> bool:
    for name, glob in ((one, other), (other, one)):
        if is_literal(name):
            return TableFilter(f"any.{_written(glob)}", ignore_case=True).captures("any", name)
    return True


def _written(glob: str) -> str:
    signs = {ANY: "*", ONE: "?"}
    parts = filter(None, re.split(f"([{ANY}{ONE}])", glob))
    return "".join(signs.get(part) or (part if re.fullmatch(r"[\w$-]+", part) else quote(part)) for part in parts)
