"""A plan is a schema change that has been checked, and that the writer has not yet been given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import ParamSpec

from tailrace.protocol.tables.schema_diff import DestinationTable, TableName

_P = ParamSpec("_P")


@dataclass
class SchemaPlan:
    """The calls to make on the writer, and the resulting tables by their source's names. None removes a table."""

    steps: list[Callable[[], None]] = field(default_factory=list)
    tables: dict[TableName, DestinationTable | None] = field(default_factory=dict)
    repairs: list[TableName] = field(default_factory=list)
    """The tables that need a snapshot which the reader does not take by itself."""
    created: set[TableName] = field(default_factory=set)
    """The merged tables that the steps create, by their names in the destination."""
    needs_own_commit: bool = False
    """Whether the steps are committed apart from rows, even if the writer has transactional DDL."""

    def call(self, method: Callable[_P, None], *args: _P.args, **kwargs: _P.kwargs) -> None:
        """Add a call to the steps."""
        self.steps.append(partial(method, *args, **kwargs))
