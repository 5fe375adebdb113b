"""These are the failures of a source that callers need to tell apart."""

import logging
from collections.abc import Sequence
from typing import TypeVar

from tailrace.protocol.binlog.errors import resnapshot_hint
from tailrace.protocol.errors import TailraceError, command

log = logging.getLogger(__name__)

_Error = TypeVar("_Error", bound=TailraceError)

NO_ACCESS = (1044, 1142, 1227)  # A privilege is missing: on a database, on a table, or for a statement.
NO_SUCH = (1049, 1146)  # ER_BAD_DB_ERROR, ER_NO_SUCH_TABLE


class SourceConnectionError(TailraceError):
    """The server cannot be reached, or the connection was lost. Trying again may help."""

    code = "source.connection_lost"


class ReplicaBehindError(SourceConnectionError):
    """A replica lacks transactions that are needed, and may still receive them."""

    code = "source.replica_behind"


class PurgedError(TailraceError):
    """The server no longer has the requested part of its binlog."""

    code = "source.binlog_purged"


class ServerError(TailraceError):
    """The server refused a request. `errno` is the server's own error number."""

    code = "source.refused"

    def __init__(self, message: str, errno: int = 0, *, code: str = "", hint: str = "") -> None:
        super().__init__(message, code=code, hint=hint)
        self.errno = errno


class TruncatedBinlogError(ServerError):
    """A binlog file ends inside an event, because it is damaged or MariaDB crashed while writing it."""

    code = "binlog.truncated"


def combine(errors: Sequence[_Error]) -> _Error:
    """Return one error that has the type and code of the first, and the messages and hints of all."""
    hint = "\n".join(dict.fromkeys(error.hint for error in errors if error.hint))
    return type(errors[0])(" Also, ".join(error.message for error in errors), code=errors[0].code, hint=hint)


def seek_hint(start: str, purpose: str) -> str:
    """Return the last lines of a hint for a stream that cannot continue from its position."""
    return f"{resnapshot_hint()}\n{purpose}, run: {command(f'seek {start}')}"


def purged(message: str) -> PurgedError:
    """Return the error for a stream whose next changes have been purged."""
    return PurgedError(message, hint=seek_hint("earliest", "To lose the purged changes, and continue after them"))


def log_warning(text: str) -> None:
    """Log the text of an error, which starts in lower case, as a warning."""
    log.warning("%s%s", text[0].upper(), text[1:])


def printable(text: object) -> str:
    """Shorten text that came from a server, and escape the characters that could control a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text)[:600])
