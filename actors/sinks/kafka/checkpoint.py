"""The checkpoint in Kafka, which is the last committed record of a compacted topic. Each transaction writes one."""

import json
import re
from contextlib import closing

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition

from tailrace.actors.sinks.kafka import topics
from tailrace.actors.sinks.kafka.clients import POLL_INTERVAL, KafkaClients
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.state.checkpoint import Checkpoint

KEY = b"cursor"
_CONFIG = {"cleanup.policy": "compact"}
"""Managed services reject most other settings, and none is needed, because only the topic's end is read."""
_FIRST_LOOKBACK = 16
"""How many offsets before the end to read first. Aborted records and transaction markers have offsets too."""
_FIELDS = {"stream": str, "writer": str, "batch": int, "digest": int | None, "position": str | None}
_OPTIONAL_FIELDS = {"gtids": None, "generation": 0, "recovery": "", "format": ""}
"""A field that has this value is left out."""
_KINDS = _FIELDS | {"gtids": str | None, "generation": int, "recovery": str, "format": str}


def encode(checkpoint: Checkpoint) -> bytes:
    """Return the record's value. The position is text, so that people can read it."""
    stream, seq, _, digest, position, writer, generation, recovery, format_state = checkpoint
    values = (stream, writer, seq, digest, position and str(position), position and position.gtids)
    fields = zip(_KINDS, (*values, generation, recovery, format_state), strict=True)
    given = {name: value for name, value in fields if name in _FIELDS or value != _OPTIONAL_FIELDS[name]}
    return json.dumps(given).encode()


def decode(value: bytes) -> Checkpoint | None:
    """Decode a record's value, or return None if it is not a checkpoint."""
    try:
        fields = _OPTIONAL_FIELDS | json.loads(value)
        if not all(isinstance(fields[name], kind) for name, kind in _KINDS.items()):
            return None
        found = re.fullmatch(r"(.*):([0-9]+)(?: \(\+([0-9]+) rows?\))?", fields["position"] or "")
        position = Position(found[1], int(found[2]), fields["gtids"], int(found[3] or 0)) if found else None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    rest = (fields[name] for name in ("writer", "generation", "recovery", "format"))
    return Checkpoint(fields["stream"], fields["batch"], 0, fields["digest"], position, *rest)


def prepare(clients: KafkaClients) -> topics.Topic:
    """Create the checkpoint's topic if it is missing, and check that it is compacted."""
    name = clients.settings.cursor_topic
    topics.create(clients, {name: clients.settings.creation.default._replace(partitions=1, config=_CONFIG)})
    topic = topics.describe(clients, name)
    if topic.cleanup not in (None, "compact"):
        message = f"the topic {name} would delete the checkpoint of {clients.settings.url}."
        raise TailraceError(message, code="kafka.not_compacted", hint="Set its cleanup.policy to compact.")
    return topic


def read(clients: KafkaClients, *, latest: bool) -> Checkpoint | None:
    """Read the checkpoint. With `latest`, wait for every open transaction. Otherwise the result may be stale."""
    name = clients.settings.cursor_topic
    if topics.missing(clients, [name]):
        return None
    if latest:
        topics.await_transactions(clients, [(name, 0)])
    start = end = topics.end_offsets(clients, [(name, 0)], IsolationLevel.READ_COMMITTED)[name, 0]
    value, lookback = None, _FIRST_LOOKBACK
    with closing(clients.consumer()) as consumer:
        while start and value is None:
            start, lookback = max(0, end - lookback), lookback * 16
            consumer.assign([TopicPartition(name, 0, start)])
            value = _last_value(clients, consumer, end)
    if value is None:
        return None
    if checkpoint := decode(value):
        return checkpoint
    message = f"the topic {name} ends with a message that is not a Tailrace checkpoint."
    hint = "Name a topic that nothing else writes to with cursor-topic=."
    raise TailraceError(message, code="kafka.invalid_checkpoint", hint=hint)


def _last_value(clients: KafkaClients, consumer: Consumer, end: int) -> bytes | None:
    value = None
    for _ in clients.attempts("return its checkpoint"):
        message = consumer.poll(POLL_INTERVAL)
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
