"""Where a new stream starts: the forms of `--from`."""

import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from tailrace.protocol.binlog.gtid import parse_gtids
from tailrace.protocol.errors import MalformedError, UsageError

FIRST_OFFSET = 4
"""A binlog file's first event follows its four magic bytes."""

SEEK_NOTE = "log/seek"
"""A start from which the next run goes on, in place of the stream's position."""

_FORMS = "now, earliest, FILE:POS (binlog.000042:1234), gtid:SET, or an ISO 8601 time (2026-03-01T09:30:00Z)"


class StartPosition(NamedTuple):
    kind: Literal["now", "earliest", "position", "gtid", "time"]
    file: str = ""
    offset: int = 0
    gtids: str = ""
    time: datetime | None = None
    """Aware, in UTC."""

    @classmethod
    def parse(cls, text: str) -> "StartPosition":
        text = text.strip()
        if text.lower() == "now":
            return cls("now")
        if text.lower() == "earliest":
            return cls("earliest")
        if text.lower().startswith("gtid:"):
            return cls("gtid", gtids=_gtids(text[5:]))
        if re.match(r"\d{4}-\d\d-\d\d($|[Tt ])|\d{8}T", text):
            return cls("time", time=_time(text))
        if match := re.fullmatch(r"([^\x00-\x1f]+):([0-9]{1,19})", text):
            if re.match(r"[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}(:|$)", match[1]):
                raise UsageError(f"--from {text!r} looks like a GTID set; write gtid: in front of it.")
            if int(match[2]) < FIRST_OFFSET:
                raise UsageError(f"--from {text!r} lies before the file's first event; write {match[1]}:4.")
            return cls("position", match[1], int(match[2]))
        raise UsageError(f"--from {text!r} is not understood. It takes {_FORMS}.")

    def __str__(self) -> str:
        """The one spelling of this start, which parses back to it."""
        if self.time:
            return self.time.isoformat().replace("+00:00", "Z")
        return {"position": f"{self.file}:{self.offset}", "gtid": f"gtid:{self.gtids}"}.get(self.kind, self.kind)


def _gtids(text: str) -> str:
    if not text.strip():
        # Most likely a shell variable that was not set.
        raise UsageError("--from gtid: needs a GTID set after the colon. For the whole log, write --from earliest.")
    try:
        return str(parse_gtids(text, mariadb=":" not in text))
    except MalformedError as error:
        raise UsageError(
            f"--from gtid: {error}.\n"
            "MySQL's sets look like 3e11fa47-71ca-11e1-9e33-c80aa9429562:1-23, and MariaDB's like 0-1-23."
        ) from None


def _time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.upper())
        # Without a zone it is UTC, like the times in events, so a command means the same on every machine.
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"--from {text!r} is not a valid time. Write it like 2026-03-01T09:30:00Z or 2026-03-01T15:00+05:30."
        ) from None
