"""Finds, creates and describes topics."""

import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import ConfigResource, ConfigSource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from tailrace.actors.sinks.kafka.clients import POLL_INTERVAL, KafkaClients, T
from tailrace.actors.sinks.kafka.creation import TopicSpec
from tailrace.protocol.errors import TailraceError

_DEFAULT_LIMIT = 1048588
"""Kafka's default for max.message.bytes, assumed if the user may not see a topic's settings."""
_UNKNOWN = KafkaError.UNKNOWN_TOPIC_OR_PART
_DESCRIBE_DENIED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_REQUEST,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
)
"""The errors with which a broker declines to describe a topic's settings."""
_NO_LEADER_YET = (
    _UNKNOWN,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._NOENT,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError._TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError._DESTROY_BROKER,
)
"""The errors with which a request for offsets fails while a partition is new, or its leader is dead or changing."""
_FIRST_TIMEOUT = 2.0
"""The seconds after which offsets are asked for again. A request to a dead leader does not move to the next one."""

Partition = tuple[str, int]


class Topic(NamedTuple):
    """The settings of a topic that matter to the sink."""

    name: str
    partitions: int
    limit: int
    """The largest batch of records, in bytes."""
    cleanup: str | None
    """The cleanup policy, or None if the user may not see the topic's settings."""
    risks: list[str]
    """Each way in which the topic could lose messages, as text that follows its name."""


def missing(clients: KafkaClients, names: Collection[str]) -> list[str]:
    """Return the topics among `names` that do not exist."""
    answers = clients.admin.describe_topics(TopicCollection(list(names)))
    return [name for name in names if _result_or_none(clients, name, answers[name], _UNKNOWN) is None]


def create(clients: KafkaClients, specs: Mapping[str, TopicSpec]) -> None:
    """Create those of these topics that do not exist."""
    settings = clients.settings
    if not (absent := missing(clients, specs)):
        return
    if not settings.creates_topics:
        hint = "Create it, or remove create-topics=false from the URL."
        raise TailraceError(f"{settings.url} has no topic {absent[0]}.", code="kafka.topic_missing", hint=hint)
    new = [
        NewTopic(name, specs[name].partitions, specs[name].replication_factor, config=dict(specs[name].config))
        for name in absent
    ]
    for name, answer in clients.admin.create_topics(new).items():
        _result_or_none(clients, name, answer, KafkaError.TOPIC_ALREADY_EXISTS)


def describe(clients: KafkaClients, name: str) -> Topic:
    """Describe a topic, waiting if it is new. Asking through the producer saves it a slower lookup of its own."""
    for _ in clients.attempts(f"find the topic {name}"):
        try:
            found = clients.producer.list_topics(name, POLL_INTERVAL * 20).topics.get(name)
        except KafkaException:
            found = None
        if found and not found.error and found.partitions:
            break
        time.sleep(POLL_INTERVAL / 5)
    assert found
    (answer,) = clients.admin.describe_configs([ConfigResource(ResourceType.TOPIC, name)]).values()
    entries = _result_or_none(clients, name, answer, *_DESCRIBE_DENIED) or {}
    config = {key: entry.value for key, entry in entries.items()}
    limit = config.get("max.message.bytes") or clients.settings.creation.spec(name).config.get("max.message.bytes", "")
    max_size = int(limit) if limit.isdecimal() else _DEFAULT_LIMIT
    own = {key for key, entry in entries.items() if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}
    return Topic(name, len(found.partitions), max_size, config.get("cleanup.policy"), list(_risks(config, own)))


def _risks(config: Mapping[str, str | None], own: Collection[str]) -> Iterator[str]:
    """`own` names the settings that the topic has itself, and not from the broker's defaults."""
    if (cleanup := config.get("cleanup.policy")) is None:
        yield (
            "does not show its settings, so they are not checked. Grant the user DescribeConfigs on Tailrace's topics, "
            "or check yourself that the checkpoint's topic has cleanup.policy=compact."
        )
    elif "compact" in cleanup and "cleanup.policy" not in own:
        yield (
            "is compacted by the broker's default, so it keeps only the last change of each key. Set the "
            "cleanup.policy that you want on the tables' topics, and add create.cleanup.policy to the URL for new ones."
        )
    if config.get("unclean.leader.election.enable") == "true":
        yield (
            "has unclean.leader.election.enable=true, so Kafka can lose committed messages when a broker fails. "
            "Set that to false on the brokers, or on each of Tailrace's topics."
        )


def end_offsets(clients: KafkaClients, wanted: Collection[Partition], level: IsolationLevel) -> dict[Partition, int]:
    """Return each partition's end offset at this isolation level, waiting for a leader if there is none."""
    latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
    request = {TopicPartition(*at): latest for at in wanted}
    what, timeout = "return offsets", _FIRST_TIMEOUT
    for _ in clients.attempts(what):
        answers = clients.admin.list_offsets(request, isolation_level=level, request_timeout=timeout)
        try:
            return {(at.topic, at.partition): clients.result(end, what).offset for at, end in answers.items()}
        except KafkaException as error:
            if error.args[0].code() not in _NO_LEADER_YET:
                raise
            if error.args[0].code() == KafkaError._TIMED_OUT:
                timeout *= 2
        # The client remembers that a topic was missing, until it is made to ask again.
        for name in {name for name, _ in wanted}:
            with suppress(KafkaException):
                clients.admin.list_topics(name, POLL_INTERVAL * 5)
        time.sleep(POLL_INTERVAL / 10)
    raise AssertionError


def await_transactions(clients: KafkaClients, wanted: Collection[Partition]) -> None:
    """Wait until each of these partitions knows the outcome of every transaction that has written to it so far.

    A broker can lose an outcome, because Kafka 4.3 sends it only to partitions that have a leader at that moment. The
    messages would then share the outcome of this writer's next transaction, and be lost or repeated.
    """
    waiting = end_offsets(clients, wanted, IsolationLevel.READ_UNCOMMITTED)
    hint = "If this lasts, a transaction is hanging. See docs/kafka.md."
    pause = POLL_INTERVAL / 50
    for _ in clients.attempts("end an earlier transaction", hint):
        stable = end_offsets(clients, waiting, IsolationLevel.READ_COMMITTED)
        if not (waiting := {at: end for at, end in waiting.items() if stable[at] < end}):
            return
        time.sleep(pause := min(pause * 1.5, POLL_INTERVAL))


def _result_or_none(clients: KafkaClients, name: str, answer: Future[T], *expected: int) -> T | None:
    try:
        return clients.result(answer, f"answer for the topic {name}")
    except KafkaException as error:
        if error.args[0].code() not in expected:
            raise clients.failure(error.args[0], name) from None
        return None
