"""Works out which differences are intended, because a built-in handler or an option drops some changes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.protocol.schema.definition import Definition
from tailrace.protocol.schema.table import Table

_ROW_OPS = frozenset(("insert", "update", "delete", "read"))
_OPS = _ROW_OPS | {"truncate", "ddl"}
_LEFT_BY = {
    "insert": ("missing",),
    "read": ("missing",),
    "update": ("altered", "missing", "extra"),  # An update may change the key.
    "delete": ("extra",),
    "truncate": ("extra",),
    "ddl": ("extra",),
}
"""The kinds of difference that a destination has when it does not get an operation."""


class Limits(NamedTuple):
    """What cannot be compared in one table of a destination. Each reason is a clause that follows "because"."""

    expected: Mapping[str, str] = {}
    """The reason for each kind of difference that is no fault."""
    ignored: Mapping[str, str] = {}
    """The reason for each column that is not compared."""
    unmatched: tuple[str, ...] = ()
    """The columns that only one side has, if a handler that did not run may be the cause. They are ignored too."""

    @classmethod
    def of(cls, specs: Iterable[HandlerSpec], schema: Table) -> Self:
        """Return the limits for a table with this schema, whose rows pass through these built-in handlers."""
        expected: dict[str, str] = {}
        ignored: dict[str, str] = {}
        for spec in specs:
            if spec.use == "outbox":
                expected |= dict.fromkeys(("altered", "extra"), "the handler outbox drops updates and deletes")
            elif spec.use == "drop-unchanged":
                reason = "the handler drop-unchanged drops updates that change nothing else"
                ignored |= dict.fromkeys(_unwatched(spec, schema), reason)
            elif is_row_filter(spec):
                if dropped := dropped_ops(spec):
                    kinds = {kind for op in dropped for kind in _LEFT_BY[op]}
                    if {"missing", "extra"} <= kinds and "insert" in dropped:
                        kinds.add("altered")  # A row may have been deleted, and inserted again with other values.
                    reason = f"the handler {spec.use} drops these operations: {', '.join(sorted(dropped))}"
                    expected |= dict.fromkeys(kinds, reason)
                if {name.lower() for name in spec.options.get("where", ())} & set(map(str.lower, ignored)):
                    reason = f"the handler {spec.use} tests a column whose updates drop-unchanged drops"
                    expected |= dict.fromkeys(("missing", "extra"), reason)
        return cls(expected, ignored)

    def expecting(self, kind: str, reason: str) -> Self:
        """Return the limits with one more kind of difference that is no fault."""
        return self._replace(expected={kind: reason, **self.expected})

    def ignoring(self, columns: Iterable[str], reason: str) -> Self:
        """Return the limits with more columns that are not compared."""
        return self._replace(ignored={**self.ignored, **dict.fromkeys(columns, reason)})


def left_by_cascades(table: Definition | None) -> set[str]:
    """Return the kinds of difference that a table has in a destination that does not follow cascades."""
    kinds: set[str] = set()
    for key in table.foreign_keys or () if table else ():
        if key.on_delete == "cascade":
            kinds.add("extra")
        if table and (key.on_delete == "set null" or key.on_update != "restrict"):
            identity = table.visible().key or key.columns
            kinds.update(("altered",) if set(identity).isdisjoint(key.columns) else _LEFT_BY["update"])
    return kinds


def is_row_filter(spec: HandlerSpec) -> bool:
    """Return whether the handler is `keep-rows` or `drop-rows`."""
    return spec.use in ("keep-rows", "drop-rows")


def dropped_ops(spec: HandlerSpec) -> frozenset[str]:
    """Return the operations that a row filter drops, or may drop, for rows that it otherwise keeps."""
    if not is_row_filter(spec) or "ops" not in spec.options:
        return frozenset()
    named = frozenset(options.words("ops", spec.options["ops"]))
    if spec.use == "drop-rows" and "where" in spec.options:
        named &= _ROW_OPS
    dropped = _OPS - named if spec.use == "keep-rows" else named
    # A filter that treats all of a row's operations alike decides only which rows the destination has.
    return frozenset() if dropped >= _ROW_OPS else dropped


def without_drops(spec: HandlerSpec) -> HandlerSpec | None:
    """Return the handler without the part that drops changes to the rows it keeps, or None if nothing is left."""
    if spec.use == "drop-unchanged":
        return None
    if not dropped_ops(spec):
        return spec
    if spec.use == "keep-rows" and "where" in spec.options:
        return spec._replace(options={name: value for name, value in spec.options.items() if name != "ops"})
    return None


def _unwatched(spec: HandlerSpec, schema: Table) -> list[str]:
    names = [column.name for column in schema.columns if schema.key and column.name not in schema.key]
    if "watch" in spec.options:
        watched = options.Columns("watch", spec.options["watch"])
        return [name for name in names if name not in watched]
    if "ignore" in spec.options:
        return list(filter(options.Columns("ignore", spec.options["ignore"]).__contains__, names))
    return []
