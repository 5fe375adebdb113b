"""This module builds the answer to `status`."""

import shlex
import time
from collections.abc import Collection
from typing import Any

from tailrace.actors.runtime.actor_registry import ActorEntry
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
    return {
        "state": str(state),
        "paused": False,
        "position": progress.position and progress.position._asdict(),
        "lag_seconds": lag,
        "bottleneck": None,
        "stages": {},
        "processes": [],
        "totals": {},
        "source": None,
        "snapshot": None,
        "workers": None,
        "remote_workers": [],
        "actors": [entry._asdict() for entry in actors],
        "store": {"bytes": progress.size, "limit": limit, "full": progress.full},
        "cursors": [
            {"name": name, "batches_behind": progress.end - seq, "attached": name in progress.attached}
            for name, seq in progress.cursors.items()
        ],
    }


def why_full(progress: Progress) -> str:
    """Return the warning that says what a full store is waiting for."""
    if not progress.cursors:
        return "The store is full and has no cursor, so the stream waits for a first consumer."
    name = min(progress.cursors, key=progress.cursors.__getitem__)
    if name in progress.attached:
        return f"The store is full, so the stream runs at the speed of {name!r}."
    hint = f"Connect it, or drop it and lose its changes: {command(f'cursors drop {shlex.quote(name)}')}"
    return f"The store is full, so the stream waits for {name!r}, which nobody is reading. {hint}"
