"""`Control` manages a running cluster from a Python program. docs/control.md describes the protocol that it uses."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tailrace.actors.runtime.control import ClusterGoneError, ask, notices
from tailrace.actors.store import admin
from tailrace.actors.store.location import locate
from tailrace.protocol.messages import Command, Notice


class Control:
    """A client for the cluster that runs on `state`, a state folder or a state database's URL.

    It finds the cluster again for each call, so it keeps working across restarts. Any thread may call it.
    A method raises `TailraceError` with the code `state.not_found` if the folder does not exist, `cluster.not_running`
    if no cluster runs on it, and `control.refused` if the cluster refuses the request. With a state database, only
    `status` works on other machines than the holder's, and the other methods raise `cluster.elsewhere` there.
    """

    def __init__(self, state: str | os.PathLike[str] = ".tailrace") -> None:
        self._location = locate(state)

    def status(self) -> dict[str, Any]:
        """Return the object that `tailrace status --json` prints."""
        self._location.require()
        if (status := self._location.running_status()) is None:
            raise self._location.not_running()
        return dict(json.loads(json.dumps(status)))

    def watch(self) -> Iterator[Notice]:
        """Return an iterator over the recent notices and then each new one. It ends when the cluster ends."""
        return notices(self._location.require_cluster())

    def scale(self, workers: int) -> None:
        """Set the number of workers, and return at once. `status()["workers"]` shows the progress."""
        self._ask("scale", workers=workers)

    def pause(self) -> None:
        """Stop reading the source. Changes that were already read are still delivered."""
        self._ask("pause")

    def resume(self) -> None:
        """Continue reading the source after `pause()`, and retry each parked destination at once."""
        self._ask("resume")

    def stop(self) -> None:
        """Drain and stop the cluster, and return when its state is free, or a standby has it.

        If no cluster runs, return at once.
        """
        self._location.require()
        if sockets := self._location.find_cluster():
            with suppress(ClusterGoneError):
                ask(sockets, Command("stop"))
            while sockets.alive():
                time.sleep(0.02)

    def snapshot(self, table: str, /, *more: str, audience: Iterable[str] = ()) -> None:
        """Snapshot tables again. Each argument is `TABLE`, `DATABASE.TABLE` or a pattern such as `shop.order_*`.

        `audience` names the cursors that get the snapshot, as `status()` lists them. By default, all do.
        This returns when the request is durable, which is before the snapshot ends. It raises `snapshot.unknown_table`
        if an argument matches no captured table.
        """
        request = admin.snapshot_request((table, *more), [audience] if isinstance(audience, str) else list(audience))
        self._location.require_cluster()
        if not admin.send_snapshot_request(self._location.absolute, request):
            message = "the cluster ended, and may not have saved the snapshot request."
            raise ClusterGoneError(message, code="cluster.gone", hint="Make the request again.")

    def _ask(self, name: str, **arguments: object) -> Any:
        return ask(self._location.require_cluster(), Command(name, arguments))
