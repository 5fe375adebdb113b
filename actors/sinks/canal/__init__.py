"""The destination that serves Canal's clients over Canal's TCP protocol."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.canal.url import CanalUrl
from tailrace.actors.store.location import StateLocation
from tailrace.protocol.formats import split_format

CAPABILITIES = Capabilities(serves_clients=True)


def capabilities_for(url: str) -> Capabilities:
    """Declare a cursor for each id in the option `clients`."""
    parsed = CanalUrl.parse(url)
    return CAPABILITIES._replace(client_cursors=tuple(map(parsed.client_cursor, parsed.clients)))


def cursor_of(url: str, location: StateLocation) -> str:
    """Name the cursor that keeps the stream until the first client has its own."""
    return CanalUrl.parse(url).cursor


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the server, which needs the extra `canal`."""
    try:
        from tailrace.actors.sinks.canal.sink import CanalServer
    except ModuleNotFoundError as error:
        if error.name != "re2":
            raise
        raise missing("canal", "a canal:// server needs google-re2") from None
    format, options = split_format(config.format)
    parsed = CanalUrl.parse(url)
    if parsed.timezone is None and format == "canal":
        parsed = parsed._replace(timezone=options.get("timezone"))
    return CanalServer(parsed)
