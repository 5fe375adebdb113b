"""This module applies the log format to a whole command, and prints the command's final error.

Handlers, libraries and a crashing interpreter write to standard error directly. For the JSON format it therefore
becomes a pipe, which every child inherits, and one thread wraps each line that is not yet a JSON record.
"""

import argparse
import atexit
import json
import logging
import os
import signal
import sys
import threading
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tailrace.actors.runtime import log
from tailrace.protocol.errors import TailraceError, UserCodeError
from tailrace.settings.files import read_text
from tailrace.settings.sources import CONFIG

_MAX_LINE_BYTES = 1 << 20
_RECORD = '{"time": "'
_FIELDS = {"time", "level", "logger", "message"}


def format_in(arguments: Sequence[str]) -> str:
    """Find the log format before anything is checked, so that errors in other settings have that format too."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--log-format", nargs="?")
    parser.add_argument("--config", nargs="?")
    flags = parser.parse_known_args(arguments)[0]
    if given := flags.log_format or os.environ.get(log.FORMAT_VARIABLE):
        return given
    path = os.path.expanduser(flags.config or os.environ.get("TAILRACE_CONFIG") or CONFIG)
    # A pipe can be read only once. Each line is parsed alone, because another line may be invalid.
    with suppress(TailraceError):
        for line in read_text(path, "").splitlines() if os.path.isfile(path) else ():
            if line.lstrip().startswith("["):
                break
            with suppress(ValueError, RecursionError):
                for key, value in tomllib.loads(line).items():
                    if key.replace("_", "-") == "log-format":
                        return str(value)
    return ""


def use(format: str) -> None:
    """Switch to a log format. An unknown name is ignored here, and the settings reject it later."""
    global _capture
    if format.strip().lower() in log.FORMATS:
        os.environ[log.FORMAT_VARIABLE] = format
    log.configure()
    if log.is_json() and not _capture:
        with suppress(OSError):  # Standard error may be closed.
            _capture = _Capture()


def report(error: TailraceError) -> None:
    """Print an error with its hint, its code, and the traceback of the user's code if it has one."""
    traceback = error.traceback if isinstance(error, UserCodeError) else ""
    if log.is_json():
        logging.getLogger("tailrace").error("%s", error, extra={"traceback": traceback, "error": error})
    else:
        with suppress(OSError):
            print(log.printable(f"{traceback}error: {error}\ncode: {error.code}"), file=sys.stderr)


@contextmanager
def without_thread() -> Iterator[None]:
    """Stop the JSON format's thread, so that the process can fork. Only the parent starts it again."""
    pid = os.getpid()
    if _capture:
        _capture.stop()
    try:
        yield
    finally:
        if _capture and os.getpid() == pid:
            _capture.start()


class _Capture:
    """This replaces standard error with a pipe, and relays the pipe until the process exits."""

    def __init__(self) -> None:
        self._stderr = os.dup(2)
        reading, self._writing = os.pipe()
        self._pipe = os.fdopen(reading, "rb", closefd=False)  # A forked child closes the descriptor itself.
        # The pipe may never reach its end, because a program that a handler started can hold it open.
        self._sentinel = f"{os.urandom(16).hex()}\n".encode()
        self.start()
        os.dup2(self._writing, 2)

    def start(self) -> None:
        """Start the thread."""
        self._thread = threading.Thread(target=_relay, args=(self._pipe, self._stderr, self._sentinel), daemon=True)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._thread.start()
        atexit.register(self._end)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        """Relay what has been written, and end the thread."""
        atexit.unregister(self._end)
        os.write(self._writing, b"\n" + self._sentinel)
        self._thread.join()

    def _end(self) -> None:
        self.stop()
        os.dup2(self._stderr, 2)


_capture: _Capture | None = None


def _relay(pipe: BinaryIO, stderr: int, sentinel: bytes) -> None:
    """Copy the pipe to the real standard error. Keep reading if that is closed, or every process would block."""
    while (line := pipe.readline(_MAX_LINE_BYTES)) not in (b"", sentinel):
        rest = "".join(f"{each}\n" for each in _records(line.decode(errors="replace").rstrip("\r\n"))).encode()
        with suppress(OSError):
            while rest:
                rest = rest[os.write(stderr, rest) :]


def _records(line: str) -> list[str]:
    """Return the JSON records for a line. A record may follow other output that had no newline."""
    other, prefix, rest = line.rpartition(_RECORD)
    records = []
    with suppress(ValueError, RecursionError):
        if prefix and json.loads(prefix + rest).keys() >= _FIELDS:
            line, records = other, [log.printable(prefix + rest)]
    return [log.json_line(time.time(), "info", "output", line), *records] if line else records
