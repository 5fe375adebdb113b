"""This module tells the reader and the table sinks what the built-in handlers mean for snapshots."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tailrace.actors.handlers.builtin.base import BuiltinHandler, link
from tailrace.actors.handlers.builtin.redacting import RedactingHandler
from tailrace.actors.handlers.builtin.routing import Merge, Outbox, Rename, RoutingHandler
from tailrace.actors.handlers.loading import class_of
from tailrace.actors.handlers.spec import CHANGES_ONLY, HandlerSpec
from tailrace.protocol.schema import shadow_names
from tailrace.protocol.schema.cascade_planner import TableHandling
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.requirements import SnapshotRequirements


def builtin_handlers(specs: Sequence[str]) -> Iterator[tuple[BuiltinHandler, bool]]:
    """Yield each built-in handler, and whether the tables that reach it are predictable. No user's code runs."""
    is_predictable = True
    chain = list(map(HandlerSpec.unpack, specs))
    for at, spec in enumerate(chain):
        handler = None if spec.module else class_of(spec)(**spec.options)
        if isinstance(handler, BuiltinHandler):
            handler.later_specs = chain[at + 1 :]
            yield handler, is_predictable
        is_predictable = is_predictable and handler is not None and not isinstance(handler, Outbox)


class HandlerRequirements(SnapshotRequirements):
    """If the tables that reach a handler are unpredictable, this assumes that any table may reach it."""

    def __init__(self, specs: Sequence[str]) -> None:
        self._handlers = list(builtin_handlers(specs))
        link([handler for handler, _ in self._handlers])
        self._has_custom = len(self._handlers) < len(specs)
        custom = [spec for spec in map(HandlerSpec.unpack, specs) if spec.module]
        self._edited = {name for spec in custom for name in spec.options.get(CHANGES_ONLY, ())}
        """The columns that users' handlers say they edit, in lower case."""
        self._unrestricted = next((spec.use for spec in custom if CHANGES_ONLY not in spec.options), None)
        """The first of the users' handlers that lacks `changes-only`, and so may change anything."""
        self.is_predictable = not self._has_custom and not any(isinstance(each, Outbox) for each, _ in self._handlers)
        has_merge = any(isinstance(each, Merge) for each, _ in self._handlers)
        self.passes_snapshots = self.is_predictable and not has_merge

    def _reached_by(self, db: str, table: str) -> Iterator[BuiltinHandler]:
        return (handler for handler, _ in self._path(db, table))

    def _path(self, db: str, table: str) -> Iterator[tuple[BuiltinHandler, Name]]:
        """Yield each handler that may apply to a table, with the name that the table has there."""
        for handler, is_predictable in self._handlers:
            if not is_predictable or handler.applies(db, table):
                yield handler, (db, table)
            if isinstance(handler, RoutingHandler):
                db, table = handler.name_for(db, table)

    def hides(self, db: str, table: str, columns: Iterable[str]) -> bool:
        names = (table, *(each.real for each in shadow_names.readings(table)))
        reached = [each for name in names for each in self._path(db, name)]
        return any(handler.hides(name, column) for column in columns for handler, name in reached)

    def drops_updates(self, db: str, table: str) -> bool:
        return any(handler.drops_updates for handler in self._reached_by(db, table))

    def drops_ddl(self, db: str, table: str) -> bool:
        return self.merges(db, table) or any(handler.drops_ddl for handler in self._reached_by(db, table))

    def allows_repair(self, target: Table) -> bool:
        is_renamed = False
        for handler, _ in reversed(self._handlers):
            is_lossy = handler.drops_reads or (handler.drops_truncates and not target.key)
            if is_lossy and (is_renamed or handler.applies(target.db, target.name)):
                return False
            is_renamed |= isinstance(handler, RoutingHandler)
        return True

    def merges(self, db: str, table: str) -> bool:
        return any(isinstance(each, Merge) and not each.separates(*name) for each, name in self._path(db, table))

    def masks(self, column: str) -> bool:
        return any(
            isinstance(handler, RedactingHandler) and handler.may_replace(column) for handler, _ in self._handlers
        )

    def keeps_values(self, columns: Iterable[str]) -> bool:
        return not self._has_custom and not any(map(self.masks, columns))

    def handling_of(self, table: Table) -> TableHandling:
        changed = frozenset(column.name for column in table.columns if column.name.lower() in self._edited)
        why = f"the handler {self._unrestricted} has no changes-only in tailrace.toml" if self._unrestricted else ""
        handling = TableHandling(table[:2], changed=changed, why_unknown=why)
        for handler, is_predictable in self._handlers:
            if (name := handling.target) and (is_predictable or not self._unrestricted) and handler.applies(*name):
                handling = handler.handling_after(handling, table)._replace(target=handler.name_for(*name))
        return handling

    def sources_of(self, target: Name, tables: Iterable[Name], shard: str = "") -> list[Name]:
        sources = [name for name in tables if self._name_for(name) == target]
        return [name for name in sources if not shard or shard in self._shards_of(name)]

    def source_of_shard(self, shard: str) -> Name | None:
        if not self.is_predictable or any(isinstance(handler, Rename) for handler, _ in self._handlers):
            return None
        parts = shard.split(".")
        source = (parts[-2], parts[-1]) if len(parts) > 1 else None
        return source if source and shard in self._shards_of(source) else None

    def _shards_of(self, source: Name) -> list[str]:
        return [each.shard_of(*name) for each, name in self._path(*source) if isinstance(each, Merge)]

    def _name_for(self, name: Name | None) -> Name | None:
        for handler, _ in self._handlers:
            name = name and handler.name_for(*name)
        return name

    def source_key(self, db: str, table: str, key: Mapping[str, Any]) -> Mapping[str, Any] | None:
        if not self.is_predictable or self.hides(db, table, key):
            return None
        key = dict(key)
        for handler, _ in self._handlers:
            if isinstance(handler, Merge) and handler.applies(db, table):
                if not handler.shard_column or handler.shard_column not in key:
                    return None
                if key.pop(handler.shard_column) != handler.shard_of(db, table):
                    return {}
            db, table = handler.name_for(db, table) or (db, table)
        return key
