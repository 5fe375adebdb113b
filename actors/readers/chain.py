"""Which readers a plan takes."""

from collections import deque
from pathlib import Path
from typing import Any

from tailrace.actors.folders import StateFolder
from tailrace.actors.readers.reader import Reader
from tailrace.actors.stage import Stage
from tailrace.protocol.snapshot.orders import Order


def readers_for(stage: Stage, orders: deque[Order]) -> list[Reader]:
    plan = stage.plan
    spill = StateFolder(plan.state).spill
    if not plan.reads_server:
        from tailrace.actors.readers.file import FileReader

        schema = Path(plan.schema) if plan.schema else None
        return [
            FileReader(plan.source, tables=plan.tables, start=plan.start or "earliest", schema=schema, folder=spill)
        ]

    from tailrace.actors.readers.binlog import BinlogReader
    from tailrace.actors.readers.blocking import BlockingReader
    from tailrace.actors.readers.repair import Repair
    from tailrace.actors.readers.snapshot import SnapshotDelay, SnapshotReader
    from tailrace.actors.source.address import Source
    from tailrace.actors.source.dump import Replica

    source = Source.parse(plan.source[0], plan.password)
    options: dict[str, Any] = {
        "tables": plan.tables,
        "folder": spill,
        "replica": Replica(plan.server_id, plan.source_timeout),
        "schema": Path(plan.schema) if plan.schema else None,
        "repair": Repair(plan),
        "snapshot_rate": plan.snapshot_rate,
        "orders": orders,
        "waits": stage.restarted,
    }
    if plan.handler:
        from tailrace.actors.handlers.builtin.demands import RuleDemands

        options["demands"] = RuleDemands(plan.handler)
    live: list[BinlogReader] = []
    if plan.snapshot != "never":
        live.append(SnapshotReader(source, **options))
    if plan.snapshot != "only":
        options |= {"takes_snapshots": True, "after": live[0]} if live else {"start": plan.start or "now"}
        live.append(BinlogReader(source, until_end=plan.until_end, **options))
    stage.gauges["source"] = lambda: next(filter(None, (reader.condition() for reader in reversed(live))), None)
    stage.gauges["snapshot"] = lambda: next(filter(None, (reader.progress() for reader in live)), None)
    readers: list[Reader] = [*([SnapshotDelay(plan.snapshot_delay)] if plan.snapshot_delay else ()), *live]
    if plan.snapshot == "only" and not plan.until_end:
        readers.append(BlockingReader("idle", "The snapshot is complete. The cluster stays up until it is stopped."))
    return readers
