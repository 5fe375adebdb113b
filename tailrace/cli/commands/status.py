"""`tailrace status` shows the state of a stream, whether or not its cluster runs."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from tailrace.actors.store import admin
from tailrace.actors.store.location import StateLocation
from tailrace.actors.supervisor.last_run import KILLED, last_run
from tailrace.actors.supervisor.progress import describe_progress, progress_bar
from tailrace.actors.supervisor.status import add_snapshot_tables, status_of
from tailrace.cli import text
from tailrace.cli.commands import Arguments
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.lifecycle import State
from tailrace.protocol.messages import Progress
from tailrace.protocol.plural import counted
from tailrace.protocol.position import Position

_STALE_TABLES_SHOWN = 10


def status(arguments: Arguments) -> None:
    """Print the status as tables or as JSON."""
    found = read_status(arguments.require_location())
    print(json.dumps(found) if arguments.flags["json"] else _format_status(found))


def read_status(location: StateLocation) -> dict[str, Any]:
    """Return the running cluster's status, or else the status of the stopped stream."""
    if (running := location.running_status()) is not None:
        return running
    metadata = admin.read_metadata(location.state)
    progress = metadata.report(Progress()) if metadata else Progress()
    status = status_of(State.STOPPED, progress, (), None) | {"last_run": last_run(location)} | location.roles()
    # A damaged reader state must not hide how the last run ended.
    with suppress(TailraceError):
        saved = admin.read_reader_state(location.state).snapshot
        queued = [*saved.tables.values(), *(each for later in saved.waiting.values() for each in later)]
        pairs = {(cursor, each.label) for each in queued for cursor in each.audience or [""]}
        add_snapshot_tables(status, Counter(cursor for cursor, _ in pairs))
        status["snapshot_requests"] = len(saved.requests)
    return status


def _format_status(status: Mapping[str, Any]) -> str:
    position, lag, store = status["position"], status["lag_seconds"], status["store"]
    state = ", ".join([status["state"], *["paused"] * bool(status.get("paused")), *text.headline_notes(status)])
    facts = [("state", state), *_roles(status), *_last_run(status.get("last_run"))]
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
    if store.get("retained_bytes") and store["retained_since"]:
        facts.append(
            ("retained", f"{text.size(store['retained_bytes'])} since {text.local_time(store['retained_since'])}")
        )
    if requests := status.get("snapshot_requests"):
        facts.append(("snapshots", f"{counted(requests, 'request')} not yet started"))
    if slowest := status.get("bottleneck"):
        facts.append(("bottleneck", f"{slowest['name']} {slowest['why']}"))
    parts = [text.table(facts)]
    if snapshot := status.get("snapshot"):
        tables = [(each["table"], progress_bar(each), describe_progress(each)) for each in snapshot["tables"]]
        waiting = [(f"{snapshot['waiting']:,} more", "", "waiting")] if snapshot["waiting"] else []
        parts.append(text.table([("SNAPSHOT", "", ""), *tables, *waiting]))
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
        if names := cursor.get("stale_tables"):
            more = cursor["stale_count"] - len(names := names[:_STALE_TABLES_SHOWN])
            parts.append(
                text.cell(f"stale in {cursor['name']}: {', '.join(names)}") + f" and {more:,} more" * (more > 0)
            )
    parts += (text.table(_parked(*each)) for each in text.parked_destinations(status).items())
    return "\n\n".join(parts)


def _roles(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    def described(run: Mapping[str, Any]) -> str:
        return f"{run['host']}, process {run['pid']}, since {text.local_time(run['since'])}"

    if holder := status.get("holder"):
        yield "holder", f"{described(holder)}, generation {holder['generation']}"
    yield from (("standby", described(standby)) for standby in status.get("standbys", ()))
    if holder and not status["standbys"]:
        yield "standby", "none"


def _parked(name: str, parked: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "parked", f"{name}, for {parked['seconds']:.0f} s"
    yield from _error_lines(parked)
    wait = parked["retry_in_seconds"]
    yield "retry", "is running" if wait is None else f"in {wait:.0f} s. To retry at once: {command('resume')}"


def _last_run(run: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    if not run:
        return
    if run["reason"] == KILLED:
        yield "last run", "was killed, or its machine went down"
        return
    yield "last run", f"{'halted' if run['error'] else run['reason']} at {text.local_time(run['time'])}"
    yield from _error_lines(run)
    for parked in run.get("parked", ()):
        yield "parked", parked["name"]
        if not (run["error"] or "").startswith(parked["error"]):
            yield from _error_lines(parked)
    if restart := run["failed_restart"]:
        is_same = restart["error"] == run["error"]
        yield (
            "last start",
            f"failed at {text.local_time(restart['time'])}" + (", with the same error" if is_same else ""),
        )
        if not is_same:
            yield from _error_lines(restart)


def _error_lines(run: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    lines = (run["error"] or "").splitlines() + ([f"code: {run['code']}"] if run["code"] else [])
    return (("" if number else "error", line) for number, line in enumerate(lines))
