"""A transform's predicate chooses messages by their topic, but Tailrace's handlers and filters choose tables."""

import re
from typing import NamedTuple

from tailrace.migrate.migration import Migration
from tailrace.migrate.patterns import atoms_of, is_usable

_PACKAGE = "org.apache.kafka.connect.transforms.predicates."
_ODD_CHARACTER = "[^a-zA-Z0-9.-]"
"""Debezium writes each of these as `_` in a topic's name."""
NO_TABLE = "(?!)"


class Predicate(NamedTuple):
    """A transform's predicate. A transform without one has the kind "", and applies to every message."""

    kind: str = ""
    pattern: str = ""
    negate: bool = False

    @property
    def passes_all_rows(self) -> bool:
        """Whether the transform gets every message that has a value."""
        return not self.kind or (self.kind == "RecordIsTombstone" and self.negate)

    def table_regex(self, prefix: str) -> str | None:
        """Return a regular expression for the `db.table` that pass, or None if no exact one was found.

        Each topic must be `prefix.db.table`.
        """
        if self.kind != "TopicNameMatches":
            return ".*" if self.passes_all_rows else None
        choices = [_after_prefix(choice, f"{prefix}.") for choice in _choices(atoms_of(self.pattern))]
        if None in choices:
            return None
        found = "|".join(each for each in choices if each is not None and each != NO_TABLE)
        if not found:
            return ".*" if self.negate else NO_TABLE
        return f"(?-i:{found})" if not self.negate else f"(?!(?-i:{found})$).*"


def predicate_of(old: Migration, transform: str) -> Predicate:
    """Take the predicate of the transform whose keys start with `transform`."""
    if not (name := old.take(f"{transform}predicate")):
        return Predicate()
    kind, key = old.take(f"predicates.{name}.type").removeprefix(_PACKAGE), f"predicates.{name}.pattern"
    pattern = old.take(key)
    if kind == "TopicNameMatches" and not (pattern and is_usable(old, pattern, key)):
        kind = ""
    return Predicate(kind or "unknown", pattern, old.take(f"{transform}negate").lower() == "true")


def _choices(atoms: list[str]) -> list[list[str]]:
    """Split an expression at each `|` outside parentheses."""
    choices: list[list[str]] = [[]]
    depth = 0
    for atom in atoms:
        depth += atom.startswith("(") - (atom == ")")
        if atom == "|" and not depth:
            choices.append([])
        else:
            choices[-1].append(atom)
    return choices


def _after_prefix(atoms: list[str], prefix: str) -> str | None:
    """Return what the rest of a topic must match, if the expression starts with plain characters or with `.*`."""
    atoms = atoms[atoms[:1] == ["^"] : len(atoms) - (atoms[-1:] == ["$"])]
    for at, character in enumerate(prefix):
        if atoms[at : at + 2] == [".", "*"]:
            return _after_wildcard(atoms[at + 2 :], prefix[at:])
        if at == len(atoms):
            return NO_TABLE
        if not re.fullmatch(r"[\w.-]|\\[.-]", atoms[at]) or _is_quantifier(atoms[at + 1 :]):
            return None
        if atoms[at] != "." and atoms[at][-1] != character:
            return NO_TABLE
    return _joined(atoms[len(prefix) :])


def _after_wildcard(atoms: list[str], prefix: str) -> str | None:
    """The wildcard takes the rest of the prefix, unless what follows could also match in the prefix."""
    has_dot = atoms[:1] in (["."], ["\\."])
    word = "".join(atoms[has_dot:])
    start = re.match(r"[\w-]*", word.replace("\\-", "-"))
    if not atoms:
        return ".*"
    if not start or len(start[0]) < 2 or start[0][:2] in prefix or ("." in atoms[1:3] and not has_dot):
        return None
    rest = _joined(atoms[has_dot:])
    return rest and (f"(?:.*{atoms[0]})?{rest}" if has_dot else f".*{rest}")


def _is_quantifier(atoms: list[str]) -> bool:
    return bool(atoms) and atoms[0] in "*+?{"


def _joined(atoms: list[str]) -> str | None:
    if {"^", "$"} & set(atoms):
        return None
    return "".join(_ODD_CHARACTER if atom == "_" else atom for atom in atoms) or NO_TABLE
