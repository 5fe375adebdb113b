"""A batch is the unit that moves between processes. This package has its format, its records and its events."""
