"""This HTTP server asks the control socket on each request, so a scrape never runs on the supervisor's thread."""

import hmac
import logging
import os
import re
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.control import ask
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.messages import Command
from tailrace.protocol.urls import HostPort

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 32
_CONNECTION_SECONDS = 15.0
_NO_ANSWER = "the supervisor does not answer"
_TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"


def _cannot_take_over(status: Mapping[str, Any]) -> str | None:
    """A rolling update stops the holder once a new standby is ready, so that standby must be able to replace it."""
    if status["state_error"]:
        return "the state database cannot be reached"
    # A run is listed only after its processes have checked the source and the destinations.
    is_listed = any((each["host"], each["pid"]) == (socket.gethostname(), os.getpid()) for each in status["standbys"])
    return None if is_listed else "the standby is starting"


def unready(status: Mapping[str, Any]) -> str | None:
    """Return why changes cannot flow, if so. A pause, a full store and a destination's outage are left to alerts."""
    if status.get("role") == "standby":
        return _cannot_take_over(status)
    if status["state"] != "RUNNING":
        return f"the cluster is {status['state']}"
    if status["source"] and not status["source"]["connected"]:
        return "the source is not connected"
    running = {actor["role"] for actor in status["actors"] if actor["state"] != "STOPPED"}
    return next((f"no {role} is running" for role in ("store", "handler", "reader") if role not in running), None)


class MetricsServer(socketserver.ThreadingTCPServer):
    """The server binds its port when it is created, and serves until it is closed."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, config: PipelineConfig, sockets: SocketFolder) -> None:
        try:
            address = HostPort.parse((config.metrics or "").strip()).for_listening()
        except ValueError as error:
            raise UsageError(f"--metrics {error}, such as 127.0.0.1:9464.", code="settings.invalid_value") from None
        self.token = _token_in(config.metrics_token_file) if config.metrics_token_file else None
        self.trusts_everyone = not self.token and address.is_loopback
        self.canal = config.metrics_canal
        self.sockets = sockets
        self._deadlines: dict[socket.socket, float] = {}
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__(address, _Request)
        except (OSError, TypeError) as error:
            text = f"cannot serve metrics on {address}: {getattr(error, 'strerror', error)}."
            hint = "Give --metrics another address. If another run has that port, you can stop that run instead."
            raise TailraceError(text, code="cluster.metrics_listen_failed", hint=hint) from None
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()
        if self.token or self.trusts_everyone:
            logger.info("Serving metrics on http://%s/metrics.", address)
        else:
            text = "Serving only /healthz and /readyz on %s, because /metrics needs a token beyond loopback. %s"
            logger.warning(text, address, "To serve it, give --metrics-token-file FILE.")

    def close(self) -> None:
        """Stop serving, and release the port."""
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if len(self._deadlines) >= MAX_CONNECTIONS:
            return False
        self._deadlines[request] = time.monotonic() + _CONNECTION_SECONDS
        return True

    def service_actions(self) -> None:
        """Close connections at their deadline. A timeout per read would not stop a client that sends single bytes."""
        for connection, deadline in self._deadlines.copy().items():
            if time.monotonic() > deadline:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def shutdown_request(self, request: Any) -> None:
        self._deadlines.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), OSError):
            logger.warning("A request for metrics failed with %r. Please report this.", error)


class _Request(BaseHTTPRequestHandler):
    """This answers one HTTP request."""

    server: MetricsServer

    def do_GET(self) -> None:
        route = self.path.partition("?")[0]
        if route in ("/healthz", "/readyz"):
            self._answer_probe(route)
        elif not self.server.token and not self._is_authorized():
            self._reply(403, b"without --metrics-token-file, the only routes are /healthz and /readyz\n")
        elif not self._is_authorized():
            self._reply(401, b"send the token as: Authorization: Bearer TOKEN\n")
        elif route != "/metrics":
            self._reply(404, b"the routes are /metrics, /healthz and /readyz\n")
        elif status := self._status():
            from tailrace.actors.metrics.families import exposition

            self._reply(200, exposition(status, self.server.canal), _METRICS)
        else:
            self._reply(503, f"{_NO_ANSWER}\n".encode())

    do_HEAD = do_GET

    def _status(self) -> Mapping[str, Any] | None:
        try:
            status: Mapping[str, Any] = ask(self.server.sockets, Command("status"))
        except TailraceError:
            return None
        return status

    def _answer_probe(self, route: str) -> None:
        """Anyone may ask, but only a client that may read the metrics is told the reason for a failure."""
        status = self._status()
        reason = None if status else _NO_ANSWER
        if status and route == "/readyz":
            reason = unready(status)
        if reason is None:
            self._reply(200, b"ok\n")
        else:
            self._reply(503, f"{reason}\n".encode() if self._is_authorized() else b"unavailable\n")

    def _is_authorized(self) -> bool:
        if self.server.token is None:
            return self.server.trusts_everyone
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), self.server.token)

    def _reply(self, code: int, body: bytes, kind: str = _TEXT) -> None:
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if code == 401:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "tailrace"

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since a request line is untrusted and may hold a token."""


def _token_in(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            token = file.read(4096).strip()
    except OSError as error:
        text = f"the metrics token file {path!r} cannot be read: {error.strerror}."
        raise UsageError(text, code="settings.unreadable_file") from None
    if not re.fullmatch(rb"[!-~]{16,1024}", token):
        text = f"the metrics token file {path!r} must hold one word of 16 to 1,024 ASCII characters."
        raise UsageError(text, code="settings.invalid_file", hint="Generate a token with: openssl rand -hex 32")
    return token
