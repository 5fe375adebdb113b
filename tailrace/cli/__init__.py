"""The command line."""

import importlib
import os
import sys
from collections.abc import Sequence

from tailrace.actors.runtime.signals import on_stop
from tailrace.cli import logs
from tailrace.cli.parser import parse
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.settings.sources import parsed


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in ("run", "worker"):
        # Until the command has started something and set its own handler, there is nothing to drain.
        on_stop(lambda *_: sys.exit(0))
    logs.use(logs.format_in(arguments))
    flags = {"command": ""}
    try:
        flags = parse(arguments)
        if flags.get("log-format") is not None:
            parsed({"log-format": flags["log-format"]})
        module, _, function = flags["function"].rpartition(".")
        status: int | None = getattr(importlib.import_module(module), function)(flags)
        sys.stdout.flush()
    except TailraceError as error:
        logs.report(error)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        # Or the interpreter would complain of the same pipe when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0
    except KeyboardInterrupt:
        return 0 if flags["command"] == "watch" else 130
    return status or 0
