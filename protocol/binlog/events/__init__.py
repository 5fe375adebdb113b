"""These modules parse single binlog events."""
