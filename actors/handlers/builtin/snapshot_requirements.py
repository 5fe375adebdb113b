"""This module tells the reader what the built-in handlers require of its snapshots."""

from collections.abc import Iterable, Iterator, Sequence

from tailrace.actors.handlers.builtin.base import BuiltinHandler
from tailrace.actors.handlers.builtin.redacting import RedactingHandler
from tailrace.actors.handlers.builtin.routing import Outbox, RoutingHandler
from tailrace.actors.handlers.loading import class_of
from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.protocol.snapshot.requirements import SnapshotRequirements


def builtin_handlers(specs: Sequence[str]) -> Iterator[tuple[BuiltinHandler, bool]]:
    """Yield each built-in handler, and whether the tables that reach it are predictable. No user's code runs."""
    is_predictable = True
    for spec in map(HandlerSpec.unpack, specs):
        handler = None if spec.module else class_of(spec)(**spec.options)
        if isinstance(handler, BuiltinHandler):
            yield handler, is_predictable
        is_predictable = is_predictable and handler is not None and not isinstance(handler, Outbox)


class HandlerRequirements(SnapshotRequirements):
    """If the tables that reach a handler are unpredictable, this assumes that any table may reach it."""

    def __init__(self, specs: Sequence[str]) -> None:
        self._handlers = list(builtin_handlers(specs))

    def _reached_by(self, db: str, table: str) -> Iterator[BuiltinHandler]:
        for handler, is_predictable in self._handlers:
            if not is_predictable or handler.applies(db, table):
                yield handler
            if isinstance(handler, RoutingHandler):
                db, table = handler.name_for(db, table)

    def hides(self, db: str, table: str, columns: Iterable[str]) -> bool:
        hiding = [handler for handler in self._reached_by(db, table) if isinstance(handler, RedactingHandler)]
        return any(handler.hides(name) for name in columns for handler in hiding)

    def drops_updates(self, db: str, table: str) -> bool:
        return any(handler.drops_updates for handler in self._reached_by(db, table))
