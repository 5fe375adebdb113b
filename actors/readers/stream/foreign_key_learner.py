"""Asks the server for the foreign keys that the catalog does not know, once they apply at the stream's position."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from tailrace.actors.readers.stream.lookahead import LookAhead
from tailrace.actors.readers.stream.missed_cascades import (
    MissedCascades,
    ObservedCatalog,
    assumes_innodb,
    cascade_parents,
)
from tailrace.actors.readers.stream.reconnect import in_background
from tailrace.actors.source import cascades, definitions
from tailrace.actors.source.errors import ServerError, log_warning
from tailrace.actors.source.hints import account_of
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog.events.header import position_key
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.foreign_keys import Keys
from tailrace.protocol.schema.statement import Statement, StatementKind
from tailrace.protocol.snapshot.batch_changes import is_at_or_past
from tailrace.protocol.table_filter import TableFilter

RETRY_INTERVAL = 60.0
"""The seconds until the server is asked again, after it failed for another reason than a missing grant."""
_MAX_SINGLE_TABLES = 20
_START = Position("", 0)


class _Answer(NamedTuple):
    """What the server showed before its binlog reached `end`."""

    keys: dict[Name, Keys]
    refused: dict[Name, TailraceError]
    catalog: Catalog
    account: str
    end: Position


class ForeignKeyLearner:
    """Learns the uncertain foreign keys on one connection, and tells `missed` of the tables that then need a repair.

    Only table destinations use the keys, so it asks for nothing unless `is_needed`. `seen` is as in `SchemaHistory`.
    """

    def __init__(
        self,
        server: SourceServer,
        catalog: ObservedCatalog,
        tables: TableFilter,
        look_ahead: LookAhead,
        *,
        seen: set[Name],
        is_needed: Callable[[], bool],
        logged_warnings: set[str],
    ) -> None:
        is_innodb_default = server.variables.get("default_storage_engine", "").lower() == "innodb"
        self.missed = MissedCascades(catalog, tables, is_innodb_default=is_innodb_default)
        self._source = server.source
        self._catalog, self._folded = catalog, catalog.dialect.folded_name
        self._look_ahead = look_ahead
        self._seen = seen
        self._checked: set[Name] = set()
        self._is_needed = cache(is_needed)
        self._logged_warnings = logged_warnings
        self._changed = set(catalog.names())
        self._watched: set[Name] = set()
        """Uncertain tables that the catalog may not list as unknown: hidden ones, and those assumed to be InnoDB."""
        self._asked: dict[Name, Position | None] = {}
        """The position from which to ask about a table again. None waits for DDL on it, or for a grant."""
        self._retry_at: float | None = None
        self._waiting: dict[Name, Position] = {}
        self._next: Position | None = None
        self._planned_for: tuple[int, int] | None = None
        catalog.before_statement, catalog.after_statement = self.missed.before_statement, self._after_statement

    @property
    def is_waiting(self) -> bool:
        """Whether some keys can be learnt here, or further on in what the server has already logged."""
        self._plan()
        return self._next is not None

    def is_due(self, here: Position) -> bool:
        """Return whether `learn` has anything to ask at this position."""
        self._plan()
        return self._next is not None and is_at_or_past(here, self._next)

    def learn(self, here: Position) -> Iterator[None]:
        """At a transaction boundary, put the keys that apply there into the catalog. Yield after each wait."""
        done: set[Name] = set()
        # The keys of one table can make another table matter.
        while self.is_due(here) and (names := self._due_at(here, done)):
            done.update(names)
            self._asked.update(dict.fromkeys(map(self._folded, names)))
            try:
                yield from self._learn(names, here)
            except ServerError as error:
                self._retry_later(names, error)
            self._planned_for = None

    def _due_at(self, here: Position, done: set[Name]) -> list[Name]:
        return sorted(name for name, start in self._waiting.items() if name not in done and is_at_or_past(here, start))

    def _after_statement(self, statement: Statement) -> None:
        self.missed.after_statement(statement)
        if statement.tables is None or (statement.kind is StatementKind.OTHER and "GRANT" in statement.text.upper()):
            self._ask_again()
        for name in statement.tables or () if statement.actions else ():
            self._changed.add(name)
            self._asked.pop(self._folded(name), None)
            self._planned_for = None

    def _ask_again(self) -> None:
        self._asked = {name: start for name, start in self._asked.items() if start}
        self._planned_for = self._retry_at = None

    def _plan(self) -> None:
        """Find the position from which each uncertain table is worth asking about. This is cheap if nothing changed."""
        catalog, missed = self._catalog, self.missed
        if self._retry_at and time.monotonic() >= self._retry_at:
            self._ask_again()
        if self._planned_for == (current := (catalog.version, len(self._seen))):
            return
        self._changed |= self._seen - self._checked
        self._checked |= self._seen
        parents = (parent for name in self._changed for parent in missed.parents_of(name))
        self._watched = set(filter(missed.is_uncertain, {*self._watched, *self._changed, *parents}))
        self._changed, self._planned_for, self._waiting = set(), current, {}
        uncertain = self._watched.union(catalog.with_unknown_foreign_keys())
        for name in uncertain if uncertain and self._is_needed() else ():
            if (start := self._asked.get(self._folded(name), _START)) and self._matters(name):
                self._waiting[name] = max(start, self._look_ahead.last_ddl([name]), key=_order)
        self._next = min(self._waiting.values(), key=_order, default=None)

    def _matters(self, name: Name) -> bool:
        """A definition that lacks only its keys always gets them, so that a later child of it needs no repair."""
        definition = self._catalog.definition(*name)
        return bool(definition and definition.foreign_keys is None) or bool(self.missed.affected_by(name))

    def _learn(self, names: Sequence[Name], here: Position) -> Iterator[None]:
        catalog = self._catalog
        undefined = {name for name in names if not catalog.definition(*name)}
        parents = {name for name in undefined if any(key.cascades for _, key in catalog.children_of(*name))}
        answer = yield from in_background(partial(_ask, self._source, names, undefined, parents))
        usable = [name for name in answer.keys if name not in undefined or answer.catalog.definition(*name)]
        if usable:
            yield from self._look_ahead.skim(here, answer.end)
        learnt = []
        for name in usable:
            ddl = self._look_ahead.last_ddl([name, *(key.parent for key in answer.keys[name] or ())])
            applies = is_at_or_past(here, ddl)
            # Rows that contradict the definition make it unknown again. Before `end`, the answer would be the same.
            self._asked[self._folded(name)] = ddl if not applies else answer.end if name in undefined else _START
            learnt += [name] * applies
        for name in [name for name in learnt if self._store(name, answer)]:
            self.missed.add(name)
        for name, error in answer.refused.items():
            self._on_refusal(name, error, answer.account)

    def _store(self, name: Name, answer: _Answer) -> bool:
        """Put a table's keys into the catalog. Return whether its cascades may have been followed wrongly until now."""
        catalog, keys = self._catalog, answer.keys[name]
        known = catalog.definition(*name)
        definition = known or answer.catalog.definition(*name)
        assert definition
        engine = definition.engine or ("innodb" if keys else None)
        note = catalog.notes_in(name[0]).get(catalog.dialect.folded(name[1]))
        catalog.define(definition._replace(foreign_keys=keys, engine=engine))
        catalog.set_note(*name, note)
        self._changed.add(name)
        return not keys if assumes_innodb(known) else bool(cascade_parents(keys))

    def _on_refusal(self, name: Name, error: TailraceError, account: str) -> None:
        if isinstance(error, ServerError) and not cascades.is_denied(error):
            self._retry_later([name], error)
        elif self.missed.affected_by(name) and not assumes_innodb(self._catalog.definition(*name)):
            self._warn(cascades.unknown_keys_warning(name, error, account))

    def _retry_later(self, names: Sequence[Name], error: ServerError) -> None:
        self._retry_at = time.monotonic() + RETRY_INTERVAL
        problem = f"the foreign keys of {cascades.listed(names)} could not be read: "
        self._warn(error.with_context(problem, hint="Tailrace tries again each minute, and then repairs the tables."))

    def _warn(self, warning: TailraceError) -> None:
        if warning.message not in self._logged_warnings:
            self._logged_warnings.add(warning.message)
            log_warning(str(warning))


def _order(position: Position) -> tuple[int, int]:
    return position_key(position.file, position.offset)


def _ask(source: SourceUrl, names: Sequence[Name], undefined: set[Name], parents: set[Name]) -> _Answer:
    """Read the keys of `names`. Those that are `undefined` get a definition too, if they take part in a cascade."""
    keys: dict[Name, Keys] = {}
    refused: dict[Name, TailraceError] = {}
    with SourceServer.connect(source) as server:
        catalog = Catalog(server.dialect)
        if len(names) > _MAX_SINGLE_TABLES:
            cascades.load_catalog(catalog, server)
        for name in names:
            definition = catalog.definition(*name)
            try:
                found = definition and definition.foreign_keys
                if found is None and not catalog.is_free(*name) and not catalog.is_view(*name):
                    found = cascades.shown_keys(server, name)
                if found is None or (name in undefined and name not in parents and not cascade_parents(found)):
                    continue
                if name in undefined and not definition:
                    definitions.load_table(catalog, server.query, *name)
                keys[name] = found
                if name in undefined and not catalog.definition(*name) and cascade_parents(found):
                    refused[name] = cascades.undefined_error(catalog, name)
            except (ServerError, cascades.UnreadableKeysError) as error:
                refused[name] = error
        return _Answer(keys, refused, catalog, account_of(server), Position(*server.status()[:2]))
