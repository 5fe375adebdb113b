"""librdkafka's clients, with their timeouts and the classification of their errors."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.kafka.settings import OWN_OPTIONS, OWN_PREFIXES, KafkaSettings
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.formats import listed

T = TypeVar("T")

POLL_INTERVAL = 0.1
"""A long wait is split into polls of this many seconds."""
_TIMEOUT = 30.0
_SHORT_TIMEOUT = 3.0
"""Applies once no broker answers, or the cluster is stopping."""
_SYSLOG_WARNING = 4

_GRANT = "Grant the user the permissions that docs/kafka.md lists."
_PERMANENT_ERRORS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.TOPIC_EXCEPTION: "Give the table another topic with topics=TABLE:TOPIC, or with a route.",
    KafkaError.INVALID_RECORD: "A compacted topic takes no message without a key: set its cleanup.policy to delete.",
    KafkaError.INVALID_CONFIG: "Correct the URL's create.* or topic.creation.* options.",
    KafkaError.INVALID_PARTITIONS: "Correct partitions in the URL.",
    KafkaError.INVALID_REPLICATION_FACTOR: "Correct replication-factor in the URL, or start the brokers that are down.",
    KafkaError.POLICY_VIOLATION: "Create the topic yourself, or change the URL's options to fit the policy.",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "Lower transaction.timeout.ms.",
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE: "Choose another compression.type.",
    KafkaError._UNSUPPORTED_FEATURE: "The brokers must support Kafka's transactions.",
}
"""The hints for errors that a retry cannot fix. After any other, the sink reopens, which is always safe."""
_HANDSHAKE_ERRORS = {
    "SASL authentication error": "Check sasl.username, sasl.password and sasl.mechanism.",
    "Unsupported SASL mechanism": "Set sasl.mechanism to one of the broker's.",
    "certificate verify failed": "Name the CA with ssl.ca.location, and use the host name in the certificate.",
}
"""These are matched by their text, because their codes also stand for a connection that broke during the handshake."""


class _WarningCollector(logging.Logger):
    """Keeps librdkafka's warnings about settings. Everything else that matters in its log also arrives as an error."""

    def __init__(self) -> None:
        super().__init__("librdkafka")
        self.setting_warnings: list[str] = []

    def handle(self, record: logging.LogRecord) -> None:
        if found := re.match(r"CONFWARN \[.*?\] \[.*?\]: (.*)", record.getMessage()):
            self.setting_warnings.append(found[1])


class _Callbacks:
    """Collects what the clients report through their callbacks."""

    def __init__(self) -> None:
        self.all_down = False
        self.last_error = ""
        self.undelivered: tuple[KafkaError, str | None] | None = None

    def on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        else:
            self.last_error = error.str()

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error and error.code() not in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT):
            self.undelivered = self.undelivered or (error, message.topic())


class KafkaClients:
    """The transactional producer and the admin client for one `open` of the sink."""

    def __init__(self, settings: KafkaSettings, stopping: Callable[[], bool]) -> None:
        self.settings = settings
        self._stopping = stopping
        self._callbacks = callbacks = _Callbacks()
        self._common: dict[str, Any] = settings.client | {
            "error_cb": callbacks.on_error,
            "allow.auto.create.topics": False,
        }
        self._log = _WarningCollector()
        producing: dict[str, Any] = {
            "transactional.id": settings.cursor_topic,
            "on_delivery": callbacks.on_delivery,
            "delivery.report.only.error": True,
        }
        if "debug" not in settings.client and "log_level" not in settings.client:
            self._common |= {"logger": self._log, "log_level": 0}
            producing["log_level"] = _SYSLOG_WARNING
        self.producer = self._client(Producer, self._common | producing)
        self.admin = self._client(AdminClient, self._common)

    def setting_warnings(self) -> list[str]:
        """Return librdkafka's warnings about settings that a producer ignores, such as a consumer's."""
        self.producer.poll(0)
        return [self._clean(text) for text in self._log.setting_warnings]

    def consumer(self) -> Consumer:
        """Return a consumer that joins no group. It has no rack, so it reads from the leader, which is never stale."""
        common = {key: value for key, value in self._common.items() if key not in ("message.max.bytes", "client.rack")}
        reading = {
            "group.id": self.settings.cursor_topic,
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 10,
        }
        return self._client(Consumer, common | reading)

    def _client(self, kind: Callable[[dict[str, Any]], T], config: dict[str, Any]) -> T:
        try:
            return kind(config)
        except (KafkaException, TypeError, ValueError) as error:
            text = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            message = f"the settings of {self.settings.url} are invalid: {self._clean(text)}."
            known = listed((*self.settings.format_options, *(f"{each}*" for each in OWN_PREFIXES), *OWN_OPTIONS))
            hint = f"It takes librdkafka's settings, {known}."
            raise UsageError(message, code="kafka.invalid_setting", hint=hint) from None

    def attempts(self, what: str, hint: str = "") -> Iterator[None]:
        """Yield once for each attempt, which should take about `POLL_INTERVAL`. Raise when the time is up."""
        callbacks, began = self._callbacks, time.monotonic()
        callbacks.all_down = is_down = False
        deadline = began + _TIMEOUT
        while (now := time.monotonic()) < deadline:
            yield
            self.admin.poll(0)
            self.producer.poll(0)
            for phrase, advice in _HANDSHAKE_ERRORS.items():
                if phrase in callbacks.last_error:
                    message = f"{self.settings.url} cannot be used: {self._clean(callbacks.last_error)}."
                    raise TailraceError(message, code="kafka.handshake_failed", hint=advice)
            is_down = callbacks.all_down and bool(callbacks.last_error)
            if is_down or self._stopping():
                deadline = min(deadline, now + _SHORT_TIMEOUT)
        if is_down:
            raise self._unavailable(callbacks.last_error)
        raise self._unavailable(f"it took too long to {what}. {'' if hint else callbacks.last_error}", hint)

    def result(self, future: futures.Future[T], what: str) -> T:
        """Wait for the result of an admin request. `what` completes "it took too long to"."""
        for _ in self.attempts(what):
            if futures.wait([future], POLL_INTERVAL).done:
                break
        return future.result()

    def complete(self, call: Callable[[Producer, float], None], what: str) -> None:
        """Repeat a transactional call until it completes. A call that timed out continues when it is repeated."""
        for _ in self.attempts(what):
            try:
                call(self.producer, POLL_INTERVAL * 5)
                return
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
                time.sleep(POLL_INTERVAL / 10)

    def drain(self) -> None:
        """Wait until the brokers have answered for every message. Each answer restarts the timeout."""
        while left := len(self.producer):
            for _ in self.attempts("take messages"):
                if self.producer.flush(POLL_INTERVAL) < left:
                    break
        if self._callbacks.undelivered:
            raise KafkaException(self._callbacks.undelivered[0])

    def cause(self, error: KafkaException) -> tuple[KafkaError, str | None]:
        """Return the root cause: the error and topic of an undelivered message, or else the error itself."""
        with suppress(KafkaException):
            self.producer.poll(0)
        return self._callbacks.undelivered or (error.args[0], None)

    def failure(self, error: KafkaError, topic: str | None = None) -> TailraceError:
        """Return the error to raise for a Kafka error, which is an UnavailableError if a retry may succeed."""
        text = f"topic {topic}: {error.str()}" if topic else error.str()
        if hint := _PERMANENT_ERRORS.get(error.code()):
            message = f"{self.settings.url} rejected a request: {self._clean(text)}."
            return TailraceError(message, code="kafka.unauthorized" if hint is _GRANT else "kafka.rejected", hint=hint)
        return self._unavailable(text)

    def _unavailable(self, cause: str, hint: str = "") -> UnavailableError:
        return UnavailableError(f"{self.settings.url} is unavailable: {self._clean(cause)}.", hint=hint)

    def _clean(self, text: str) -> str:
        """Remove secrets, and also timings, so that the same failure always has the same text."""
        text = re.sub(r" \(after \d+ms in state .*", "", self.settings.without_secrets(text), flags=re.S)
        return "".join(char if char.isprintable() else " " for char in text).rstrip(". ")

    def close(self, *, abort: bool) -> None:
        """Release the clients. The producer is only dropped, because its `close` waits for a broker that is down.

        Nothing else may refer to it, not even a variable in a traceback, or it would keep retrying beside the next one.
        """
        if abort:  # An open transaction would block consumers until the next writer, or until its timeout.
            with suppress(KafkaException):
                self.producer.purge(blocking=False)
                self.producer.flush(POLL_INTERVAL)
                self.producer.abort_transaction(POLL_INTERVAL if self._callbacks.all_down else 2)
        with self.admin:
            del self.producer
