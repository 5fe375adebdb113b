"""This package parses the binlog of MySQL and MariaDB. It does no network I/O."""
