"""This module adds the throughput of each actor and stage to a status, and finds the stage that limits it."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tailrace.actors.runtime.meter import memory
from tailrace.actors.runtime.process import Supervised
from tailrace.actors.sinks.registry import owner_of
from tailrace.actors.supervisor.stats import ClusterStats, CounterKey

_SILENT_SECONDS = 4.0
_CAUGHT_UP = {"rows_behind": 0, "seconds_behind": 0.0}
_UNKNOWN = dict.fromkeys(_CAUGHT_UP)
_STAGES = {"reader": "reader", "worker": "workers", "ordered": "workers", "store": "store", "sink": "sink"}
_SATURATED = 0.75
_BLOCKED = 0.5
_MAX_LAG_SECONDS = 5.0

_Rates = Mapping[CounterKey, dict[str, float]]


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
        why = "is parked" if last.get("parked") else "is unavailable" if last.get("unavailable") else why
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
    """Return the destination that has been parked, or else down, the longest, even if no change waits for it."""
    for condition in ("parked", "unavailable"):
        if down := [(each[condition]["seconds"], each["name"]) for each in status["cursors"] if each.get(condition)]:
            return _bottleneck("sink", owner_of(max(down)[1]), f"is {condition}")
    return None


def _bottleneck(stage: str, name: str, why: str) -> dict[str, str]:
    return {"stage": stage, "name": name, "why": why}


def add_throughput(status: dict[str, Any], processes: Collection[Supervised], stats: ClusterStats) -> None:
    """Add rates, memory, totals and the bottleneck to `status`. `processes` holds the latest one for each spec."""
    rates: dict[CounterKey, dict[str, float]] = {}
    loads: list[ActorLoad] = []
    for process in processes:
        history, (role, name, *_) = stats.histories.get(process.spec.name), process.spec
        if process.ended or role not in _STAGES or not history or history.instance != process.stats.get("instance"):
            continue
        if time.monotonic() - history.received_at > _SILENT_SECONDS:
            loads.append(ActorLoad(1.0, _STAGES[role], name, silent=True))
            continue
        rates |= (own := history.rates())
        loads += _loads(_STAGES[role], own)
    reader, store = rates.get(("reader", "reader"), {}), rates.get(("store", "store"), {})
    # A reader does not decode rows, so the workers count them for it.
    reader["rows"] = _sum(rates, "worker", "rows")
    _add_cursors(status, next((each.stats for each in processes if each.spec.role == "store"), {}), rates)
    _add_actors(status["actors"], {process.spec.name: process for process in processes}, rates)
    status["processes"] = [{"name": "supervisor", "role": "supervisor", "memory_bytes": memory()}] + [
        {"name": each.spec.name, "role": each.spec.role, "memory_bytes": each.stats.get("memory")}
        for each in processes
        if not each.ended
    ]
    delivered = min((cursor["rows_per_second"] for cursor in status["cursors"] if cursor["attached"]), default=0)
    flows = {"reader": reader["rows"], "workers": reader["rows"], "store": store.get("rows", 0), "sink": delivered}
    status["stages"] = {
        stage: {
            "rows_per_second": round(rows, 1),
            "busy": _max_fraction(load.busy for load in loads if load.stage == stage),
        }
        for stage, rows in flows.items()
    }
    status["totals"] = stats.totals()
    status["bottleneck"] = bottleneck_of(status, loads, reader.get("blocked", 0), store.get("full", 0))


def _loads(stage: str, rates: _Rates) -> list[ActorLoad]:
    """A worker's actors share one interpreter, so together they may saturate it although none is always busy."""
    loads = [ActorLoad(min(each["busy"], 1.0), stage, name) for (_, name), each in rates.items() if "busy" in each]
    if stage == "workers" and loads:
        cpu = min(_sum(rates, "process", "cpu"), 1.0)
        if cpu > max(loads).busy + 0.1:
            return [ActorLoad(cpu, stage, name) for kind, name in rates if kind == "process"]
    return loads


def _add_cursors(status: dict[str, Any], store: Mapping[str, Any], rates: _Rates) -> None:
    status["store"]["seconds_unsent"] = store.get("unsent", {}).get("seconds_behind", 0.0)
    for cursor in status["cursors"]:
        name = cursor["name"]
        # The count of batches is newer than the status report.
        cursor |= store.get("behind", {}).get(name, _UNKNOWN) if cursor["batches_behind"] else _CAUGHT_UP
        cursor["rows_per_second"] = round(rates.get(("cursor", name), {}).get("rows", 0.0), 1)
        # The clients of a sink fetch from the store themselves, so the sink's rate is that of their cursors.
        if owner_of(name) != name and (served := rates.get(("sink", owner_of(name)))):
            served["rows"] += cursor["rows_per_second"]


def _add_actors(actors: Iterable[dict[str, Any]], processes: Mapping[str, Supervised], rates: _Rates) -> None:
    for actor in actors:
        name, role = actor["name"], actor["role"]
        owner = {"reader": "reader", "handler": name.rpartition("/")[0], "supervisor": ""}.get(role, name)
        process = processes.get(owner)
        stats = process.stats if process and not process.ended else {}
        own = rates.get((role, owner if role == "reader" else name), {}) if actor["state"] != "STOPPED" else {}
        actor |= {
            "rows_per_second": round(own["rows"], 1) if own else None,
            "batches_per_second": round(own["batches"], 2) if own else None,
            "bytes_per_second": round(own["bytes"]) if own and role != "handler" else None,
            "seconds_per_batch": round(own["busy"] / own["batches"], 6) if own.get("batches") else None,
            "busy": _max_fraction([own["busy"]]) if own else None,
            "hook_seconds": next((round(at, 1) for busy, _, at in stats.get("busy", ()) if busy == name), None),
            "restarts": process.restarts if process else 0,
            "memory_bytes": memory() if role == "supervisor" else stats.get("memory"),
        }


def _sum(rates: _Rates, kind: str, count: str) -> float:
    return sum(each[count] for key, each in rates.items() if key[0] == kind)


def _max_fraction(shares: Iterable[float]) -> float:
    return round(min(max(shares, default=0.0), 1.0), 3)
