"""`tailrace.toml` can name these handlers. To add one, add a class in this package and an entry in `BUILT_IN`."""

BUILT_IN = {
    "keep-tables": "filters:KeepTables",
    "drop-tables": "filters:DropTables",
    "keep-rows": "rows:KeepRows",
    "drop-rows": "rows:DropRows",
    "keep-columns": "redacting:KeepColumns",
    "drop-columns": "redacting:DropColumns",
    "mask": "redacting:Mask",
    "hash": "hash:Hash",
    "rename": "routing:Rename",
    "merge": "merge:Merge",
    "drop-unchanged": "filters:DropUnchanged",
    "outbox": "outbox:Outbox",
}
"""This maps each name to its module in this package and its class."""
