"""This package is the MySQL client: it connects to the source, checks it, and reads its binlog and its tables."""
