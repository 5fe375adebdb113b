"""Which stage sets the stream's pace."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tailrace.protocol.state.store_metadata import owner_of

_SATURATED = 0.75
_HELD_UP = 0.5
_LATE = 5.0


class Load(NamedTuple):
    """The share of the time in which an actor works."""

    busy: float
    stage: str
    name: str
    silent: bool = False


def bottleneck_of(
    status: Mapping[str, Any], loads: Sequence[Load], blocked: float, full: float
) -> dict[str, str] | None:
    """None while all keep up. `blocked` and `full` are the shares of the time in which reader and store had no room."""
    if status["state"] != "RUNNING":
        # Under --until-end, a cluster that is stopping waits for a destination for as long as it is down.
        return _unavailable(status)
    if status["store"]["full"] or full > _HELD_UP:
        if not status["cursors"]:
            return _verdict("store", "store", "has no cursor yet, and is full")
        last = max(status["cursors"], key=lambda cursor: cursor["batches_behind"])
        why = "is furthest behind" if last["attached"] else "is not being read"
        why = "is unavailable" if last.get("unavailable") else why
        return _verdict("sink", owner_of(last["name"]), f"{why}, and the store is full")
    if not status.get("paused") and not any(process["role"] == "worker" for process in status["processes"]):
        return _verdict("workers", "workers", "are all absent, so the stream waits for one")
    if silent := next((load for load in loads if load.silent), None):
        return _verdict(silent.stage, silent.name, "has stopped reporting")
    if status["source"] and not status["source"]["connected"]:
        return _verdict("source", "source", "is not connected")
    if unavailable := _unavailable(status):
        return unavailable
    # A sink that is slow holds up only itself until the store is full; a closed window holds up everything.
    held_up = blocked > _HELD_UP and not status.get("paused")
    suspects = [load for load in loads if load.stage in ("workers", "store")] if held_up else loads
    if (top := max(suspects, default=None)) and (held_up or top.busy >= _SATURATED):
        return _verdict(top.stage, top.name, f"is busy {top.busy:.0%} of the time")
    if status.get("paused") or not status["source"]:
        return None
    if status["snapshot"] or (status["lag_seconds"] or 0) > _LATE:
        return _verdict("source", "source", "is read no faster, though every stage has room")
    return None


def _unavailable(status: Mapping[str, Any]) -> dict[str, str] | None:
    """The destination that has been down the longest, whether or not any change waits for it."""
    down = [cursor for cursor in status["cursors"] if cursor.get("unavailable")]
    if longest := max(down, key=lambda cursor: cursor["unavailable"]["seconds"], default=None):
        return _verdict("sink", longest["name"], "is unavailable")
    return None


def _verdict(stage: str, name: str, why: str) -> dict[str, str]:
    return {"stage": stage, "name": name, "why": why}
