"""The commands that only look."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.actors.runtime.control import notices
from tailrace.actors.supervisor.last_run import KILLED
from tailrace.actors.supervisor.progress import bar, described
from tailrace.cli import text
from tailrace.cli.state import folder_of, status_in
from tailrace.control import cluster_on
from tailrace.protocol.position import Position


def status(flags: Mapping[str, Any]) -> None:
    found = status_in(folder_of(flags))
    print(json.dumps(found) if flags["json"] else _described(found))


def _described(status: Mapping[str, Any]) -> str:
    position, lag, store = status["position"], status["lag_seconds"], status["store"]
    state = status["state"] + (", paused" if status.get("paused") else "")
    facts = [("state", state), *_last_run(status.get("last_run"))]
    facts.append(("position", str(Position(**position)) if position else "none"))
    if position and position["gtids"]:
        facts.append(("gtids", position["gtids"]))
    if source := status.get("source"):
        lost = f"disconnected: {source['error']}" if source["error"] else "connecting"
        facts.append(("source", f"connected to {source['host']}" if source["connected"] else lost))
    if lag is not None:
        facts.append(("lag", f"{lag:.1f} s"))
    limit = f" of {text.size(store['limit'])}" if store["limit"] else ""
    facts.append(("store", text.size(store["bytes"]) + limit + (", full" if store["full"] else "")))
    if slowest := status.get("bottleneck"):
        facts.append(("bottleneck", f"{slowest['name']} {slowest['why']}"))
    parts = [text.table(facts)]
    if snapshot := status.get("snapshot"):
        copies = [(each["table"], bar(each), described(each)) for each in snapshot["tables"]]
        waiting = [(f"{snapshot['waiting']:,} more", "", "waiting")] if snapshot["waiting"] else []
        parts.append(text.table([("COPYING", "", ""), *copies, *waiting]))
    if status["actors"]:
        actors = [(actor["name"], actor["role"], actor["state"], actor["pid"] or "") for actor in status["actors"]]
        parts.append(text.table([("ACTOR", "ROLE", "STATE", "PID"), *actors]))
    if remote := status.get("remote_workers"):
        columns = ("name", "state", "key", "address", "host", "rejoins", "error")
        rows = [["" if each[column] is None else each[column] for column in columns] for each in remote]
        parts.append(text.table([("REMOTE WORKER", "STATE", "KEY", "ADDRESS", "HOST", "REJOINS", ""), *rows]))
    if status["cursors"]:
        parts.append(text.cursor_table(status["cursors"]))
    for cursor in status["cursors"]:
        if outage := cursor.get("unavailable"):
            parts.append(text.cell(f"unavailable for {outage['seconds']:.0f} s: {outage['error']}"))
    return "\n\n".join(parts)


def _last_run(run: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    if not run:
        return
    if run["reason"] == KILLED:
        yield "last run", "was killed, or its machine went down"
        return
    yield "last run", f"{'halted' if run['error'] else run['reason']} at {_moment(run['time'])}"
    yield from _error_lines(run["error"] or "")
    if restart := run["failed_restart"]:
        is_same = restart["error"] == run["error"]
        yield "last start", f"failed at {_moment(restart['time'])}" + (", with the same error" if is_same else "")
        yield from _error_lines("" if is_same else restart["error"])


def _error_lines(error: str) -> Iterator[tuple[str, str]]:
    return (("" if number else "error", line) for number, line in enumerate(error.splitlines()))


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def watch(flags: Mapping[str, Any]) -> None:
    for notice in notices(cluster_on(folder_of(flags))):
        what = notice.detail if notice.event == "transition" else f"{notice.event}: {notice.detail}"
        clock = time.strftime("%H:%M:%S", time.localtime(notice.time))
        print(text.cell(f"{clock} {notice.role:<10} {notice.actor} {what}"), flush=True)
