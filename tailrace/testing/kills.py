"""The conformance suite loads this module into a cluster, so that its sink kills it at an exact step of a delivery."""

import os
import signal
from collections.abc import Callable
from typing import Any

from tailrace.actors.sinks import registry
from tailrace.actors.store.client import CursorClient

STEPS = ("after open", "before write", "after write", "after flush", "before ack", "after ack")


def kill_at(step: str) -> None:
    """Kill this process's group at `step`. Each step after `open` waits for a batch that has rows."""
    has_rows = step == "after open"

    def reach(name: str) -> None:
        if has_rows and name == step:
            os.killpg(0, signal.SIGKILL)

    def wrap(owner: object, name: str) -> None:
        method: Callable[..., Any] = getattr(owner, name)

        def call(*arguments: Any, **options: Any) -> Any:
            nonlocal has_rows
            reach(f"before {name}")
            result = method(*arguments, **options)
            has_rows = has_rows or (name == "get" and result is not None and result.batch.summary.rows > 0)
            reach(f"after {name}")
            return result

        setattr(owner, name, call)

    def sink_for(*arguments: Any, create: Callable[..., Any] = registry.sink_for) -> Any:
        destination = create(*arguments)
        for name in ("open", "write", "flush"):
            wrap(destination, name)
        return destination

    vars(registry)["sink_for"] = sink_for
    wrap(CursorClient, "get")
    wrap(CursorClient, "ack")
