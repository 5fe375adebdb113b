"""`tailrace pause`, `resume`, `stop` and `watch` each send one request to a running cluster."""

import logging
import time

from tailrace.cli import text
from tailrace.cli.commands import Arguments
from tailrace.control import Control
from tailrace.protocol.errors import command

logger = logging.getLogger(__name__)


def pause(arguments: Arguments) -> None:
    """Stop reading the source, and keep the cluster running."""
    Control(arguments.state).pause()
    logger.info("Paused. Changes that were already read are still delivered. To continue: %s", command("resume"))


def resume(arguments: Arguments) -> None:
    """Continue reading after a pause, and retry the parked destinations."""
    control = Control(arguments.state)
    status = control.status()
    control.resume()
    parked = text.parked_destinations(status)
    if status["paused"] or not parked:
        logger.info("Resumed.")
    if parked:
        logger.info("Retrying %s. To see the outcome: %s", ", ".join(map(repr, parked)), command("status"))


def stop(arguments: Arguments) -> None:
    """Stop the cluster, and return when the state folder is free for the next run."""
    if arguments.require_location().find_cluster() is None:
        logger.info("No cluster runs on %s.", arguments.location.name)
    Control(arguments.state).stop()


def watch(arguments: Arguments) -> None:
    """Print the cluster's notices until it ends."""
    for notice in Control(arguments.state).watch():
        what = notice.detail if notice.event == "transition" else ": ".join(filter(None, notice[-2:]))
        clock = time.strftime("%H:%M:%S", time.localtime(notice.time))
        print(text.cell(f"{clock} {notice.role:<10} {notice.actor} {what}"), flush=True)
