"""What Debezium says of where a record comes from. The compiled writer does the same for rows."""

from collections.abc import Collection

from tailrace.protocol.batch.records import AnyRecord


def is_snapshot(tx: str | None) -> bool:
    """Return whether a record with this `tx` belongs to a snapshot."""
    return tx is not None and tx.startswith("snapshot-")


def gtid_of(record: AnyRecord) -> str | None:
    """Return the GTID of the record's transaction. Without one, a transaction is named by its file and offset."""
    tx = record.tx
    return None if tx is None or is_snapshot(tx) or tx.startswith(f"{record.file}:") else tx


def source_time(record: AnyRecord) -> int:
    """Return the record's time in microseconds. Debezium has whole milliseconds, or without a GTID whole seconds."""
    if is_snapshot(record.tx):
        return record.time
    return record.time - record.time % (1000 if gtid_of(record) else 1_000_000)


def hash_map_order(names: Collection[str]) -> list[str]:
    """Return the names in the order of a new Java HashMap, which is how Debezium lists tables."""
    if len(names) < 2:
        return list(names)
    buckets = 16
    while len(names) > buckets * 3 // 4:
        buckets *= 2

    def bucket(name: str) -> int:
        code = 0
        for unit in memoryview(name.encode("utf-16", "surrogatepass")).cast("H")[1:]:
            code = (31 * code + unit) & 0xFFFFFFFF
        return (code ^ code >> 16) % buckets

    return sorted(names, key=bucket)
