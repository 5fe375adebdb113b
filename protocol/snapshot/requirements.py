"""What the handlers that come later ask of a table's copy."""

from collections.abc import Iterable


class SnapshotRequirements:
    """These ask nothing. Tables have the source's names."""

    def hides(self, db: str, table: str, columns: Iterable[str]) -> bool:
        """Whether the values of any of these columns must stay out of the state folder."""
        return False

    def drops_updates(self, db: str, table: str) -> bool:
        """Whether an update may never arrive, and so cannot stand for the row that it takes out of a chunk."""
        return False
