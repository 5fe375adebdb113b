"""The table destinations for SQLite, PostgreSQL and MySQL: a subclass of `SqlWriter` for each."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.store.location import StateLocation, locate

CAPABILITIES = Capabilities(keeps_tables=True)
PATH_PREFIX = "sqlite:///"


def capabilities_for(url: str) -> Capabilities:
    """Return the capabilities with the URL's `stale` option applied."""
    parsed = SqlUrl.parse(url)
    return parsed.settings.capabilities()._replace(uses_local_disk=parsed.kind == "sqlite")


def cursor_of(url: str, location: StateLocation) -> str:
    """Check the URL, and return the name of its cursor."""
    parsed = SqlUrl.parse(url)
    return f"{PATH_PREFIX}{location.path_in_cursor(parsed.database)}" if parsed.kind == "sqlite" else str(parsed)


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink for a URL, not yet connected. Only its own driver is imported."""
    from tailrace.actors.sinks.tables.sink import TableSink

    parsed, cursor = SqlUrl.parse(url), cursor_of(url, locate(config.state))
    if parsed.kind == "sqlite":
        from tailrace.actors.sinks.sql.sqlite import SqliteWriter

        return TableSink(SqliteWriter(parsed, config.name), config, cursor)
    if parsed.kind == "mysql":
        from tailrace.actors.sinks.sql.mysql import MysqlWriter

        return TableSink(MysqlWriter(parsed, config.name), config, cursor)
    try:
        from tailrace.actors.sinks.sql.postgres import PostgresWriter
    except ImportError:
        raise missing("postgresql", "a postgresql:// destination needs psycopg") from None
    return TableSink(PostgresWriter(parsed, config.name), config, cursor)
