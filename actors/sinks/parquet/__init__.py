"""The message destination that writes a change log of Parquet files, on disk or in S3."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.parquet.url import ParquetUrl
from tailrace.actors.store.location import StateLocation, locate

CAPABILITIES = Capabilities()
PATH_PREFIX = "parquet:"


def capabilities_for(url: str) -> Capabilities:
    """Return the capabilities with the URL's options applied."""
    parsed = ParquetUrl.parse(url)
    return CAPABILITIES._replace(uses_local_disk=not parsed.s3, commit_every=parsed.commit_every)


def cursor_of(url: str, location: StateLocation) -> str:
    """Name the cursor by the folder, or by the bucket and the prefix."""
    parsed = ParquetUrl.parse(url)
    return str(parsed) if parsed.s3 else f"{PATH_PREFIX}{location.path_in_cursor(parsed.root)}"


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink, which needs the extra `parquet`."""
    parsed = ParquetUrl.parse(url)
    try:
        from tailrace.actors.sinks.parquet.sink import ParquetSink
    except ImportError:
        raise missing("parquet", "a parquet:// destination needs pyarrow") from None
    return ParquetSink(parsed, config, cursor_of(url, locate(config.state)))
