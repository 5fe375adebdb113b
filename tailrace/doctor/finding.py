"""A finding is one entry of the doctor's report."""

import logging
import sys
from collections.abc import Callable, Iterable
from logging.handlers import BufferingHandler
from typing import Literal, NamedTuple, Self

from tailrace.actors.runtime.log import printable
from tailrace.actors.sinks.base import UnavailableError
from tailrace.protocol.errors import TailraceError, UserCodeError
from tailrace.protocol.schema.context import Name
from tailrace.protocol.table_filter import quote

Level = Literal["ok", "note", "warn", "fail"]


class Finding(NamedTuple):
    """The result of one check, and how to fix what it found."""

    level: Level
    """`fail` is only for what would make a run fail."""
    topic: str
    message: str
    hint: str = ""
    """A line that starts with two spaces is SQL if it ends in `;`, and otherwise a line of my.cnf."""
    code: str = ""
    """The code of the error that a run would report, if there is one."""

    @classmethod
    def of(cls, level: Level, topic: str, error: TailraceError) -> Self:
        """Return the finding for an error or a warning, with the traceback of the user's code if it has one."""
        traceback = error.traceback if isinstance(error, UserCodeError) else ""
        return cls(level, topic, f"{error.message}\n{traceback}".rstrip(), error.hint, error.code)

    @property
    def text(self) -> str:
        """The message, with the hint on the following lines."""
        return f"{self.message}\n{self.hint}" if self.hint else self.message


def findings(level: Level, topic: str, errors: Iterable[TailraceError], ok: str = "") -> list[Finding]:
    """Return a finding for each error. If there are none, return one with the message `ok`, if that is given."""
    return [Finding.of(level, topic, error) for error in errors] or ([Finding("ok", topic, ok)] if ok else [])


def run_check(topic: str, check: Callable[[], object], ok: str, *, if_unavailable: Level = "fail") -> list[Finding]:
    """Run one of a run's own checks. Return its error, or the message `ok`, and then each warning that it logged."""
    logger, logged = logging.getLogger("tailrace"), BufferingHandler(sys.maxsize)
    logged.setLevel(logging.WARNING)
    handlers, logger.handlers = logger.handlers, [logged]
    try:
        check()
        outcome = Finding("ok", topic, ok)
    except TailraceError as error:
        outcome = Finding.of(if_unavailable if isinstance(error, UnavailableError) else "fail", topic, error)
    finally:
        logger.handlers = handlers
    return [outcome, *(Finding("warn", topic, record.getMessage()) for record in logged.buffer)]


def sql_name(name: Name) -> str:
    """Quote a table's name for a statement."""
    return ".".join(map(quote, name))


def sql_line(statement: str) -> str:
    """Indent a statement on one line of a hint. A name with a newline could otherwise look like another fix."""
    return "\n  " + printable(statement).replace("\n", "\\n")
