"""The two places in the log between which a read's view lies. docs/snapshots.md says why the rule holds."""

import time
from collections.abc import Callable
from typing import NamedTuple

from tailrace.actors.source.server import SourceServer
from tailrace.protocol.binlog.gtid import parse_gtids
from tailrace.protocol.position import Position
from tailrace.protocol.snapshot.batch_changes import is_at_or_past

_FIRST_WAIT, _LONGEST_WAIT = 0.0005, 0.1


class Abandoned(Exception):
    """Nobody wants this read any more."""


class Watermark(NamedTuple):
    """A place that the stream has stood at."""

    position: Position
    passed: int
    """How many transactions its connection had read by then."""


def await_visible(
    server: SourceServer, low: Watermark, latest: Callable[[], Watermark], is_wanted: Callable[[], bool]
) -> None:
    """Returns when a new read view would show every transaction up to `low`."""
    wait = _FIRST_WAIT
    while not _is_visible(server, low, latest().passed - low.passed):
        if not is_wanted():
            raise Abandoned
        time.sleep(wait)
        wait = min(2 * wait, _LONGEST_WAIT)


def _is_visible(server: SourceServer, low: Watermark, later: int) -> bool:
    """`later` transactions are known to follow `low` in the log."""
    if server.dialect.mariadb:
        return is_at_or_past(view_position(server), low.position)
    if low.position.gtids and not parse_gtids(low.position.gtids, mariadb=False) <= server.gtids("gtid_executed"):
        return False
    ongoing = int(server.query("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")[0][1])
    return not ongoing or (ongoing <= later and bool(server.query("SELECT @@global.binlog_order_commits")[0][0]))


def view_position(server: SourceServer) -> Position:
    """On MariaDB: the place of this connection's consistent snapshot, or else that of the last visible commit."""
    found = {name.lower(): value for name, value in server.query("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")}
    return Position(found["binlog_snapshot_file"], int(found["binlog_snapshot_position"]))


def log_end(server: SourceServer) -> Position:
    """A transaction is logged before it is visible, so no view that is open by now shows any after this place."""
    return Position(*server.status()[:2])
