"""The layer that every table destination shares. To add one, implement `TableWriter` and pass it to a `TableSink`."""
