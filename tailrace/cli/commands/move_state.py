"""`tailrace move-state` moves a stopped stream between state folders and state databases."""

import logging
import shlex

from tailrace.actors.sinks.registry import moved_cursor
from tailrace.actors.store.location import locate
from tailrace.actors.store.moving import move_stream, stream_to_move
from tailrace.cli.commands import Arguments
from tailrace.protocol.errors import UsageError
from tailrace.protocol.state_option import state_with_name

logger = logging.getLogger(__name__)


def move_state(arguments: Arguments) -> None:
    """Move the stream. In a database it gets the name by which a run with its `--name` looks for it."""
    if not (arguments.flags["origin"] and arguments.flags["target"]):
        raise UsageError("FROM and TO must each be a folder or a URL.", code="settings.invalid_arguments")
    origin = locate(state_with_name(arguments.flags["origin"], arguments.settings.get("name", "")))
    name = stream_to_move(origin).origin.get("name", "")
    target = locate(state_with_name(arguments.flags["target"], name))
    for old, new in move_stream(origin, target, lambda cursor: moved_cursor(cursor, origin, target)).items():
        logger.info("The cursor %r is now %r.", old, new)
    logger.info("The stream is moved. From now on, run it with --state %s", shlex.quote(target.name))
