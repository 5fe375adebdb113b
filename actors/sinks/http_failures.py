"""Describes failed requests for the clients that use `http.client`. Nothing that the server sent is quoted."""

import re
import ssl
import time
from datetime import UTC
from email.utils import parsedate_to_datetime


def cause_of(error: Exception) -> str:
    """Return why a request got no response, as a clause such as "it did not answer in time"."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, OSError):
        return error.strerror or "it closed the connection"
    return "its response is not HTTP"


def seconds_to_wait(retry_after: str) -> float:
    """Parse Retry-After, which is a number of seconds or a date."""
    if re.fullmatch(r"\s*[0-9]+(\.[0-9]+)?\s*", retry_after):
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
