"""This module translates a position from one server's binlog to another's. Only GTIDs mean the same on both."""

from typing import NamedTuple

from tailrace.actors.source.clusters import await_cluster, galera_cluster_of, galera_node
from tailrace.actors.source.errors import PurgedError, ReplicaBehindError, ServerError, printable, purged, seek_hint
from tailrace.actors.source.search import PositionSearch
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.binlog.gtid import GtidSet, MariadbGtidSet, MysqlGtidSet, parse_gtids
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.position import Position


class MissingTransactionsError(TailraceError):
    """The server lacks transactions that are needed, and will not receive them."""

    code = "source.missing_transactions"


class FailoverPosition(NamedTuple):
    """A translated position. If `is_exact`, nothing after it was already read, so the stream's schema is valid."""

    position: Position
    is_exact: bool


def translate_position(server: SourceServer, position: Position, former: str, partial: str | None) -> FailoverPosition:
    """Find a position on this server. `former` identifies its own server, and `partial` its open transaction."""
    host, mariadb = server.source.hosts[0], server.dialect.mariadb

    def different_server(why: str, code: str = "source.different_server") -> TailraceError:
        return TailraceError(
            f"this stream stopped at {position} on another server ({printable(former)}; {host} is "
            f"{printable(server.identity)}), {why}.",
            code=code,
            hint="Connect to the server that it read, or give this server its own state folder with --state.\n"
            + seek_hint("now", "To continue from the end of this server's binlog, and lose the changes in between"),
        )

    if not position.gtids or not server.has_gtids or (position.rows and not partial):
        raise different_server("and a position can be translated only if both have GTIDs", "source.no_gtids")
    if (node := galera_node(server)) and not node.shares_gtids:
        why = "and this Galera node has wsrep_gtid_mode = OFF, so its GTIDs differ from other servers'"
        raise different_server(why, "source.no_gtids")
    # Unrelated MariaDB servers with one server_id give the same GTIDs to different transactions.
    shares_id = former.startswith(f"MariaDB {server.server_id} in ")
    shares_cluster = node and node.cluster == galera_cluster_of(former)
    if mariadb != former.startswith("MariaDB ") or (shares_id and not shares_cluster):
        raise different_server("and this server is not its replica")
    read = parse_gtids(position.gtids, mariadb=mariadb)
    delivered = parse_gtids(position.gtids, mariadb=mariadb)
    if position.rows and partial:
        try:
            delivered.update(parse_gtids(partial, mariadb=mariadb))
        except MalformedError:
            raise different_server("inside a transaction that has no GTID", "source.no_gtids") from None
    common, error_type = _compare(server, delivered)
    if common != delivered:
        if not common and error_type is not ReplicaBehindError:
            raise different_server("and this server lacks every transaction that was already delivered")
        purpose = "To continue anyway, and leave changes in the destinations that this server never had"
        raise error_type(
            f"the server at {host} lacks transactions that were already delivered from another server, up to "
            f"{position}: the stream has {delivered}, and of those this server has {common or 'none'}.",
            hint="Apply the missing transactions to it, or connect to a server that has them.\n"
            + seek_hint(f"gtid:{common}" if common else "now", purpose),
        )
    try:
        found, is_exact, following = PositionSearch(server).first_outside(read)
    except PurgedError:
        message = f"the server at {host} has purged transactions that this stream has not read (it has read {read})."
        raise purged(message) from None
    if position.rows and following != partial:
        raise TailraceError(
            f"the stream stopped inside the transaction {partial}, but the server at {host} logged the unread "
            f"transaction {following} before it (at {found}).",
            code="source.transaction_order",
            hint="Connect to the server that the stream read.\n"
            + seek_hint(f"gtid:{read}", "To continue from this server, and repeat that transaction from its first row"),
        )
    return FailoverPosition(found._replace(rows=position.rows), is_exact)


def require_end(server: SourceServer, end: Position) -> None:
    """Raise unless this server has all that another had logged up to `end`."""
    wanted = parse_gtids(end.gtids or "", mariadb=server.dialect.mariadb)
    common, error_type = _compare(server, wanted)
    if common != wanted:
        raise error_type(
            f"the server at {server.source.hosts[0]} lacks transactions that were committed when this run began: "
            f"--until-end waits for {wanted}, and of those it has {common or 'none'}.",
            hint="Bring back the server that has them. To end with what this server has, run the same command again.",
        )


def _compare(server: SourceServer, wanted: GtidSet) -> tuple[GtidSet, type[TailraceError]]:
    """Return the part of `wanted` that the server has, and the type of error that describes the rest."""
    if _logged_part(server, wanted) == wanted:
        return wanted, MissingTransactionsError
    is_behind = not await_cluster(server, wanted) or _is_catching_up(server)
    # Ask again, because the server may have caught up and stopped since the first query.
    return _logged_part(server, wanted), ReplicaBehindError if is_behind else MissingTransactionsError


def _logged_part(server: SourceServer, wanted: GtidSet) -> GtidSet:
    if isinstance(wanted, MariadbGtidSet):
        # A domain's latest number does not say who wrote the earlier ones. This variable has each server's latest.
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
    """Return whether the server still replicates, or has fetched more than it has applied. A promoted one does not."""
    try:
        channels = server.channels()
    except ServerError:  # MariaDB requires a privilege for this that Tailrace does not ask for.
        return server.is_nonzero("Slaves_running")
    return any(
        channel["slave_sql_running"] == "Yes"
        and (channel["slave_io_running"] != "No" or "read all relay log" not in channel["slave_sql_running_state"])
        for channel in channels
    )
