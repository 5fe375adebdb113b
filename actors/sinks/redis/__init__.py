"""The destination for Redis Streams."""

import re

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.options import label, option
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.actors.store.location import StateLocation, locate
from tailrace.protocol.urls import HostPort

CAPABILITIES = Capabilities()


def _parse(url: str) -> tuple[DestinationUrl, HostPort, int]:
    parts = DestinationUrl.parse(url, "redis://USER:PASSWORD@HOST:PORT/NUMBER?OPTIONS")
    parts._replace(query="").require_printable()
    address = parts.address(6379)
    if not re.fullmatch(r"(/[0-9]{0,9})?", parts.path):
        raise parts.invalid("has a path that is not a database number", "Name a stream with ?stream=NAME.")
    return parts, address, int(parts.path[1:] or 0)


def cursor_of(url: str, location: StateLocation) -> str:
    """Name the cursor by the server, the database and the option `name`."""
    parts, address, database = _parse(url)
    name = option(parts.options(), "name", label)
    return f"redis://{address}/{database}" + (f"/{name}" if name else "")


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink, which needs the extra `redis`."""
    try:
        from tailrace.actors.sinks.redis.sink import RedisSink
    except ImportError:
        raise missing("redis", "a redis:// destination needs redis-py") from None
    return RedisSink(*_parse(url), cursor_of(url, locate(config.state)), config)
