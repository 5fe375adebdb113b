"""This module follows online schema changes, and reports each cut-over as an ALTER of the real table.

A cut-over has two steps, in one statement or in two: the real table is renamed to a shadow name, and a shadow table is
renamed to the real name. Between them the catalog keeps the real table as it was, and nothing is delivered for it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from tailrace.protocol.schema import actions
from tailrace.protocol.schema.change import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition, IndexPart
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.effects import CONVERTS_VALUES, DROPS_ROWS, FILLS_COLUMN
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.shadow_names import SHARED_TABLES, ShadowRole, readings, role_of
from tailrace.protocol.table_filter import quote


class ShadowNote(NamedTuple):
    """What the catalog remembers of a table for online schema changes. It is stored by field order."""

    is_ordinary: bool = False
    """The table has existed without a real table. Destinations have copied it, so it never becomes a shadow table."""
    renamed_columns: tuple[tuple[str, str], ...] = ()
    """Each column that was renamed in this shadow table, with the name that it had at first."""
    moved: tuple[str, str] | None = None
    """This real table is between the steps of a cut-over. These are its own name, and the name that it was given."""


class _Tables(Protocol):
    """The part of the catalog that `ShadowTables` uses."""

    dialect: Dialect

    def definition(self, db: str, name: str) -> Definition | None: ...
    def names_in(self, db: str) -> list[str]: ...
    def listed_name(self, db: str, name: str) -> str | None: ...
    def shadow_names_in(self, db: str) -> list[str]: ...
    def notes_in(self, db: str) -> Mapping[str, ShadowNote]: ...
    def set_note(self, db: str, name: str, note: ShadowNote | None) -> None: ...
    def outcome(self, name: Name) -> DdlOutcome: ...
    def define(self, definition: Definition) -> None: ...
    def forget(self, db: str, name: str, why: str) -> None: ...


class ShadowTables:
    """Runs a statement's actions with `perform`, and adapts their changes to the online schema changes in progress."""

    def __init__(self, catalog: _Tables, perform: Callable[[actions.Action], Iterable[Change]]) -> None:
        self._catalog = catalog
        self._perform = perform
        self._folded = catalog.dialect.folded

    def real_table(self, db: str, name: str) -> str | None:
        """Return the name of a shadow table's real table, or None for an ordinary table."""
        if name in SHARED_TABLES:
            return name
        found = readings(self._folded(name))
        if not found or self._note(db, name).is_ordinary:
            return None
        for reading in found:
            if real := self._catalog.listed_name(db, reading.real):
                return real
        for reading in (each for each in found if each.is_truncated):
            names = ((self._folded(each), each) for each in self._catalog.names_in(db))
            if real := min(
                (each for folded, each in names if reading.fits(folded) and not readings(folded)), default=""
            ):
                return real
        return None

    def apply(self, steps: Sequence[actions.Action]) -> list[Change]:
        """Perform one statement's actions, and return their changes."""
        changes: list[Change] = []
        shadows: dict[Name, str] = {}
        incoming = {(step.name, step.new_name) for step in steps if isinstance(step, actions.AlterTable)}
        for action in steps:
            before = dict(pair for db in _databases_of(action) for pair in self._classify(db))
            shadows |= before
            changes += (self._marked(change, before) for change in self._run(action, incoming))
        for db in dict.fromkeys(db for action in steps for db in _databases_of(action)):
            for real, archive in [note.moved for note in self._catalog.notes_in(db).values() if note.moved]:
                if not self._has_new_table(db, real, archive):
                    changes += self._abandon(db, real)
        return [*changes, *self._release_orphans(shadows)]

    def _classify(self, db: str) -> Iterator[tuple[Name, str]]:
        """Yield each shadow table with its real table. Record that the other tables with such names are ordinary."""
        for name in self._catalog.shadow_names_in(db):
            if real := self.real_table(db, name):
                yield (db, name), real
            elif not self._note(db, name).is_ordinary:
                self._catalog.set_note(db, name, ShadowNote(is_ordinary=True))

    def _run(self, action: actions.Action, renames: set[tuple[Name, Name]]) -> list[Change]:
        if isinstance(action, actions.AlterTable) and self._is_second_step(action):
            return self._replace(action)
        moved = (name for name in _tables_of(action) if self._note(*name).moved)
        changes = [change for name in moved for change in self._abandon(*name)]
        if isinstance(action, actions.AlterTable) and self._is_first_step(action, renames):
            return changes + self._move_aside(action)
        changes += self._perform(action)
        for change in changes:
            self._follow_columns(change)
        return changes

    def _is_first_step(self, action: actions.AlterTable, renames: set[tuple[Name, Name]]) -> bool:
        (db, real), (new_db, archive) = action.name, action.new_name
        if new_db != db or not self._holds_rows_of(archive, real) or action.if_exists:
            return False
        return self._has_new_table(db, real, archive) or any(
            new == action.name and old[0] == db and old[1] != archive and self._holds_rows_of(old[1], real)
            for old, new in renames
        )

    def _is_second_step(self, action: actions.AlterTable) -> bool:
        (db, shadow), (new_db, real) = action.name, action.new_name
        if new_db != db or not self._holds_rows_of(shadow, real) or action.if_exists:
            return False
        # A rename to a name that the catalog still lists follows a first step, even if the stream has not seen that.
        return bool(self._note(db, real).moved) or self.real_table(db, shadow) == real

    def _holds_rows_of(self, name: str, real: str) -> bool:
        return role_of(self._folded(name), self._folded(real)) in (ShadowRole.NEW, ShadowRole.OLD)

    def _has_new_table(self, db: str, real: str, archive: str) -> bool:
        names = (self._folded(name) for name in self._catalog.shadow_names_in(db))
        return any(
            name != self._folded(archive) and role_of(name, self._folded(real)) is ShadowRole.NEW for name in names
        )

    def _move_aside(self, action: actions.AlterTable) -> list[Change]:
        (db, real), archive = action.name, action.new_name[1]
        definition = self._catalog.definition(db, real)
        if not list(self._perform(action)):  # It is a view.
            return []
        if definition:
            self._catalog.define(definition)
        else:
            self._catalog.forget(db, real, "an online schema change is replacing it")
        self._catalog.set_note(db, real, ShadowNote(moved=(real, archive)))
        created = Change("ddl", db, archive, (), self._catalog.outcome(action.new_name)._replace(sources=None))
        return [created, Change("ddl", db, real, is_delivered=False)]

    def _replace(self, action: actions.AlterTable) -> list[Change]:
        old, renamed = self._catalog.definition(*action.new_name), dict(self._note(*action.name).renamed_columns)
        changes = list(self._perform(action))
        if not changes:  # It is a view.
            return [Change.dropped(*action.new_name)]
        outcome, new = self._catalog.outcome(action.new_name), self._catalog.definition(*action.new_name)
        sources = _sources(old, new, _after(renamed, changes[0].outcome)) if new else {}
        if outcome.definition:
            outcome = outcome._replace(sources=tuple(sources[column.name] for column in outcome.definition.columns))
        # The tools copy rows with INSERT IGNORE or REPLACE, so a new unique index drops duplicates without an error.
        drops = not (old and new) or _has_new_unique_index(old, new, sources)
        fills = not (old and new) or None in sources.values()
        effects = (*[DROPS_ROWS] * drops, *[FILLS_COLUMN] * fills, CONVERTS_VALUES)
        return [Change("ddl", *action.new_name, effects, outcome), *changes[1:]]

    def _abandon(self, db: str, real: str) -> list[Change]:
        """Deliver the drop that a first step withheld, since no second step can follow."""
        sql = f"DROP TABLE {quote(db)}.{quote(real)}"
        return [change._replace(sql=sql) for change in self._perform(actions.DropTable((db, real)))]

    def _release_orphans(self, shadows: Iterable[Name]) -> Iterator[Change]:
        """Announce each table that has outlived its real table as a new one, whose rows table destinations lack."""
        for db, name in shadows:
            if self._catalog.listed_name(db, name) and not self.real_table(db, name):
                outcome = self._catalog.outcome((db, name))._replace(sources=None)
                yield Change("ddl", db, name, (CONVERTS_VALUES,), outcome, sql=f"ALTER TABLE {quote(db)}.{quote(name)}")

    def _follow_columns(self, change: Change) -> None:
        if change.table and change.outcome and change.outcome.exists and self.real_table(change.db, change.table):
            renamed = _after(dict(self._note(change.db, change.table).renamed_columns), change.outcome)
            note = ShadowNote(renamed_columns=tuple(renamed.items())) if renamed else None
            self._catalog.set_note(change.db, change.table, note)

    def _marked(self, change: Change, before: Mapping[Name, str]) -> Change:
        if change.table is None or (outcome := change.outcome) is None:
            return change
        name = change.db, change.table
        real = self.real_table(*name) if outcome.exists else before.get(name)
        if real is None:
            return change
        definition = outcome.definition and outcome.definition._replace(shadow_of=real)
        return change._replace(outcome=outcome._replace(definition=definition, shadow_of=real))

    def _note(self, db: str, name: str) -> ShadowNote:
        return self._catalog.notes_in(db).get(self._folded(name)) or ShadowNote()


def _tables_of(action: actions.Action) -> list[Name]:
    if isinstance(action, actions.AlterTable):
        return [action.name, action.new_name]
    return [] if isinstance(action, actions.DatabaseAction | actions.ForgetAll) else [action.name]


def _databases_of(action: actions.Action) -> set[str]:
    return {action.db} if isinstance(action, actions.DropDatabase) else {db for db, _ in _tables_of(action)}


def _after(renamed: Mapping[str, str], outcome: DdlOutcome | None) -> dict[str, str]:
    """Return the first name of each renamed column, by the name that it has after one more statement."""
    if not outcome or not outcome.definition or not outcome.sources:
        return {}
    pairs = zip(outcome.definition.columns, outcome.sources, strict=True)
    first = {column.name: renamed.get(source, source) for column, source in pairs if source}
    return {name: source for name, source in first.items() if name != source}


def _sources(old: Definition | None, new: Definition, renamed: Mapping[str, str]) -> dict[str, str | None]:
    """Match the new table's columns with the old one's: first the renamed ones, and then the others by name."""
    wanted = {column.name: renamed.get(column.name, column.name) for column in new.columns}
    available = {lower(name): name for name in ([each.name for each in old.columns] if old else wanted.values())}
    return {name: available.pop(lower(wanted[name]), None) for name in sorted(wanted, key=lambda n: n not in renamed)}


def _has_new_unique_index(old: Definition, new: Definition, sources: Mapping[str, str | None]) -> bool:
    """An index is not new if it has all the parts of an old unique index, since no rows can then collide in it."""
    known = [set(index.parts) for index in old.indexes if index.unique and all(part.column for part in index.parts)]
    for index in (index for index in new.indexes if index.unique):
        parts = {IndexPart(sources.get(part.column or ""), part.prefix) for part in index.parts}
        if not any(each <= parts for each in known):
            return True
    return False
