"""This module parses where a stream starts, as given to `--from` or `tailrace seek`."""

import re
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from tailrace.protocol.binlog.gtid import parse_gtids
from tailrace.protocol.errors import MalformedError, TailraceError, UsageError
from tailrace.protocol.state_option import shown_state

FIRST_OFFSET = 4
"""A binlog file's first event follows its four magic bytes."""

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = 1_000_000  # Binlog times are in microseconds.

_FORMS = "now, earliest, FILE:POS (binlog.000042:1234), gtid:SET, or an ISO 8601 time (2026-03-01T09:30:00Z)"


class StartPosition(NamedTuple):
    """A start as the user gave it. `kind` says which of the other fields are set. `time` is in UTC."""

    kind: Literal["now", "earliest", "position", "gtid", "time"]
    file: str = ""
    offset: int = 0
    gtids: str = ""
    time: datetime | None = None
    rounds_down: bool = False
    """An offset inside a transaction stands for that transaction's start."""

    @classmethod
    def parse(cls, text: str, option: str = "--from") -> "StartPosition":
        """Parse a start. `option` is the flag or command by which the user gave it, for use in errors."""
        text = text.strip()
        if text.lower() == "now":
            return cls("now")
        if text.lower() == "earliest":
            return cls("earliest")
        if text.lower().startswith("gtid:"):
            return cls("gtid", gtids=_gtids(text[5:], option))
        if match := re.fullmatch(r"transaction:(.+:[0-9]+)", text, re.I):
            if (inner := cls.parse(match[1], option)).kind != "position":
                raise invalid_start(option, repr(text), "is not understood", "Write transaction:FILE:POS.")
            return inner._replace(rounds_down=True)
        if re.match(r"\d{4}-\d\d-\d\d($|[Tt ])|\d{8}T", text):
            return cls("time", time=_time(text, option))
        if match := re.fullmatch(r"([^\x00-\x1f]+):([0-9]{1,19})", text):
            if re.match(r"[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}(:|$)", match[1]):
                raise invalid_start(option, repr(text), "looks like a GTID set", "Write gtid: in front of it.")
            if int(match[2]) < FIRST_OFFSET:
                raise invalid_start(option, repr(text), "lies before the file's first event", f"Write {match[1]}:4.")
            return cls("position", match[1], int(match[2]))
        raise invalid_start(option, repr(shown_state(text)), "is not understood", f"Write {_FORMS}.")

    @property
    def microseconds(self) -> int:
        """`time` in microseconds since 1970, or 0."""
        return (self.time - EPOCH) // timedelta(microseconds=1) if self.time else 0

    def past_end(self, size: int, kind: type[TailraceError] = TailraceError) -> TailraceError:
        """Return the error for an offset beyond its file's size."""
        return kind(f"{self} lies past the end of that file, which is {self.file}:{size}.", code="binlog.past_end")

    def inside_transaction(
        self, before: int, after: int, option: str, kind: type[TailraceError] = TailraceError
    ) -> TailraceError:
        """Return the error for an offset that lies between the boundaries `before` and `after`."""
        message = f"{self} lies inside a transaction or an event, where a stream cannot start."
        hint = f"Use {option} {self.file}:{before} to start with it, or {option} {self.file}:{after} to start after it."
        return kind(message, code="binlog.inside_transaction", hint=hint)

    def __str__(self) -> str:
        """Return the canonical spelling, which parses back to this start."""
        if self.time:
            return self.time.isoformat().replace("+00:00", "Z")
        position = f"{'transaction:' * self.rounds_down}{self.file}:{self.offset}"
        return {"position": position, "gtid": f"gtid:{self.gtids}"}.get(self.kind, self.kind)


def invalid_start(option: str, text: str, problem: str, hint: str) -> UsageError:
    """Return the error for a start that is written incorrectly."""
    return UsageError(f"{option} {text} {problem}.", code="settings.invalid_start", hint=hint)


def _gtids(text: str, option: str) -> str:
    if not text.strip():  # The likely cause is a shell variable that was not set.
        raise invalid_start(option, "gtid:", "has no GTID set", f"To read the whole binlog, use: {option} earliest")
    try:
        return str(parse_gtids(text, mariadb=":" not in text))
    except MalformedError as error:
        hint = "MySQL's sets look like 3e11fa47-71ca-11e1-9e33-c80aa9429562:1-23, and MariaDB's like 0-1-23."
        raise invalid_start(option, "gtid:", f"has an invalid set: {error.message}", hint) from None


def _time(text: str, option: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
        # Without a zone it is UTC, like the times in events, so a command means the same on every machine.
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        hint = "Write it like 2026-03-01T09:30:00Z or 2026-03-01T15:00+05:30."
        raise invalid_start(option, repr(text), "is not a valid time", hint) from None
