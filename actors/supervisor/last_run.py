"""A stream's state records how the last run ended, so that `status` can report it."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

from tailrace.actors.runtime.actor import error_of
from tailrace.actors.store.location import StateLocation
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.messages import Failed

KILLED = "killed"


class RunRecords(Protocol):
    """A run that owns its stream reads and replaces the record through this."""

    def read_last_run(self) -> bytes | None: ...

    def save_last_run(self, record: bytes) -> None: ...


def last_run(records: StateLocation | RunRecords) -> dict[str, Any] | None:
    """Return the field `last_run` of `status`. It is only informative, so an unreadable record counts as none."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        record = json.loads(records.read_last_run() or b"")
        # The records of release 0.1.0 have no `code`.
        restart = record["failed_restart"] and {"code": None} | record["failed_restart"]
        fields = {name: record[name] for name in ("reason", "time", "error")}
        if parked := record.get("parked"):
            fields["parked"] = [{name: each[name] for name in ("name", "error", "code")} for each in parked]
        return fields | {"code": record.get("code"), "failed_restart": restart}
    return None


def record_start(records: RunRecords) -> None:
    """Record the run as killed. Every other way of ending replaces this record."""
    _save(records, {"reason": KILLED, "time": None, "error": None, "code": None, "failed_restart": None})


def record_end(
    records: RunRecords,
    reason: Reason,
    failure: Failed | None,
    *,
    has_started: bool,
    parked: Mapping[str, Failed] | None = None,
) -> None:
    """Record how the run ended, without any traceback. A failed start does not hide why the previous run halted."""
    error, code = (str(error_of(failure)), failure.code) if failure else (None, None)
    end = {"time": round(time.time(), 3), "error": error, "code": code}
    if not has_started and reason is not Reason.FINISHED:
        if not failure or failure.usage:
            return
        if (earlier := last_run(records)) and earlier["error"]:
            _save(records, earlier | {"failed_restart": end})
            return
    left = [{"name": name, "error": str(error_of(each)), "code": each.code} for name, each in (parked or {}).items()]
    _save(records, {"reason": reason, **end, "failed_restart": None, "parked": left})


def _save(records: RunRecords, record: dict[str, Any]) -> None:
    records.save_last_run(json.dumps(record).encode())
