"""The commands for workers on other machines."""

import logging
import os
import shlex
import threading
from collections.abc import Mapping
from typing import Any

from tailrace.actors.remote import tunnel
from tailrace.actors.remote.address import parse
from tailrace.actors.remote.keys import FOLDER, KeyFolder, read_worker_key
from tailrace.actors.runtime.signals import on_stop
from tailrace.protocol.errors import UsageError
from tailrace.settings.sources import gather

logger = logging.getLogger(__name__)


def keys(flags: Mapping[str, Any]) -> None:
    folder = gather(flags).get("keys", FOLDER)
    files = KeyFolder(folder).add(flags["name"])
    flag = "" if folder == FOLDER else f" --keys {shlex.quote(folder)}"
    print(f"Made and allowed: {', '.join(map(str, files))}. Move each to its worker's machine.")
    print(f"Here:  tailrace run SOURCE --listen tcp://HOST:PORT{flag}")
    print(f"There: tailrace worker --join tcp://HOST:PORT --key {files[0].name}")


def worker(flags: Mapping[str, Any]) -> None:
    if not flags["join"] or not flags["key"]:
        raise UsageError("give the cluster and a key: tailrace worker --join tcp://HOST:PORT --key FILE")
    try:
        address = parse(flags["join"])
    except ValueError as error:
        raise UsageError(f"--join {error}.") from None
    if "*" in address:
        raise UsageError("--join takes the name or the address of the cluster's machine, not *.")
    key = read_worker_key(os.path.expanduser(flags["key"]))
    handlers = gather(flags).get("handler")
    leave = threading.Event()

    def stop(*_: object) -> None:
        if leave.is_set():
            raise KeyboardInterrupt
        logger.info("Finishing the batches in hand. A second signal ends the worker at once.")
        # Not on this thread, which may have been interrupted while it held the event's lock.
        threading.Thread(target=leave.set).start()

    on_stop(stop)
    tunnel.join(address, key, leave=leave, handlers=handlers)
