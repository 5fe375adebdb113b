"""`tailrace scale` changes the number of workers in a running cluster."""

import logging
import time

from tailrace.actors.runtime.control import ask
from tailrace.cli.commands import Arguments
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.messages import Command
from tailrace.settings.table import SETTINGS
from tailrace.settings.values import parse_value

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 3.0
"""After this time a wait is explained, or abandoned if it depends on a destination."""


def scale(arguments: Arguments) -> None:
    """Return when the new workers are running and the drained ones have exited."""
    wanted = parse_value(SETTINGS["workers"].parse, arguments.flags["count"], "tailrace scale")
    sockets = arguments.location.require_cluster()
    ask(sockets, Command("scale", {"workers": wanted}))
    deadline, has_logged = time.monotonic() + _QUIET_SECONDS, False
    while True:
        status = ask(sockets, Command("status"))
        workers = status["workers"]
        if status["state"] == "STOPPING":
            hint = "Set --workers for its next run."
            raise TailraceError("the cluster began to stop before it was scaled.", code="cluster.stopping", hint=hint)
        if not workers["starting"] and workers["error"]:
            message = f"a new worker cannot start, so the cluster keeps {workers['wanted']}: {workers['error']}"
            raise TailraceError(message, code="control.scale_failed")
        if not workers["starting"] and not workers["draining"]:
            logger.info("Workers running: %d.", workers["running"])
            if not any(process["role"] == "worker" for process in status["processes"]):
                logger.warning("No remote worker has joined either, so nothing is delivered until one does.")
            return
        if time.monotonic() > deadline:
            if not workers["starting"] and status["store"]["full"]:
                logger.info("The store is full. Workers that will stop when it has space: %d.", workers["draining"])
                return
            if not has_logged:
                has_logged = True
                logger.info("Waiting for workers: %(starting)d starting, %(draining)d draining.", workers)
        time.sleep(0.05)
