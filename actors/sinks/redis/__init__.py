"""Redis Streams."""

import re
from urllib.parse import SplitResult

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.old_url import label, option, split_url
from tailrace.actors.sinks.options import format_of
from tailrace.actors.sinks.url import split_options
from tailrace.protocol.errors import UsageError

PORT = 6379
_FORM = "redis://USER:PASSWORD@HOST:PORT/NUMBER?OPTIONS"

CAPABILITIES = Capabilities()


def _parse(url: str) -> tuple[SplitResult, dict[str, str]]:
    where, options = split_options(url)
    parts = split_url(where, _FORM)
    if "#" in where or not re.fullmatch(r"(/[0-9]{0,9})?", parts.path):
        raise UsageError(f"a Redis URL is written {_FORM}. Name a stream with ?stream=NAME.")
    return parts, options


def database_of(url: SplitResult) -> int:
    return int(url.path[1:] or 0)


def cursor_of(url: str, folder: StateFolder) -> str:
    parts, options = _parse(url)
    host, name = parts.hostname or "", option(options, "name", label)
    address = f"redis://{f'[{host}]' if ':' in host else host}:{parts.port or PORT}/{database_of(parts)}"
    return f"{address}/{name}" if name else address


def sink_for(url: str, config: PipelineConfig) -> Destination:
    from tailrace.protocol.formats import PARTITION_OPTIONS

    try:
        from tailrace.actors.sinks.redis.sink import RedisSink
    except ImportError:
        raise missing("redis", "a redis:// destination needs redis-py") from None
    parts, options = _parse(url)
    folder = StateFolder(config.state)
    return RedisSink(parts, *format_of(options, config, PARTITION_OPTIONS), cursor_of(url, folder), folder)
