"""A transform's predicate chooses messages by their topic, but Tailrace's handlers and filters choose tables."""

from typing import NamedTuple

from tailrace.migrate.migration import Migration
from tailrace.migrate.patterns import all_but, is_usable
from tailrace.protocol import java_regex
from tailrace.protocol.table_filter import quote

_PACKAGE = "org.apache.kafka.connect.transforms.predicates."


class Predicate(NamedTuple):
    """A transform's predicate. A transform without one has the kind "", and applies to every message."""

    kind: str = ""
    pattern: str = ""
    negate: bool = False

    @property
    def passes_all_rows(self) -> bool:
        """Whether the transform gets every message that has a value."""
        return not self.kind or (self.kind == "RecordIsTombstone" and self.negate)

    @property
    def opposite(self) -> "Predicate":
        """The predicate that passes the other messages."""
        return self._replace(negate=not self.negate)

    def passes(self, topic: str) -> bool:
        """Apply a TopicNameMatches."""
        return bool(java_regex.compiled(self.pattern).fullmatch(topic)) != self.negate

    def exclusion(self, topic_prefix: str) -> str:
        """Return the table pattern that excludes the tables that a TopicNameMatches passes."""
        return f"!topic:{quote(topic_prefix)}:{quote(all_but(self.pattern) if self.negate else self.pattern)}"


def predicate_of(old: Migration, transform: str) -> Predicate:
    """Take the predicate of the transform whose keys start with `transform`."""
    if not (name := old.take(f"{transform}predicate")):
        return Predicate()
    kind, key = old.take(f"predicates.{name}.type").removeprefix(_PACKAGE), f"predicates.{name}.pattern"
    pattern = old.take(key)
    if kind == "TopicNameMatches" and not (pattern and is_usable(old, pattern, key)):
        kind = ""
    return Predicate(kind or "unknown", pattern, old.take(f"{transform}negate").lower() == "true")
