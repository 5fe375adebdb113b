"""A read's view lies between a low and a high watermark in the binlog. docs/snapshots.md explains the algorithm."""

import time
from collections.abc import Callable
from typing import NamedTuple

from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.binlog.gtid import parse_gtids
from tailrace.protocol.position import Position
from tailrace.protocol.snapshot.batch_changes import is_at_or_past


class ReadAbandoned(Exception):
    """The result of this read is no longer wanted."""


class Watermark(NamedTuple):
    """A position that the stream has reached."""

    position: Position
    transaction_count: int
    """The number of transactions that the stream's connection had read by then."""


def await_visible(
    server: SourceServer, low: Watermark, latest: Callable[[], Watermark], is_wanted: Callable[[], bool]
) -> None:
    """Wait until a new read view would show every transaction up to `low`. Raise ReadAbandoned if not wanted."""
    backoff = Backoff(0.0005, 0.1)
    while not _is_visible(server, low, latest().transaction_count - low.transaction_count):
        if not is_wanted():
            raise ReadAbandoned
        time.sleep(backoff.next_delay())


def _is_visible(server: SourceServer, low: Watermark, later: int) -> bool:
    """`later` is the number of transactions that are known to follow `low` in the binlog."""
    if server.dialect.mariadb:
        return is_at_or_past(view_position(server), low.position)
    if low.position.gtids and not parse_gtids(low.position.gtids, mariadb=False) <= server.gtids("gtid_executed"):
        return False
    ongoing = int(server.query("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")[0][1])
    return not ongoing or (ongoing <= later and bool(server.query("SELECT @@global.binlog_order_commits")[0][0]))


def view_position(server: SourceServer) -> Position:
    """On MariaDB, return the position of this connection's consistent snapshot, or else of the last visible commit."""
    found = {name.lower(): value for name, value in server.query("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")}
    return Position(found["binlog_snapshot_file"], int(found["binlog_snapshot_position"]))


def binlog_end(server: SourceServer) -> Position:
    """Return the binlog's end. A transaction is logged before it is visible, so no open view shows a later one."""
    return Position(*server.status()[:2])
