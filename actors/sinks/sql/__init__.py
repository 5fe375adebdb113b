"""The table destinations for SQLite, PostgreSQL and MySQL: one `TableWriter`, and a `SqlDialect` for each database."""

from typing import TYPE_CHECKING

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.url import path_near

if TYPE_CHECKING:
    from tailrace.actors.sinks.sql.dialect import SqlDialect

CAPABILITIES = Capabilities(keeps_tables=True)


def capabilities_for(url: str) -> Capabilities:
    """Return the capabilities with the URL's `stale` option applied."""
    return SqlUrl.parse(url).settings.capabilities()


def cursor_of(url: str, folder: StateFolder) -> str:
    """Check the URL, and return the name of its cursor."""
    parsed = SqlUrl.parse(url)
    return f"sqlite:///{path_near(parsed.database, folder)}" if parsed.kind == "sqlite" else str(parsed)


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink for a URL, not yet connected."""
    from tailrace.actors.sinks.sql.writer import SqlWriter
    from tailrace.actors.sinks.tables.sink import TableSink

    return TableSink(SqlWriter(dialect_for(url)), config, cursor_of(url, StateFolder(config.state)))


def dialect_for(url: str) -> "SqlDialect":
    """Return the dialect for a URL, not yet connected. Only its own driver is imported."""
    parsed = SqlUrl.parse(url)
    if parsed.kind == "sqlite":
        from tailrace.actors.sinks.sql.sqlite import SqliteDialect

        return SqliteDialect(parsed)
    if parsed.kind == "mysql":
        from tailrace.actors.sinks.sql.mysql import MysqlDialect

        return MysqlDialect(parsed)
    try:
        from tailrace.actors.sinks.sql.postgres import PostgresDialect
    except ImportError:
        raise missing("postgresql", "a postgresql:// destination needs psycopg") from None
    return PostgresDialect(parsed)
