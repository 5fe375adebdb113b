"""Writes batches to Kafka. Each flush commits one transaction, which holds their messages and the cursor."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter

from confluent_kafka import KafkaError, KafkaException, Producer

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Destination, ResumeState, SinkRewinds
from tailrace.actors.sinks.kafka import checkpoint, dead_letters, topics
from tailrace.actors.sinks.kafka.clients import KafkaClients
from tailrace.actors.sinks.kafka.fence import KafkaFence
from tailrace.actors.sinks.kafka.names import Source, shown
from tailrace.actors.sinks.kafka.settings import KafkaSettings
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import Format, Message
from tailrace.protocol.formats._murmur import partition_of
from tailrace.protocol.state.store_metadata import StoredBatch

logger = logging.getLogger(__name__)

_FRAMING = 100
"""At most, around one record in a batch of its own."""
_HEADER_FRAMING = 10
_LONGEST_KEY_SHOWN = 200
_SOURCE = itemgetter(1, 2)
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)


class KafkaSink(Destination):
    def __init__(self, format: Format, settings: KafkaSettings, folder: StateFolder) -> None:
        self._format = format
        self._settings = settings
        self._folder = folder
        self._claim = KafkaFence(settings, folder)
        self._connected: KafkaClients | None = None
        self._in_transaction = False
        self._warned: set[str] = set()
        self._was_too_large = False
        """A broker refused a size that its topic was known to take, and no change has been committed since."""

    @property
    def _link(self) -> KafkaClients:
        self._connected = self._connected or KafkaClients(self._settings, self.stopping)
        return self._connected

    def check(self) -> None:
        if self._settings.dead_letters:
            dead_letters.check(self._settings.dead_letters)
        link = self._link
        for reason in (*self._settings.without_effect(), *link.setting_warnings()):
            logger.warning("in the settings of %s: %s.", self._settings.address, reason)
        if not self._folder.has_store():
            with self._reporting():
                self._claim.refuse_foreign(checkpoint.read(link, settled=False))

    def probe(self, place: ResumeState | None) -> None:
        with self._reporting():
            found = checkpoint.read(self._link, settled=False)
            if place:
                try:
                    self._claim.start(found, place)
                except TailraceError:
                    self._claim.start(checkpoint.read(self._link, settled=True), place)

    def open(self, place: ResumeState) -> None:
        link, claim = self._link, self._claim
        self._place = place
        self._topics: dict[str, topics.Topic] = {}
        self._routes: dict[Source, tuple[str, int, int]] = {}
        """The topic, its number of partitions, and the room in a message."""
        self._letters: list[tuple[str, Message]] = []
        # A run that will be refused must not fence the one that is writing, so it looks first.
        self.probe(place)
        with self._reporting():
            self._warn_of(checkpoint.prepare(link))
            link.finish(Producer.init_transactions, "start a transaction")
            self._written = claim.start(checkpoint.read(link, settled=True), place)
            self._commit()
        claim.is_made = True
        self._proven = self._written.batch == place.seq
        """Whether the last batch that Kafka has is known to be this store's."""

    def resumes_after(self, place: ResumeState) -> int:
        return place.seq if self._proven else self._written.batch - 1

    def write(self, stored: StoredBatch) -> None:
        digest = zlib.crc32(stored.batch.payload)
        if not self._proven:
            if self._written.digest not in (None, digest):
                raise self._claim.diverged()
            self._proven = True
            return
        with self._reporting():
            messages = self._format.messages(stored)
            if new := set(map(_SOURCE, messages)).difference(self._routes):
                self._route(new)
            self._begin()
            self._produce(messages)
            self._link.producer.poll(0)
        self._written = self._written._replace(batch=stored.seq, digest=digest, position=str(stored.position))

    def _route(self, sources: set[Source]) -> None:
        link, settings = self._link, self._settings
        names = {source: settings.names.topic(*source) for source in sources}
        if settings.cursor_topic in names.values():
            raise TailraceError(f"the topic {settings.cursor_topic} holds the cursor. Choose another with topic=.")
        if new := sorted(set(names.values()).difference(self._topics)):
            topics.create(link, new, settings.partitions, settings.topic_config)
            self._topics |= {name: topics.describe(link, name) for name in new}
            for name in new:
                self._warn_of(self._topics[name])
            topics.settle(link, [(name, at) for name in new for at in range(self._topics[name].partitions)])
        client = settings.client
        least = min(self._topics[name].limit for name in names.values())
        if least - _FRAMING < int(client["batch.size"]):
            # A topic's limit holds for a whole batch, and librdkafka does not split one that is refused.
            client["batch.size"] = str(max(1, least - _FRAMING))
            if least > _FRAMING:
                raise SinkRewinds
        most = min(int(client["message.max.bytes"]), int(client["queue.buffering.max.kbytes"]) * 1024)
        for source, name in names.items():
            topic = self._topics[name]
            self._routes[source] = (name, topic.partitions, min(topic.limit, most) - _FRAMING)

    def _warn_of(self, topic: topics.Topic) -> None:
        """Topics mostly share their settings, so each risk is named for the first that has it."""
        for risk in topics.risks(topic):
            if risk not in self._warned:
                self._warned.add(risk)
                logger.warning("the topic %s of %s %s", topic.name, self._settings.address, risk)

    def _produce(self, messages: list[Message]) -> None:
        """Runs for every row, so the usual message takes no call but librdkafka's."""
        link, routes = self._link, self._routes
        last_db = last_table = None
        for message in messages:
            _, db, table, key, value, headers, partition_key, partition_hash = message
            if table != last_table or db != last_db:
                last_db, last_table = db, table
                topic, partitions, room = routes[db, table]
            size = len(value or b"") + len(key or b"")
            if headers:
                size += sum(len(name.encode()) + len(text) + _HEADER_FRAMING for name, text in headers)
            if size > room:
                self._set_aside(message, topic, size, room)
                continue
            if partition_hash is not None:
                partition = partition_hash % partitions
            elif partition_key is not None:
                partition = partition_of(partition_key, partitions)
            else:
                partition = -1 if key else partition_of(f"{db}.{table or ''}".encode(), partitions)
            while True:
                try:
                    if headers:
                        link.producer.produce(topic, value, key, partition, headers=list(headers))
                    else:
                        link.producer.produce(topic, value, key, partition)
                    break
                except BufferError:
                    link.drain()

    def _set_aside(self, message: Message, topic: str, size: int, room: int) -> None:
        if self._settings.dead_letters:
            self._letters.append((topic, message))
            return
        key = (message.key or message.partition_key or b"").decode(errors="replace")
        named = f"the key {key[:_LONGEST_KEY_SHOWN]!r}" if key else "no key"
        setting = "the topic's max.message.bytes"
        if room + _FRAMING < self._topics[topic].limit:
            setting = "message.max.bytes and queue.buffering.max.kbytes in the URL"
        raise TailraceError(
            f"a message of {shown(message.db, message.table)} with {named} (change {message.id}) needs "
            f"{size + _FRAMING} bytes, and the topic {topic} takes {room + _FRAMING}.\nRaise {setting}, or add "
            "dead-letters=FILE to the URL to put such messages in a file. Then run the command again."
        )

    def _begin(self) -> None:
        if not self._in_transaction:
            self._link.producer.begin_transaction()
            self._in_transaction = True

    def _commit(self) -> None:
        link = self._link
        self._begin()
        record = (self._settings.cursor_topic, self._written.pack(), checkpoint.KEY, 0)
        try:
            link.producer.produce(*record)
        except BufferError:
            link.drain()
            link.producer.produce(*record)
        link.drain()
        if self._letters and self._settings.dead_letters:
            dead_letters.append(self._settings.dead_letters, self._letters)
            self._letters = []
        link.finish(Producer.commit_transaction, "commit")
        self._in_transaction = False
        # The store frees what is acknowledged, so that waits until consumers can see it.
        topics.settle(link, [(self._settings.cursor_topic, 0)])

    def flush(self) -> bytes | None:
        if self._in_transaction:
            with self._reporting():
                self._commit()
            self._was_too_large = False
        return self._written.mark if self._proven else self._place.mark

    def delivered(self, written: int) -> int:
        return self._written.batch if self._proven else self._place.seq

    def idle(self) -> None:
        with self._reporting():
            self._link.producer.poll(0)
            self._link.admin.poll(0)

    def close(self) -> None:
        if link := self._connected:
            if self._in_transaction:
                link.abandon()
            link.close()
        self._connected, self._in_transaction = None, False

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            try:
                yield
            except KafkaException as error:
                raise self._failure(*self._link.cause(error)) from None
        except TailraceError:
            self.close()
            raise

    def _failure(self, error: KafkaError, topic: str | None) -> TailraceError:
        failure = self._link.failure(error, topic)
        if error.code() in _FENCED:
            # A transaction that ran out of time ends the same way; the cursor tells the two apart.
            self.close()
            with suppress(KafkaException):
                self._claim.refuse_successor(checkpoint.read(self._link, settled=False))
        elif error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            if self._was_too_large:
                return TailraceError(
                    f"{self._settings.address} refuses messages for the topic {topic} as too large.\nLet the user "
                    "describe the topic's settings, or give its limit in the URL as create.max.message.bytes."
                )
            self._was_too_large = True
        return failure
