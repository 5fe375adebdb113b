"""Maps tables to topic names."""

import hashlib
import logging
import re
from fnmatch import fnmatchcase

from tailrace.actors.sinks.options import invalid_option

logger = logging.getLogger(__name__)

TableName = tuple[str, str | None]
"""A database and a table. The table is None for a message that is about no table."""

_MAX_LENGTH = 249
_PLACEHOLDER = re.compile(r"([._-]?)\{(db|table)\}")


class TopicNames:
    """Names topics. A name depends only on the table and the settings, so it is the same in every run."""

    def __init__(self, name: str, template: str, overrides: str) -> None:
        self._name = name
        self._rules = []
        for rule in filter(None, overrides.split(",")):
            pattern, _, topic = rule.rpartition(":")
            if not pattern:
                raise invalid_option("topics", "takes TABLE:TOPIC, joined by commas, as in topics=shop.log_*:logs")
            self._rules.append((pattern, self._checked("topics", topic)))
        self._rules.append(("*", self._checked("topic", template)))
        self._owners: dict[tuple[str, str], TableName] = {}

    def _checked(self, key: str, template: str) -> str:
        template = template.replace("{name}", self._name)
        if not is_legal(_PLACEHOLDER.sub(r"\1x", template)):
            hint = f"Use up to {_MAX_LENGTH} letters, digits, dots, dashes or _, and {{name}}, {{db}} or {{table}}."
            raise invalid_option(key, f"has the invalid topic name {template!r}", hint)
        return template

    def topic(self, db: str, table: str | None) -> str:
        """Return the table's topic, from the first rule that matches."""
        qualified = f"{db}.{table or ''}"
        template = next(topic for glob, topic in self._rules if qualified == glob or fnmatchcase(qualified, glob))
        parts = {"db": db, "table": table}
        topic = _PLACEHOLDER.sub(lambda at: at[1] + _sanitized(part) if (part := parts[at[2]]) else "", template)
        if len(topic) > _MAX_LENGTH:
            topic = _with_digest(topic[: _MAX_LENGTH - 9], topic)
        topic = topic if is_legal(topic) else self._name
        source = (db if "{db}" in template else "", table if "{table}" in template else None)
        if (owner := self._owners.setdefault((template, topic), source)) != source:
            logger.warning(
                "%s and %s share the topic %s. To separate them, put a dot between {db} and {table} in topic=.",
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
