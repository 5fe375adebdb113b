"""With each renewal, the holder of a lease publishes its status for the commands on other machines."""

import json
import os
from contextlib import suppress
from typing import Any

from tailrace.actors.store.shared.lease import LeaseState


def publication_of(status: dict[str, Any] | None) -> bytes:
    """Return the bytes to publish. They differ each time, which shows a reader that the holder is alive.

    A command that holds the lease of a stopped stream has no status.
    """
    return json.dumps({"renewal": os.urandom(8).hex(), "status": status}).encode()


def published_status(state: LeaseState) -> dict[str, Any] | None:
    """Return the status of the run that holds the lease, if one does."""
    if state.holder and not state.holder.expired and state.status:
        with suppress(ValueError, KeyError, TypeError):
            return dict(json.loads(state.status)["status"])
    return None


def roles_of(state: LeaseState) -> dict[str, Any]:
    """Return the fields `holder` and `standbys` of `status`."""
    holder = None
    if (found := state.holder) and not found.expired:
        holder = {"host": found.host, "pid": found.pid, "since": found.since, "generation": state.generation}
    return {"holder": holder, "standbys": [standby._asdict() for standby in state.standbys]}
