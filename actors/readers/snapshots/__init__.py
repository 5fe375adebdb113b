"""These modules read the existing rows of tables, and merge them into the binlog stream."""
