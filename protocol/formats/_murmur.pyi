def partition_of(key: bytes, partitions: int) -> int:
    """Mirror Kafka's `BuiltInPartitioner.partitionForKey`, which uses MurmurHash2 (`Utils.murmur2`)."""

def java_hash(text: str) -> int:
    """Mirror Java's `String.hashCode`, which hashes UTF-16 code units. Canal and Maxwell partition by it."""
