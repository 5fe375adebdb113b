"""Tables in SQLite, PostgreSQL or MySQL that are kept equal to the source's.

To read one: `open_target(url)`, then `Books(target)` for its cursor and tables, and `target.rows` for their rows.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tailrace.actors.extras import missing
from tailrace.actors.folders import StateFolder
from tailrace.actors.plan import Plan
from tailrace.actors.sinks.destinations import SCHEMES, path_near
from tailrace.actors.sinks.replica.address import Address
from tailrace.actors.sinks.sink import Sink

if TYPE_CHECKING:
    from tailrace.actors.sinks.replica.target import Target


def cursor_of(url: str, folder: StateFolder) -> str:
    address = Address.parse(url)
    return f"sqlite:///{path_near(address.database, folder)}" if address.kind == "sqlite" else str(address)


def replicas_among(names: Iterable[str]) -> list[str]:
    """Takes entries of `--to`, or the names of cursors."""
    return [name for name in names if "://" in name and SCHEMES.get(name.partition("://")[0].lower()) == __name__]


def accepts_stale(url: str) -> bool:
    return Address.parse(url).settings.stale == "accept"


def sink_for(url: str, plan: Plan) -> Sink:
    from tailrace.actors.sinks.replica.sink import ReplicaSink

    return ReplicaSink(target_for(url), plan, cursor_of(url, StateFolder(plan.state)))


def target_for(url: str) -> "Target":
    """Not yet connected."""
    address = Address.parse(url)
    if address.kind == "sqlite":
        from tailrace.actors.sinks.replica.sqlite import Sqlite

        return Sqlite(address)
    if address.kind == "mysql":
        from tailrace.actors.sinks.replica.mysql import Mysql

        return Mysql(address)
    try:
        from tailrace.actors.sinks.replica.postgres import Postgres
    except ImportError:
        raise missing("postgresql", "a postgresql:// replica needs psycopg") from None
    return Postgres(address)


def open_target(url: str) -> "Target":
    """Connected for reading: each query sees the latest commit. The caller closes it."""
    target = target_for(url)
    target.remedy = "Fix that, and run the same command again."
    target.connect(write=False)
    return target
