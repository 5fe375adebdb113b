"""`tailrace reset` deletes a stream from its state folder."""

import logging

from tailrace.actors.store import admin
from tailrace.cli.commands import Arguments
from tailrace.protocol.plural import counted

logger = logging.getLogger(__name__)


def reset(arguments: Arguments) -> None:
    """Delete the stream, and name each cursor that had not received all of it."""
    for name, batches in admin.reset(arguments.state).items():
        logger.warning("%r never got its last %s.", name, counted(batches, "batch", "batches"))
    logger.info("The stream in %s is deleted. Destinations are left as they are.", arguments.location.name)
