"""Where a stream that read one server stands in the log of another. Only GTIDs mean the same on both."""

from typing import NamedTuple

from tailrace.actors.source.clusters import await_cluster, galera_cluster_of, galera_node
from tailrace.actors.source.errors import PurgedError, ReplicaBehindError, ServerError, printable, seek
from tailrace.actors.source.search import PositionSearch
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.binlog.gtid import GtidSet, MariadbGtidSet, MysqlGtidSet, parse_gtids
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.position import Position


class FailoverPosition(NamedTuple):
    position: Position
    is_exact: bool
    """No transaction that the stream has read lies after it, so the stream's definitions are those of this place."""


def translate_position(server: SourceServer, position: Position, former: str, partial: str | None) -> FailoverPosition:
    """`former` is the identity of the position's server; `partial` is the GTID of the transaction that it is in."""
    host, mariadb = server.source.hosts[0], server.dialect.mariadb

    def stranger(why: str) -> TailraceError:
        return TailraceError(
            f"this stream stopped at {position} on another server ({printable(former)}; {host} is "
            f"{printable(server.identity)}), {why}.\n"
            "Give the server that it read, or give this one a state folder of its own with --state.\n"
            + seek("now", "To go on from this server's present, giving up the changes in between")
        )

    if not position.gtids or not server.has_gtids or (position.rows and not partial):
        raise stranger("and without GTIDs on both, that place cannot be found in this one's log")
    if (node := galera_node(server)) and not node.shares_gtids:
        raise stranger("and this Galera node has wsrep_gtid_mode = OFF, so its GTIDs are not those of other servers")
    # Unrelated MariaDB servers with one server_id give the same GTIDs to different transactions.
    shares_id = former.startswith(f"MariaDB {server.server_id} in ")
    shares_cluster = node and node.cluster == galera_cluster_of(former)
    if mariadb != former.startswith("MariaDB ") or (shares_id and not shares_cluster):
        raise stranger("and this one is not its replica")
    read = parse_gtids(position.gtids, mariadb=mariadb)
    delivered = read.copy()
    if position.rows and partial:
        try:
            delivered.update(parse_gtids(partial, mariadb=mariadb))
        except MalformedError:
            raise stranger("inside a transaction that has no GTID") from None
    common, failure = _compare(server, delivered)
    if common != delivered:
        if not common and failure is not ReplicaBehindError:
            raise stranger("and this one lacks every transaction that was already delivered")
        raise failure(
            f"the server at {host} lacks transactions that were already delivered from another server, up to "
            f"{position}: the stream has {delivered}, and of those this server has {common or 'none'}.\n"
            "Apply the rest to it, or give a server that has them.\n"
            + seek(
                f"gtid:{common}" if common else "now",
                "To go on all the same, with changes in the destinations that this server never had",
            ),
        )
    try:
        found, is_exact, following = PositionSearch(server).resume(read)
    except PurgedError:
        raise PurgedError(
            f"the server at {host} has purged transactions that this stream, which stands at {read}, has not read.\n"
            + seek("earliest", "To go on without them, from the oldest that it has")
        ) from None
    if position.rows and following != partial:
        raise TailraceError(
            f"the stream stopped inside the transaction {partial}, and the server at {host} logged {following}, "
            f"which the stream has not read, before it (at {found}).\nGive the server that it read.\n"
            + seek(f"gtid:{read}", "To go on from this one, and get that transaction again from its first row")
        )
    return FailoverPosition(found._replace(rows=position.rows), is_exact)


def require_end(server: SourceServer, end: Position) -> None:
    """Raise unless this server has all that another had logged up to `end`."""
    wanted = parse_gtids(end.gtids or "", mariadb=server.dialect.mariadb)
    common, failure = _compare(server, wanted)
    if common != wanted:
        raise failure(
            f"the server at {server.source.hosts[0]} lacks transactions that were committed when this run began: "
            f"--until-end waits for {wanted}, and of those it has {common or 'none'}.\n"
            "Bring back the server that has them. To end with what this one has, run the same command again.",
        )


def _compare(server: SourceServer, wanted: GtidSet) -> tuple[GtidSet, type[TailraceError]]:
    """The part of `wanted` that the server has, and the error for the rest: BehindError if the rest may yet come."""
    if _held(server, wanted) == wanted:
        return wanted, TailraceError
    is_behind = not await_cluster(server, wanted) or _is_catching_up(server)
    # It is asked again, since it may have caught up and stopped since the first time.
    return _held(server, wanted), ReplicaBehindError if is_behind else TailraceError


def _held(server: SourceServer, wanted: GtidSet) -> GtidSet:
    """The part of `wanted` that the server has logged."""
    if isinstance(wanted, MariadbGtidSet):
        # A domain's latest number says nothing of who wrote the lower ones; this lists each writer's latest.
        state = server.query("SELECT @@global.gtid_binlog_state")[0][0]
        latest = {source: int(last) for source, _, last in (each.rpartition("-") for each in state.split(",") if each)}
        common: GtidSet = MariadbGtidSet()
        for source, first, last in wanted.ranges():
            if source in latest:
                common.add_range(source, first, min(last, latest[source]))
        return common
    common, logged = MysqlGtidSet(), list(parse_gtids(server.end().gtids or "", mariadb=False).ranges())
    for source, first, last in wanted.ranges():
        for other, low, high in logged:
            if other == source and low <= last and first <= high:
                common.add_range(source, max(first, low), min(last, high))
    return common


def _is_catching_up(server: SourceServer) -> bool:
    """Whether it still replicates, or has fetched more than it has applied. One that was promoted does neither."""
    try:
        channels = server.channels()
    except ServerError:  # MariaDB has a privilege for this that Tailrace does not ask for
        return bool(int(server.query("SHOW GLOBAL STATUS LIKE 'Slaves_running'")[0][1]))
    return any(
        channel["slave_sql_running"] == "Yes"
        and (channel["slave_io_running"] != "No" or "read all relay log" not in channel["slave_sql_running_state"])
        for channel in channels
    )
