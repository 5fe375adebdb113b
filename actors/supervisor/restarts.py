"""The supervisor decides here whether a process that has crashed or hung may be replaced."""

import time
from collections import defaultdict

from tailrace.actors.runtime.process import CRASH_HINT, MAX_RESTARTS, ProcessSpec, RestartBudget
from tailrace.actors.sinks.registry import owner_of
from tailrace.protocol.messages import Failed, Progress

RESTART_LIMIT = "cluster.restart_limit"


class RestartBudgets:
    """Each sink has its own budget, which its cursor's progress refills. All other processes share one."""

    def __init__(self) -> None:
        self._budgets: defaultdict[str, RestartBudget] = defaultdict(RestartBudget)

    def refill(self, before: Progress, progress: Progress) -> None:
        """Refill the budgets of whatever has advanced between two reports of the store."""
        if progress.advances > before.advances:
            self._budgets[""].refill()
        for name, seq in progress.cursors.items():
            if seq > before.cursors.get(name, seq) and owner_of(name) in self._budgets:
                self._budgets[owner_of(name)].refill()

    def spend(self, spec: ProcessSpec, how: str, progress: Progress, *, hung: bool) -> Failed | None:
        """Count a restart, and return a failure if it is one too many. `how` says how the process ended."""
        if self._budgets[spec.name if spec.role == "sink" else ""].spend(time.monotonic(), hung=hung):
            return None
        where = f"after {progress.position}" if progress.position else "at the start of the stream"
        text = f"the process {spec.name!r} {how}, and {MAX_RESTARTS} restarts made no progress {where}."
        hint = f"{CRASH_HINT} Then run the same command again. It resumes with nothing lost."
        return Failed(text, code=RESTART_LIMIT, hint=hint)
