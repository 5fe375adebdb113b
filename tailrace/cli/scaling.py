"""The commands that set a running cluster's pace."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from tailrace.actors.runtime.control import ask
from tailrace.cli.state import folder_of
from tailrace.control import cluster_on
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.messages import Command
from tailrace.settings.table import SETTINGS

logger = logging.getLogger(__name__)

_PATIENCE = 3.0
"""Seconds before a wait is explained, or given up if it depends on a destination."""


def scale(flags: Mapping[str, Any]) -> None:
    """Returns when the new workers run and the drained ones have ended."""
    try:
        wanted = SETTINGS["workers"].parse(flags["count"])
    except ValueError as error:
        raise UsageError(f"tailrace scale {error}, not {flags['count']!r}.") from None
    sockets = cluster_on(folder_of(flags))
    ask(sockets, Command("scale", {"workers": wanted}))
    deadline, told = time.monotonic() + _PATIENCE, False
    while True:
        status = ask(sockets, Command("status"))
        workers = status["workers"]
        if status["state"] == "STOPPING":
            raise TailraceError("the cluster began to stop before it was scaled. Its next run goes by --workers.")
        if not workers["starting"] and workers["error"]:
            raise TailraceError(f"a new worker cannot start, so {workers['wanted']} go on: {workers['error']}")
        if not workers["starting"] and not workers["draining"]:
            logger.info("Workers running: %d.", workers["running"])
            if not any(process["role"] == "worker" for process in status["processes"]):
                logger.warning("No worker has joined either, so nothing is delivered until one does.")
            return
        if time.monotonic() > deadline:
            if not workers["starting"] and status["store"]["full"]:
                logger.info("The store is full. Workers that end once it has room: %d.", workers["draining"])
                return
            if not told:
                told = True
                logger.info("Waiting for workers: %(starting)d starting, %(draining)d draining.", workers)
        time.sleep(0.05)


def pause(flags: Mapping[str, Any]) -> None:
    folder = folder_of(flags)
    ask(cluster_on(folder), Command("pause"))
    logger.info("Paused. What was already read is still delivered. To go on: tailrace resume%s", folder.flag)


def resume(flags: Mapping[str, Any]) -> None:
    ask(cluster_on(folder_of(flags)), Command("resume"))
    logger.info("Resumed.")
