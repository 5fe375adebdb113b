"""The `debezium` output format. Its options have Debezium's names."""

OPTIONS = {
    "schemas": "lines",
    "topic.prefix": "lines",
    "topic.delimiter": "lines",
    "topic.naming.strategy": "lines",
    "decimal.handling.mode": "lines",
    "bigint.unsigned.handling.mode": "lines",
    "tombstones.on.delete": "messages",
    "skipped.operations": "lines",
}
