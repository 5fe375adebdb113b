"""These checks test each destination and consumer as the start of a run does, but write and create nothing."""

import os
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from functools import cache, partial

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.registry import sink_for
from tailrace.actors.store.opening import require_cursor
from tailrace.doctor import copies
from tailrace.doctor.finding import Finding, run_check
from tailrace.doctor.stream import SavedStream
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT, StoreMetadata


def examine(config: PipelineConfig, saved: SavedStream) -> Iterator[Finding]:
    """Check every entry of `--to` and `--consumer`."""
    # A run waits for a destination that is down, unless its stream is new and has nothing else to do.
    waits = saved.metadata is not None or (not config.until_end and len(config.to) + len(config.consumer) > 1)
    definitions = cache(partial(copies.definitions_for, config))
    for destination, name in zip(config.to, config.cursors, strict=True):
        check = partial(_check, destination, name, config, saved)
        ok = f"no problem found in {'standard output' if name == STANDARD_OUTPUT else name}"
        found = run_check("destination", check, ok, if_unavailable="warn" if waits else "fail")
        if found[0].level == "ok":
            later = list(_parked(name, saved))
            if name in config.table_cursors:
                later += copies.examine(destination, config, _resume_state(name, saved.metadata), definitions())
            if any(finding.level != "note" for finding in later):
                del found[0]
            found += later
        yield from found
    for name in config.consumer:
        check = partial(_check_cursor, config, name, saved)
        yield from run_check("consumer", check, f"{name} has a cursor, or can get one")


def _check(destination: str, name: str, config: PipelineConfig, saved: SavedStream) -> None:
    _check_cursor(config, name, saved)
    status = saved.status or {}
    with closing(sink_for(destination, config)) as sink:
        # The running cluster already listens on this destination's port.
        if name in config.client_cursors and any(actor["name"] == name for actor in status.get("actors", ())):
            return
        sink.check()
        sink.probe(None if saved.is_running else _resume_state(name, saved.metadata))
    for cursor in status.get("cursors", ()):
        if cursor["name"] == name and (outage := cursor.get("unavailable")):
            raise UnavailableError(outage["error"])


def _parked(name: str, saved: SavedStream) -> Iterator[Finding]:
    for cursor in (saved.status or {}).get("cursors", ()):
        if cursor["name"] == name and (parked := cursor.get("parked")):
            yield Finding("warn", "destination", f"{name} is parked: {parked['error']}", code=parked["code"])


def _resume_state(name: str, metadata: StoreMetadata | None) -> ResumeState:
    """Return what the store would tell the destination's sink."""
    return metadata.resume_state(name) if metadata else ResumeState(os.urandom(16).hex(), 0, None)


def _check_cursor(config: PipelineConfig, name: str, saved: SavedStream) -> None:
    if saved.metadata:
        require_cursor(config, deepcopy(saved.metadata), name)
