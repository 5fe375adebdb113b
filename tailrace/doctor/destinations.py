"""Each destination and consumer, checked as at the start of a run. Nothing is written or created."""

import os
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from functools import partial

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import ResumeState, ServerDestination, UnavailableError
from tailrace.actors.sinks.registry import cursor_of, sink_for
from tailrace.actors.store.opening import require_cursor
from tailrace.doctor.attempt import attempt
from tailrace.doctor.finding import Finding
from tailrace.doctor.stream import SavedStream
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT, Cursor, StoreMetadata


def examine(config: PipelineConfig, saved: SavedStream) -> Iterator[Finding]:
    # A run waits for a destination that is down, unless its stream is new and has nothing else to do.
    waits = saved.metadata is not None or (not config.until_end and len(config.to) + len(config.consumer) > 1)
    for destination in config.to:
        name = cursor_of(destination, saved.folder)
        check = partial(_check, destination, name, config, saved)
        passed = f"no fault found in {'standard output' if name == STANDARD_OUTPUT else name}"
        yield from attempt("destination", check, passed, if_unavailable="warn" if waits else "fail")
    for name in config.consumer:
        yield from attempt(
            "consumer", partial(_check_cursor, config, name, saved), f"{name} has a cursor, or can get one"
        )


def _check(destination: str, name: str, config: PipelineConfig, saved: SavedStream) -> None:
    _check_cursor(config, name, saved)
    status = saved.status or {}
    with closing(sink_for(destination, config)) as sink:
        # The running cluster holds a server's port.
        if isinstance(sink, ServerDestination) and any(actor["name"] == name for actor in status.get("actors", ())):
            return
        sink.check()
        sink.probe(None if saved.is_running else _place_of(name, saved.metadata))
    for cursor in status.get("cursors", ()):
        if cursor["name"] == name and (outage := cursor.get("unavailable")):
            raise UnavailableError(outage["error"])


def _place_of(name: str, metadata: StoreMetadata | None) -> ResumeState:
    """What the store would tell the destination's sink."""
    if metadata is None:
        return ResumeState(os.urandom(16).hex(), 0, None)
    return ResumeState(metadata.stream, *metadata.cursors.get(name, Cursor(metadata.freed)), metadata.end)


def _check_cursor(config: PipelineConfig, name: str, saved: SavedStream) -> None:
    if saved.metadata:
        require_cursor(config, deepcopy(saved.metadata), name)
