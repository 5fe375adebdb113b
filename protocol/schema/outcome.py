"""What DDL made of one table, for those who follow it without reading SQL."""

from typing import NamedTuple, Self

import msgpack

from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Table


class DdlOutcome(NamedTuple):
    """A statement's outcomes hold one after the other: a rename gives the new name's, then the old name's."""

    definition: Table | None = None
    """None if the table is gone, or its definition is not known."""
    exists: bool = True
    renamed_from: tuple[str, str] | None = None
    """The database and name that it had before."""
    sources: tuple[str | None, ...] | None = None
    """For each column of `definition`, the name that it had before; None for a column that is new.

    None as a whole if the table itself is new, or is without a `definition`.
    """

    def pack(self) -> bytes:
        return msgpack.packb((self.definition and self.definition.pack(), *self[1:]))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        try:
            definition, *rest = msgpack.unpackb(packed, use_list=False)
            return cls(None if definition is None else Table.unpack(definition), *rest)
        except (ValueError, TypeError):
            raise MalformedError("a batch holds an outcome of DDL that cannot be read") from None
