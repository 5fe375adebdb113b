"""How the last run ended, kept in the state folder so that `status` can tell it afterwards."""

import json
import re
import time
from contextlib import suppress
from typing import Any

from tailrace.actors.runtime.actor import error_of
from tailrace.actors.runtime.folders import StateFolder
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.messages import Failed

KILLED = "killed"

_NOT_STORED = (
    # The key of a message that is too large for Kafka is a row's value.
    re.compile(r"""(?<= with the key )(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""),
    # An exception from a user's module, or from a task on Ray, may quote anything.
    re.compile(r"(?<=cannot be imported: )(?=\w+: ).*|(?<=a worker on Ray failed: ).*", re.S),
)


def last_run(folder: StateFolder) -> dict[str, Any] | None:
    """The field `last_run` of `status`. It only informs, so a record that cannot be read counts as none."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        record = json.loads(folder.last_run.read_bytes())
        return {name: record[name] for name in ("reason", "time", "error", "failed_restart")}
    return None


def record_start(folder: StateFolder) -> None:
    """Every end but a kill replaces this record."""
    _save(folder, {"reason": KILLED, "time": None, "error": None, "failed_restart": None})


def record_end(folder: StateFolder, reason: Reason, failure: Failed | None, *, has_started: bool) -> None:
    """A run that ends before it has started does not hide why the one before it halted."""
    end = {"time": round(time.time(), 3), "error": failure and _storable(folder.aim(str(error_of(failure))))}
    if not has_started and reason is not Reason.FINISHED:
        if not failure or failure.usage:
            return
        if (earlier := last_run(folder)) and earlier["error"]:
            _save(folder, earlier | {"failed_restart": end})
            return
    _save(folder, {"reason": reason, **end, "failed_restart": None})


def _storable(text: str) -> str:
    """The log may hold more than the state folder, which gets no password and no row's value, and so no traceback."""
    for pattern in _NOT_STORED:
        text = pattern.sub("(see the run's log)", text)
    return text.replace("(traceback above)", "(traceback in the run's log)")


def _save(folder: StateFolder, record: dict[str, Any]) -> None:
    """Written in place: on a full disk, the space of the old record is all that there is."""
    with suppress(OSError):
        folder.last_run.write_text(json.dumps(record))
