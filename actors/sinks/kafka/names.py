"""Maps tables to topic names."""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from tailrace.actors.sinks.kafka.routes import TopicRoute
from tailrace.actors.sinks.options import invalid_option
from tailrace.protocol.formats import Format, LogicalTable
from tailrace.protocol.topic_names import with_legal_characters

logger = logging.getLogger(__name__)

TopicSource = tuple[str, str | None, str | None]
"""The `db`, `table` and `topic` of a message, which together decide its topic."""

_MAX_LENGTH = 249
_PLACEHOLDER = re.compile(r"([._-]?)\{(db|table)\}")


class TopicNames:
    """Names topics. A name depends only on the table and the settings, so it is the same in every run."""

    def __init__(self, name: str, template: str, overrides: str, routes: Sequence[TopicRoute] = ()) -> None:
        self._name, self._routes = name, routes
        self._legal_topic: Callable[[str], str] | None = None
        self._rules = []
        for rule in filter(None, overrides.split(",")):
            pattern, _, topic = rule.rpartition(":")
            if not pattern:
                raise invalid_option("topics", "takes TABLE:TOPIC, joined by commas, as in topics=shop.log_*:logs")
            self._rules.append((pattern, self._checked("topics", topic)))
        self._rules.append(("*", self._checked("topic", template)))
        self._owners: dict[tuple[str, str], tuple[str, str | None]] = {}

    def attach(self, format: Format) -> None:
        """Follow the format's rule for unusual names, and have it change keys and schemas as the routes require."""
        self._legal_topic = format.legal_topic
        if logical := [route for route in self._routes if route.is_logical]:
            if not format.has_logical_tables:
                hint = f"Add format=debezium, or use {logical[0].prefix}regex, which changes only the topic."
                raise invalid_option(f"{logical[0].prefix}topic.regex", f"does not suit the {format.name} format", hint)
            format.logical_tables = lambda *source: self._routed(*source)[1]

    def _checked(self, key: str, template: str) -> str:
        template = template.replace("{name}", self._name)
        if not is_legal(_PLACEHOLDER.sub(r"\1x", template)):
            hint = f"Use up to {_MAX_LENGTH} letters, digits, dots, dashes or _, and {{name}}, {{db}} or {{table}}."
            raise invalid_option(key, f"has the invalid topic name {template!r}", hint)
        return template

    def topic(self, db: str, table: str | None, chosen: str | None = None) -> str:
        """Return a message's topic. `chosen` is the one that its format names, if any."""
        topic = self._routed(db, table, chosen)[0]
        # A format may take the name from a row, and no value of a row may stop the stream.
        return topic if is_legal(topic) else _with_digest(with_legal_characters(topic)[: _MAX_LENGTH - 9], topic)

    def _routed(self, db: str, table: str | None, chosen: str | None) -> tuple[str, list[LogicalTable]]:
        topic = self._table_topic(db, table) if chosen is None else chosen.replace("{name}", self._name)
        logical = []
        for route in self._routes:
            if renamed := route.renamed(topic):
                if route.is_logical:
                    logical.append(route.logical_table(topic, renamed))
                topic = renamed
        return topic, logical

    def _table_topic(self, db: str, table: str | None) -> str:
        qualified = f"{db}.{table or ''}"
        template = next(topic for glob, topic in self._rules if qualified == glob or fnmatchcase(qualified, glob))
        parts = {"db": db, "table": table}
        escaped = str if self._legal_topic else _sanitized
        topic = _PLACEHOLDER.sub(lambda at: at[1] + escaped(part) if (part := parts[at[2]]) else "", template)
        if self._legal_topic:
            topic = self._legal_topic(topic)
        if len(topic) > _MAX_LENGTH:
            topic = _with_digest(topic[: _MAX_LENGTH - 9], topic)
        topic = topic if is_legal(topic) else self._name
        source = (db if "{db}" in template else "", table if "{table}" in template else None)
        if (owner := self._owners.setdefault((template, topic), source)) != source:
            logger.warning(
                "%s and %s share the topic %s. To separate them, give one of them another with topics=.",
                *(display_name(*owner), display_name(db, table), topic),
            )
        return topic


def is_legal(topic: str) -> bool:
    """Return whether Kafka accepts this topic name."""
    return bool(re.fullmatch(rf"[\w.-]{{1,{_MAX_LENGTH}}}", topic, re.A)) and topic not in (".", "..")


def display_name(db: str, table: str | None) -> str:
    """Return a table's name for a message or a log line."""
    name = f"{db}.{table}" if table else db
    return name if name.isprintable() else repr(name)


def _sanitized(part: str) -> str:
    """A dot is replaced too, or the table `c` in `a.b` would collide with `b.c` in `a`."""
    plain = re.sub(r"[^\w-]", "_", part, flags=re.A)
    return part if plain == part else _with_digest(plain, part)


def _with_digest(plain: str, original: str) -> str:
    return f"{plain}-{hashlib.sha256(original.encode(errors='surrogatepass')).hexdigest()[:8]}"
