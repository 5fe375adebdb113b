"""The destination for Redis Streams."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.redis.url import RedisUrl

CAPABILITIES = Capabilities()


def cursor_of(url: str, folder: StateFolder) -> str:
    """Name the cursor by the server, the database and the option `name`."""
    return RedisUrl.parse(url).cursor


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink, which needs the extra `redis`."""
    try:
        from tailrace.actors.sinks.redis.sink import RedisSink
    except ImportError:
        raise missing("redis", "a redis:// destination needs redis-py") from None
    return RedisSink(RedisUrl.parse(url), config)
