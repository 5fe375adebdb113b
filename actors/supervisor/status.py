"""What `status` answers."""

import shlex
import time
from collections.abc import Collection
from typing import Any

from tailrace.actors.runtime.actor_registry import Entry
from tailrace.protocol.lifecycle import State
from tailrace.protocol.messages import Progress

_BETWEEN_HEARTBEATS = 3.0
"""An idle source is heard from more often than this."""


def lag_of(progress: Progress) -> float | None:
    """That of the latest durable batch; it grows while no later one comes, so a stall shows."""
    if progress.time is None or progress.lag is None:
        return None
    return round(max(progress.lag, time.time() - progress.time - _BETWEEN_HEARTBEATS), 3)


def status_of(state: State, progress: Progress, actors: Collection[Entry], store_size: int | None) -> dict[str, Any]:
    """`add_pace` fills in the figures of a running cluster."""
    # After the copy of `--snapshot only`, there is no log to be behind.
    idle = any(entry[:2] == ("idle", "reader") and entry.state is not State.STOPPED for entry in actors)
    return {
        "state": str(state),
        "paused": False,
        "position": progress.position and progress.position._asdict(),
        "lag_seconds": None if idle else lag_of(progress),
        "bottleneck": None,
        "stages": {},
        "processes": [],
        "totals": {},
        "source": None,
        "snapshot": None,
        "workers": None,
        "remote_workers": [],
        "actors": [entry._asdict() for entry in actors],
        "store": {"bytes": progress.size, "limit": store_size, "full": progress.full},
        "cursors": [
            {"name": name, "batches_behind": progress.end - seq, "attached": name in progress.attached}
            for name, seq in progress.cursors.items()
        ],
    }


def why_full(progress: Progress, flag: str) -> str:
    if not progress.cursors:
        return "The store is full and has no cursor, so the stream waits for a first consumer."
    name = min(progress.cursors, key=progress.cursors.__getitem__)
    if name in progress.attached:
        return f"The store is full, so the stream goes at the pace of {name!r}."
    return (
        f"The store is full, so the stream waits for {name!r}, which nobody is reading. "
        f"Connect it, or let it go: tailrace cursors drop{flag} {shlex.quote(name)}"
    )
