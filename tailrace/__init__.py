"""Tailrace is change data capture for MySQL and MariaDB.

These names, and those of `tailrace.testing`, are the whole public API.
Each is imported on first use, which keeps the cluster's processes quick to start.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tailrace.actors.handlers.handler import Handler, HeartbeatHandler, PrometheusHandler
    from tailrace.actors.readers.binlog import BinlogReader
    from tailrace.actors.readers.blocking import BlockingReader, TimedBlockingReader
    from tailrace.actors.readers.chained import ChainedReader
    from tailrace.actors.readers.file import FileReader
    from tailrace.actors.readers.reader import Reader
    from tailrace.actors.readers.snapshot import SnapshotReader
    from tailrace.actors.sinks.base import UnavailableError
    from tailrace.actors.sinks.custom.sink import Sink
    from tailrace.async_consumer import AsyncConsumer, AsyncDelivery, connect_async
    from tailrace.consumer import Consumer, Delivery, connect
    from tailrace.control import Control
    from tailrace.protocol.batch.events import Begin, Commit, Ddl, Event, Events, Heartbeat, Kind, Row
    from tailrace.protocol.batch.values import JSON_NULL, Geometry
    from tailrace.protocol.errors import TailraceError
    from tailrace.protocol.lifecycle import State
    from tailrace.protocol.messages import Notice
    from tailrace.protocol.position import Position

# In a clone, this folder would otherwise hide the two packages that lie beside it.
__path__ = pkgutil.extend_path(__path__, __name__)

_MODULES = {
    "actors.handlers.handler": "Handler HeartbeatHandler PrometheusHandler",
    "actors.readers.binlog": "BinlogReader",
    "actors.readers.blocking": "BlockingReader TimedBlockingReader",
    "actors.readers.chained": "ChainedReader",
    "actors.readers.file": "FileReader",
    "actors.readers.reader": "Reader",
    "actors.readers.snapshot": "SnapshotReader",
    "actors.sinks.base": "UnavailableError",
    "actors.sinks.custom.sink": "Sink",
    "async_consumer": "AsyncConsumer AsyncDelivery connect_async",
    "consumer": "Consumer Delivery connect",
    "control": "Control",
    "protocol.errors": "TailraceError",
    "protocol.batch.events": "Begin Commit Ddl Event Events Heartbeat Kind Row",
    "protocol.lifecycle": "State",
    "protocol.messages": "Notice",
    "protocol.position": "Position",
    "protocol.batch.values": "JSON_NULL Geometry",
}

__all__ = [
    "JSON_NULL",
    "AsyncConsumer",
    "AsyncDelivery",
    "Begin",
    "BinlogReader",
    "BlockingReader",
    "ChainedReader",
    "Commit",
    "Consumer",
    "Control",
    "Ddl",
    "Delivery",
    "Event",
    "Events",
    "FileReader",
    "Geometry",
    "Handler",
    "Heartbeat",
    "HeartbeatHandler",
    "Kind",
    "Notice",
    "Position",
    "PrometheusHandler",
    "Reader",
    "Row",
    "Sink",
    "SnapshotReader",
    "State",
    "TailraceError",
    "TimedBlockingReader",
    "UnavailableError",
    "connect",
    "connect_async",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"tailrace.{module}"), name)
        raise AttributeError(f"module 'tailrace' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
