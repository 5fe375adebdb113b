"""The history of DDL, folded into each table's definition at one position of the log."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from types import MappingProxyType
from typing import Any, NamedTuple

import msgpack

from tailrace.protocol.errors import MalformedError, command
from tailrace.protocol.schema import actions
from tailrace.protocol.schema.context import Name, UnsupportedDdlError
from tailrace.protocol.schema.create import resorted
from tailrace.protocol.schema.definition import Definition
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.dump import read_dump
from tailrace.protocol.schema.effects import BRINGS_ROWS, DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.statement import Statement, StatementKind
from tailrace.protocol.schema.table import Table

_PREFIX = "schema/"
_UNSEEN = "its definition has not been seen"


class Change(NamedTuple):
    op: str
    """`ddl` or `truncate`."""
    db: str
    table: str | None
    """None for the database itself."""
    effects: tuple[str, ...] = ()
    """How rows changed with no row event; see `effects`."""
    outcome: DdlOutcome | None = None
    """None for a database."""

    def fields(self, sql: str) -> tuple[object, ...]:
        """What follows the ordinal in its DDL record."""
        return self.op, self.db, self.table, sql, self.effects, *([self.outcome.pack()] if self.outcome else [])


class _Other(Enum):
    ABSENT = 0
    VIEW = 1


class _Unknown(NamedTuple):
    name: str
    why: str


_Entry = Definition | _Unknown | _Other


@dataclass
class _Database:
    name: str
    exists: bool | None = None
    charset: str | None = None
    why: str | None = _UNSEEN
    """Why a name without an entry is unknown. None if every table has an entry, so that any other name is free."""
    entries: dict[str, _Entry] = field(default_factory=dict)


class Catalog:
    """A name is known, unknown for a reason, or certainly free: CREATE ... IF NOT EXISTS counts only on a free one.

    It is saved as notes: one for each table and database, and one that says whether other databases may exist.
    """

    def __init__(self, dialect: Dialect, notes: Mapping[str, bytes] = MappingProxyType({})) -> None:
        self.dialect = dialect
        self._databases: dict[str, _Database] = {}
        self._has_every_database = False
        self._notes: dict[str, bytes | None] = {}
        for key in sorted(key for key in notes if key.startswith(_PREFIX)):
            try:
                self._restore(key.removeprefix(_PREFIX).split("/"), msgpack.unpackb(notes[key], use_list=False))
            except (ValueError, TypeError, LookupError):
                hint = f"To discard the saved position and start a new stream, run: {command('reset')}"
                raise MalformedError(f"the saved schema {key!r} is damaged.", code="state.damaged", hint=hint) from None

    def take_notes(self) -> dict[str, bytes | None]:
        """The notes that changed since the last call; None deletes one."""
        notes, self._notes = self._notes, {}
        return notes

    def table(self, db: str, name: str) -> Table | None:
        definition = self.definition(db, name)
        return definition.table() if definition else None

    def definition(self, db: str, name: str) -> Definition | None:
        entry = self._entry(db, name)
        return entry if isinstance(entry, Definition) else None

    def is_view(self, db: str, name: str) -> bool:
        """A statement that writes to a view changes some other table."""
        return self._entry(db, name) is _Other.VIEW

    def is_free(self, db: str, name: str) -> bool:
        return self._entry(db, name) is _Other.ABSENT

    def lists(self, db: str, name: str) -> bool:
        """Whether `names` has it."""
        return isinstance(self._database(db).entries.get(self.dialect.folded(name)), Definition | _Unknown)

    def why_unknown(self, db: str, name: str) -> str:
        """A clause about the table, such as `ALTER TABLE changed it`. Empty if the table is known."""
        entry = self._entry(db, name)
        if isinstance(entry, _Other):
            return "it is a view" if entry is _Other.VIEW else "it did not exist at that point of the schema's history"
        return entry.why if isinstance(entry, _Unknown) else ""

    def names(self) -> list[Name]:
        """Every table that may exist, known or not."""
        return [(database.name, name) for database in self._databases.values() for name in _tables_of(database)]

    def forget(self, db: str, name: str, why: str) -> None:
        self._set(db, name, _Unknown(name, why))

    def forget_database(self, db: str, why: str) -> None:
        """Forgets its tables, which names are free in it, its character set, and whether it exists."""
        known = self._database(db)
        names = _tables_of(known)
        self._reset(_Database(db, why=why))
        for name in names:
            self.forget(db, name, why)

    def forget_all(self, why: str) -> None:
        for database in list(self._databases.values()):
            self.forget_database(database.name, why)
        self.set_has_every_database(False)

    def define(self, definition: Definition) -> None:
        self._set(definition.db, definition.name, definition)

    def define_view(self, db: str, name: str) -> None:
        self._set(db, name, _Other.VIEW)

    def define_database(self, db: str, charset: str | None, *, complete: bool) -> None:
        """Starts it empty. `complete` promises that all of its tables will be defined or forgotten."""
        self._reset(_Database(db, True, charset, None if complete else _UNSEEN))

    def set_has_every_database(self, has: bool) -> None:
        self._has_every_database = has
        self._notes[_PREFIX] = msgpack.packb(has)

    def apply(self, statement: Statement) -> list[Change]:
        """The changes that DDL makes to tables and databases, step by step; none for other kinds of statement."""
        changes = [change for action in statement.actions for change in self._perform(action)]
        return changes if statement.kind is StatementKind.DDL else []

    def load_dump(self, sql: bytes) -> None:
        """Takes the file to describe each table that it creates, with or without IF NOT EXISTS, and no others."""
        for statement in read_dump(sql, self.dialect):
            for action in statement.actions:
                if isinstance(action, actions.CreateDatabase):
                    database = self._database(action.db)
                    database.exists, database.charset = True, action.charset
                    self._note(database)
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
            case actions.Detach(name, model):
                return [self._create_table(actions.CreateTable(name, model))[0]._replace(effects=(BRINGS_ROWS,))]
            case actions.DropTable(name):
                if not self.is_view(*name):
                    self._set(*name, _Other.ABSENT)
                return [_gone(*name)]
            case actions.Truncate(name):
                return [Change("truncate", *name, (), self._outcome(name))]
            case actions.Touch(name, why, effects):
                if why:
                    self.forget(*name, why)
                return [Change("ddl", *name, effects, self._outcome(name))]
            case actions.CreateView(name):
                self.define_view(*name)
            case actions.DropView(name):
                if self.is_view(*name):
                    self._set(*name, _Other.ABSENT)
            case actions.ForgetAll(why):
                self.forget_all(why)
            case _:
                return self._change_database(action)
        return []

    def _create_table(self, action: actions.CreateTable) -> list[Change]:
        db, name = action.name
        before = self._entry(db, name)
        if action.if_not_exists and before is not _Other.ABSENT:
            if not isinstance(before, _Unknown):
                return []
            if before.why == _UNSEEN:
                self.forget(db, name, "CREATE TABLE IF NOT EXISTS may have met an older table of its name")
            return [Change("ddl", db, name, (), DdlOutcome())]
        try:
            if callable(action.source):
                self.define(action.source(self._database(db).charset))
            elif model := self.definition(*action.source):
                self.define(resorted(model, self.dialect)._replace(db=db, name=name))
            else:
                self.forget(db, name, f"it was created LIKE {'.'.join(action.source)!r}, which is not known")
        except UnsupportedDdlError as error:
            self.forget(db, name, f"its CREATE statement leaves it uncertain: {error}")
        dropped = action.replaces and before is not _Other.ABSENT
        return [Change("ddl", db, name, (DROPS_ROWS,) * dropped, self._outcome(action.name)._replace(sources=None))]

    def _alter_table(self, action: actions.AlterTable) -> list[Change]:
        old, new, change = action.name, action.new_name, action.change
        before = self._entry(*old)
        if before is _Other.ABSENT and action.if_exists:
            return []
        if old != new:
            self._set(*old, _Other.ABSENT)
        if before is _Other.VIEW:
            self.define_view(*new)
            return []
        effects, sources = change.possible_effects(), None
        if isinstance(before, Definition):
            try:
                definition, sources, effects = change.apply(before, lambda db: self._database(db).charset)
                self.define(definition._replace(db=new[0], name=new[1]))
            except UnsupportedDdlError as error:
                self.forget(*new, f"ALTER TABLE leaves it uncertain: {error}")
        elif old != new:
            self.forget(*new, f"it was renamed from {'.'.join(old)!r}, which is not known")
        elif before is _Other.ABSENT:
            self.forget(*new, "it was made where the log does not show it")
        outcome = self._outcome(new, sources)
        if old == new:
            return [Change("ddl", *new, effects, outcome)]
        effects = tuple(dict.fromkeys((BRINGS_ROWS, *effects)))
        return [Change("ddl", *new, effects, outcome._replace(renamed_from=old)), _gone(*old)]

    def _outcome(self, name: Name, sources: Mapping[str, str] | None = None) -> DdlOutcome:
        """Without `sources`, each column is what it was."""
        if not (definition := self.definition(*name)):
            return DdlOutcome()
        table = definition.visible()
        return DdlOutcome(
            table, sources=tuple(c.name if sources is None else sources.get(c.name) for c in table.columns)
        )

    def _change_database(self, action: actions.DatabaseAction) -> list[Change]:
        database = self._database(action.db)
        changes = [Change("ddl", action.db, None)]
        if isinstance(action, actions.DropDatabase):
            changes = [_gone(action.db, name) for name in sorted(_tables_of(database))]
            changes.append(Change("ddl", action.db, None, (DROPS_ROWS,)))
            self._reset(_Database(action.db, exists=False, why=None))
        elif isinstance(action, actions.AlterDatabase):
            if not action.keeps_charset:
                database.exists, database.charset = True, action.charset
                self._note(database)
        elif not action.if_not_exists or database.exists is False:
            self.define_database(action.db, action.charset, complete=True)
        elif database.exists:
            return []
        return changes

    def _database(self, db: str) -> _Database:
        """One that has no note yet is kept only once `_note` is called with it."""
        database = self._databases.get(self.dialect.folded(db))
        return database or (_Database(db, False, why=None) if self._has_every_database else _Database(db))

    def _entry(self, db: str, name: str) -> _Entry:
        database = self._database(db)
        entry = database.entries.get(self.dialect.folded(name))
        return entry or (_Unknown(name, database.why) if database.why else _Other.ABSENT)

    def _set(self, db: str, name: str, entry: _Entry) -> None:
        database, folded = self._database(db), self.dialect.folded(name)
        if entry is _Other.ABSENT and database.why is None:
            if database.entries.pop(folded, None):
                self._notes[self._key(db, name)] = None
            return
        if database.exists is False:  # made where the log does not show it
            database.exists, database.why = None, _UNSEEN
            self._note(database)
        elif self.dialect.folded(db) not in self._databases:
            self._note(database)
        database.entries[folded] = entry
        self._notes[self._key(db, name)] = msgpack.packb(entry.value if isinstance(entry, _Other) else entry)

    def _reset(self, database: _Database) -> None:
        for name in self._database(database.name).entries:
            self._notes[self._key(database.name, name)] = None
        if database.exists is False and self._has_every_database:
            self._databases.pop(self.dialect.folded(database.name), None)
            self._notes[self._key(database.name)] = None
        else:
            self._note(database)

    def _note(self, database: _Database) -> None:
        self._databases[self.dialect.folded(database.name)] = database
        fields = (database.name, database.exists, database.charset, database.why)
        self._notes[self._key(database.name)] = msgpack.packb(fields)

    def _key(self, *names: str) -> str:
        """A database's key sorts before its tables'."""
        return _PREFIX + "/".join(self.dialect.folded(name).replace("%", "%25").replace("/", "%2F") for name in names)

    def _restore(self, names: list[str], value: Any) -> None:
        names = [name.replace("%2F", "/").replace("%25", "%") for name in names]
        if names == [""]:
            self._has_every_database = bool(value)
        elif len(names) == 1:
            self._databases[names[0]] = _Database(*value)
        elif isinstance(value, int):
            self._databases[names[0]].entries[names[1]] = _Other(value)
        else:
            entry = _Unknown(*value) if len(value) == len(_Unknown._fields) else Definition.from_tuple(value)
            self._databases[names[0]].entries[names[1]] = entry


def _gone(db: str, name: str) -> Change:
    return Change("ddl", db, name, (DROPS_ROWS,), DdlOutcome(exists=False))


def _tables_of(database: _Database) -> list[str]:
    return [entry.name for entry in database.entries.values() if not isinstance(entry, _Other)]
