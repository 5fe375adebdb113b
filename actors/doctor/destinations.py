"""Each destination and consumer, checked as at the start of a run. Nothing is written or created."""

import os
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from functools import partial

from tailrace.actors.doctor.attempt import attempt
from tailrace.actors.doctor.finding import Finding
from tailrace.actors.doctor.stream import SavedStream
from tailrace.actors.plan import Plan
from tailrace.actors.sinks.destinations import cursor_of, sink_for
from tailrace.actors.sinks.sink import Place, Server, UnavailableError
from tailrace.actors.store.opening import require_cursor
from tailrace.protocol.ledger import STANDARD_OUTPUT, Cursor, Ledger


def examine(plan: Plan, saved: SavedStream) -> Iterator[Finding]:
    # A run waits for a destination that is down, unless its stream is new and has nothing else to do.
    waits = saved.ledger is not None or (not plan.until_end and len(plan.to) + len(plan.consumer) > 1)
    for destination in plan.to:
        name = cursor_of(destination, saved.folder)
        check = partial(_check, destination, name, plan, saved)
        passed = f"no fault found in {'standard output' if name == STANDARD_OUTPUT else name}"
        yield from attempt("destination", check, passed, if_unavailable="warn" if waits else "fail")
    for name in plan.consumer:
        yield from attempt("consumer", partial(_check_cursor, name, saved), f"{name} has a cursor, or can get one")


def _check(destination: str, name: str, plan: Plan, saved: SavedStream) -> None:
    _check_cursor(name, saved)
    status = saved.status or {}
    with closing(sink_for(destination, plan)) as sink:
        # The running cluster holds a server's port.
        if isinstance(sink, Server) and any(actor["name"] == name for actor in status.get("actors", ())):
            return
        sink.check()
        sink.probe(None if saved.is_running else _place_of(name, saved.ledger))
    for cursor in status.get("cursors", ()):
        if cursor["name"] == name and (outage := cursor.get("unavailable")):
            raise UnavailableError(outage["error"])


def _place_of(name: str, ledger: Ledger | None) -> Place:
    """What the store would tell the destination's sink."""
    if ledger is None:
        return Place(os.urandom(16).hex(), 0, None)
    return Place(ledger.stream, *ledger.cursors.get(name, Cursor(ledger.freed)), ledger.end)


def _check_cursor(name: str, saved: SavedStream) -> None:
    if saved.ledger:
        require_cursor(deepcopy(saved.ledger), name, saved.folder)
