"""One connection to a webhook's receiver. `http.client` follows no redirect, and repeats nothing by itself.

Of an answer only the status and Retry-After are used: the rest may echo a secret or a row.
"""

import base64
import hmac
import http.client
import os
import re
import ssl
import string
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import SplitResult, quote, unquote_to_bytes

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.old_url import option, secret_of
from tailrace.protocol import quantities
from tailrace.protocol.errors import UsageError

HEADER = "header."
_OURS = re.compile(r"content-length|transfer-encoding|connection|webhook-(id|timestamp|signature)")
_LONGEST_ANSWER = 1 << 16


class Endpoint:
    def __init__(self, url: SplitResult, options: Mapping[str, str], content_type: str, name: str) -> None:
        self._name = name
        self._target = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), safe=string.punctuation)
        self._headers = {"content-type": content_type, "user-agent": "tailrace"} | _headers_of(url, options)
        self._key = _key_of(secret_of(options, "secret"))
        if (timeout := option(options, "timeout", quantities.duration)) == 0:
            raise UsageError("a webhook's timeout must be above zero.")
        host, timeout = url.hostname or "", timeout or 30
        self._connection: http.client.HTTPConnection
        if url.scheme == "https":
            self._connection = http.client.HTTPSConnection(
                host, url.port or 443, timeout=timeout, context=_trusting(options.get("ssl-ca"))
            )
        elif "ssl-ca" in options:
            raise UsageError("an http:// webhook would ignore ssl-ca. Write https://, or leave it out.")
        else:
            self._connection = http.client.HTTPConnection(host, url.port or 80, timeout=timeout)

    def post(self, id: str, body: bytes) -> tuple[int, float]:
        """The answer's status, and the seconds that it asks to wait."""
        try:
            if self._connection.sock:
                # The receiver may have closed a connection that lay idle.
                with suppress(ConnectionError, ssl.SSLEOFError):
                    return self._exchange(id, body)
                self.close()
            return self._exchange(id, body)
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error) from None

    def connect(self) -> None:
        """Open the connection, with its TLS handshake, and send no request."""
        try:
            self._connection.connect()
        except OSError as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: Exception) -> UnavailableError:
        return UnavailableError(f"{self._name} cannot be reached: {_cause(error)}.")

    def close(self) -> None:
        self._connection.close()

    def _exchange(self, id: str, body: bytes) -> tuple[int, float]:
        now = str(int(time.time()))
        headers = self._headers | {"webhook-id": id, "webhook-timestamp": now}
        if self._key:
            digest = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        # A receiver that refuses a body may answer, and hang up, before it has all been sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            self._connection.request("POST", self._target, body, headers)
        if not self._connection.sock:
            raise ConnectionResetError
        with self._connection.getresponse() as answer:
            with suppress(OSError, http.client.HTTPException):
                answer.read(_LONGEST_ANSWER)
            if not answer.isclosed() or answer.status >= 300:
                self.close()
            return answer.status, _seconds(answer.getheader("retry-after", ""))


def _headers_of(url: SplitResult, options: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    if url.username or url.password:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
    for key, value in options.items():
        if key.startswith(HEADER):
            name = key.removeprefix(HEADER).lower()
            if not re.fullmatch(r"[a-z0-9_.-]+", name) or not re.fullmatch(r"[ -~]*", value):
                raise UsageError("a webhook's header is written header.NAME=VALUE, both in printable ASCII.")
            if name in headers or _OURS.fullmatch(name):
                raise UsageError(f"a webhook's header {name} is already set. Leave the option out.")
            headers[name] = value
    return headers


def _key_of(secret: bytes | None) -> bytes | None:
    """Standard Webhooks writes a key as `whsec_` and base64. Any other secret is the key itself."""
    if not secret or not secret.startswith(b"whsec_"):
        return secret
    text = secret.removeprefix(b"whsec_").rstrip(b"=")
    with suppress(ValueError):
        if key := base64.b64decode(text + b"=" * (-len(text) % 4), validate=True):
            return key
    raise UsageError("a webhook's secret that starts with whsec_ must go on in base64.")


def _trusting(path: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=path and os.path.expanduser(path))
    except (OSError, ValueError):
        raise UsageError("a webhook's ssl-ca must be a readable file of certificates in PEM.") from None
    if path:  # Python 3.13 and later demand extensions that home-made certificates often lack.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _seconds(retry_after: str) -> float:
    """It is a number of seconds, or a date."""
    if re.fullmatch(r"\s*[0-9]+(\.[0-9]+)?\s*", retry_after):
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); ssl-ca names another signer"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, OSError):
        return error.strerror or "it closed the connection"
    return "its answer is not HTTP"
