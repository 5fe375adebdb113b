"""The log's format for a whole command, and its last error.

Handlers, libraries and a crashing interpreter write to standard error as they please. So for JSON it becomes a pipe,
which every child inherits, and one thread makes a record of each line that is not one yet.
"""

import argparse
import atexit
import functools
import json
import logging
import os
import signal
import sys
import threading
import time
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from tailrace.actors.runtime import log
from tailrace.protocol.errors import TailraceError, UserCodeError
from tailrace.settings.sources import CONFIG, read_text

_LONGEST_LINE = 1 << 20
_RECORD = '{"time": "'
_FIELDS = {"time", "level", "logger", "message"}


def format_in(arguments: Sequence[str]) -> str:
    """Found before anything is checked, so that an error in the other flags or settings has this format too."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--log-format", nargs="?")
    parser.add_argument("--config", nargs="?")
    flags = parser.parse_known_args(arguments)[0]
    if given := flags.log_format or os.environ.get(log.FORMAT_VARIABLE):
        return given
    path = os.path.expanduser(flags.config or os.environ.get("TAILRACE_CONFIG") or CONFIG)
    # A pipe can be read only once. Lines are taken singly, since another of them may not be valid.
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
    """Anything but a format's name is left for the settings to refuse."""
    if format.strip().lower() in log.FORMATS:
        os.environ[log.FORMAT_VARIABLE] = format
    log.configure()
    if log.is_json():
        with suppress(OSError):  # there is no standard error
            _capture()


def report(error: TailraceError) -> None:
    traceback = error.traceback if isinstance(error, UserCodeError) else ""
    if log.is_json():
        logging.getLogger("tailrace").error("%s", error, extra={"traceback": traceback, "error": error})
    else:
        with suppress(OSError):
            print(log.printable(f"{traceback}error: {error}\ncode: {error.code}"), file=sys.stderr)


@functools.cache
def _capture() -> None:
    outlet = os.dup(2)
    reading, writing = os.pipe()
    # The pipe's own end would not do: a program that a handler started may hold it open.
    last = f"{os.urandom(16).hex()}\n".encode()
    relay = threading.Thread(target=_relay, args=(os.fdopen(reading, "rb"), outlet, last), daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    relay.start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.dup2(writing, 2)

    @atexit.register
    def drain() -> None:
        os.write(writing, b"\n" + last)
        relay.join()
        os.dup2(outlet, 2)


def _relay(pipe: BinaryIO, outlet: int, last: bytes) -> None:
    """Goes on reading when the outlet is closed, or every process would come to wait on the pipe."""
    while (line := pipe.readline(_LONGEST_LINE)) not in (b"", last):
        rest = "".join(f"{each}\n" for each in _records(line.decode(errors="replace").rstrip("\r\n"))).encode()
        with suppress(OSError):
            while rest:
                rest = rest[os.write(outlet, rest) :]


def _records(line: str) -> list[str]:
    """A record may follow output that lacked its line's end."""
    other, mark, rest = line.rpartition(_RECORD)
    records = []
    with suppress(ValueError, RecursionError):
        if mark and json.loads(mark + rest).keys() >= _FIELDS:
            line, records = other, [log.printable(mark + rest)]
    return [log.json_line(time.time(), "info", "output", line), *records] if line else records
