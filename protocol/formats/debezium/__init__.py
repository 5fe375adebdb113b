"""This package writes the `debezium` output format."""
