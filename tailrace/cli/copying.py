"""The command that has tables copied again."""

import logging
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store.database import SqliteStore
from tailrace.cli.state import folder_of
from tailrace.control import give, order_for
from tailrace.protocol.binlog.seek.start_position import SEEK_NOTE
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.snapshot.requests import ORDER_NOTE, SnapshotRequest
from tailrace.protocol.table_filter import TableFilter

logger = logging.getLogger(__name__)


def snapshot(flags: Mapping[str, Any]) -> None:
    """Returns when the order is durable, so that no kill can lose it."""
    if bool(flags["table"]) == flags["anew"]:
        raise UsageError("name the tables, or give --anew to copy all of them; not both: tailrace snapshot TABLE...")
    order = order_for(flags["table"])
    folder = folder_of(flags)
    if flags["anew"] or not give(order, folder):
        _leave(order, folder, anew=flags["anew"])


def _leave(order: SnapshotRequest, folder: StateFolder, *, anew: bool) -> None:
    folder.lock()
    with closing(SqliteStore(folder)) as database:
        if (metadata := database.metadata()) is None or metadata.position is None:
            raise TailraceError(f"{folder.name} holds no stream. Start one with tailrace run.")
        if metadata.origin["source"] == "binlog files":
            raise TailraceError(f"the stream in {folder.name} reads binlog files, which have no tables to copy.")
        notes = database.notes()
        known = _tables_in(notes)
        if anew:
            order = order._replace(former=tuple(known))
            database.note({SEEK_NOTE: b"now"})
        elif unmatched := TableFilter(order.patterns, ignore_case=True).unmatched(known):
            raise TailraceError(f"no table that the stream knows matches {unmatched[0]!r}. Check its spelling.")
        database.note({ORDER_NOTE + order.id: order.pack()})
        database.commit(metadata)
    if anew:
        logger.info("The next run goes on from the server's present, and empties and copies every table.")
    else:
        logger.info("No cluster runs on %s. The next run makes the copy.", folder.name)


def _tables_in(notes: Mapping[str, bytes]) -> list[Name]:
    """Listing names takes nothing from the dialect."""
    return Catalog(Dialect.of("8.0.0", 0), notes).names()
