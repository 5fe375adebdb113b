"""The connection to a webhook's receiver. `http.client` follows no redirect, and never retries by itself.

Only the status and Retry-After of a response are used, because the rest may echo a secret or a row.
"""

import base64
import hmac
import http.client
import re
import ssl
import string
import time
from contextlib import suppress
from urllib.parse import quote, unquote_to_bytes

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.http_failures import cause_of, seconds_to_wait
from tailrace.actors.sinks.options import invalid_option, option, secret_of
from tailrace.actors.sinks.tls import UNTRUSTED_HINT, tls_context
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.protocol import quantities

HEADER_PREFIX = "header."
_RESERVED_HEADERS = re.compile(r"content-length|transfer-encoding|connection|webhook-(id|timestamp|signature)")
_MAX_RESPONSE_BYTES = 1 << 16


class WebhookConnection:
    """A keep-alive HTTP connection that signs its requests as Standard Webhooks specifies."""

    def __init__(self, url: DestinationUrl, options: dict[str, str], name: str, content_type: str) -> None:
        self._name = name
        self._target = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), safe=string.punctuation)
        self._headers = {"content-type": content_type, "user-agent": "tailrace"} | _headers_of(url, options)
        self._key = _signing_key(secret_of(options, "secret"))
        if (timeout := option(options, "timeout", quantities.duration)) == 0:
            raise invalid_option("timeout", "must be above zero")
        self._connection: http.client.HTTPConnection
        if url.scheme == "https":
            context = tls_context(options)
            self._connection = http.client.HTTPSConnection(*url.address(443), timeout=timeout or 30, context=context)
        elif "ssl-ca" in options:
            raise invalid_option("ssl-ca", "has no effect with http://", "Write https://, or remove the option.")
        else:
            self._connection = http.client.HTTPConnection(*url.address(80), timeout=timeout or 30)

    def post(self, id: str, body: bytes) -> tuple[int, float]:
        """Send a request. Return the response's status, and the seconds that it asks to wait."""
        try:
            if self._connection.sock:
                # The receiver may have closed an idle connection.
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
        hint = UNTRUSTED_HINT if isinstance(error, ssl.SSLCertVerificationError) else ""
        return UnavailableError(f"{self._name} cannot be reached: {cause_of(error)}.", hint=hint)

    def close(self) -> None:
        """Disconnect. The next request connects again."""
        self._connection.close()

    def _exchange(self, id: str, body: bytes) -> tuple[int, float]:
        now = str(int(time.time()))
        headers = self._headers | {"webhook-id": id, "webhook-timestamp": now}
        if self._key:
            digest = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        # A receiver that rejects a body may respond and disconnect before all of it is sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            self._connection.request("POST", self._target, body, headers)
        if not self._connection.sock:
            raise ConnectionResetError
        with self._connection.getresponse() as response:
            with suppress(OSError, http.client.HTTPException):
                response.read(_MAX_RESPONSE_BYTES)
            if not response.isclosed() or response.status >= 300:
                self.close()
            return response.status, seconds_to_wait(response.getheader("retry-after", ""))


def _headers_of(url: DestinationUrl, options: dict[str, str]) -> dict[str, str]:
    headers = {}
    if url.user or url.password:
        login = unquote_to_bytes(f"{url.user}:{url.password}")
        headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
    for key, value in options.items():
        if key.startswith(HEADER_PREFIX):
            name = key.removeprefix(HEADER_PREFIX).lower()
            if not re.fullmatch(r"[a-z0-9_.-]+", name) or not re.fullmatch(r"[ -~]*", value):
                raise invalid_option("header.NAME", "takes a name and a value in printable ASCII")
            if name in headers or _RESERVED_HEADERS.fullmatch(name):
                raise invalid_option(key, "names a header that is already set", "Remove the option.")
            headers[name] = value
    return headers


def _signing_key(secret: bytes | None) -> bytes | None:
    """Standard Webhooks writes a key as `whsec_` and base64. Any other secret is the key itself."""
    if not secret or not secret.startswith(b"whsec_"):
        return secret
    text = secret.removeprefix(b"whsec_").rstrip(b"=")
    with suppress(ValueError):
        if key := base64.b64decode(text + b"=" * (-len(text) % 4), validate=True):
            return key
    raise invalid_option("secret", "starts with whsec_, so the rest must be base64")
