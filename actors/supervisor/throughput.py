"""The part of `status` that tells how fast each actor and stage goes."""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tailrace.actors.remote.members import Member
from tailrace.actors.runtime.meter import memory
from tailrace.actors.runtime.process import Process
from tailrace.actors.supervisor.bottleneck import Load, bottleneck_of
from tailrace.actors.supervisor.stats import ClusterStats, Key
from tailrace.protocol.state.store_metadata import owner_of

_SILENT = 4.0
_LEVEL = {"rows_behind": 0, "seconds_behind": 0.0}
_UNKNOWN = dict.fromkeys(_LEVEL)
_STAGES = {"reader": "reader", "worker": "workers", "ordered": "workers", "store": "store", "sink": "sink"}

_Rates = Mapping[Key, dict[str, float]]


def add_pace(status: dict[str, Any], processes: Collection[Process | Member], figures: ClusterStats) -> None:
    """`processes` are the holders of the posts."""
    rates: dict[Key, dict[str, float]] = {}
    loads: list[Load] = []
    for process in processes:
        track, (role, name, *_) = figures.tracks.get(process.post.name), process.post
        if process.ended or not track or track.life != process.figures.get("life"):
            continue
        if time.monotonic() - track.heard > _SILENT:
            loads.append(Load(1.0, _STAGES[role], name, silent=True))
            continue
        rates |= (own := track.rates())
        loads += _loads(_STAGES[role], own)
    reader, store = rates.get(("reader", "reader"), {}), rates.get(("store", "store"), {})
    # A reader does not open rows, so the workers count them for it.
    reader["rows"] = _sum(rates, "worker", "rows")
    _add_cursors(status, processes, rates)
    _add_actors(status["actors"], {process.post.name: process for process in processes}, rates)
    status["processes"] = [{"name": "supervisor", "role": "supervisor", "memory_bytes": memory()}] + [
        {"name": each.post.name, "role": each.post.role, "memory_bytes": each.figures.get("memory")}
        for each in processes
        if not each.ended
    ]
    delivered = min((cursor["rows_per_second"] for cursor in status["cursors"] if cursor["attached"]), default=0)
    flows = {"reader": reader["rows"], "workers": reader["rows"], "store": store.get("rows", 0), "sink": delivered}
    status["stages"] = {
        stage: {"rows_per_second": round(rows, 1), "busy": _most(load.busy for load in loads if load.stage == stage)}
        for stage, rows in flows.items()
    }
    status["totals"] = figures.totals()
    status["bottleneck"] = bottleneck_of(status, loads, reader.get("blocked", 0), store.get("full", 0))


def _loads(stage: str, rates: _Rates) -> list[Load]:
    """A worker's actors share one interpreter, so together they may fill it though none is always busy."""
    loads = [Load(min(each["busy"], 1.0), stage, name) for (_, name), each in rates.items() if "busy" in each]
    if stage == "workers" and loads:
        cpu = min(_sum(rates, "process", "cpu"), 1.0)
        if cpu > max(loads).busy + 0.1:
            return [Load(cpu, stage, name) for kind, name in rates if kind == "process"]
    return loads


def _add_cursors(status: dict[str, Any], processes: Iterable[Process | Member], rates: _Rates) -> None:
    pulses = {process.post.name: process.figures for process in processes}
    store = pulses.get("store", {})
    status["store"]["seconds_unsent"] = store.get("unsent", {}).get("seconds_behind", 0.0)
    for cursor in status["cursors"]:
        name = cursor["name"]
        # The count of batches is newer than the pulse.
        cursor |= store.get("behind", {}).get(name, _UNKNOWN) if cursor["batches_behind"] else _LEVEL
        cursor["rows_per_second"] = round(rates.get(("cursor", name), {}).get("rows", 0.0), 1)
        if owner_of(name) == name:
            continue
        # A server's clients fetch for themselves, so its rate is that of their cursors.
        if served := rates.get(("sink", owner_of(name))):
            served["rows"] += cursor["rows_per_second"]


def _add_actors(actors: Iterable[dict[str, Any]], holders: Mapping[str, Process | Member], rates: _Rates) -> None:
    for actor in actors:
        name, role = actor["name"], actor["role"]
        post = {"reader": "reader", "handler": name.rpartition("/")[0], "supervisor": ""}.get(role, name)
        process = holders.get(post)
        pulse = process.figures if process and not process.ended else {}
        own = rates.get((role, post if role == "reader" else name), {}) if actor["state"] != "STOPPED" else {}
        actor |= {
            "rows_per_second": round(own["rows"], 1) if own else None,
            "batches_per_second": round(own["batches"], 2) if own else None,
            "bytes_per_second": round(own["bytes"]) if own and role != "handler" else None,
            "seconds_per_batch": round(own["busy"] / own["batches"], 6) if own.get("batches") else None,
            "busy": _most([own["busy"]]) if own else None,
            "hook_seconds": next((round(at, 1) for busy, _, at in pulse.get("busy", ()) if busy == name), None),
            "restarts": process.restarts if process else 0,
            "memory_bytes": memory() if role == "supervisor" else pulse.get("memory"),
        }


def _sum(rates: _Rates, kind: str, count: str) -> float:
    return sum(each[count] for key, each in rates.items() if key[0] == kind)


def _most(shares: Iterable[float]) -> float:
    return round(min(max(shares, default=0.0), 1.0), 3)
