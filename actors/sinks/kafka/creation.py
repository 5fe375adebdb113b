"""Chooses the partitions, replicas and settings of new topics. It takes Kafka Connect's topic creation groups too."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tailrace.actors.sinks.options import invalid_option, option
from tailrace.protocol import java_regex, quantities

_EVERY_TOPIC = "create."
_GROUP = "topic.creation."
_GROUPS = f"{_GROUP}groups"
PREFIXES = (_EVERY_TOPIC, _GROUP)
COUNTS = ("partitions", "replication-factor")


class TopicSpec(NamedTuple):
    """How a topic is created. A count of -1 leaves the choice to the broker."""

    partitions: int
    replication_factor: int
    config: Mapping[str, str]


class TopicCreation:
    """A topic gets the settings of the first group that includes it, or else those of the group `default`.

    As in Kafka Connect, a group inherits only the two counts from `default`. `create.SETTING` applies to every group.
    """

    def __init__(self, options: Mapping[str, str]) -> None:
        """Check the options, each of which is in `COUNTS` or starts with one of `PREFIXES`."""
        self.options = options
        names = [name for name in _items(options.get(_GROUPS, "")) if name != "default"]
        prefixes = [f"{_GROUP}{name}." for name in names]
        for key in options:
            if key.startswith(_GROUP) and key != _GROUPS and not key.startswith((f"{_GROUP}default.", *prefixes)):
                raise invalid_option(key, "belongs to no group", f"List its group in {_GROUPS}, or remove it.")
        partitions, replicas = (option(options, key, quantities.whole(1, 9999)) or -1 for key in COUNTS)
        common = _under(options, _EVERY_TOPIC)
        self.default = self._spec(f"{_GROUP}default.", TopicSpec(partitions, replicas, common))
        self._groups = []
        for prefix in prefixes:
            include, exclude = (option(options, prefix + key, _any_of) for key in ("include", "exclude"))
            self._groups.append((include, exclude, self._spec(prefix, self.default._replace(config=common))))

    def _spec(self, prefix: str, inherited: TopicSpec) -> TopicSpec:
        counts = ("partitions", "replication.factor")
        partitions, replicas = (option(self.options, prefix + key, _count) for key in counts)
        config = _under(self.options, prefix)
        config = {key: value for key, value in config.items() if key not in (*counts, "include", "exclude")}
        return TopicSpec(
            partitions or inherited.partitions, replicas or inherited.replication_factor, {**inherited.config, **config}
        )

    def spec(self, topic: str) -> TopicSpec:
        """Return how to create this topic."""
        for include, exclude, spec in self._groups:
            if include and include.fullmatch(topic) and not (exclude and exclude.fullmatch(topic)):
                return spec
        return self.default


def _under(options: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in options.items() if key.startswith(prefix)}


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _any_of(text: str) -> re.Pattern[str]:
    return java_regex.compiled("|".join(java_regex.split(text)))


def _count(text: str) -> int:
    return -1 if text == "-1" else quantities.whole(1, 9999)(text)
