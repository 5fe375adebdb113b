"""These modules decode the row images of binlog events into values."""
