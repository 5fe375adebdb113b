"""Sends requests through opensearch-py, and turns their failures into Tailrace's errors."""

import json
import logging
import re
import ssl
import warnings
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import quote

import opensearchpy

from tailrace.actors.sinks.base import RESUME_HINT, UnavailableError
from tailrace.actors.sinks.opensearch.url import OpenSearchUrl
from tailrace.actors.sinks.options import invalid_option, secret_of
from tailrace.actors.sinks.tls import UNTRUSTED_HINT, tls_context
from tailrace.protocol.errors import TailraceError

# The client logs the bodies of requests, and shows the server's notices as Python warnings.
logging.getLogger("opensearch").disabled = True
warnings.simplefilter("ignore", opensearchpy.OpenSearchWarning)

NO_INDEX = "index_not_found_exception"
CONFLICT = "version_conflict_engine_exception"
CONNECTIONS = 2
"""With a second bulk request under way, the server does not wait while the next one is built."""

_MAX_TIMEOUT = 600.0
_PASSING_ERRORS = ("cluster_block_exception", "index_closed_exception", "search_context_missing_exception")
_ACKNOWLEDGEMENTS = ("acknowledged", "shards_acknowledged")


class OpenSearchConnection:
    """The keep-alive connections to one node or load balancer. It retries nothing and follows no redirect."""

    def __init__(self, url: OpenSearchUrl) -> None:
        self.name, self._url = str(url), url
        self._headers = _login(url) | {"accept": "application/json"}
        self._context = tls_context(url.options) if url.uses_tls else None
        self._timeout = url.timeout
        self._http: opensearchpy.Urllib3HttpConnection | None = None
        self.is_responding = False
        """The last request got a response."""

    def close(self) -> None:
        """Disconnect. The next request connects again."""
        if self._http:
            self._http.close()
        self._http = None

    def reset_timeout(self) -> None:
        """Go back to the URL's timeout. It doubles whenever it expires, so that a slow request finally completes."""
        self._timeout = self._url.timeout

    def request(
        self,
        method: str,
        *path: str,
        body: object = None,
        allow: Collection[str] = (),
        parse_float: Callable[[str], object] | None = None,
        **parameters: str,
    ) -> Any:
        """Return the JSON of the response, or None after an error whose type is in `allow`.

        `body` is JSON, or the bytes of a bulk request. A response that covers only some shards or nodes is an error.
        """
        target = "".join(f"/{quote(part, safe='*')}" for part in path)
        status, text = self._exchange(method, target, body, parameters)
        try:
            reply = json.loads(text, parse_float=parse_float)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise self.failure(status, "", "its response is not that of OpenSearch or Elasticsearch")
        if status < 300 or reply.get("found") is False or reply.get("result") == "not_found":
            # A replica that fails a write is replaced by the server, and the write stands.
            is_partial = reply.get("timed_out") or ("result" not in reply and reply.get("_shards", {}).get("failed"))
            if is_partial or any(reply.get(each) is False for each in _ACKNOWLEDGEMENTS):
                raise self.unavailable("some of its shards or nodes did not answer")
            return reply
        error = reply.get("error")
        cause = (error.get("root_cause") or [error])[0] if isinstance(error, dict) else {}
        if (type := cause.get("type", "")) in allow:
            return None
        # The reason may quote a value of the request, unless that has only names and definitions.
        is_quotable = status in (401, 403) or not {"_bulk", "_search", "_mget", "_doc"}.intersection(path)
        raise self.failure(status, type, cause.get("reason", "") if is_quotable else "")

    def failure(self, status: int, type: str, reason: str = "") -> TailraceError:
        """Return the error for a failed request, or for a failed part of one."""
        cause = ": ".join(filter(None, (type or f"HTTP {status}", " ".join(reason.split())[:400].rstrip("."))))
        if status in (408, 409, 429) or status >= 500 or type in (NO_INDEX, *_PASSING_ERRORS):
            return self.unavailable(cause)
        if status in (401, 403):
            hint = "Check the user and the password, or the API key. docs/opensearch.md lists the privileges."
            return TailraceError(f"{self.name} denied access ({cause}).", code="opensearch.access_denied", hint=hint)
        if status == 413:
            hint = "Raise the server's http.max_content_length and any proxy's limit, or drop the column in a handler."
            return TailraceError(f"a row is too large for {self.name}.", code="opensearch.too_large", hint=hint)
        hint = RESUME_HINT if type else "Check the URL's host, port and scheme."
        return TailraceError(f"{self.name} refused a request ({cause}).", code="opensearch.refused", hint=hint)

    def unavailable(self, cause: str, hint: str = "") -> UnavailableError:
        """Return the error for a failure that may pass."""
        return UnavailableError(f"{self.name} is unavailable: {cause}.", hint=hint)

    def _exchange(self, method: str, target: str, body: object, parameters: Mapping[str, str]) -> tuple[int, str]:
        host, port = self._url.address
        self._http = self._http or opensearchpy.Urllib3HttpConnection(
            host, port, use_ssl=self._url.uses_tls, ssl_context=self._context, pool_maxsize=CONNECTIONS
        )
        headers = self._headers | {"content-type": f"application/{'x-ndjson' if isinstance(body, bytes) else 'json'}"}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self.is_responding = False
        try:
            status, _, text = self._http.perform_request(
                method, target, parameters, data, self._timeout, range(300, 1000), headers
            )
        except opensearchpy.ConnectionTimeout:
            waited, self._timeout = self._timeout, max(self._timeout, min(2 * self._timeout, _MAX_TIMEOUT))
            raise self.unavailable(f"it did not answer in {waited:g} s") from None
        except opensearchpy.ConnectionError as error:
            raise self._unreachable(error.info) from None
        self.is_responding = True
        return status, text

    def _unreachable(self, error: Any) -> UnavailableError:
        """`error` is urllib3's, which wraps that of the socket."""
        cause = next((each for each in (error.__cause__, *error.args) if isinstance(each, OSError)), None)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return self.unavailable(f"its certificate is not trusted ({cause.verify_message})", UNTRUSTED_HINT)
        if isinstance(cause, ssl.SSLError):
            return self.unavailable(f"TLS failed ({cause.reason})", "If it does not use TLS, remove +https.")
        if cause and cause.strerror and not isinstance(cause, ConnectionResetError | BrokenPipeError):
            return self.unavailable(cause.strerror)
        hint = "" if self._url.uses_tls else f"If it uses TLS, write {self._url.product}+https://."
        return self.unavailable("it closed the connection", hint)


def _login(url: OpenSearchUrl) -> dict[str, str]:
    if key := secret_of(url.options, "api-key"):
        if not re.fullmatch(rb"[!-~]+", key):
            raise invalid_option("api-key", "takes the encoded key, in base64")
        return {"authorization": f"ApiKey {key.decode()}"}
    login = url.user + b":" + (secret_of(url.options, "password") or url.password)
    return {"authorization": f"Basic {b64encode(login).decode()}"} if url.user else {}
