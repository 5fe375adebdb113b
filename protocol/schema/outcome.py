"""This module describes what DDL did to one table, for code that follows schema changes without parsing SQL."""

from typing import NamedTuple, Self

import msgpack

from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Table


class ShardOutcome(NamedTuple):
    """What DDL did to one shard. The event itself concerns the merged table, which it never empties or drops."""

    column: str
    """The merged table's shard column."""
    name: str
    """The shard's value in that column."""
    op: str = "ddl"
    """This is `truncate` if the shard was emptied."""
    exists: bool = True
    renamed_from: str | None = None
    """Its previous `name`, if it was a shard of the same table."""


class DdlOutcome(NamedTuple):
    """One table after DDL. A statement's outcomes apply in order: a rename gives the new name's, then the old one's.

    `definition` is None if the table is gone or unknown. `renamed_from` is its previous database and name. `sources`
    has each column's previous name, or None for a new column. `sources` itself is None if the table is new or has no
    `definition`. `indexes` has the column names of each secondary index, and is None if they are not known.
    `shadow_of` is as in `Table`, but is also set if a shadow table is gone or unknown. If `shard` is set,
    `definition`, `sources` and `indexes` describe only that shard of a merged table. `charset` is the table's default
    character set, if that is known.
    """

    definition: Table | None = None
    exists: bool = True
    renamed_from: tuple[str, str] | None = None
    sources: tuple[str | None, ...] | None = None
    indexes: tuple[tuple[str, ...], ...] | None = None
    shadow_of: str | None = None
    shard: ShardOutcome | None = None
    charset: str | None = None

    @property
    def real_table(self) -> str | None:
        """The real table's name if this outcome or its definition is a shadow table's, or else None."""
        return self.shadow_of or (self.definition.shadow_of if self.definition else None)

    def pack(self) -> bytes:
        """Return the outcome as msgpack."""
        rest = self[1:] if self.charset else self[1:-1] if self.shard else self[1:-2]
        return msgpack.packb((self.definition and self.definition.pack(), *rest))

    @staticmethod
    def has_definition(packed: bytes) -> bool:
        """Return whether a packed outcome has a definition, without unpacking it."""
        return packed[1:2] != msgpack.packb(None)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Reverse `pack`, or raise MalformedError."""
        try:
            definition, *rest = msgpack.unpackb(packed, use_list=False)
            outcome = cls(None if definition is None else Table.unpack(definition), *rest)
            return outcome._replace(shard=ShardOutcome(*outcome.shard)) if outcome.shard else outcome
        except (ValueError, TypeError):
            raise MalformedError("a batch holds a DDL outcome that cannot be read") from None
