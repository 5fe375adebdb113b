"""What PostgreSQL as a destination and as a state database have in common. This module needs psycopg."""

import re
import time
from collections.abc import Generator
from typing import Any

import psycopg

TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "25006", "25P03", "25P04")
"""The SQLSTATEs for no connection, a deadlock, no resources, a lock, a shutdown, a standby and two time limits."""
LOGIN_FAILURE = re.compile(
    "authentication failed|does not exist|no password supplied|pg_hba|permission denied|certificate"
)


class TimedConnection(psycopg.Connection[Any]):
    """A connection that closes itself, and raises TimeoutError, once its socket has been silent for `timeout`."""

    timeout: float | None = None

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        """Run one exchange with the server. psycopg calls this for every operation."""
        return super().wait(self._timed(gen, self.timeout) if self.timeout else gen, *args, **kwargs)

    def _timed(self, gen: Any, timeout: float) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + timeout
        try:
            wanted = next(gen)
            while True:
                if ready := (yield wanted):
                    deadline = time.monotonic() + timeout
                elif time.monotonic() > deadline:
                    self.close()
                    raise TimeoutError
                wanted = gen.send(ready)
        except StopIteration as stop:
            return stop.value
