"""What a process that owns a throwaway server leaves behind."""

import time
from contextlib import suppress
from pathlib import Path


def processes_in(folder):
    """The command lines that name this folder."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if bytes(folder) in (command := path.read_bytes()):
                found.append(command)
    return found


def leftovers(folder, timeout=0):
    """Files and processes in a temporary folder, once there are none or the seconds of timeout have passed."""
    deadline = time.monotonic() + timeout
    while (left := [*folder.iterdir(), *processes_in(folder)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left
