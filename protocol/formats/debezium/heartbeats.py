"""Debezium's heartbeat message. The sink decides when to write one."""

from tailrace.protocol.formats import Message
from tailrace.protocol.formats.debezium.converters import Converter, Target
from tailrace.protocol.formats.debezium.schemas import members, struct

_KEY = struct(members("serverName:string"), "io.debezium.connector.common.ServerNameKey", optional=False, version=1)
_VALUE = struct(members("ts_ms:int64"), "io.debezium.connector.common.Heartbeat", optional=False, version=1)


def heartbeat(topic: str, prefix: str, millis: int, keys: Converter, values: Converter) -> Message:
    """Return a heartbeat. Like Debezium's, it goes to the topic's first partition."""
    target = Target("", None, topic)
    key, value = keys.encode(target, _KEY, {"serverName": prefix}), values.encode(target, _VALUE, {"ts_ms": millis})
    return Message(f"heartbeat/{millis}", "", None, key, value, partition_hash=0, topic=topic)
