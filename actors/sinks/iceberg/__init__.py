"""The table destination for Apache Iceberg, through pyiceberg's catalogs."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.iceberg.url import IcebergUrl
from tailrace.actors.store.location import StateLocation, locate

CAPABILITIES = Capabilities(keeps_tables=True)


def capabilities_for(url: str) -> Capabilities:
    """Return the capabilities with the URL's options applied."""
    parsed = IcebergUrl.parse(url)
    return parsed.settings.capabilities()._replace(
        uses_local_disk=bool(parsed.folder), commit_every=parsed.commit_every
    )


def cursor_of(url: str, location: StateLocation) -> str:
    """Check the URL, and return the name of its cursor. A folder's path is absolute, as it is in the tables' files."""
    return str(IcebergUrl.parse(url))


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink for a URL, not yet connected."""
    from tailrace.actors.sinks.tables.sink import TableSink

    parsed = IcebergUrl.parse(url)
    try:
        from tailrace.actors.sinks.iceberg.writer import IcebergWriter
    except ImportError:
        raise missing("iceberg", "an iceberg:// destination needs pyiceberg and pyarrow") from None
    return TableSink(IcebergWriter(parsed, config.name), config, cursor_of(url, locate(config.state)))
