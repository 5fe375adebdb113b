"""Checks the options for Debezium's heartbeat, schema change and transaction topics, and follows a batch for them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict

from tailrace.protocol.batch.records import (
    AnyRecord,
    BeginRecord,
    CommitRecord,
    DdlRecord,
    enumerate_changes,
    read_payload,
)
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import Message, flag, invalid_value
from tailrace.protocol.formats.debezium.converters import Converter
from tailrace.protocol.formats.debezium.heartbeats import heartbeat
from tailrace.protocol.formats.debezium.origin import is_snapshot
from tailrace.protocol.formats.debezium.routing import name_in
from tailrace.protocol.formats.debezium.schema_changes import SchemaChangeTopic
from tailrace.protocol.formats.debezium.settings import DebeziumSettings
from tailrace.protocol.formats.debezium.transactions import OpenTransaction, TransactionTopic
from tailrace.protocol.state.store_metadata import StoredBatch

_STATE_VERSION = 1


class MetadataTopics:
    """The topics that are not a table's."""

    def __init__(
        self, options: Mapping[str, str], settings: DebeziumSettings, keys: Converter, values: Converter
    ) -> None:
        self._prefix, self._keys, self._values = settings.prefix, keys, values
        start, delimiter = options.get("topic.prefix", "{name}"), options.get("topic.delimiter", ".")
        if not re.fullmatch(r"[0-9]{1,10}", interval := options.get("heartbeat.interval.ms", "0")):
            raise invalid_value("heartbeat.interval.ms", interval, "Use a number of milliseconds, or 0 for none.")
        self.heartbeat_interval = int(interval) / 1000
        default = name_in(options, "topic.heartbeat.prefix", "__debezium-heartbeat") + delimiter + start
        self._heartbeat_topic = name_in(options, "topic.heartbeat.name", default)
        transaction_topic = start + delimiter + name_in(options, "topic.transaction", "transaction")
        self.transactions = self.schema_changes = None
        if flag(options, "provide.transaction.metadata", False):
            self.transactions = TransactionTopic(transaction_topic, keys, values)
        if flag(options, "include.schema.changes", False):
            self.schema_changes = SchemaChangeTopic(start, settings, keys, values)

    def heartbeat(self, time: float) -> Message:
        """Return the heartbeat for this Unix time."""
        return heartbeat(self._heartbeat_topic, self._prefix, round(time * 1e6) // 1000, self._keys, self._values)

    def observer(self, stored: StoredBatch, state: str) -> "BatchObserver | None":
        """Return what follows this batch's records, if anything must. `state` is that after the previous batch."""
        return BatchObserver(self, stored, state) if self.transactions or self.schema_changes else None


class BatchObserver:
    """The compiled writer calls this for each record of one batch."""

    def __init__(self, topics: MetadataTopics, stored: StoredBatch, state: str) -> None:
        self._transactions, self._schema_changes, self._stored = topics.transactions, topics.schema_changes, stored
        self._open = _decoded(state) if state and topics.transactions else None
        self._ddl_messages: Iterator[list[Message]] | None = None
        self._ddl_tx: str | None = None

    @property
    def state(self) -> str:
        """The transaction that is open after the records so far, as `Format.state`."""
        return json.dumps({"version": _STATE_VERSION, "transaction": asdict(self._open)}) if self._open else ""

    def record(self, record: AnyRecord) -> Iterable[Message]:
        """Return the messages for a record that is not of rows."""
        if isinstance(record, DdlRecord):
            self._ddl_tx = record.tx
            return self._schema_change()
        if self._transactions and isinstance(record, BeginRecord):
            # A transaction that is still open was cut short by a seek or a skip. An END would call it complete.
            self._open, message = self._transactions.begin(record)
            return (message,)
        if self._transactions and isinstance(record, CommitRecord) and self._open and self._open.tx == record.tx:
            ended, self._open = self._open, None
            return (self._transactions.end(record, ended),)
        return ()

    def _schema_change(self) -> list[Message]:
        if not self._schema_changes:
            return []
        if self._ddl_messages is None:
            changes = enumerate_changes(read_payload(self._stored.batch.payload, lambda code, data: None)[1], 0)
            records = [record for _, record in changes if isinstance(record, DdlRecord)]
            self._ddl_messages = self._schema_changes.messages(records, self._stored.time)
        return next(self._ddl_messages)

    def before_rows(self, tx: str | None, db: str, table: str) -> tuple[str, int, int] | None:
        """Return the id for `transaction`, and how many messages it has so far: in all, and of this table."""
        if (opened := self._open) and opened.tx == tx:
            return opened.id, opened.total, opened.counts.get(f"{db}.{table}", 0)
        if self._transactions and tx != self._ddl_tx and not is_snapshot(tx):
            self._transactions.warn_of_missing_begin(tx)
        return None

    def after_rows(self, db: str, table: str, count: int) -> None:
        """Count the messages of the rows for which `before_rows` returned an id."""
        if count and (opened := self._open):
            name = f"{db}.{table}"
            opened.total, opened.counts[name] = opened.total + count, opened.counts.get(name, 0) + count


def _decoded(state: str) -> OpenTransaction:
    try:
        if (fields := json.loads(state))["version"] == _STATE_VERSION:
            return OpenTransaction(**fields["transaction"])
    except (ValueError, TypeError, KeyError):
        pass
    message = "the destination's checkpoint has the counts of an open transaction in a form that cannot be read."
    hint = "Run the release that wrote it. Or run once without provide.transaction.metadata, which discards them."
    raise TailraceError(message, code="format.unknown_state", hint=hint)
