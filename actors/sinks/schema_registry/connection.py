"""Sends requests to the schema registry. They are rare, so each has its own connection. No redirect is followed."""

import http.client
import json
import re
import ssl
from base64 import b64decode
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.http_failures import cause_of, seconds_to_wait
from tailrace.actors.sinks.schema_registry.settings import PREFIX, TOKEN, URL, USER_INFO, RegistryNode, RegistrySettings
from tailrace.protocol.errors import TailraceError

TIMEOUT = 15.0
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_MAX_RESPONSE_BYTES = 64 << 20
_MAX_REASON_LENGTH = 300
_INVALID_SCHEMA = 42201


class RegistryReply(NamedTuple):
    """A response that a repeated request would get too."""

    status: int
    body: Any
    """The parsed JSON, or None."""
    reason: str
    """The status, and any message of the registry, without secrets."""

    def field(self, name: str) -> Any:
        """Return a field of the body, or None."""
        return self.body.get(name) if isinstance(self.body, dict) else None

    @property
    def is_not_found(self) -> bool:
        """Whether the registry lacks the subject, version or schema. A wrong path gives 404 without such a code."""
        return self.status == 404 and self.field("error_code") in range(40401, 40500)


class RegistryConnection:
    """Tries each of the registry's URLs in turn, and stays with the one that answers."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._settings = settings
        self._nodes = list(settings.nodes)

    @property
    def name(self) -> str:
        """The registry's name in errors, with the URL that answered last."""
        return f"the schema registry {self._nodes[0]}"

    def request(self, *path: str, schema: str | None = None, query: str = "") -> RegistryReply:
        """POST a schema, or else GET. Raise UnavailableError if no URL gives a lasting answer."""
        target = "".join(f"/{quote(part, safe='', errors='surrogatepass')}" for part in path) + query
        body = None if schema is None else json.dumps({"schema": schema}).encode()
        outages = []
        for at, node in enumerate(self._nodes):
            try:
                reply = self._exchange(node, target, body)
            except UnavailableError as outage:
                outages.append(outage)
            else:
                self._nodes = self._nodes[at:] + self._nodes[:at]
                return reply
        raise UnavailableError(
            f"the schema registry is unavailable: {'; '.join(outage.message for outage in outages)}.",
            retry_after=min(outage.retry_after for outage in outages),
            hint=max(outage.hint for outage in outages),
        )

    def failure(self, reply: RegistryReply, action: str) -> TailraceError:
        """Return the error for an unexpected reply. `action` is what was asked, such as "list its subjects"."""
        if reply.status in (401, 403):
            hint = f"Check the login in {USER_INFO}, {TOKEN} or {URL}, and its permissions."
            message = f"{self.name} does not let this login {action} (HTTP {reply.status})."
            return TailraceError(message, code="registry.access_denied", hint=hint)
        # For a wrong path, a registry's web server repeats the status as the code.
        if reply.status >= 400 and reply.field("error_code") not in (None, 0, 404, 405):
            hint = "Fix that in the registry, and run the same command again. It resumes with nothing lost."
            if reply.field("error_code") == _INVALID_SCHEMA:
                hint = "If it objects to a name, add schema.name.adjustment.mode=avro, and run again. Nothing is lost."
            message = f"{self.name} refused to {action} ({reply.reason})."
            return TailraceError(message, code="registry.refused", hint=hint)
        message = f"{self.name} does not answer as a schema registry does (HTTP {reply.status})."
        hint = f"Check the scheme, port and path in {URL}. For Apicurio, the path is like /apis/ccompat/v7."
        return TailraceError(message, code="registry.not_a_registry", hint=hint)

    def _exchange(self, node: RegistryNode, target: str, body: bytes | None) -> RegistryReply:
        headers = {"accept": f"{_MEDIA_TYPE}, application/json", "content-type": _MEDIA_TYPE, "user-agent": "tailrace"}
        if authorization := self._settings.authorization(node):
            headers["authorization"] = authorization
        connection = http.client.HTTPConnection(*node.address, timeout=TIMEOUT)
        if node.scheme == "https":
            connection = http.client.HTTPSConnection(*node.address, timeout=TIMEOUT, context=self._settings.tls)
        try:
            with closing(connection):
                connection.request("POST" if body else "GET", node.path + target, body, headers)
                with connection.getresponse() as response:
                    data = response.read(_MAX_RESPONSE_BYTES)
                    if response.length and len(data) < _MAX_RESPONSE_BYTES:
                        raise ConnectionResetError
        except (OSError, http.client.HTTPException) as error:
            raise UnavailableError(f"{node} cannot be reached ({cause_of(error)})", hint=_hint_for(error)) from None
        if response.status in (408, 429) or response.status >= 500:
            wait = seconds_to_wait(response.getheader("retry-after", ""))
            raise UnavailableError(f"{node} answered with HTTP {response.status}", retry_after=wait)
        reply = RegistryReply(response.status, None, f"HTTP {response.status}")
        with suppress(ValueError, RecursionError):
            reply = reply._replace(body=json.loads(data))
        if isinstance(message := reply.field("message"), str):
            return reply._replace(reason=f"{reply.reason}: {_shown(message, authorization)}")
        return reply


def _hint_for(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"To trust another certificate authority, name it with the option {PREFIX}ssl-ca."
    if isinstance(error, ssl.SSLError):
        return f"If it does not use TLS, write http://. If it requires a client certificate, add {PREFIX}ssl-cert."
    return f"Check that the registry is running, and the host and port in {URL}."


def _shown(message: str, authorization: str | None) -> str:
    """Shorten the registry's message. A proxy in front of it may repeat the login."""
    if authorization:
        kind, _, secret = authorization.partition(" ")
        password = b64decode(secret).partition(b":")[2].decode(errors="replace") if kind == "Basic" else ""
        message = re.sub("|".join(map(re.escape, filter(None, (secret, password)))), "***", message)
    return "".join(filter(str.isprintable, " ".join(message.split())))[:_MAX_REASON_LENGTH].rstrip(".")
