"""`tailrace seek` and `tailrace skip` move a stopped stream past changes."""

import logging

from tailrace.actors.sinks.registry import table_cursors
from tailrace.actors.store import admin
from tailrace.cli.commands import Arguments
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.state.store_metadata import StoreMetadata

logger = logging.getLogger(__name__)


def seek(arguments: Arguments) -> None:
    """Make the next run start at another position."""
    start = StartPosition.parse(arguments.flags["start"], "tailrace seek")
    metadata = admin.seek(arguments.state, str(start))
    logger.info("The stream was at %s. The next run continues from %s.", metadata.position, start)
    _warn_about_table_destinations(metadata)


def skip(arguments: Arguments) -> None:
    """Make the next run skip the transaction at the stream's position."""
    metadata = admin.skip(arguments.state, arguments.flags["position"])
    logger.info("The next run skips the transaction at %s.", arguments.flags["position"])
    _warn_about_table_destinations(metadata)


def _warn_about_table_destinations(metadata: StoreMetadata) -> None:
    if not (names := ", ".join(table_cursors(metadata.cursors))):
        return
    if metadata.reads_server:
        logger.warning(
            "To keep %s exact, the next run empties every table in all destinations, and snapshots it again.\n"
            "To continue with wrong rows instead, add stale=accept to the URL of each table destination.",
            names,
        )
    else:
        logger.warning("%s will differ from the source, because binlog files have no tables to snapshot.", names)
