"""Detects a server that becomes a replica under a running stream, and does not log the changes that it applies."""

import threading
from contextlib import closing, suppress

from tailrace.actors.readers.stepped import ReadLoop
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.replication import Replication, logs_replicated_changes
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.errors import TailraceError

CHECK_INTERVAL = 10.0
"""The seconds between two checks. Each check opens a short connection."""


def watch_replication(source: SourceUrl, steps: ReadLoop) -> ReadLoop:
    """Pass `steps` on. If the server becomes such a replica, raise SourceConnectionError to have it checked again."""
    stopped, is_replica = threading.Event(), threading.Event()

    def watch() -> None:
        while not stopped.wait(CHECK_INTERVAL):
            # An unreachable server is noticed by the binlog's own connection.
            with suppress(TailraceError), SourceServer.connect(source) as server:
                if logs_replicated_changes(server):
                    return
                if any(Replication(server).errors()):
                    is_replica.set()

    threading.Thread(target=watch, name="replica-watch", daemon=True).start()
    try:
        with closing(steps):
            for step in steps:
                yield step
                if is_replica.is_set():
                    message = f"the server at {source.hosts[0]} has become a replica, with log_slave_updates OFF."
                    raise SourceConnectionError(message, code="source.replica_updates_not_logged")
    finally:
        stopped.set()
