"""Finding and creating topics, and learning what each takes."""

import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import ConfigResource, ConfigSource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from tailrace.actors.sinks.kafka.clients import SLICE, KafkaClients, T
from tailrace.protocol.errors import TailraceError

_USUAL_LIMIT = 1048588
"""Kafka's default for max.message.bytes, taken where the user may not see a topic's settings."""
_UNKNOWN = KafkaError.UNKNOWN_TOPIC_OR_PART
_NOT_SHOWN = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_REQUEST,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
)
"""The ways in which a broker declines to describe a topic's settings."""
_NO_LEADER_YET = (
    _UNKNOWN,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._NOENT,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
)

Partition = tuple[str, int]


class Topic(NamedTuple):
    name: str
    partitions: int
    limit: int
    """Of a batch of records, in bytes."""
    cleanup: str | None
    """None if the topic's settings may not be seen."""
    compacted_by_default: bool
    """By a setting of the broker's, and not of its own."""
    unclean_elections: bool


def missing(link: KafkaClients, names: Collection[str]) -> list[str]:
    answers = link.admin.describe_topics(TopicCollection(list(names)))
    return [name for name in names if _answer(link, name, answers[name], _UNKNOWN) is None]


def create(link: KafkaClients, names: Collection[str], partitions: int, config: Mapping[str, str]) -> None:
    """Those that do not exist."""
    settings = link.settings
    if not (absent := missing(link, names)):
        return
    if not settings.creates_topics:
        raise TailraceError(
            f"{settings.address} has no topic {absent[0]}. Create it, or leave create-topics=false out of the URL."
        )
    new = [NewTopic(name, partitions, settings.replicas, config=dict(config)) for name in absent]
    for name, answer in link.admin.create_topics(new).items():
        _answer(link, name, answer, KafkaError.TOPIC_ALREADY_EXISTS)


def describe(link: KafkaClients, name: str) -> Topic:
    """It waits for a new topic to be known. Asking through the producer spares that its own, slower, search."""
    for _ in link.patience(f"find the topic {name}"):
        try:
            found = link.producer.list_topics(name, SLICE * 20).topics.get(name)
        except KafkaException:
            found = None
        if found and not found.error and found.partitions:
            break
        time.sleep(SLICE / 5)
    assert found
    (answer,) = link.admin.describe_configs([ConfigResource(ResourceType.TOPIC, name)]).values()
    entries = _answer(link, name, answer, *_NOT_SHOWN) or {}
    config = {key: entry.value for key, entry in entries.items()}
    limit = config.get("max.message.bytes") or link.settings.topic_config.get("max.message.bytes", "")
    own = {key for key, entry in entries.items() if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}
    cleanup = config.get("cleanup.policy")
    return Topic(
        name,
        len(found.partitions),
        int(limit) if limit.isdecimal() else _USUAL_LIMIT,
        cleanup,
        "compact" in (cleanup or "") and "cleanup.policy" not in own,
        config.get("unclean.leader.election.enable") == "true",
    )


def risks(topic: Topic) -> Iterator[str]:
    """The ways in which the topic could lose messages, each to follow its name."""
    if topic.cleanup is None:
        yield (
            "does not show its settings, so they are not checked. Grant the user DescribeConfigs on Tailrace's topics, "
            "or see for yourself that the cursor's topic has cleanup.policy=compact."
        )
    if topic.compacted_by_default:
        yield (
            "is compacted by the broker's default, so it keeps only the last change of each key. Set the "
            "cleanup.policy that you want on the tables' topics, and add create.cleanup.policy to the URL for new ones."
        )
    if topic.unclean_elections:
        yield (
            "has unclean.leader.election.enable=true, so Kafka can lose committed messages when a broker fails. "
            "Set that to false on the brokers, or on each of Tailrace's topics."
        )


def ends(link: KafkaClients, places: Collection[Partition], level: IsolationLevel) -> dict[Partition, int]:
    latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
    request = {TopicPartition(*place): latest for place in places}
    for _ in link.patience("give offsets"):
        answers = link.admin.list_offsets(request, isolation_level=level)
        try:
            return {(at.topic, at.partition): link.result(end, "give offsets").offset for at, end in answers.items()}
        except KafkaException as error:
            if error.args[0].code() not in _NO_LEADER_YET:
                raise
        # The client remembers that a topic was missing, until it is made to ask again.
        for name in {name for name, _ in places}:
            with suppress(KafkaException):
                link.admin.list_topics(name, SLICE * 5)
        time.sleep(SLICE / 10)
    raise AssertionError


def settle(link: KafkaClients, places: Collection[Partition]) -> None:
    """Wait until each of these partitions knows the outcome of every transaction that has written to it so far.

    A broker can lose an outcome: Kafka 4.3 tells it only to partitions that have a leader at that moment. The messages
    would then share the outcome of this writer's next transaction, and be lost or repeated.
    """
    waiting = ends(link, places, IsolationLevel.READ_UNCOMMITTED)
    hint = "If this lasts, a transaction hangs there: see docs/kafka.md"
    pause = SLICE / 50
    for _ in link.patience("end an earlier transaction", hint):
        stable = ends(link, waiting, IsolationLevel.READ_COMMITTED)
        if not (waiting := {place: end for place, end in waiting.items() if stable[place] < end}):
            return
        time.sleep(pause := min(pause * 1.5, SLICE))


def _answer(link: KafkaClients, name: str, answer: Future[T], *expected: int) -> T | None:
    try:
        return link.result(answer, f"answer for the topic {name}")
    except KafkaException as error:
        if error.args[0].code() not in expected:
            raise link.failure(error.args[0], name) from None
        return None
