"""Tables in SQLite, PostgreSQL or MySQL that are kept equal to the source's.

To read one: `open_target(url)`, then `Books(target)` for its cursor and tables, and `target.rows` for their rows.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Destination
from tailrace.actors.sinks.registry import SCHEMES, path_near
from tailrace.actors.sinks.sql.url import SqlUrl

if TYPE_CHECKING:
    from tailrace.actors.sinks.sql.dialect import SqlDialect


def cursor_of(url: str, folder: StateFolder) -> str:
    address = SqlUrl.parse(url)
    return f"sqlite:///{path_near(address.database, folder)}" if address.kind == "sqlite" else str(address)


def replicas_among(names: Iterable[str]) -> list[str]:
    """Takes entries of `--to`, or the names of cursors."""
    return [name for name in names if "://" in name and SCHEMES.get(name.partition("://")[0].lower()) == __name__]


def accepts_stale(url: str) -> bool:
    return SqlUrl.parse(url).settings.stale == "accept"


def sink_for(url: str, config: PipelineConfig) -> Destination:
    from tailrace.actors.sinks.sql.sink import ReplicaSink

    return ReplicaSink(target_for(url), config, cursor_of(url, StateFolder(config.state)))


def target_for(url: str) -> "SqlDialect":
    """Not yet connected."""
    address = SqlUrl.parse(url)
    if address.kind == "sqlite":
        from tailrace.actors.sinks.sql.sqlite import Sqlite

        return Sqlite(address)
    if address.kind == "mysql":
        from tailrace.actors.sinks.sql.mysql import Mysql

        return Mysql(address)
    try:
        from tailrace.actors.sinks.sql.postgres import Postgres
    except ImportError:
        raise missing("postgresql", "a postgresql:// replica needs psycopg") from None
    return Postgres(address)


def open_target(url: str) -> "SqlDialect":
    """Connected for reading: each query sees the latest commit. The caller closes it."""
    target = target_for(url)
    target.hint = "Fix that, and run the same command again."
    target.connect(write=False)
    return target
