"""This module finds the stage that limits the stream's throughput."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tailrace.actors.sinks.registry import owner_of

_SATURATED = 0.75
_BLOCKED = 0.5
_MAX_LAG_SECONDS = 5.0


class ActorLoad(NamedTuple):
    """An actor works for the fraction `busy` of the time."""

    busy: float
    stage: str
    name: str
    silent: bool = False


def bottleneck_of(
    status: Mapping[str, Any], loads: Sequence[ActorLoad], blocked: float, full: float
) -> dict[str, str] | None:
    """Return the bottleneck, if any. The reader had no room for the fraction `blocked`, and the store for `full`."""
    if status["state"] != "RUNNING":
        # Under --until-end, a cluster that is stopping waits for a destination for as long as it is down.
        return _unavailable(status)
    if status["store"]["full"] or full > _BLOCKED:
        if not status["cursors"]:
            return _bottleneck("store", "store", "has no cursor yet, and is full")
        last = max(status["cursors"], key=lambda cursor: cursor["batches_behind"])
        why = "is furthest behind" if last["attached"] else "is not being read"
        why = "is unavailable" if last.get("unavailable") else why
        return _bottleneck("sink", owner_of(last["name"]), f"{why}, and the store is full")
    if not status.get("paused") and not any(process["role"] == "worker" for process in status["processes"]):
        return _bottleneck("workers", "workers", "are all absent, so the stream waits for one")
    if silent := next((load for load in loads if load.silent), None):
        return _bottleneck(silent.stage, silent.name, "has stopped reporting")
    if status["source"] and not status["source"]["connected"]:
        return _bottleneck("source", "source", "is not connected")
    if unavailable := _unavailable(status):
        return unavailable
    # A slow sink delays only itself until the store is full. A closed window delays every stage.
    is_blocked = blocked > _BLOCKED and not status.get("paused")
    candidates = [load for load in loads if load.stage in ("workers", "store")] if is_blocked else loads
    if (top := max(candidates, default=None)) and (is_blocked or top.busy >= _SATURATED):
        return _bottleneck(top.stage, top.name, f"is busy {top.busy:.0%} of the time")
    if status.get("paused") or not status["source"]:
        return None
    if status["snapshot"] or (status["lag_seconds"] or 0) > _MAX_LAG_SECONDS:
        return _bottleneck("source", "source", "is read no faster, though every stage has room")
    return None


def _unavailable(status: Mapping[str, Any]) -> dict[str, str] | None:
    """Return the destination that has been down the longest, even if no change waits for it."""
    down = [cursor for cursor in status["cursors"] if cursor.get("unavailable")]
    if longest := max(down, key=lambda cursor: cursor["unavailable"]["seconds"], default=None):
        return _bottleneck("sink", longest["name"], "is unavailable")
    return None


def _bottleneck(stage: str, name: str, why: str) -> dict[str, str]:
    return {"stage": stage, "name": name, "why": why}
