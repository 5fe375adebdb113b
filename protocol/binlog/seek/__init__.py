"""These modules find the binlog position at which a stream starts."""
