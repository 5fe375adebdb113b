"""A run forks its first child processes, so that they share the modules that it has imported.

That is safe only before the run has a thread or a socket. Any later child, such as a replacement, is a new interpreter.
"""

import ctypes
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tailrace.actors.runtime import child
from tailrace.actors.runtime.process import ForkedChild, ProcessSpec, command_of
from tailrace.actors.runtime.signals import STOP_SIGNALS

_SHARED_MODULES = (
    "sqlite3",
    "tailrace.actors.handlers.worker",
    "tailrace.actors.sinks.actor",
    "tailrace.actors.store.actor",
    "tailrace.protocol.schema.cascade_planner",
)
"""Most of what these import is needed by several processes. Each process imports the rest after the fork."""
_ARGUMENT_FIELDS = slice(45, 47)
"""The start and the end of the arguments in memory, among the fields of /proc/PID/stat that follow the name."""


def fork_children(specs: Sequence[ProcessSpec]) -> dict[ProcessSpec, ForkedChild]:
    """Fork a child for each spec, if that is possible. Each waits for its config, as a new interpreter would.

    Call this from the main thread of a process that has imported no code of a user. In a child, the call ends with
    `SystemExit`, so the callers must have nothing to clean up.
    """
    forked: dict[ProcessSpec, ForkedChild] = {}
    if not specs or sys.platform != "linux" or None in (sys.stdin, sys.stdout, sys.stderr):
        return forked
    for module in _SHARED_MODULES:
        importlib.import_module(module)
    gc.freeze()  # A collection writes to each object that it visits, which would copy the shared pages.
    sys.stdout.flush()
    sys.stderr.flush()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    for spec in specs:
        try:
            if len(os.listdir("/proc/self/task")) > 1 or not (title := _title_of(spec)):
                break
            reading, writing = os.pipe()
            pid = os.fork()
        except OSError:  # The supervisor then starts a new interpreter, and reports why that fails.
            break
        if not pid:
            for each in forked.values():
                each.stdin.close()
            _become_child(spec, title, reading)
            child.main()
            sys.exit()
        os.close(reading)
        forked[spec] = ForkedChild(pid, writing)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return forked


def _argument_memory() -> range:
    return range(*map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_ARGUMENT_FIELDS]))


def _title_of(spec: ProcessSpec) -> bytes | None:
    """Return the child's command line, or as much of its end as fits in the place of this process's arguments."""
    words, room = [os.fsencode(word) + b"\0" for word in command_of(spec)], len(_argument_memory())
    fitting = (title for title in (b"".join(words), b"".join(words[-2:])) if len(title) <= room)
    return next((title.ljust(room, b"\0") for title in fitting), None)


def _become_child(spec: ProcessSpec, title: bytes, pipe: int) -> None:
    """Give this process the arguments, descriptors and module path that `command_of(spec)` would have started with."""
    ctypes.memmove(_argument_memory().start, title, len(title))  # The run's arguments may hold a password.
    with suppress(OSError):
        Path("/proc/self/comm").write_bytes(os.fsencode(os.path.basename(sys.executable)))
    sys.orig_argv, sys.argv = command_of(spec), [child.__file__, spec.role]
    if not sys.flags.safe_path:
        del sys.path[0]
    os.dup2(pipe, 0)
    if not spec.inherits_stdout:
        os.dup2(2, 1)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=os.isatty(1))
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # One of them was the listing's own.
            if descriptor > 2 and not (spec.inherits_descriptors and os.get_inheritable(descriptor)):
                os.close(descriptor)
