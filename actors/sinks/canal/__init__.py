"""A server for Canal's clients: `canal://[USER:PASSWORD@]HOST:PORT/DESTINATION`."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.canal.url import CanalUrl
from tailrace.protocol.state.store_metadata import client_cursor

CAPABILITIES = Capabilities(serves_clients=True)


def cursor_of(url: str, folder: StateFolder) -> str:
    return CanalUrl.parse(url).cursor


def declared_cursors(url: str) -> list[str]:
    """Those of the ids in the option `clients`."""
    address = CanalUrl.parse(url)
    return [client_cursor(address.cursor, client) for client in address.clients]


def sink_for(url: str, config: PipelineConfig) -> Destination:
    from tailrace.protocol.formats import split_format

    try:
        from tailrace.actors.sinks.canal.server import CanalServer
    except ModuleNotFoundError as error:
        if error.name != "re2":
            raise
        raise missing("canal", "a canal:// server needs google-re2") from None
    format, options = split_format(config.format)
    address = CanalUrl.parse(url)
    if address.timezone is None and format == "canal":
        address = address._replace(timezone=options.get("timezone"))
    return CanalServer(address)


def capabilities_for(url: str) -> Capabilities:
    return CAPABILITIES._replace(client_cursors=tuple(declared_cursors(url)))
