"""A state database must not be on the server that the stream reads."""

import os
from contextlib import closing

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source.clusters import galera_cluster_of
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.actors.store.shared.database import StateDatabase, database_for
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.errors import UsageError

_TIMEOUT = 2.0


def check_apart_from_source(config: PipelineConfig) -> None:
    """Raise if the run's state database is on one of the source's hosts, or in its Galera cluster."""
    url = StateUrl.parse(config.state)
    if url.kind != "mysql" or not config.reads_server:
        return
    source = SourceUrl.parse(config.source[0], config.password)
    if url.address in source.hosts or _is_on_source(url, source):
        raise UsageError(
            f"the state database {url} is on the source's own server. The stream would read its own writes from the "
            "binlog without end, and a restore or failover of the source would take the stream's position with it.",
            code="state.on_source",
            hint="Keep the state on another server, such as a SQL destination's, or in a folder.",
        )


def _is_on_source(url: StateUrl, source: SourceUrl) -> bool:
    with closing(database_for(url, _TIMEOUT)) as database:
        identity = database.server_identity() or ""
        with SourceServer.connect(source) as server:
            if (cluster := galera_cluster_of(identity)) and cluster == galera_cluster_of(server.identity):
                return True
            return identity == server.identity and _shares_locks(database, server)


def _shares_locks(database: StateDatabase, server: SourceServer) -> bool:
    """Two containers of one image may have the same identity, but only one server sees its own named locks."""
    name = f"tailrace {os.urandom(16).hex()}"
    database.query("SELECT GET_LOCK(%s, 0)", name)
    return server.query("SELECT IS_USED_LOCK(%s)", (name,))[0][0] is not None
