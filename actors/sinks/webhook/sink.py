"""Cuts the stream into requests, and decides what each answer means."""

import logging
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qs

from tailrace.actors.sinks.base import Destination, ResumeState, UnavailableError
from tailrace.actors.sinks.old_url import option, refuse_unknown
from tailrace.actors.sinks.options import format_options
from tailrace.actors.sinks.webhook.endpoint import HEADER, Endpoint
from tailrace.protocol import quantities
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.formats import Format
from tailrace.protocol.state.store_metadata import StoredBatch

logger = logging.getLogger(__name__)

_OPTIONS = ("secret", "secret-file", f"{HEADER}NAME", "batch", "batch-bytes", "body", "timeout", "ssl-ca", "name")
_BODIES = {"array": ("application/json", b"[", b",", b"]"), "lines": ("application/x-ndjson", b"", b"\n", b"\n")}
"""Each kind's content type, and what comes before, between and after the events."""
_PASSING = (404, 408, 409, 423, 425, 429)
"""Besides 5xx. A proxy answers 404 while the service behind it is being replaced."""
_TOO_LARGE = 413


class _Line(NamedTuple):
    seq: int
    number: int
    text: bytes


class WebhookSink(Destination):
    """One request at a time, in order.

    What is not yet sent outlasts `close`. So a request that failed is repeated to the letter, and none before it is.
    """

    def __init__(self, url: SplitResult, format: Format, options: Mapping[str, str], name: str) -> None:
        _refuse_unknown(options, format)
        if options.get("body", "array") not in _BODIES:
            raise UsageError(f"a webhook's option body takes {' or '.join(_BODIES)}.")
        for key in sorted(
            parse_qs(url.query).keys() & {*format_options(format), *_OPTIONS} - {"name"} - options.keys()
        ):
            logger.warning("%s in the query of %s goes to the receiver. Tailrace's options follow a #.", key, name)
        content_type, self._opening, self._comma, self._closing = _BODIES[options.get("body", "array")]
        self._endpoint = Endpoint(url, options, content_type, name)
        self._format = format
        self._name = name
        self._most = option(options, "batch", quantities.whole(1, 100_000)) or 500
        self._most_bytes = option(options, "batch-bytes", quantities.size) or 1 << 20
        self._waiting: deque[_Line] = deque()
        self._waiting_bytes = 0
        self._request: list[_Line] = []
        self._taken = 0

    def probe(self, place: ResumeState | None) -> None:
        self._endpoint.connect()

    def open(self, place: ResumeState) -> None:
        self._stream = place.stream

    def resumes_after(self, place: ResumeState) -> int:
        return max(place.seq, self._taken)

    def write(self, stored: StoredBatch) -> None:
        lines = self._format.lines(stored)
        self._waiting.extend(_Line(stored.seq, *each) for each in enumerate(lines.split(b"\n")[:-1]))
        self._waiting_bytes += len(lines)
        self._taken = stored.seq
        while (len(self._waiting) >= self._most or self._waiting_bytes >= self._most_bytes) and not self.stopping():
            self._send()

    def flush(self) -> None:
        """With no mark, a flush follows each `open`, and that is what repeats a failed request."""
        while (self._request or self._waiting) and not self.stopping():
            self._send()

    def delivered(self, written: int) -> int:
        unsent = self._request or self._waiting
        return unsent[0].seq - 1 if unsent else written

    def close(self) -> None:
        self._endpoint.close()

    def _send(self) -> None:
        request = self._request = self._request or self._cut()
        first, last = request[0], request[-1]
        body = self._opening + self._comma.join(line.text for line in request) + self._closing
        status, wait = self._endpoint.post(f"{self._stream}-{first.seq}-{first.number}-{last.seq}-{last.number}", body)
        if 200 <= status < 300:
            self._request = []
        elif status == _TOO_LARGE and len(request) > 1:
            self._most_bytes = len(body) // 2
            logger.warning("%s refused a request as too large. They now have %d bytes.", self._name, self._most_bytes)
            self._waiting.extendleft(reversed(request))
            self._waiting_bytes += sum(len(line.text) + 1 for line in request)
            self._request = []
        elif status >= 500 or status in _PASSING:
            raise UnavailableError(f"{self._name} answered with status {status}.", retry_after=wait)
        else:
            raise TailraceError(
                f"{self._name} answered with status {status} to a request of {len(body)} bytes.\n{_advice(status)}, "
                "and run again: the stream resumes with that request's events."
            )

    def _cut(self) -> list[_Line]:
        """An event that is larger than the limit goes alone."""
        request: list[_Line] = []
        room = self._most_bytes - len(self._opening)
        while self._waiting and len(request) < self._most:
            size = len(self._waiting[0].text) + 1
            if request and size > room:
                break
            request.append(self._waiting.popleft())
            room -= size
            self._waiting_bytes -= size
        return request


def _refuse_unknown(options: Mapping[str, str], format: Format) -> None:
    """What follows a secret or a header is not shown: it may be the rest of a value that holds an &."""
    delicate = None
    for key in options:
        if key == "secret" or key.startswith(HEADER):
            delicate = key
        elif delicate and key not in _OPTIONS:
            raise UsageError(
                f"a webhook has an unknown option after {delicate!r}. "
                f"It takes {', '.join((*format_options(format), *_OPTIONS))}.\nIn a value, write & as %26."
            )
        else:
            refuse_unknown({key: ""}, _OPTIONS, "a webhook", format)


def _advice(status: int) -> str:
    if status < 400:
        return "A redirect is not followed, since it would take the rows elsewhere. Give --to the final URL"
    if status == _TOO_LARGE:
        return "That is a single event. Raise the receiver's limit"
    if status in (401, 403):
        return "Correct the secret, the password or the headers"
    return "Correct the receiver or the URL"
