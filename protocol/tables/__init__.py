"""The pure logic of table destinations: compaction by key, schema differences and values. It has no SQL or I/O."""
