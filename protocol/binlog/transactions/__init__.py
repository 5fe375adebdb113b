"""These modules assemble binlog events into transactions, and transactions into batches."""
