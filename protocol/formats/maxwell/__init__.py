"""The `maxwell` output format. Its options have Maxwell's names."""

OPTIONS = {
    "exclude_columns": "lines",
    "kafka_key_format": "messages",
    "output_binlog_position": "lines",
    "output_commit_info": "lines",
    "output_ddl": "lines",
    "output_gtid_position": "lines",
    "output_null_zerodates": "lines",
    "output_nulls": "lines",
    "output_primary_key_columns": "lines",
    "output_primary_keys": "lines",
    "output_push_timestamp": "lines",
    "output_server_id": "lines",
    "output_thread_id": "lines",
    "output_xoffset": "lines",
    "partition_hash": "partitions",
    "producer_partition_by": "partitions",
}
