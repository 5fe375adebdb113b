"""What a plan's built-in handlers ask of the reader's copies."""

from collections.abc import Iterable, Iterator, Sequence

from tailrace.actors.handlers.builtin.outbox import Outbox
from tailrace.actors.handlers.builtin.redacting import RedactingHandler
from tailrace.actors.handlers.builtin.routing import RoutingHandler
from tailrace.actors.handlers.builtin.rule import Rule
from tailrace.actors.handlers.loading import class_of
from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.protocol.snapshot.requirements import SnapshotRequirements


def rules_for(specs: Sequence[str]) -> Iterator[tuple[Rule, bool]]:
    """Each built-in handler, and whether the tables that reach it can be foreseen. No user's code is run."""
    is_foreseen = True
    for spec in map(HandlerSpec.unpack, specs):
        rule = None if spec.module else class_of(spec)(**spec.options)
        if isinstance(rule, Rule):
            yield rule, is_foreseen
        is_foreseen = is_foreseen and rule is not None and not isinstance(rule, Outbox)


class HandlerRequirements(SnapshotRequirements):
    """Where it cannot be foreseen which tables reach a handler, any may."""

    def __init__(self, specs: Sequence[str]) -> None:
        self._rules = list(rules_for(specs))

    def _reached_by(self, db: str, table: str) -> Iterator[Rule]:
        for rule, is_foreseen in self._rules:
            if not is_foreseen or rule.applies(db, table):
                yield rule
            if isinstance(rule, RoutingHandler):
                db, table = rule.name_for(db, table)

    def hides(self, db: str, table: str, columns: Iterable[str]) -> bool:
        hiding = [rule for rule in self._reached_by(db, table) if isinstance(rule, RedactingHandler)]
        return any(rule.hides(name) for name in columns for rule in hiding)

    def drops_updates(self, db: str, table: str) -> bool:
        return any(rule.drops_updates for rule in self._reached_by(db, table))
