"""From a table to the name of its topic."""

import hashlib
import logging
import re
from fnmatch import fnmatchcase

from tailrace.protocol.errors import UsageError

logger = logging.getLogger(__name__)

Source = tuple[str, str | None]
"""A database, and a table unless the message is about none."""

_LONGEST = 249
_FIELD = re.compile(r"([._-]?)\{(db|table)\}")


class TopicNames:
    """A name depends on nothing but the table and the settings, so it is the same in every run."""

    def __init__(self, name: str, template: str, exceptions: str) -> None:
        self._name = name
        self._rules = []
        for rule in filter(None, exceptions.split(",")):
            pattern, _, topic = rule.rpartition(":")
            if not pattern:
                raise UsageError("topics takes TABLE:TOPIC, joined by commas, as in topics=shop.log_*:logs.")
            self._rules.append((pattern, self._checked(topic)))
        self._rules.append(("*", self._checked(template)))
        self._owners: dict[tuple[str, str], Source] = {}

    def _checked(self, template: str) -> str:
        template = template.replace("{name}", self._name)
        if not is_legal(_FIELD.sub(r"\1x", template)):
            raise UsageError(
                f"{template!r} cannot name a topic. Use up to {_LONGEST} letters, digits, dots, dashes or underscores, "
                "and {name}, {db} or {table}."
            )
        return template

    def topic(self, db: str, table: str | None) -> str:
        whole = f"{db}.{table or ''}"
        template = next(topic for pattern, topic in self._rules if whole == pattern or fnmatchcase(whole, pattern))
        parts = {"db": db, "table": table}
        topic = _FIELD.sub(lambda at: at[1] + _legal(part) if (part := parts[at[2]]) else "", template)
        if len(topic) > _LONGEST:
            topic = _marked(topic[: _LONGEST - 9], topic)
        topic = topic if is_legal(topic) else self._name
        source = (db if "{db}" in template else "", table if "{table}" in template else None)
        if (owner := self._owners.setdefault((template, topic), source)) != source:
            logger.warning(
                "%s and %s share the topic %s. To part them, put a dot between {db} and {table} in topic=.",
                *(shown(*owner), shown(db, table), topic),
            )
        return topic


def is_legal(topic: str) -> bool:
    return bool(re.fullmatch(rf"[\w.-]{{1,{_LONGEST}}}", topic, re.A)) and topic not in (".", "..")


def shown(db: str, table: str | None) -> str:
    name = f"{db}.{table}" if table else db
    return name if name.isprintable() else repr(name)


def _legal(part: str) -> str:
    """A dot is replaced too, or `a.b` with `c` would meet `a` with `b.c`."""
    plain = re.sub(r"[^\w-]", "_", part, flags=re.A)
    return part if plain == part else _marked(plain, part)


def _marked(plain: str, original: str) -> str:
    return f"{plain}-{hashlib.sha256(original.encode(errors='surrogatepass')).hexdigest()[:8]}"
