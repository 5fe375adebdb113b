"""The catalog holds every table's definition at one binlog position, and applies DDL to them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from types import MappingProxyType
from typing import Any, NamedTuple

import msgpack

from tailrace.protocol.errors import MalformedError, command
from tailrace.protocol.schema import actions, merge_tables
from tailrace.protocol.schema.altered_keys import altered_keys
from tailrace.protocol.schema.change import Change
from tailrace.protocol.schema.context import Name, UnsupportedDdlError
from tailrace.protocol.schema.create import resorted
from tailrace.protocol.schema.definition import Definition, ForeignKey
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.dump import read_dump
from tailrace.protocol.schema.effects import BRINGS_ROWS, CONVERTS_VALUES, DROPS_ROWS
from tailrace.protocol.schema.foreign_keys import Keys, with_keys
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.relations import Relations
from tailrace.protocol.schema.shadow_names import is_shadow_name
from tailrace.protocol.schema.shadow_tables import ShadowNote, ShadowTables
from tailrace.protocol.schema.statement import Statement, StatementKind
from tailrace.protocol.schema.table import Table

__all__ = ["Catalog", "Change"]

_PREFIX = "schema/"
_NOTE = "shadow"  # This follows a table's key in the key of its note.
_UNSEEN = "its definition has not been seen"  # This text is stored and compared, so it must not change.


class _NotTable(Enum):
    """A name that is certainly not a table's."""

    ABSENT = 0
    VIEW = 1


class _Unknown(NamedTuple):
    """A table that may exist, with the reason why its definition is not known."""

    name: str
    why: str


_Entry = Definition | _Unknown | _NotTable


@dataclass
class _Database:
    """A database. `why` says why a name without an entry is unknown, and is None if every such name is free."""

    name: str
    exists: bool | None = None
    charset: str | None = None
    why: str | None = _UNSEEN
    entries: dict[str, _Entry] = field(default_factory=dict)
    notes: dict[str, ShadowNote] = field(default_factory=dict)
    shadow_names: set[str] = field(default_factory=set)
    """The tables among `entries` whose names are like those of shadow tables."""


class Catalog:
    """The known databases and tables. It is saved in the reader state, with one entry for each.

    A name is known, unknown for a reason, or certainly free. CREATE ... IF NOT EXISTS counts only on a free one.
    """

    def __init__(self, dialect: Dialect, state: Mapping[str, bytes] = MappingProxyType({})) -> None:
        self.dialect = dialect
        self._databases: dict[str, _Database] = {}
        self._has_every_database = False
        self._changes: dict[str, bytes | None] = {}
        self._merge_tables: set[Name] = set()
        """Every MERGE table, and names that once were one's."""
        self._relations = Relations(self)
        self.version = 0
        """This rises whenever a table's entry changes."""
        self._shadows = ShadowTables(self, self._perform)
        for key in sorted(key for key in state if key.startswith(_PREFIX)):
            try:
                self._restore(key.removeprefix(_PREFIX).split("/"), msgpack.unpackb(state[key], use_list=False))
            except (ValueError, TypeError, LookupError):
                hint = f"To discard the saved position and start a new stream, run: {command('reset')}"
                raise MalformedError(f"the saved schema {key!r} is damaged.", code="state.damaged", hint=hint) from None

    def take_changes(self) -> dict[str, bytes | None]:
        """Return the entries of the reader state that changed since the last call. None deletes an entry."""
        changes, self._changes = self._changes, {}
        return changes

    def table(self, db: str, name: str) -> Table | None:
        """Return the table's columns and key, or None if it is not known."""
        definition = self.definition(db, name)
        return definition.table()._replace(shadow_of=self.shadow_of(db, name)) if definition else None

    def definition(self, db: str, name: str) -> Definition | None:
        """Return the table's full definition, or None if it is not known."""
        entry = self._entry(db, name)
        return entry if isinstance(entry, Definition) else None

    def shadow_of(self, db: str, name: str) -> str | None:
        """Return the real table's name if this is a shadow table of an online schema change."""
        return self._shadows.real_table(db, name)

    @property
    def has_merge_tables(self) -> bool:
        """Whether any table may be a MERGE table."""
        return bool(self._merge_tables)

    def changed_with(self, db: str, name: str) -> list[Name]:
        """List the other tables whose rows may change with this one's, without row events, because of a MERGE table."""
        if not self._merge_tables:
            return []
        merges = (self.definition(*each) for each in sorted(self._merge_tables))
        return merge_tables.changed_with((db, name), [each for each in merges if each and each.is_merge], self)

    def children_of(self, db: str, name: str) -> list[tuple[Definition, ForeignKey]]:
        """List the known foreign keys that act on changes to a table, each with the table that has it."""
        return self._relations.children_of((db, name))

    def with_unknown_foreign_keys(self) -> list[Name]:
        """List the tables that may exist, and whose foreign keys or whole definitions are not known."""
        names = sorted(self._relations.unknown)
        return [(self._database(db).name, self.listed_name(db, name) or name) for db, name in names]

    def set_foreign_keys(self, db: str, name: str, keys: Keys) -> None:
        """Replace a table's foreign keys. This does nothing if its definition is not known."""
        if (old := self.definition(db, name)) and (new := with_keys(old, keys)) != old:
            self._store(self._database(db), name, new)

    def is_view(self, db: str, name: str) -> bool:
        """Return whether the name is a view's. A statement that writes to a view changes some other table."""
        return self._entry(db, name) is _NotTable.VIEW

    def is_free(self, db: str, name: str) -> bool:
        """Return whether it is certain that no table or view has this name."""
        return self._entry(db, name) is _NotTable.ABSENT

    def lists(self, db: str, name: str) -> bool:
        """Return whether `names` includes this table."""
        return self.listed_name(db, name) is not None

    def listed_name(self, db: str, name: str) -> str | None:
        """Return the table's name as `names` spells it, or None if `names` does not include it."""
        entry = self._database(db).entries.get(self.dialect.folded(name))
        return entry.name if isinstance(entry, Definition | _Unknown) else None

    def why_unknown(self, db: str, name: str) -> str:
        """Return a clause that says why the table is unknown, such as `it is a view`. It is empty for a known table."""
        entry = self._entry(db, name)
        if entry is _NotTable.VIEW:
            return "it is a view"
        if entry is _NotTable.ABSENT:
            return "it did not exist at that point of the schema's history"
        return entry.why if isinstance(entry, _Unknown) else ""

    def names(self) -> list[Name]:
        """List every table that may exist, whether its definition is known or not."""
        return [(database.name, name) for database in self._databases.values() for name in _tables_of(database)]

    def names_in(self, db: str) -> list[str]:
        """List the tables that may exist in one database."""
        return _tables_of(self._database(db))

    def shadow_names_in(self, db: str) -> list[str]:
        """List a database's tables whose names are like those of shadow tables."""
        return [name for each in sorted(self._database(db).shadow_names) if (name := self.listed_name(db, each))]

    def notes_in(self, db: str) -> Mapping[str, ShadowNote]:
        """Return the notes on a database's tables, by their case-folded names."""
        return self._database(db).notes

    def set_note(self, db: str, name: str, note: ShadowNote | None) -> None:
        """Set or remove the note on a listed table."""
        notes, folded = self._database(db).notes, self.dialect.folded(name)
        if notes.pop(folded, None) != note:
            self._changes[self._key(db, name, _NOTE)] = note and msgpack.packb(note)
        if note:
            notes[folded] = note

    def outcome(self, name: Name, sources: Mapping[str, str] | None = None) -> DdlOutcome:
        """Describe the table's current state. Without `sources`, every column has kept its name."""
        if not (definition := self.definition(*name)):
            return DdlOutcome()
        table = definition.visible()
        old_names = tuple(column.name if sources is None else sources.get(column.name) for column in table.columns)
        return DdlOutcome(table, sources=old_names, indexes=definition.secondary_indexes(), charset=definition.charset)

    def forget(self, db: str, name: str, why: str, *, keeps_children: bool = False) -> None:
        """Mark a table as unknown, for this reason.

        It may have been renamed, and so may its columns. Unless `keeps_children` rules that out, the foreign keys of
        the tables that refer to it become unknown too.
        """
        self._set(db, name, _Unknown(name, why))
        if not keeps_children:
            self._relations.forget_children((db, name))

    def forget_database(self, db: str, why: str) -> None:
        """Forget a database's tables, its free names, its character set, and whether it exists."""
        known = self._database(db)
        names = _tables_of(known)
        ordinary = {name: note for name, note in known.notes.items() if note.is_ordinary}
        self._reset(_Database(db, why=why))
        for name in names:
            self.forget(db, name, why)
        for name, note in ordinary.items():
            self.set_note(db, name, note)

    def forget_all(self, why: str) -> None:
        """Forget every database, and whether there are others."""
        for database in list(self._databases.values()):
            self.forget_database(database.name, why)
        self.set_has_every_database(False)

    def define(self, definition: Definition) -> None:
        """Add or replace a table's definition."""
        self._set(definition.db, definition.name, definition)

    def define_view(self, db: str, name: str) -> None:
        """Record that this name is a view's."""
        self._set(db, name, _NotTable.VIEW)

    def define_database(self, db: str, charset: str | None, *, complete: bool) -> None:
        """Start a database empty. `complete` promises that each of its tables will be defined or forgotten."""
        self._reset(_Database(db, True, charset, None if complete else _UNSEEN))

    def set_has_every_database(self, has: bool) -> None:
        """Record whether the catalog lists every database, so that any other name is free."""
        self._has_every_database = has
        self._changes[_PREFIX] = msgpack.packb(has)

    def apply(self, statement: Statement) -> list[Change]:
        """Apply a statement. Return its changes to tables and databases in order, or none if it is not DDL."""
        changes = self._shadows.apply(statement.actions)
        return changes if statement.kind is StatementKind.DDL else []

    def load_dump(self, sql: bytes) -> None:
        """Load a schema file. It defines each table that it creates, even with IF NOT EXISTS, and no others."""
        for statement in read_dump(sql, self.dialect):
            for action in statement.actions:
                if isinstance(action, actions.CreateDatabase):
                    database = self._database(action.db)
                    database.exists, database.charset = True, action.charset
                    self._save(database)
                elif isinstance(action, actions.CreateTable):
                    self._perform(action._replace(if_not_exists=False))
                elif not isinstance(action, actions.DropDatabase):
                    self._perform(action)

    def _perform(self, action: actions.Action) -> Iterable[Change]:
        match action:
            case actions.CreateTable():
                return self._create_table(action)
            case actions.AlterTable():
                return self._alter_table(action)
            case actions.DetachPartition(name, model):
                return [self._create_table(actions.CreateTable(name, model))[0]._replace(effects=(BRINGS_ROWS,))]
            case actions.DropTable(name):
                if not self.is_view(*name):
                    self._set(*name, _NotTable.ABSENT)
                return [Change.dropped(*name)]
            case actions.Truncate(name):
                return [Change("truncate", *name, (), self.outcome(name))]
            case actions.Touch(name, why, effects):
                if why:
                    self.forget(*name, why)
                return [Change("ddl", *name, effects, self.outcome(name))]
            case actions.CreateView(name):
                self.define_view(*name)
            case actions.DropView(name):
                if self.is_view(*name):
                    self._set(*name, _NotTable.ABSENT)
            case actions.ForgetAll(why):
                self.forget_all(why)
            case _:
                return self._change_database(action)
        return []

    def _create_table(self, action: actions.CreateTable) -> list[Change]:
        db, name = action.name
        before = self._entry(db, name)
        if action.if_not_exists and before is not _NotTable.ABSENT:
            if not isinstance(before, _Unknown):
                return []
            if before.why == _UNSEEN:
                self._set(
                    db, name, _Unknown(name, "CREATE TABLE IF NOT EXISTS may have met an older table of its name")
                )
            return [Change("ddl", db, name, (), DdlOutcome())]
        try:
            if callable(action.source):
                table = action.source(self._database(db).charset)
                self.define(self._relations.completed(table, table.foreign_keys))
            elif model := self.definition(*action.source):
                self.define(resorted(model, self.dialect)._replace(db=db, name=name, foreign_keys=()))
            else:
                why = f"it was created LIKE {'.'.join(action.source)!r}, which is not known"
                self.forget(db, name, why, keeps_children=True)
        except UnsupportedDdlError as error:
            self.forget(db, name, f"its CREATE statement leaves it uncertain: {error}", keeps_children=True)
        dropped = action.replaces and before is not _NotTable.ABSENT
        created = self.definition(db, name)
        has_rows = created is not None and (created.is_merge or created.columns[0].sequence)
        effects = (*[DROPS_ROWS] * dropped, *[CONVERTS_VALUES] * has_rows)
        return [Change("ddl", db, name, effects, self.outcome(action.name)._replace(sources=None))]

    def _alter_table(self, action: actions.AlterTable) -> list[Change]:
        old, new, change = action.name, action.new_name, action.change
        before = self._entry(*old)
        if before is _NotTable.ABSENT and action.if_exists:
            return []
        if old != new:
            self._set(*old, _NotTable.ABSENT)
        if before is _NotTable.VIEW:
            self.define_view(*new)
            return []
        self._relations.follow(old, new, before if isinstance(before, Definition) else None, change)
        effects, sources = change.possible_effects(), None
        if isinstance(before, Definition):
            try:
                definition, sources, effects = change.apply(before, lambda db: self._database(db).charset)
                definition = definition._replace(db=new[0], name=new[1])
                self.define(self._relations.completed(definition, altered_keys(before, definition, change)))
                if definition.indexes != before.indexes:
                    self._relations.forget_detached(definition)
            except UnsupportedDdlError as error:
                self.forget(*new, f"ALTER TABLE leaves it uncertain: {error}", keeps_children=True)
        elif old != new:
            self.forget(*new, f"it was renamed from {'.'.join(old)!r}, which is not known", keeps_children=True)
        elif before is _NotTable.ABSENT:
            self.forget(*new, "it was made where the log does not show it", keeps_children=True)
        outcome = self.outcome(new, sources)
        if old == new:
            return [Change("ddl", *new, effects, outcome)]
        effects = tuple(dict.fromkeys((BRINGS_ROWS, *effects)))
        return [Change("ddl", *new, effects, outcome._replace(renamed_from=old)), Change.dropped(*old)]

    def _change_database(self, action: actions.DatabaseAction) -> list[Change]:
        database = self._database(action.db)
        changes = [Change("ddl", action.db, None)]
        if isinstance(action, actions.DropDatabase):
            changes = [Change.dropped(action.db, name) for name in sorted(_tables_of(database))]
            changes.append(Change("ddl", action.db, None, (DROPS_ROWS,)))
            self._reset(_Database(action.db, exists=False, why=None))
        elif isinstance(action, actions.AlterDatabase):
            if not action.keeps_charset:
                database.exists, database.charset = True, action.charset
                self._save(database)
        elif not action.if_not_exists or database.exists is False:
            self.define_database(action.db, action.charset, complete=True)
        elif database.exists:
            return []
        return changes

    def _database(self, db: str) -> _Database:
        """Return a database. One that the catalog lacks is added only once it is passed to `_save`."""
        database = self._databases.get(self.dialect.folded(db))
        return database or (_Database(db, False, why=None) if self._has_every_database else _Database(db))

    def _entry(self, db: str, name: str) -> _Entry:
        database = self._database(db)
        entry = database.entries.get(self.dialect.folded(name))
        return entry or (_Unknown(name, database.why) if database.why else _NotTable.ABSENT)

    def _set(self, db: str, name: str, entry: _Entry) -> None:
        database, folded = self._database(db), self.dialect.folded(name)
        if (note := database.notes.get(folded)) and (note.moved or isinstance(entry, _NotTable)):
            self.set_note(db, name, None)
        self._store(database, name, entry)

    def _store(self, database: _Database, name: str, entry: _Entry) -> None:
        db, folded = database.name, self.dialect.folded(name)
        self._index(database, folded, entry)
        if entry is _NotTable.ABSENT and database.why is None:
            if database.entries.pop(folded, None):
                self._changes[self._key(db, name)] = None
            return
        if database.exists is False:  # The database was created by DDL that was not logged.
            database.exists, database.why = None, _UNSEEN
            self._save(database)
        elif self.dialect.folded(db) not in self._databases:
            self._save(database)
        database.entries[folded] = entry
        self._changes[self._key(db, name)] = msgpack.packb(entry.value if isinstance(entry, _NotTable) else entry)

    def _index(self, database: _Database, folded: str, entry: _Entry) -> None:
        """Keep track of the few tables that need special care, so that no statement has to search for them."""
        self.version += 1
        if isinstance(entry, _NotTable):
            database.shadow_names.discard(folded)
        elif is_shadow_name(folded):
            database.shadow_names.add(folded)
        if isinstance(entry, Definition) and entry.is_merge:
            self._merge_tables.add((entry.db, entry.name))
        keys = entry.foreign_keys if isinstance(entry, Definition) else None if isinstance(entry, _Unknown) else ()
        self._relations.record((database.name, folded), keys)

    def _reset(self, database: _Database) -> None:
        for name in list(self.notes_in(database.name)):
            self.set_note(database.name, name, None)
        for name in self._database(database.name).entries:
            self._changes[self._key(database.name, name)] = None
            self._relations.record((database.name, name), ())
        self.version += 1
        if database.exists is False and self._has_every_database:
            self._databases.pop(self.dialect.folded(database.name), None)
            self._changes[self._key(database.name)] = None
        else:
            self._save(database)

    def _save(self, database: _Database) -> None:
        self._databases[self.dialect.folded(database.name)] = database
        fields = (database.name, database.exists, database.charset, database.why)
        self._changes[self._key(database.name)] = msgpack.packb(fields)

    def _key(self, *names: str) -> str:
        """Return a key of the reader state. A database's key sorts before those of its tables."""
        return _PREFIX + "/".join(self.dialect.folded(name).replace("%", "%25").replace("/", "%2F") for name in names)

    def _restore(self, names: list[str], value: Any) -> None:
        names = [name.replace("%2F", "/").replace("%25", "%") for name in names]
        if names == [""]:
            self._has_every_database = bool(value)
        elif len(names) == 1:
            self._databases[names[0]] = _Database(*value)
        elif len(names) == 3:
            self._databases[names[0]].notes[names[1]] = ShadowNote(*value)
        elif isinstance(value, int):
            self._databases[names[0]].entries[names[1]] = _NotTable(value)
        else:
            entry = _Unknown(*value) if len(value) == len(_Unknown._fields) else Definition.from_tuple(value)
            self._databases[names[0]].entries[names[1]] = entry
            self._index(self._databases[names[0]], names[1], entry)


def _tables_of(database: _Database) -> list[str]:
    return [entry.name for entry in database.entries.values() if not isinstance(entry, _NotTable)]
