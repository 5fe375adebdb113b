"""This module supports Galera and Group Replication, whose members replicate without a replica's status."""

import re
from typing import TYPE_CHECKING, NamedTuple

from tailrace.actors.source.errors import ServerError
from tailrace.protocol.binlog.gtid import GtidSet

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer

_SYNC_TIMEOUT = 2
_GALERA_IDENTITY = re.compile(r"(.*), node (.*) of the Galera cluster ([0-9a-f-]*)", re.S)


class GaleraNode(NamedTuple):
    """A node's name, its cluster's UUID, and whether wsrep_gtid_mode is ON, without which nodes' GTIDs differ."""

    name: str
    cluster: str
    shares_gtids: bool

    def identity(self, plain: str) -> str:
        """Add the node to `plain`, which holds only the server_id and the data folder that nodes often share."""
        return f"{plain}, node {self.name} of the Galera cluster {self.cluster}" if self.shares_gtids else plain


def galera_node(server: "SourceServer") -> GaleraNode | None:
    """Describe the server as a Galera node, or return None if it is not one."""
    if not server.dialect.mariadb:
        return None
    names = ("wsrep_on", "wsrep_node_name", "wsrep_gtid_mode")
    variables = dict(server.query("SHOW GLOBAL VARIABLES WHERE Variable_name IN %s", (names,)))
    if variables.get("wsrep_on") != "ON":
        return None
    cluster = "".join(value for _, value in server.query("SHOW GLOBAL STATUS LIKE 'wsrep_cluster_state_uuid'"))
    return GaleraNode(variables["wsrep_node_name"], cluster, variables["wsrep_gtid_mode"] == "ON")


def galera_cluster_of(identity: str) -> str | None:
    """Return the UUID of the Galera cluster that a server's identity names, if any."""
    return found[3] if (found := _GALERA_IDENTITY.fullmatch(identity)) else None


def is_same_server(saved: str, current: str) -> bool:
    """Compare two identities. A server that joins or leaves a Galera cluster keeps its binlog, so it is the same."""
    first, second = map(_GALERA_IDENTITY.fullmatch, (saved, current))
    if first and second:
        return first.group(1, 2) == second.group(1, 2)
    return (first[1] if first else saved) == (second[1] if second else current)


def await_cluster(server: "SourceServer", wanted: GtidSet) -> bool:
    """Wait briefly until the server has applied all that its cluster has committed, and return whether it has.

    The result is True for a server that is in no cluster. The tables that show a member's backlog need a privilege that
    Tailrace does not ask for, but every account may ask for a consistent read.
    """
    if galera_node(server):
        setting = "wsrep_sync_wait = 1"
    else:
        names = ("group_replication_group_name", "group_replication_consistency")
        variables = dict(server.query("SHOW GLOBAL VARIABLES WHERE Variable_name IN %s", (names,)))
        if not (group := variables.get(names[0])):
            return True
        if names[1] not in variables:  # before MySQL 8.0.14
            return all(source != group.lower() for source, _, _ in wanted.ranges())
        setting = f"group_replication_consistency = 'BEFORE', wait_timeout = {_SYNC_TIMEOUT}"
    with type(server).connect(server.source) as session:
        session.query(f"SET SESSION {setting}")
        try:
            session.query("START TRANSACTION READ ONLY")
        except ServerError:
            return False
    return True
