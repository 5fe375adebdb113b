"""The `tailrace` command parses its arguments, runs one command, and reports any error."""

import atexit
import importlib
import os
import sys
import threading
import time
from collections.abc import Sequence

from tailrace.actors.runtime.collector import skip_collection_at_exit
from tailrace.actors.runtime.signals import on_stop
from tailrace.cli import logs
from tailrace.cli.commands import Arguments
from tailrace.cli.parser import parse
from tailrace.protocol.errors import TailraceError, UsageError, set_state_folder
from tailrace.settings.sources import gather, other_arguments

_WITHOUT_NAME_CHECK = ("run", "doctor", "worker", "keys", "move-state")
"""These commands check `--name` themselves, or do not use `--state`."""


@atexit.register
def _join_threads() -> None:
    """Give daemon threads half a second to end. A thread that wakes during shutdown can crash the interpreter."""
    deadline = time.monotonic() + 0.5
    for thread in threading.enumerate():
        if thread.daemon and thread.is_alive():
            thread.join(deadline - time.monotonic())


os.register_at_fork(after_in_child=lambda: atexit.unregister(_join_threads))  # A child's threads never end.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status: 1 for a failure, and 2 for wrong usage."""
    owns_process = arguments is None
    if arguments is None:
        arguments = sys.argv[1:]
        skip_collection_at_exit()
    if arguments and arguments[0] in ("run", "worker"):
        # Until the command has started something and set its own handler, there is nothing to drain.
        on_stop(lambda *_: sys.exit(0))
    logs.use(logs.format_in(arguments))
    flags = {"command": ""}
    try:
        flags = parse(arguments)
        given = Arguments(other_arguments(flags), gather(flags) if "config" in flags else {}, owns_process)
        set_state_folder(given.state)
        if "log-format" in given.settings:
            logs.use(given.settings["log-format"])  # A settings file that is a pipe was not read above.
        if flags["command"] == "verify" or ("name" in given.settings and flags["command"] not in _WITHOUT_NAME_CHECK):
            given = given.with_stream_name()
        module = importlib.import_module(f"tailrace.cli.commands.{flags['module']}")
        getattr(module, flags["command"].replace("-", "_"))(given)
        sys.stdout.flush()
    except TailraceError as error:
        logs.report(error)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        # Otherwise the interpreter reports the same broken pipe when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0
    except KeyboardInterrupt:
        return 0 if flags["command"] == "watch" else 130
    return 0
