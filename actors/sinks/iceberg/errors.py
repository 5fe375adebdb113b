"""Turns the failures of catalogs and file stores into Tailrace's errors."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import requests
from pyiceberg import exceptions

from tailrace.actors.sinks.base import RESUME_HINT, UnavailableError
from tailrace.protocol.errors import TailraceError

_PASSING = (
    exceptions.ServerError,
    exceptions.ServiceUnavailableError,
    exceptions.TooManyRequestsError,
    exceptions.AuthorizationExpiredError,
    exceptions.CommitStateUnknownException,
    exceptions.CommitFailedException,
    exceptions.WaitingForLockException,
)
_DENIED = (exceptions.UnauthorizedError, exceptions.ForbiddenError, exceptions.OAuthError, PermissionError)
_DENIED_TEXT = re.compile(r"ACCESS_DENIED|AccessDenied|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|status 40[13]")
_REFUSED_TEXT = re.compile(r"NO_SUCH_BUCKET|NoSuchBucket|InvalidInput|ValidationException")
_REFUSED_NUMBERS = (errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENOENT, errno.ENAMETOOLONG, errno.EISDIR)
_DRIVERS = ("botocore", "thrift", "google", "aiohttp", "urllib3")
_PASSING_IN_SQL = ("OperationalError", "InterfaceError", "TimeoutError")


@contextmanager
def translating_errors(destination: str) -> Iterator[None]:
    """Report a failure of the catalog or the file store. Any other exception is a bug, and passes."""
    try:
        yield
    except Exception as error:
        raise _translated(destination, error) or error from None


def _translated(destination: str, error: Exception) -> TailraceError | None:
    library, cause = type(error).__module__.partition(".")[0], cause_of(error)
    if not (isinstance(error, OSError | NotImplementedError) or library in ("pyiceberg", "sqlalchemy", *_DRIVERS)):
        return None
    if isinstance(error, _DENIED) or _DENIED_TEXT.search(cause):
        hint = "Check the credentials in pyiceberg's configuration, and the rights on the catalog and its files."
        return TailraceError(f"{destination} denied access: {cause}.", code="iceberg.access_denied", hint=hint)
    if _may_pass(error, library) and not _REFUSED_TEXT.search(cause):
        return UnavailableError(f"{destination} is unavailable: {cause}.")
    return TailraceError(f"{destination} failed: {cause}.", code="iceberg.failed", hint=RESUME_HINT)


def _may_pass(error: Exception, library: str) -> bool:
    if isinstance(error, requests.exceptions.SSLError | pa.ArrowNotImplementedError | FileNotFoundError):
        return False
    if isinstance(error, OSError):
        return error.errno not in _REFUSED_NUMBERS
    return isinstance(error, _PASSING) or library in _DRIVERS or type(error).__name__ in _PASSING_IN_SQL


def cause_of(error: BaseException) -> str:
    """Return the first line of an error's text, without a URL's login or query."""
    if isinstance(error, requests.RequestException):
        while error.__context__:
            error = error.__context__
    text = str(getattr(error, "orig", error)).partition("\n")[0] or type(error).__name__
    return re.sub(r"(?<=://)[^/\s]*@|\?\w+=\S*", "", text)[:400].rstrip(". ")
