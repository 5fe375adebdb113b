"""The cursor that Kafka holds: the last committed record of a compacted topic, written in each transaction."""

import json
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition

from tailrace.actors.sinks.kafka import topics
from tailrace.actors.sinks.kafka.clients import SLICE, KafkaClients
from tailrace.protocol.errors import TailraceError

KEY = b"cursor"
_CONFIG = {"cleanup.policy": "compact"}
"""Nothing more: managed services refuse most settings, and a reader of the cursor looks only at the topic's end."""
_FIRST_LOOK = 16
"""How many offsets from the end. Aborted records and the markers of transactions have offsets too."""


class KafkaCheckpoint(NamedTuple):
    stream: str
    writer: str
    """Random for each process."""
    batch: int
    digest: int | None = None
    """Of that batch; None until the stream has written one."""
    position: str | None = None
    """In the source, for people to read."""

    def pack(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @property
    def mark(self) -> bytes:
        return b"%d" % (self.digest or 0)


def prepare(link: KafkaClients) -> topics.Topic:
    name = link.settings.cursor_topic
    topics.create(link, [name], 1, _CONFIG)
    topic = topics.describe(link, name)
    if topic.cleanup not in (None, "compact"):
        raise TailraceError(
            f"the topic {name} would forget the cursor of {link.settings.address}. Set its cleanup.policy to compact."
        )
    return topic


def read(link: KafkaClients, *, settled: bool) -> KafkaCheckpoint | None:
    """If `settled`, it waits for the outcome of every transaction so far. Otherwise the answer may be an older one."""
    name = link.settings.cursor_topic
    if topics.missing(link, [name]):
        return None
    if settled:
        topics.settle(link, [(name, 0)])
    start = end = topics.ends(link, [(name, 0)], IsolationLevel.READ_COMMITTED)[name, 0]
    value, look = None, _FIRST_LOOK
    with closing(link.consumer()) as consumer:
        while start and value is None:
            start, look = max(0, end - look), look * 16
            consumer.assign([TopicPartition(name, 0, start)])
            value = _last(link, consumer, end)
    return None if value is None else _unpack(link, value)


def _last(link: KafkaClients, consumer: Consumer, end: int) -> bytes | None:
    value = None
    for _ in link.patience("give its cursor"):
        message = consumer.poll(SLICE)
        while message is not None:
            error = message.error()
            if not error:
                value = (message.key() == KEY and message.value()) or b""
            elif error.code() == KafkaError._PARTITION_EOF:
                if (message.offset() or 0) >= end:
                    return value
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise KafkaException(error)
            message = consumer.poll(0)
    raise AssertionError


def _unpack(link: KafkaClients, value: bytes) -> KafkaCheckpoint:
    try:
        fields = json.loads(value)
        cursor = KafkaCheckpoint(*(fields[name] for name in KafkaCheckpoint._fields))
        if all(isinstance(fields[name], kind) for name, kind in KafkaCheckpoint.__annotations__.items()):
            return cursor
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise TailraceError(
        f"the topic {link.settings.cursor_topic} ends with a message that is not a cursor of Tailrace's.\n"
        "Name a topic that nothing else writes to with cursor-topic=."
    )
