"""`tailrace.toml` can name these handlers. To add one, add a class in this package and an entry in `BUILT_IN`."""

BUILT_IN = {
    "keep-tables": "filters:KeepTables",
    "drop-tables": "filters:DropTables",
    "keep-rows": "filters:KeepRows",
    "drop-rows": "filters:DropRows",
    "keep-columns": "redacting:KeepColumns",
    "drop-columns": "redacting:DropColumns",
    "mask": "redacting:Mask",
    "hash": "redacting:Hash",
    "debezium-columns": "debezium_columns:DebeziumColumns",
    "rename": "routing:Rename",
    "merge": "routing:Merge",
    "drop-unchanged": "filters:DropUnchanged",
    "outbox": "routing:Outbox",
}
"""This maps each name to its module in this package and its class."""
