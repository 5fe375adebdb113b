"""Failures of a source that callers tell apart."""

from tailrace.protocol.binlog.errors import ANEW
from tailrace.protocol.errors import TailraceError

NO_ACCESS = (1044, 1142, 1227)
"""The server's codes for a missing privilege: on a database, on a table, for a statement."""
NO_SUCH = (1049, 1146)
"""Its codes for a database, and a table, that does not exist."""


class SourceConnectionError(TailraceError):
    """The server cannot be reached, or the link to it was lost. Trying again may help."""


class ReplicaBehindError(SourceConnectionError):
    """A replica lacks transactions that are needed, and may yet get them."""


class PurgedError(TailraceError):
    """The server no longer has the part of its log that is asked for."""


class ServerError(TailraceError):
    """The server refused a request."""

    def __init__(self, message: str, errno: int = 0, *, code: str = "source.refused", hint: str = "") -> None:
        super().__init__(message, code=code, hint=hint)
        self.errno = errno


class TruncatedBinlogError(ServerError):
    """A file of the log ends inside an event: it is damaged, or MariaDB crashed while writing it."""


def seek(start: str, purpose: str) -> str:
    """A remedy's last lines, for a stream whose position is of no more use."""
    return f"{purpose}, run: tailrace seek {start}\n{ANEW}"


def printable(text: object) -> str:
    """A peer's words, made safe for a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text)[:600])
