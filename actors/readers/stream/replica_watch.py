"""Notices a server that becomes a replica under a running stream, and does not log the changes that it then applies."""

import threading
from contextlib import closing, suppress

from tailrace.actors.readers.stepped import Work
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.replication import Replication, logs_replicated_changes
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.errors import TailraceError

PERIOD = 10.0
"""Seconds between two checks. Each takes a short connection."""


def watched(source: SourceUrl, work: Work) -> Work:
    """Ends the work with a SourceConnectionError, so that the next connection checks this host again."""
    stopped, is_replica = threading.Event(), threading.Event()

    def watch() -> None:
        while not stopped.wait(PERIOD):
            # The log's own connection tells whether the server is reachable.
            with suppress(TailraceError), SourceServer.connect(source) as server:
                if logs_replicated_changes(server):
                    return
                if any(Replication(server).faults()):
                    is_replica.set()

    threading.Thread(target=watch, name="watching", daemon=True).start()
    try:
        with closing(work):
            for step in work:
                yield step
                if is_replica.is_set():
                    raise SourceConnectionError(
                        f"the server at {source.hosts[0]} has become a replica, with log_slave_updates OFF."
                    )
    finally:
        stopped.set()
