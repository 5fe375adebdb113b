"""The hashes by which Canal and Maxwell choose a Kafka partition. Both start from Java's `String.hashCode`."""

import json
from functools import reduce
from operator import xor

from tailrace.protocol.formats import Message
from tailrace.protocol.formats._murmur import java_hash


def as_canal(message: Message, by: str) -> Message:
    """Set Canal's hash. Canal has none for the database alone, and then writes to partition 0, as it does for DDL."""
    flat = json.loads(message.value or b"")
    if flat["isDdl"] or by == "database":
        texts = []
    elif by == "table":
        texts = [flat["table"]]
    else:
        texts = [flat["database"], *(flat["data"][0][name] or "" for name in flat["pkNames"] or ())]
    return message._replace(partition_hash=abs(reduce(xor, map(java_hash, texts), 0)))


def as_maxwell(message: Message, by: str) -> Message:
    """Set Maxwell's hash."""
    if by == "primary_key":
        text = _joined_key(message)
    else:
        text = message.table if by == "table" and message.table else message.db
    return message._replace(partition_hash=abs(java_hash(text)))


def _joined_key(message: Message) -> str:
    """Concatenate the key's values as Java prints them."""
    key = json.loads(message.key or b"", parse_int=str, parse_float=str)
    if isinstance(key, list):
        values = [value for column in key[2] for value in column.values()]
    else:
        values = [value for name, value in key.items() if name.startswith("pk.")]
    if not values:
        return message.db + (message.table or "null")
    return "".join(_printed(value) for value in values if value is not None) or "None"


def _printed(value: object) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
