"""`tailrace snapshot` requests a new snapshot of some tables, or of all of them."""

import logging

from tailrace.actors.store import admin
from tailrace.cli.commands import Arguments
from tailrace.cli.commands.cursors import find_cursor
from tailrace.protocol.errors import UsageError, command

logger = logging.getLogger(__name__)

_EVERY_TABLE = "'*.*'"


def snapshot(arguments: Arguments) -> None:
    """Return when the request is durable, so that no crash can lose it."""
    tables, state = arguments.flags["table"], arguments.state
    if bool(tables) == arguments.flags["anew"]:
        hint = f"Run: {command('snapshot TABLE...')}"
        raise UsageError("snapshot takes either tables or --anew.", code="settings.invalid_arguments", hint=hint)
    if arguments.flags["for"] and not tables:
        message = "--anew moves the stream for every cursor, so it cannot be used with --for."
        hint = f"To snapshot every table for one cursor, run: {command(f'snapshot {_EVERY_TABLE} --for CURSOR')}"
        raise UsageError(message, code="settings.invalid_arguments", hint=hint)
    audience = sorted({find_cursor(arguments.require_location(), name) for name in arguments.flags["for"] or ()})
    if not tables:
        admin.resnapshot(state)
        logger.info("The next run continues from the server's current position, and empties and snapshots every table.")
    elif not admin.send_snapshot_request(state, request := admin.snapshot_request(tables, audience)):
        admin.save_snapshot_request(state, request)
        logger.info("No cluster runs on %s. The next run takes the snapshot.", arguments.location.name)
