"""The table destination for ClickHouse. Each table is a view of a ReplacingMergeTree, its data table."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.clickhouse.url import ClickHouseUrl
from tailrace.actors.store.location import StateLocation

CAPABILITIES = Capabilities(keeps_tables=True)


def capabilities_for(url: str) -> Capabilities:
    """Return the capabilities with the URL's options applied."""
    parsed = ClickHouseUrl.parse(url)
    return parsed.settings.capabilities()._replace(commit_every=parsed.commit_every)


def cursor_of(url: str, location: StateLocation) -> str:
    """Check the URL, and name the cursor by the server and the database."""
    return str(ClickHouseUrl.parse(url))


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink, which needs the extra `clickhouse`."""
    from tailrace.actors.sinks.tables.sink import TableSink

    parsed = ClickHouseUrl.parse(url)
    try:
        from tailrace.actors.sinks.clickhouse.writer import ClickHouseWriter
    except ImportError:
        raise missing("clickhouse", "a clickhouse:// destination needs clickhouse-connect and pyarrow") from None
    return TableSink(ClickHouseWriter(parsed, config.name), config, str(parsed))
