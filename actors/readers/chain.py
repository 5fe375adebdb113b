"""Builds the chain of readers for a pipeline's config."""

from collections import deque
from pathlib import Path
from typing import Any

from tailrace.actors.readers.reader import Reader
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.folders import StateFolder
from tailrace.protocol.state.reader_state import SnapshotRequest


def readers_for(context: ProcessContext, requests: deque[SnapshotRequest]) -> list[Reader]:
    """Return the readers in the order in which they run. They take snapshot requests from `requests`."""
    config = context.config
    spill = StateFolder(config.state).spill
    schema = Path(config.schema) if config.schema else None
    if not config.reads_server:
        from tailrace.actors.readers.file import FileReader

        start = config.start or "earliest"
        return [FileReader(config.source, tables=config.tables, start=start, schema=schema, folder=spill)]

    from tailrace.actors.readers.binlog import BinlogReader
    from tailrace.actors.readers.blocking import BlockingReader
    from tailrace.actors.readers.snapshot import SnapshotDelay, SnapshotReader
    from tailrace.actors.readers.snapshots.repair import GapRepair
    from tailrace.actors.source.dump import ReplicaOptions
    from tailrace.actors.source.url import SourceUrl

    source = SourceUrl.parse(config.source[0], config.password)
    options: dict[str, Any] = {
        "tables": config.tables,
        "folder": spill,
        "replica": ReplicaOptions(config.server_id, config.source_timeout),
        "schema": schema,
        "repair": GapRepair(config),
        "snapshot_rate": config.snapshot_rate,
        "orders": requests,
        "waits": context.restarted,
    }
    if config.handler:
        from tailrace.actors.handlers.builtin.snapshot_requirements import HandlerRequirements

        options["demands"] = HandlerRequirements(config.handler)
    live: list[BinlogReader] = []
    if config.snapshot != "never":
        live.append(SnapshotReader(source, **options))
    if config.snapshot != "only":
        options |= {"takes_snapshots": True, "after": live[0]} if live else {"start": config.start or "now"}
        live.append(BinlogReader(source, until_end=config.until_end, **options))
    context.gauges["source"] = lambda: next(filter(None, (reader.condition() for reader in reversed(live))), None)
    context.gauges["snapshot"] = lambda: next(filter(None, (reader.progress() for reader in live)), None)
    readers: list[Reader] = [*([SnapshotDelay(config.snapshot_delay)] if config.snapshot_delay else ()), *live]
    if config.snapshot == "only" and not config.until_end:
        readers.append(BlockingReader("idle", "The snapshot is complete. The cluster stays up until it is stopped."))
    return readers
