"""Writes batches to Kafka. Each flush commits one transaction, which has their messages and the checkpoint."""

import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter

from confluent_kafka import KafkaError, KafkaException, Producer

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Destination, RewindRequested
from tailrace.actors.sinks.fence import WriterFence
from tailrace.actors.sinks.kafka import checkpoint, dead_letters, topics
from tailrace.actors.sinks.kafka.clients import KafkaClients
from tailrace.actors.sinks.kafka.names import TopicSource, display_name
from tailrace.actors.sinks.kafka.settings import KafkaSettings, KafkaUrl
from tailrace.actors.sinks.options import format_of, format_options
from tailrace.actors.sinks.schema_registry.encoder import encoder_for
from tailrace.actors.store.location import locate
from tailrace.actors.store.opening import cursor_command
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.formats import Message, SchemaRequest
from tailrace.protocol.formats._murmur import partition_of
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch

logger = logging.getLogger(__name__)

_FRAMING = 100
"""The largest overhead, in bytes, of one record in a batch of its own."""
_HEADER_FRAMING = 10
_MAX_KEY_SHOWN = 200
_SOURCE_OF = itemgetter(1, 2, 8)
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)


class KafkaSink(Destination):
    """Kafka itself fences every writer but the last to open. `WriterFence` keeps a fenced one from opening again."""

    def __init__(self, url: KafkaUrl, config: PipelineConfig) -> None:
        self._format, options = format_of(url.options, config, ignored=(), own=("heartbeat.interval.ms",))
        self._settings = KafkaSettings(url, options, self._format.topic, format_options(self._format), config.name)
        self._settings.names.attach(self._format)
        self._encoder = encoder_for(self._format, url.options, config, self)
        self._location = locate(config.state)
        self.heartbeat_interval = self._format.heartbeat_interval
        self.fence: WriterFence = WriterFence(str(url), self._hint_for, takeover=self._settings.takeover)
        self._connected: KafkaClients | None = None
        self._in_transaction = False
        self._warned: set[str] = set()
        self._was_too_large = False
        """Whether a broker rejected a size within its topic's known limit, with no change committed since."""

    @property
    def _clients(self) -> KafkaClients:
        self._connected = self._connected or KafkaClients(self._settings, self.stopping)
        return self._connected

    def check(self) -> None:
        if self._settings.dead_letters:
            dead_letters.check(self._settings.dead_letters)
        clients = self._clients
        for reason in (*self._settings.without_effect(), *clients.setting_warnings()):
            logger.warning("in the settings of %s: %s.", self._settings.url, reason)
        if not self._location.has_store():
            with self._translating_errors():
                self.fence.check_unused(checkpoint.read(clients, latest=False))
        self._encoder.check()

    def read_checkpoint(self) -> Checkpoint | None:
        with self._translating_errors():
            return checkpoint.read(self._clients, latest=False)

    def probe(self, state: ResumeState | None) -> None:
        with self._translating_errors():
            found = checkpoint.read(self._clients, latest=False)
            if state:
                try:
                    self.fence.resume(found, state, state.acknowledged())
                except TailraceError:
                    self._resume_from_latest(state)

    def _resume_from_latest(self, state: ResumeState) -> Checkpoint:
        return self.fence.resume(checkpoint.read(self._clients, latest=True), state, state.acknowledged())

    def open(self, state: ResumeState) -> None:
        self._topics: dict[str, topics.Topic] = {}
        self._routes: dict[TopicSource, tuple[str, int, int]] = {}
        """For each table, its topic, the number of partitions, and the largest message."""
        self._dead_letters: list[tuple[str, Message]] = []
        self._encoder.open(state)
        # A run that will be refused must not fence the one that is writing, so it checks first.
        self.probe(state)
        with self._translating_errors():
            self._warn_of(checkpoint.prepare(self._clients))
            self._clients.complete(Producer.init_transactions, "start a transaction")
            self._written = self._resume_from_latest(state)
            self._commit()
        self._format.state = self._written.format_state
        self.fence.is_acquired = True

    def write(self, stored: StoredBatch) -> None:
        digest = self.digest_of(stored)
        if self.fence.verify(stored.seq, digest):
            return
        with self._translating_errors():
            self._send(self._encoder.messages(stored))
        self._written = stored.checkpoint_after(self._written, digest)._replace(format_state=self._format.state)

    def heartbeat(self, time: float) -> None:
        with self._translating_errors():
            self._send([self._format.heartbeat(time)])

    def _send(self, messages: list[Message]) -> None:
        if new := set(map(_SOURCE_OF, messages)).difference(self._routes):
            self._route(new)
        self._begin()
        self._produce(messages)
        self._clients.producer.poll(0)

    def topic_of(self, request: SchemaRequest) -> str:
        """Return the topic of the messages that will have this schema."""
        return self._settings.names.topic(request.db, request.table, request.topic)

    def rerouting_hint(self, request: SchemaRequest) -> str:
        """Return how to send those messages to another topic."""
        options = f"topics={request.db}.{request.table}:NEW_TOPIC"
        if request.topic is not None or not re.fullmatch(r"[\w.-]+", f"{request.db}.{request.table}"):
            pattern = self.topic_of(request).replace(".", "[.]")
            options = f"route.999.regex={pattern}&route.999.replacement=NEW_TOPIC"
        return f"send the messages to a new topic, by adding {options} to the URL."

    def _route(self, sources: set[TopicSource]) -> None:
        clients, settings = self._clients, self._settings
        names = {source: settings.names.topic(*source) for source in sources}
        if settings.cursor_topic in names.values():
            message = f"the topic {settings.cursor_topic} is reserved for the checkpoint."
            raise TailraceError(
                message,
                code="kafka.topic_reserved",
                hint="Choose another with topic=, or rename it with route.1.regex and route.1.replacement.",
            )
        if new := sorted(set(names.values()).difference(self._topics)):
            topics.create(clients, {name: settings.creation.spec(name) for name in new})
            self._topics |= {name: topics.describe(clients, name) for name in new}
            for name in new:
                self._warn_of(self._topics[name])
            partitions = [(name, at) for name in new for at in range(self._topics[name].partitions)]
            if self._in_transaction and settings.stream_name:
                self._commit()  # Otherwise two streams could each wait for the other's open transaction.
            topics.await_transactions(clients, partitions)
        client = settings.client
        smallest = min(self._topics[name].limit for name in names.values())
        if smallest - _FRAMING < int(client["batch.size"]):
            # A topic's limit applies to a whole batch, and librdkafka does not split one that is rejected.
            client["batch.size"] = str(max(1, smallest - _FRAMING))
            if smallest > _FRAMING:
                raise RewindRequested
        client_limit = min(int(client["message.max.bytes"]), int(client["queue.buffering.max.kbytes"]) * 1024)
        for source, name in names.items():
            topic = self._topics[name]
            self._routes[source] = (name, topic.partitions, min(topic.limit, client_limit) - _FRAMING)

    def _warn_of(self, topic: topics.Topic) -> None:
        """Topics mostly share their settings, so each risk is logged only for the first topic that has it."""
        for risk in topic.risks:
            if risk not in self._warned:
                self._warned.add(risk)
                logger.warning("the topic %s of %s %s", topic.name, self._settings.url, risk)

    def _produce(self, messages: list[Message]) -> None:
        """This loop runs for every row, so the usual message calls nothing but librdkafka."""
        clients, routes = self._clients, self._routes
        last_db = last_table = last_chosen = None
        for message in messages:
            _, db, table, key, value, headers, partition_key, partition_hash, chosen, timestamp = message
            if table != last_table or db != last_db or chosen != last_chosen:
                last_db, last_table, last_chosen = db, table, chosen
                topic, partitions, max_size = routes[db, table, chosen]
            size = len(value or b"") + len(key or b"")
            if headers:
                size += sum(len(name.encode()) + len(text or b"") + _HEADER_FRAMING for name, text in headers)
            if size > max_size:
                self._divert_oversized(message, topic, size, max_size)
                continue
            if partition_hash is not None:
                partition = partition_hash % partitions
            elif partition_key is not None:
                partition = partition_of(partition_key, partitions)
            else:
                partition = -1 if key else partition_of(f"{db}.{table or ''}".encode(), partitions)
            while True:
                try:
                    if headers or timestamp:
                        produce = clients.producer.produce
                        produce(topic, value, key, partition, timestamp=timestamp or 0, headers=list(headers))
                    else:
                        clients.producer.produce(topic, value, key, partition)
                    break
                except BufferError:
                    clients.drain()

    def _divert_oversized(self, message: Message, topic: str, size: int, max_size: int) -> None:
        if self._settings.dead_letters:
            self._dead_letters.append((topic, message))
            return
        data = message.key or message.partition_key or b""
        key = data.hex() if self._format.is_binary and data[:1] == b"\0" else data.decode(errors="replace")
        if key:  # An error is saved in the state folder, so only the log may have a row's values.
            logger.warning("The message that is too large has the key %r.", key[:_MAX_KEY_SHOWN])
        setting = "the topic's max.message.bytes"
        if max_size + _FRAMING < self._topics[topic].limit:
            setting = "message.max.bytes and queue.buffering.max.kbytes in the URL"
        raise TailraceError(
            f"a message of {display_name(message.db, message.table)} (change {message.id}) needs {size + _FRAMING} "
            f"bytes, and the topic {topic} takes {max_size + _FRAMING}. "
            + ("The run's log has its key." if key else "It has no key."),
            code="kafka.message_too_large",
            hint=f"Raise {setting}, or add dead-letters=FILE to the URL to divert such messages. Then run again.",
        )

    def _begin(self) -> None:
        if not self._in_transaction:
            self._clients.producer.begin_transaction()
            self._in_transaction = True

    def _commit(self) -> None:
        clients = self._clients
        self._begin()
        record = (self._settings.cursor_topic, checkpoint.encode(self._written), checkpoint.KEY, 0)
        try:
            clients.producer.produce(*record)
        except BufferError:
            clients.drain()
            clients.producer.produce(*record)
        clients.drain()
        if self._dead_letters and self._settings.dead_letters:
            dead_letters.append(self._settings.dead_letters, self._dead_letters, is_binary=self._format.is_binary)
            self._dead_letters = []
        clients.complete(Producer.commit_transaction, "commit")
        self._in_transaction = False
        # The store frees what is acknowledged, so wait until consumers can see it.
        topics.await_transactions(clients, [(self._settings.cursor_topic, 0)])

    def flush(self) -> bytes:
        if self._in_transaction:
            with self._translating_errors():
                self._commit()
            self._was_too_large = False
        return self._encoder.resume_token(self._written.resume_token)

    def idle(self) -> None:
        with self._translating_errors():
            self._clients.producer.poll(0)
            self._clients.admin.poll(0)

    def close(self) -> None:
        if self._connected:
            self._connected.close(abort=self._in_transaction)
        self._connected, self._in_transaction = None, False

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            except KafkaException as error:
                raise self._failure(*self._clients.cause(error)) from None
        except TailraceError:
            self.close()
            raise

    def _failure(self, error: KafkaError, topic: str | None) -> TailraceError:
        failure = self._clients.failure(error, topic)
        if error.code() in _FENCED:
            # A transaction that timed out ends with the same error. The checkpoint's writer tells the two apart.
            self.close()
            with suppress(KafkaException):
                found = checkpoint.read(self._clients, latest=False)
                if self.fence.is_acquired and found and found.writer != self.fence.writer:
                    return self.fence.refusal(RefusalReason.FENCED)
        elif error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            if self._was_too_large:
                message = f"{self._settings.url} rejects messages for the topic {topic} as too large."
                hint = "Let the user describe the topic's settings, or give its limit as create.max.message.bytes."
                return TailraceError(message, code="kafka.message_too_large", hint=hint)
            self._was_too_large = True
        return failure

    def _hint_for(self, reason: RefusalReason) -> str:
        add = cursor_command("add", str(self._settings.url))
        match reason:
            case RefusalReason.FENCED:
                return "Give each stream its own --name, or its own topics, as in kafka://host:9092/NAME."
            case RefusalReason.FOREIGN:
                return (
                    "For a second stream, end the URL with another name, or share the topics with another --name. "
                    "To replace the other stream, add takeover=true."
                )
            case RefusalReason.AHEAD:
                return (
                    f"To go on from this folder, which repeats those changes, set a new cursor-topic=, and run: {add}"
                )
        snapshot = command(f"snapshot '*.*' --for {shlex.quote(str(self._settings.url))}")
        hint = f"To go on without what is missing, and snapshot the tables again, run:\n  {add}\n  {snapshot}"
        return f"{hint}\nAlso add takeover=true to the URL." if reason is RefusalReason.TAKEN_OVER else hint
