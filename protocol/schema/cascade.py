"""A cascade describes what InnoDB does to other rows, without row events, when a parent row is deleted or updated."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import msgpack

from tailrace.protocol.errors import MalformedError
from tailrace.protocol.graph import reachable
from tailrace.protocol.schema.context import Name

Action = Literal["delete", "set null", "update"]


class CascadeStep(NamedTuple):
    """What one foreign key does to the rows of its table. It is stored by field order."""

    table: Name
    """The child table, by its name in the source."""
    columns: tuple[str, ...]
    parent_columns: tuple[str, ...]
    action: Action
    following: tuple[int, ...] = ()
    """The indexes of the steps that these changes cause in turn."""
    is_copied: bool = True
    """Whether the table destinations keep this table, and so need these changes."""
    target: Name | None = None
    """The table's name after the handlers. It is None if the destinations cannot apply this step."""
    why_inexact: str = ""
    """Why a destination's result may differ from the source's, as a clause. If there is a reason, a repair follows."""
    moves_key: bool = False
    """Whether the step may change the table's primary key."""
    shard: tuple[str, str] | None = None
    """In a merged table, the column that names a row's shard, and its value for this table."""

    @property
    def lookup_columns(self) -> tuple[str, ...]:
        """The columns by which a destination finds the step's rows."""
        return (*self.columns, self.shard[0]) if self.shard else self.columns


class Cascade(NamedTuple):
    """The steps that may follow the delete, or else the update, of a row of `parent`. They may form a cycle."""

    parent: Name
    first: tuple[int, ...]
    """The indexes of the steps whose foreign keys refer to `parent`."""
    steps: tuple[CascadeStep, ...]

    @classmethod
    def repair_of(cls, table: Name, why: str) -> Self:
        """Return a cascade whose only effect is a repair of this table."""
        return cls(table, (0,), (CascadeStep(table, (), (), "delete", why_inexact=why),))

    def steps_from(self, indexes: Iterable[int]) -> list[CascadeStep]:
        """Return these steps, and all that follow them."""
        return [self.steps[index] for index in reachable(indexes, lambda index: self.steps[index].following)]

    def repairs(self) -> dict[Name, str]:
        """Return the tables that need a repair whatever state the destinations are in, each with the reason."""
        return {step.table: step.why_inexact for step in self.steps if step.is_copied and step.why_inexact}

    def pack(self) -> bytes:
        """Return the cascade as msgpack."""
        return msgpack.packb(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Reverse `pack`, or raise MalformedError."""
        try:
            parent, first, steps = msgpack.unpackb(packed, use_list=False)
            return cls(parent, first, tuple(CascadeStep(*step) for step in steps))
        except (ValueError, TypeError):
            raise MalformedError("a batch holds a cascade that cannot be read") from None
