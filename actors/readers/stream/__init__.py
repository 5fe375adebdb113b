"""These modules follow a live server's binlog, across reconnects and failovers."""
