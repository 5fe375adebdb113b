"""The `canal` output format."""

OPTIONS = {
    "filter.query.ddl": "lines",
    "partition_by": "partitions",
    "partition_hash": "partitions",
    "timezone": "lines",
}
