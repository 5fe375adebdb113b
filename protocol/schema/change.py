"""A change is what the catalog reports for each table or database that a statement affects."""

from typing import NamedTuple, Self

from tailrace.protocol.schema.effects import DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome


class Change(NamedTuple):
    """What one statement did to one table or, if `table` and `outcome` are None, to a database.

    `op` is `ddl` or `truncate`. `effects` says how rows changed without row events; see the module `effects`.
    """

    op: str
    db: str
    table: str | None
    effects: tuple[str, ...] = ()
    outcome: DdlOutcome | None = None
    is_delivered: bool = True
    """A change that is not delivered still takes an ordinal, so that the later events keep their ids."""
    sql: str | None = None
    """This stands in for the statement's text if the change is only a consequence of that statement."""

    @classmethod
    def dropped(cls, db: str, name: str) -> Self:
        """Return the change by which a table ceases to exist under this name."""
        return cls("ddl", db, name, (DROPS_ROWS,), DdlOutcome(exists=False))

    def fields(self, sql: str) -> tuple[object, ...]:
        """Return the fields that follow the ordinal in a `DdlRecord`."""
        packed = [self.outcome.pack()] if self.outcome else []
        return self.op, self.db, self.table, self.sql or sql, self.effects, *packed
