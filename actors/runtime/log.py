"""Every process writes its log to standard error, as text or as JSON."""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime

from tailrace.protocol.errors import TailraceError

FORMATS = ("text", "json")
FORMAT_VARIABLE = "TAILRACE_LOG_FORMAT"
"""The command line stores the log format in this variable, so that child processes inherit it."""
CLEAR_BELOW = "\x1b[J"
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def is_terminal() -> bool:
    """Return whether standard error can show progress bars."""
    return os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb" and not is_json()


def is_json() -> bool:
    """Return whether the log format is JSON."""
    return os.environ.get(FORMAT_VARIABLE, "").strip().lower() == "json"


def printable(text: str) -> str:
    """Escape the characters that could control a terminal. Valid JSON stays valid, and keeps its meaning."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def json_line(time: float, level: str, logger: str, message: str, **more: object) -> str:
    """Return one record of the JSON log."""
    stamp = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields = {"time": stamp, "level": level, "logger": logger, "message": message} | more
    return printable(json.dumps(fields, ensure_ascii=False))


class _Formatter(logging.Formatter):
    """This formatter writes a record as one line of JSON, or as text over any progress bars."""

    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process
        self._is_json = is_json()

    def format(self, record: logging.LogRecord) -> str:
        if not self._is_json:
            level = "warning: " if record.levelno >= logging.WARNING else ""
            line = printable(f"{self.formatTime(record, '%H:%M:%S')} {level}{super().format(record)}")
            return CLEAR_BELOW + line if is_terminal() else line
        more = {"process": self._process, "pid": record.process}
        if trace := self.formatException(record.exc_info) if record.exc_info else getattr(record, "traceback", ""):
            more["traceback"] = trace
        if isinstance(error := getattr(record, "error", None), TailraceError):
            more |= {"code": error.code, "hint": error.hint}
        return json_line(record.created, record.levelname.lower(), record.name, record.getMessage(), **more)


def configure(process: str = "main") -> None:
    """Set up Tailrace's logger. The root logger is left to users' handlers."""
    logging.raiseExceptions = False
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(process))
    logger = logging.getLogger("tailrace")
    logger.handlers[:] = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if is_json() and logging.lastResort:
        logging.lastResort.setFormatter(handler.formatter)
