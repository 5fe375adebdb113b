"""Renames topics by regular expression, as Kafka Connect's RegexRouter and Debezium's ByLogicalTableRouter do."""

import re
from collections.abc import Mapping

from tailrace.actors.sinks.options import choice, invalid_option, option, reject_unknown
from tailrace.protocol import java_regex
from tailrace.protocol.formats import LogicalTable

PREFIX = "route."
_PREDICATE_OPTIONS = ("predicate", "negate")
_REGEX_OPTIONS = ("regex", "replacement")
_LOGICAL_OPTIONS = (
    *("topic.regex", "topic.replacement", "schema.name.adjustment.mode", "after.unwrap"),
    *("key.enforce.uniqueness", "key.field.name", "key.field.regex", "key.field.replacement"),
)


class TopicRoute:
    """One rule. Its options start with `prefix`, such as `route.1.`, and go on with the transform's own names."""

    def __init__(self, prefix: str, options: Mapping[str, str]) -> None:
        self.prefix = prefix
        self.is_logical = f"{prefix}topic.regex" in options or f"{prefix}topic.replacement" in options
        """Whether it is a ByLogicalTableRouter, which also changes keys and the names of schemas."""
        names = (*(_LOGICAL_OPTIONS if self.is_logical else _REGEX_OPTIONS), *_PREDICATE_OPTIONS)
        reject_unknown(options, [prefix + name for name in names], f"the destination's rule {prefix[:-1]}")
        self._topic = _rewrite(options, f"{prefix}topic." if self.is_logical else prefix)
        self._predicate = option(options, f"{prefix}predicate", java_regex.compiled)
        self._negate = choice(options, f"{prefix}negate", "false", "true") == "true"
        if self._negate and not self._predicate:
            raise invalid_option(f"{prefix}negate", f"needs {prefix}predicate")
        field = f"{prefix}key.field."
        is_unique = choice(options, f"{prefix}key.enforce.uniqueness", "true", "false") == "true"
        self.key_field = options.get(f"{field}name", "__dbz__physicalTableIdentifier") if is_unique else None
        if self.key_field == "":
            raise invalid_option(f"{field}name", "needs a value")
        self._identifier = (
            _rewrite(options, field) if options.keys() & {f"{field}regex", f"{field}replacement"} else None
        )
        self._adjustment = choice(options, f"{prefix}schema.name.adjustment.mode", "none", "avro", "avro_unicode")
        self._after_unwrap = choice(options, f"{prefix}after.unwrap", "false", "true") == "true"

    def renamed(self, topic: str) -> str | None:
        """Return the topic's new name, or None if the rule does not apply to it."""
        if self._predicate and bool(self._predicate.fullmatch(topic)) == self._negate:
            return None
        return self._topic.apply(topic) or None

    def logical_table(self, old: str, new: str) -> LogicalTable:
        """Return what a ByLogicalTableRouter does to the messages that it moves from `old` to `new`."""
        identifier = self._identifier.apply(old) if self._identifier else None
        identifier = old if identifier is None else identifier
        return LogicalTable(new, self._adjustment, self.key_field, identifier, self._after_unwrap)


def routes_in(options: Mapping[str, str]) -> list[TopicRoute]:
    """Return the rules in the order of their numbers. Every option must start with `PREFIX`."""
    numbered: dict[int, dict[str, str]] = {}
    for key, value in options.items():
        if not (found := re.match(r"route\.([1-9][0-9]{0,2})\.", key)):
            raise invalid_option(key, "needs a number from 1 to 999", "Write it as route.1.regex, for example.")
        numbered.setdefault(int(found[1]), {})[key] = value
    return [TopicRoute(f"{PREFIX}{number}.", numbered[number]) for number in sorted(numbered)]


def _rewrite(options: Mapping[str, str], prefix: str) -> java_regex.Rewrite:
    regex, replacement = f"{prefix}regex", f"{prefix}replacement"
    for key in (regex, replacement):
        if not options.get(key):
            raise invalid_option(key, "needs a value", f"Give both {regex} and {replacement}.")
    try:
        return java_regex.Rewrite(options[regex], options[replacement])
    except ValueError as error:
        raise invalid_option(regex, str(error)) from None
