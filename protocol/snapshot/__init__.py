"""The parts of a snapshot, which reads the existing rows of a table, that need no I/O."""
