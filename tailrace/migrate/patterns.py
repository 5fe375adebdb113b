"""Regular expressions are converted to table patterns. Where wildcards match more, an exclusion removes the rest."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tailrace.migrate.migration import Migration
from tailrace.protocol.errors import UsageError
from tailrace.protocol.java_regex import compiled
from tailrace.protocol.table_filter import TableFilter, quote

_MAX_PATTERNS = 256
_MAX_DEPTH = 8
_MAX_LENGTH = 2000
_ATOM = re.compile(r"\\Q.*?(?:\\E|\Z)|\\[pP]\{\w+\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\((?:\?:)?|.", re.S)
_COMMA = re.compile(r"(?<!\\),(?![0-9]*\})")
_REPEAT = re.compile(r"(?:[*+?]|\{[0-9,]+\})[?+]?")

# In a glob, these two characters stand for the wildcards, because no name contains them.
ANY, ONE = "\0", "\1"


class TablePattern(NamedTuple):
    """A glob for the database and a glob for the table."""

    db: str
    name: str

    def __str__(self) -> str:
        return f"{_written(self.db)}.{_written(self.name)}"

    def may_overlap(self, other: "TablePattern") -> bool:
        """Return False only if no table can match both patterns."""
        return all(_may_overlap(*pair) for pair in zip(self, other, strict=True))


ALL_TABLES = TablePattern(ANY, ANY)


class _Inexpressible(Exception):
    """No list of globs of a reasonable size covers the expression."""


class RegexGlobs:
    """The globs for a regular expression's full matches. Unless `is_exact`, they also match other names."""

    def __init__(self, text: str) -> None:
        self.text, self._at = text, 0
        self.is_exact = True
        try:
            if len(text) > _MAX_LENGTH:
                raise _Inexpressible
            self.globs = self._choice(0)
            if self._at < len(text):
                raise _Inexpressible
        except _Inexpressible:
            self.globs, self.is_exact = [ANY], False

    def tables(self) -> list[TablePattern]:
        """Read the globs as `db.table`. In a glob without a dot, any wildcard may match the dot."""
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
        while (atom := _ATOM.match(self.text, self._at)) and atom[0] != ")":
            self._at = atom.end()
            if atom[0] == "|":
                done += globs
                globs = [""]
                continue
            endings = self._repeated(atom[0], self._atom(atom[0], depth))
            if len(done) + len(globs) * len(endings) > _MAX_PATTERNS:
                raise _Inexpressible
            globs = [(glob + ending).replace(ANY * 2, ANY) for glob in globs for ending in endings]
        return done + globs

    def _atom(self, atom: str, depth: int) -> list[str]:
        if atom.startswith("("):
            if depth == _MAX_DEPTH:
                raise _Inexpressible
            globs = self._choice(depth + 1)
            if not self.text.startswith(")", self._at):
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
        if not (repeat := _REPEAT.match(self.text, self._at)):
            return globs
        self._at = repeat.end()
        if repeat[0][0] == "?":
            return ["", *globs]
        self.is_exact &= atom == "." and repeat[0][0] != "{"
        return [glob + ANY for glob in globs] if repeat[0][0] == "+" else [ANY]


def java_expressions(old: Migration, *keys: str) -> list[str]:
    """Take a list of regular expressions that decides what is hidden. One that cannot be used stops the migration."""
    texts = [text.strip().replace("\\,", ",") for text in _COMMA.split(old.take(*keys)) if text.strip()]
    return [text for text in texts if is_usable(old, text, *keys)]


def is_usable(old: Migration, expression: str, *keys: str) -> bool:
    """Return whether Tailrace can match as Java does. If not, refuse these settings."""
    try:
        compiled(expression, ignore_case=True)
    except ValueError:
        for key in keys:
            old.refuse(key, "it has a regular expression that is invalid or that only Java can match; simplify it")
        return False
    return True


def expressions(old: Migration, *keys: str) -> list[RegexGlobs]:
    """Convert a setting's list of regular expressions."""
    return [RegexGlobs(text) for text in java_expressions(old, *keys)]


def either(texts: Iterable[str]) -> str:
    """Return a regular expression that matches what any of these does."""
    texts = list(texts)
    return "|".join(f"(?:{text})" if len(texts) > 1 and "(?" in text else text for text in texts)


def all_but(expression: str) -> str:
    """Return a regular expression that matches the names that this one does not."""
    return f"(?!(?:{expression})$).*"


def in_databases(expression: str) -> str:
    """Turn a regular expression for databases into one for their tables."""
    return "(?:" + as_part(expression, start="^", end=r"(?=\.)") + r")\..*"


def as_part(expression: str, start: str, end: str) -> str:
    """Replace the anchors of a regular expression, so that it can match a part of a longer name."""
    return _ATOM.sub(lambda atom: {"^": start, "$": end}.get(atom[0], atom[0]), expression)


def filters(
    included: Sequence[RegexGlobs], excluded: Sequence[RegexGlobs]
) -> tuple[list[TablePattern], list[TablePattern], list[str]]:
    """Return the arguments of `set_tables` for lists of regular expressions over `db.table` that ignore case."""
    # Even an exact exclusion needs its expression, since wildcards may not ignore case.
    regexes = [either(each.text for each in excluded)] if excluded else []
    if not all(each.is_exact for each in included):
        regexes.append(all_but(either(each.text for each in included)))
    patterns = [table for each in included for table in each.tables()] if included else [ALL_TABLES]
    return patterns, [table for each in excluded if each.is_exact for table in each.tables()], regexes


def set_tables(
    old: Migration,
    included: Iterable[TablePattern],
    excluded: Iterable[TablePattern],
    regexes: Iterable[str],
    *more: str,
) -> None:
    """Set `tables`, unless every table is captured. `regexes` and `more` patterns exclude tables too."""
    included = list(included)
    if not included and not old.refused():
        hint = "Correct them, or leave them out."
        raise UsageError(f"the filters in {old.path} capture no table.", code="migrate.no_tables", hint=hint)
    patterns = [*map(str, [ALL_TABLES] if ALL_TABLES in included else included), *(f"!{table}" for table in excluded)]
    patterns += [f"!regex:{quote(text)}" for text in regexes] + list(more)
    if patterns != [str(ALL_TABLES)]:
        old.settings["tables"] = list(dict.fromkeys(patterns))


def is_literal(glob: str) -> bool:
    """Return whether a glob has no wildcard."""
    return ANY not in glob and ONE not in glob


def _may_overlap(one: str, other: str) -> bool:
    for name, glob in ((one, other), (other, one)):
        if is_literal(name):
            return TableFilter(f"any.{_written(glob)}", ignore_case=True).captures("any", name)
    return True


def _written(glob: str) -> str:
    signs = {ANY: "*", ONE: "?"}
    parts = filter(None, re.split(f"([{ANY}{ONE}])", glob))
    return "".join(signs.get(part) or (part if re.fullmatch(r"[\w$-]+", part) else quote(part)) for part in parts)
