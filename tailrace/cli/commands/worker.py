"""`tailrace worker` runs the handlers for a cluster on another machine, and `tailrace keys` creates its key."""

import logging
import os
import shlex
import threading

from tailrace.actors.remote import tunnel
from tailrace.actors.remote.address import parse
from tailrace.actors.remote.keys import DEFAULT_KEY_FOLDER, KeyFolder, read_worker_key
from tailrace.actors.runtime.signals import on_stop
from tailrace.cli.commands import Arguments
from tailrace.protocol.errors import UsageError
from tailrace.settings.values import parse_value

logger = logging.getLogger(__name__)


def worker(arguments: Arguments) -> None:
    """Join a cluster, and run its handlers until it ends or a signal arrives."""
    flags = arguments.flags
    if not flags["join"] or not flags["key"]:
        hint = "Run: tailrace worker --join tcp://HOST:PORT --key FILE"
        raise UsageError("a worker needs both --join and --key.", code="settings.missing_value", hint=hint)
    if "*" in (address := parse_value(parse, flags["join"], "--join")):
        hint = "Give the name or the address of the cluster's machine."
        raise UsageError("--join cannot take * as its host.", code="settings.invalid_value", hint=hint)
    key = read_worker_key(os.path.expanduser(flags["key"]))
    leave = threading.Event()

    def stop(*_: object) -> None:
        if leave.is_set():
            raise KeyboardInterrupt
        logger.info("Finishing the current batches. A second signal stops the worker at once.")
        # Use another thread, because the signal may have interrupted this one while it held the event's lock.
        threading.Thread(target=leave.set).start()

    on_stop(stop)
    tunnel.join(address, key, leave=leave, handlers=arguments.settings.get("handler"))


def keys(arguments: Arguments) -> None:
    """Create and authorize a key for each name, and print how to use it."""
    folder = arguments.settings.get("keys", DEFAULT_KEY_FOLDER)
    files = KeyFolder(folder).add(arguments.flags["key_name"])
    flag = "" if folder == DEFAULT_KEY_FOLDER else f" --keys {shlex.quote(folder)}"
    print(f"Created and authorized: {', '.join(map(str, files))}. Move each to its worker's machine.")
    print(f"Here:  tailrace run SOURCE --listen tcp://HOST:PORT{flag}")
    print(f"There: tailrace worker --join tcp://HOST:PORT --key {files[0].name}")
