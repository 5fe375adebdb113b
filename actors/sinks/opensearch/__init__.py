"""The table destination for OpenSearch and Elasticsearch, which keeps one document for each row."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.opensearch.url import OpenSearchUrl
from tailrace.actors.store.location import StateLocation

CAPABILITIES = Capabilities(keeps_tables=True)


def capabilities_for(url: str) -> Capabilities:
    """Return the capabilities with the URL's options applied."""
    return OpenSearchUrl.parse(url).settings.capabilities()


def cursor_of(url: str, location: StateLocation) -> str:
    """Check the URL, and return the name of its cursor."""
    return str(OpenSearchUrl.parse(url))


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink, not yet connected."""
    from tailrace.actors.sinks.tables.sink import TableSink

    parsed = OpenSearchUrl.parse(url)
    try:
        from tailrace.actors.sinks.opensearch.writer import OpenSearchWriter
    except ImportError:
        raise missing("opensearch", f"an {parsed.product}:// destination needs opensearch-py and pyarrow") from None
    return TableSink(OpenSearchWriter(parsed, config.name), config, str(parsed))
