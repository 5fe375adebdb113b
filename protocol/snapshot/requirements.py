"""Says what the stream's handlers mean for snapshots."""

from collections.abc import Iterable, Mapping
from typing import Any

from tailrace.protocol.schema.cascade_planner import TableHandling
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table


class SnapshotRequirements:
    """The base class stands for no handlers, and requires nothing. Tables have their names in the source."""

    is_predictable = True
    """Whether `sources_of` is certain. A user's handler may give any row any table name."""
    passes_snapshots = True
    """Whether it is certain that destinations learn of the start and the end of each table's snapshot."""

    def hides(self, db: str, table: str, columns: Iterable[str]) -> bool:
        """Return whether the values of any of these columns must stay out of the state folder."""
        return False

    def drops_updates(self, db: str, table: str) -> bool:
        """Return whether a handler may drop an update, which then cannot replace a row dropped from a chunk."""
        return False

    def drops_ddl(self, db: str, table: str) -> bool:
        """Return whether destinations may not learn the table's new definition from its DDL."""
        return False

    def allows_repair(self, target: Table) -> bool:
        """Return whether a snapshot can bring the rows of a table, as the handlers give it, without doubling any."""
        return True

    def merges(self, db: str, table: str) -> bool:
        """Return whether the table may be a shard whose rows cannot be removed from its merged table."""
        return False

    def masks(self, column: str) -> bool:
        """Return whether a built-in handler replaces the values of a column with this name, in any table."""
        return False

    def keeps_values(self, columns: Iterable[str]) -> bool:
        """Return whether it is certain that no handler changes the values of columns with these names."""
        return True

    def handling_of(self, table: Table) -> TableHandling:
        """Return what the handlers do to a table, for planning cascades."""
        return TableHandling.unchanged(table)

    def drops_deletes(self, db: str, table: str) -> bool:
        """Return whether a filter drops all of a table's deletes, so that destinations keep those rows on purpose."""
        return "delete" in self.handling_of(Table(db, table, ())).dropped_ops

    def sources_of(self, target: Name, tables: Iterable[Name], shard: str = "") -> list[Name]:
        """Return those of `tables` that become `target`, or this shard of it, unless a user's handler renames them."""
        return [name for name in tables if name == target]

    def source_of_shard(self, shard: str) -> Name | None:
        """Return the table that has this value in a shard column, if that is certain. It need not exist."""
        return None

    def source_key(self, db: str, table: str, key: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Return a destination's key in this table's terms. It is empty for another table's row, or None if unknown."""
        return key
