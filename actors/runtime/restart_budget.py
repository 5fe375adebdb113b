"""How often processes may be restarted."""

RESTARTS = 5
_FORGIVEN_AFTER = 60.0


class RestartBudget:
    """Counts the restarts since the work last moved, so a batch that kills each process it meets halts the cluster."""

    def __init__(self) -> None:
        self._spent = 0
        self._spent_at = 0.0

    def refill(self) -> None:
        self._spent = 0

    def spend(self, now: float, *, hung: bool) -> bool:
        """Rare deaths are forgiven even where nothing can move, as with a full store. Hangs are rare by nature."""
        if not hung and now - self._spent_at > _FORGIVEN_AFTER:
            self.refill()
        self._spent += 1
        self._spent_at = now
        return self._spent <= RESTARTS
