"""Debezium's transaction metadata: a message at each begin and commit, and the counts for a row's `transaction`."""

import logging
from dataclasses import dataclass, field
from typing import Any

from tailrace.protocol.batch.records import BeginRecord, CommitRecord
from tailrace.protocol.formats import Message
from tailrace.protocol.formats.debezium.converters import Converter, Target
from tailrace.protocol.formats.debezium.origin import gtid_of, hash_map_order, source_time
from tailrace.protocol.formats.debezium.schemas import members, struct

log = logging.getLogger(__name__)

_COLLECTION = struct(members("data_collection:string event_count:int64"), "event.collection", optional=True, version=1)
_VALUE_FIELDS = [
    *members("status:string id:string event_count:int64?"),
    {"type": "array", "items": _COLLECTION, "optional": True, "field": "data_collections"},
    *members("ts_ms:int64"),
]
_KEY = struct(members("id:string"), "io.debezium.connector.common.TransactionMetadataKey", optional=False, version=1)
_VALUE = struct(_VALUE_FIELDS, "io.debezium.connector.common.TransactionMetadataValue", optional=False, version=1)


@dataclass(slots=True)
class OpenTransaction:
    """A transaction whose BEGIN message is written, and whose END is not. It is stored by field name."""

    tx: str | None
    id: str
    """The name that Debezium's messages give it."""
    total: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """The number of its messages for each table, without tombstones."""


class TransactionTopic:
    """Makes the messages of the transaction topic."""

    def __init__(self, topic: str, keys: Converter, values: Converter) -> None:
        self._target, self._keys, self._values = Target("", None, topic), keys, values
        self._has_warned = False

    def begin(self, record: BeginRecord) -> tuple[OpenTransaction, Message]:
        """Return the new transaction, and its first message."""
        opened = OpenTransaction(record.tx, gtid_of(record) or f"file={record.file},pos={record.pos}")
        return opened, self._message(record, "BEGIN", opened.id, None, None)

    def end(self, record: CommitRecord, ended: OpenTransaction) -> Message:
        """Return a transaction's last message."""
        tables = [{"data_collection": name, "event_count": ended.counts[name]} for name in hash_map_order(ended.counts)]
        return self._message(record, "END", ended.id, ended.total, tables)

    def warn_of_missing_begin(self, tx: str | None) -> None:
        """Call this for rows that get no `transaction`, because their transaction's BEGIN did not come."""
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "Rows of the transaction %s get no transaction metadata. Either it began before this destination had "
                "provide.transaction.metadata=true, or a handler does not keep them between its Begin and its Commit.",
                tx,
            )

    def _message(
        self, record: BeginRecord | CommitRecord, status: str, id: str, count: int | None, tables: list[Any] | None
    ) -> Message:
        time = source_time(record) // 1000
        payload = {"status": status, "id": id, "event_count": count, "data_collections": tables, "ts_ms": time}
        key = self._keys.encode(self._target, _KEY, {"id": id})
        value = self._values.encode(self._target, _VALUE, payload)
        # After a seek to another server's binlog, only the time tells two transactions of one name apart.
        return Message(f"{record.tx}/{status.lower()}/{record.time}", "", None, key, value, topic=self._target.topic)
