"""Runs one of a run's own checks, and turns what it raises or logs into findings."""

import logging
import sys
from collections.abc import Callable
from logging.handlers import BufferingHandler

from tailrace.actors.sinks.base import UnavailableError
from tailrace.doctor.finding import Finding, Level
from tailrace.protocol.errors import TailraceError


def attempt(topic: str, check: Callable[[], object], passed: str, *, if_unavailable: Level = "fail") -> list[Finding]:
    """`passed` is the text for a check that raises nothing."""
    logger, logged = logging.getLogger("tailrace"), BufferingHandler(sys.maxsize)
    logged.setLevel(logging.WARNING)
    handlers, logger.handlers = logger.handlers, [logged]
    try:
        check()
        outcome = Finding("ok", topic, passed)
    except TailraceError as error:
        outcome = Finding(if_unavailable if isinstance(error, UnavailableError) else "fail", topic, str(error))
    finally:
        logger.handlers = handlers
    return [outcome, *(Finding("warn", topic, record.getMessage()) for record in logged.buffer)]
