"""A batch is the unit that moves between processes. This package has its format and the events in it."""
