"""librdkafka's clients: how long to wait for them, and which of their errors may pass."""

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
from tailrace.actors.sinks.kafka.settings import OWN, KafkaSettings
from tailrace.protocol.errors import TailraceError, UsageError

T = TypeVar("T")

SLICE = 0.1
"""Of a wait, in seconds."""
_PATIENCE = 30.0
_SHORT_PATIENCE = 3.0
"""Once no broker answers, or the cluster is stopping."""

_SYSLOG_WARNING = 4

_GRANT = "Grant the user what docs/kafka.md lists."
_REMEDIES = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.TOPIC_EXCEPTION: "Give the table another topic with topics=TABLE:TOPIC.",
    KafkaError.INVALID_RECORD: "A compacted topic takes no message without a key: set its cleanup.policy to delete.",
    KafkaError.INVALID_CONFIG: "Correct the URL's create.* options.",
    KafkaError.INVALID_PARTITIONS: "Correct partitions in the URL.",
    KafkaError.INVALID_REPLICATION_FACTOR: "Correct replication-factor in the URL, or start the brokers that are down.",
    KafkaError.POLICY_VIOLATION: "Create the topic yourself, or change the URL's options to fit the policy.",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "Lower transaction.timeout.ms.",
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE: "Choose another compression.type.",
    KafkaError._UNSUPPORTED_FEATURE: "The brokers must support Kafka's transactions.",
}
"""Errors that waiting does not cure. After any other the sink opens anew at its cursor, which is always safe."""
_REFUSALS = {
    "SASL authentication error": "Check sasl.username, sasl.password and sasl.mechanism.",
    "Unsupported SASL mechanism": "Set sasl.mechanism to one of the broker's.",
    "certificate verify failed": "Name the signer's certificate with ssl.ca.location, and the broker as its own does.",
}
"""By their text, since their codes also stand for a connection that broke during the handshake."""


class _Log(logging.Logger):
    """Keeps librdkafka's warnings about settings. The rest that matters in its log also comes as an error."""

    def __init__(self) -> None:
        super().__init__("librdkafka")
        self.setting_warnings: list[str] = []

    def handle(self, record: logging.LogRecord) -> None:
        if found := re.match(r"CONFWARN \[.*?\] \[.*?\]: (.*)", record.getMessage()):
            self.setting_warnings.append(found[1])


class _Reports:
    """What the clients call back with."""

    def __init__(self) -> None:
        self.all_down = False
        self.trouble = ""
        self.undelivered: tuple[KafkaError, str | None] | None = None

    def on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        else:
            self.trouble = error.str()

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error and error.code() not in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT):
            self.undelivered = self.undelivered or (error, message.topic())


class KafkaClients:
    def __init__(self, settings: KafkaSettings, stopping: Callable[[], bool]) -> None:
        self.settings = settings
        self._stopping = stopping
        self._reports = reports = _Reports()
        self._common: dict[str, Any] = settings.client | {
            "error_cb": reports.on_error,
            "allow.auto.create.topics": False,
        }
        self._log = _Log()
        producing: dict[str, Any] = {
            "transactional.id": settings.cursor_topic,
            "on_delivery": reports.on_delivery,
            "delivery.report.only.error": True,
        }
        if "debug" not in settings.client and "log_level" not in settings.client:
            self._common |= {"logger": self._log, "log_level": 0}
            producing["log_level"] = _SYSLOG_WARNING
        self.producer = self._client(Producer, self._common | producing)
        self.admin = self._client(AdminClient, self._common)

    def setting_warnings(self) -> list[str]:
        """What librdkafka says of the settings that a producer ignores, such as a consumer's."""
        self.producer.poll(0)
        return [self._plain(said) for said in self._log.setting_warnings]

    def consumer(self) -> Consumer:
        """It joins no group. Without a rack it reads from the leader, which is never behind."""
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
            said = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise UsageError(
                f"the settings of {self.settings.address} are wrong: {self._plain(said)}.\n"
                f"It takes librdkafka's settings, {', '.join((*self.settings.format_options, 'create.*', *OWN))}."
            ) from None

    def patience(self, what: str, hint: str = "") -> Iterator[None]:
        """Yields for as long as one more try is worth it, then raises. Each try should take about a `SLICE`."""
        reports, began = self._reports, time.monotonic()
        reports.all_down = is_down = False
        deadline = began + _PATIENCE
        while (now := time.monotonic()) < deadline:
            yield
            self.admin.poll(0)
            self.producer.poll(0)
            for sign, advice in _REFUSALS.items():
                if sign in reports.trouble:
                    why = self._plain(reports.trouble)
                    raise TailraceError(f"{self.settings.address} cannot be used: {why}.\n{advice}")
            is_down = reports.all_down and bool(reports.trouble)
            if is_down or self._stopping():
                deadline = min(deadline, now + _SHORT_PATIENCE)
        raise self._unavailable(
            reports.trouble if is_down else f"it took too long to {what}. {hint or reports.trouble}"
        )

    def result(self, future: futures.Future[T], what: str) -> T:
        for _ in self.patience(what):
            if futures.wait([future], SLICE).done:
                break
        return future.result()

    def finish(self, call: Callable[[Producer, float], None], what: str) -> None:
        """A transaction's call that ran out of time goes on where it was when called again."""
        for _ in self.patience(what):
            try:
                call(self.producer, SLICE * 5)
                return
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
                time.sleep(SLICE / 10)

    def drain(self) -> None:
        """Wait until the brokers have answered for every message. Patience starts anew with each answer."""
        while left := len(self.producer):
            for _ in self.patience("take messages"):
                if self.producer.flush(SLICE) < left:
                    break
        if self._reports.undelivered:
            raise KafkaException(self._reports.undelivered[0])

    def cause(self, error: KafkaException) -> tuple[KafkaError, str | None]:
        """A message that failed, with its topic, comes before the transaction's error that follows from it."""
        with suppress(KafkaException):
            self.producer.poll(0)
        return self._reports.undelivered or (error.args[0], None)

    def failure(self, error: KafkaError, topic: str | None = None) -> TailraceError:
        said = f"topic {topic}: {error.str()}" if topic else error.str()
        if hint := _REMEDIES.get(error.code()):
            return TailraceError(f"{self.settings.address} refuses: {self._plain(said)}.\n{hint}")
        return self._unavailable(said)

    def _unavailable(self, why: str) -> UnavailableError:
        return UnavailableError(f"{self.settings.address} is unavailable: {self._plain(why)}.")

    def _plain(self, said: str) -> str:
        """Without timings, so that the same trouble reads the same each time."""
        said = re.sub(r" \(after \d+ms in state .*", "", self.settings.without_secrets(said), flags=re.S)
        return "".join(letter if letter.isprintable() else " " for letter in said).rstrip(". ")

    def abandon(self) -> None:
        """An open transaction holds consumers up until it is aborted: here, by the next writer, or by its timeout."""
        with suppress(KafkaException):
            self.producer.purge(blocking=False)
            self.producer.flush(SLICE)
            self.producer.abort_transaction(SLICE if self._reports.all_down else 2)

    def close(self) -> None:
        """The producer's own `close` waits for a broker that is down, so it is ended by dropping it.

        Nothing else may hold it, not even a local name in a traceback: it would go on retrying beside the next one.
        """
        with self.admin:
            del self.producer
