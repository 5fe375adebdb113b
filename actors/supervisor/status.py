"""This module builds the answer to `status`."""

import shlex
import time
from collections.abc import Collection, Mapping
from typing import Any

from tailrace.actors.runtime.actor_registry import ActorEntry
from tailrace.actors.sinks.registry import owner_of
from tailrace.actors.supervisor.parking import Parking
from tailrace.actors.supervisor.process_table import ProcessTable
from tailrace.protocol.errors import command
from tailrace.protocol.lifecycle import State
from tailrace.protocol.messages import Progress

_MAX_HEARTBEAT_GAP = 3.0
"""An idle source sends a heartbeat more often than this."""


def status_of(state: State, progress: Progress, actors: Collection[ActorEntry], limit: int | None) -> dict[str, Any]:
    """Return a status without rates, for a store of at most `limit` bytes. `add_throughput` fills the rates in."""
    # `--snapshot only` does not follow the binlog after its snapshot, so it has no lag.
    idle = any(entry[:2] == ("idle", "reader") and entry.state is not State.STOPPED for entry in actors)
    lag = None
    if not idle and progress.time is not None and progress.lag is not None:
        # The latest durable batch's lag grows until a later batch arrives, so that a stall shows.
        lag = round(max(progress.lag, time.time() - progress.time - _MAX_HEARTBEAT_GAP), 3)
    retained = {"retained_bytes": progress.retained_size, "retained_since": progress.retained_since}
    return {
        "state": str(state),
        "role": None,
        "holder": None,
        "standbys": [],
        "state_error": None,
        "paused": False,
        "position": progress.position and progress.position._asdict(),
        "lag_seconds": lag,
        "bottleneck": None,
        "stages": {},
        "processes": [],
        "totals": {},
        "source": None,
        "snapshot": None,
        "snapshot_requests": progress.requests,
        "workers": None,
        "remote_workers": [],
        "actors": [entry._asdict() for entry in actors],
        "store": {"bytes": progress.size, "limit": limit, "full": progress.full, **retained},
        "cursors": [
            {"name": name, "batches_behind": progress.end - seq, "attached": name in progress.attached}
            for name, seq in progress.cursors.items()
        ],
    }


def add_destinations(status: dict[str, Any], processes: ProcessTable, parking: Parking) -> None:
    """Add to each cursor of a running cluster's `status` what keeps its destination from being up to date."""
    sinks = {spec.name: process for spec, process in processes.current.items() if spec.role == "sink"}
    add_snapshot_tables(status, (status["snapshot"] or {}).get("pending", {}))
    for cursor in status["cursors"]:
        if parked := parking.status_of(owner_of(cursor["name"])):
            cursor["parked"] = parked
        if sink := sinks.get(cursor["name"]):
            if not sink.ended and (outage := sink.stats.get("unavailable")):
                cursor["unavailable"] = outage
            cursor |= {name: sink.stats[name] for name in ("stale_count", "stale_tables") if name in sink.stats}


def add_snapshot_tables(status: dict[str, Any], pending: Mapping[str, int]) -> None:
    """Add to each cursor how many tables it still gets a snapshot of. In `pending`, "" stands for every cursor."""
    for cursor in status["cursors"]:
        names = {"", cursor["name"], owner_of(cursor["name"])}
        cursor["snapshot_tables"] = sum(pending.get(name, 0) for name in names)


def why_full(progress: Progress, parked: Collection[str]) -> str:
    """Return the warning that says what a full store is waiting for."""
    if not progress.cursors:
        return "The store is full and has no cursor, so the stream waits for a first consumer."
    name = min(progress.cursors, key=lambda name: (progress.cursors[name], owner_of(name) not in parked))
    drop = command(f"cursors drop {shlex.quote(name)}")
    if owner_of(name) in parked:
        return (
            f"The store is full, so every destination waits for {name!r}, which is parked. To see why: "
            f"{command('status')}\nFix the cause, then run: {command('resume')}\n"
            f"Or restart with a larger --store-size. Or drop it and lose its changes: {drop}"
        )
    if name in progress.attached:
        return f"The store is full, so the stream runs at the speed of {name!r}."
    hint = f"Connect it, or drop it and lose its changes: {drop}"
    return f"The store is full, so the stream waits for {name!r}, which nobody is reading. {hint}"
