"""Groups events into requests, and decides what each response means."""

import logging
from collections import deque
from collections.abc import Collection, Iterable
from typing import NamedTuple
from urllib.parse import parse_qs

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Destination, UnavailableError
from tailrace.actors.sinks.options import choice, format_of, format_options, option, reject_unknown
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.actors.sinks.webhook.connection import HEADER_PREFIX, WebhookConnection
from tailrace.protocol import quantities
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch

logger = logging.getLogger(__name__)

_OPTIONS = ("secret", "secret-file", "header.NAME", "batch", "batch-bytes", "body", "timeout", "ssl-ca", "name")
_BODIES = {"array": ("application/json", b"[", b",", b"]"), "lines": ("application/x-ndjson", b"", b"\n", b"\n")}
"""For each kind of body, its content type and the bytes before, between and after the events."""
_RETRYABLE = (404, 408, 409, 423, 425, 429)
"""Every 5xx is retried too. A proxy answers 404 while the service behind it is being replaced."""
_TOO_LARGE = 413


class _Line(NamedTuple):
    """One formatted event, with its batch and its index in that batch."""

    seq: int
    number: int
    text: bytes


class WebhookSink(Destination):
    """Sends one request at a time, in order.

    Unsent events survive `close`, so a failed request is repeated exactly, and no earlier request is repeated.
    """

    def __init__(self, url: DestinationUrl, options: dict[str, str], name: str, config: PipelineConfig) -> None:
        self._format, options = format_of(options, config)
        self._name = name
        known = (*format_options(self._format), *_OPTIONS)
        _reject_unknown(options, known)
        for key in sorted(parse_qs(url.query).keys() & set(known) - {"name"} - options.keys()):
            logger.warning("%s in the query of %s goes to the receiver. Tailrace's options follow #.", key, self._name)
        content_type, self._prefix, self._separator, self._suffix = _BODIES[choice(options, "body", *_BODIES)]
        self._connection = WebhookConnection(url, options, name, content_type)
        self._max_events = option(options, "batch", quantities.whole(1, 100_000)) or 500
        self._max_bytes = option(options, "batch-bytes", quantities.size) or 1 << 20
        self._queue: deque[_Line] = deque()
        self._queued_bytes = 0
        self._request: list[_Line] = []
        self._last_queued = 0

    def probe(self, state: ResumeState | None) -> None:
        self._connection.connect()

    def open(self, state: ResumeState) -> None:
        self._stream = state.stream

    def resumes_after(self, state: ResumeState) -> int:
        return max(state.seq, self._last_queued)

    def write(self, stored: StoredBatch) -> None:
        lines = self._format.lines(stored)
        self._queue.extend(_Line(stored.seq, *each) for each in enumerate(lines.split(b"\n")[:-1]))
        self._queued_bytes += len(lines)
        self._last_queued = stored.seq
        while (len(self._queue) >= self._max_events or self._queued_bytes >= self._max_bytes) and not self.stopping():
            self._send()

    def flush(self) -> None:
        """Send the queue. A sink with no resume token is flushed after each `open`, which retries a request."""
        while (self._request or self._queue) and not self.stopping():
            self._send()

    def delivered(self, written: int) -> int:
        unsent = self._request or self._queue
        return unsent[0].seq - 1 if unsent else written

    def close(self) -> None:
        self._connection.close()

    def _send(self) -> None:
        request = self._request = self._request or self._next_request()
        first, last = request[0], request[-1]
        body = self._prefix + self._separator.join(line.text for line in request) + self._suffix
        id = f"{self._stream}-{first.seq}-{first.number}-{last.seq}-{last.number}"
        status, wait = self._connection.post(id, body)
        if 200 <= status < 300:
            self._request = []
        elif status == _TOO_LARGE and len(request) > 1:
            self._max_bytes = len(body) // 2
            logger.warning("%s found a request too large. The limit is now %d bytes.", self._name, self._max_bytes)
            self._queue.extendleft(reversed(request))
            self._queued_bytes += sum(len(line.text) + 1 for line in request)
            self._request = []
        elif status >= 500 or status in _RETRYABLE:
            raise UnavailableError(f"{self._name} answered with status {status}.", retry_after=wait)
        else:
            message = f"{self._name} answered with status {status} to a request of {len(body)} bytes."
            code, hint = _code_and_hint(status)
            raise TailraceError(message, code=code, hint=f"{hint} The next run resumes with that request's events.")

    def _next_request(self) -> list[_Line]:
        """Take the next request's events from the queue. An event that is larger than the limit goes alone."""
        request: list[_Line] = []
        room = self._max_bytes - len(self._prefix)
        while self._queue and len(request) < self._max_events:
            size = len(self._queue[0].text) + 1
            if request and size > room:
                break
            request.append(self._queue.popleft())
            room -= size
            self._queued_bytes -= size
        return request


def _reject_unknown(keys: Iterable[str], known: Collection[str]) -> None:
    """A key that follows a secret or a header is not quoted, because it may be the rest of a value that has an &."""
    owner, quote = "a webhook", True
    for key in keys:
        if key == "secret" or key.startswith(HEADER_PREFIX):
            owner, quote = f"a webhook's URL, after {key!r},", False
        else:
            reject_unknown([key], known, owner, quote=quote)


def _code_and_hint(status: int) -> tuple[str, str]:
    if status < 400:
        return "webhook.redirected", "Give --to the final URL. A redirect could take the rows elsewhere."
    if status == _TOO_LARGE:
        return "webhook.event_too_large", "Raise the receiver's limit, since that request has a single event."
    if status in (401, 403):
        return "webhook.unauthorized", "Correct the secret, the password or the headers."
    return "webhook.rejected", "Correct the receiver or the URL."
