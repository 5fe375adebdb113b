"""Lets the handlers place requirements on a table's snapshot."""

from collections.abc import Iterable


class SnapshotRequirements:
    """The base class requires nothing. Tables have their names in the source."""

    def hides(self, db: str, table: str, columns: Iterable[str]) -> bool:
        """Return whether the values of any of these columns must stay out of the state folder."""
        return False

    def drops_updates(self, db: str, table: str) -> bool:
        """Return whether a handler may drop an update, which then cannot replace a row dropped from a chunk."""
        return False
