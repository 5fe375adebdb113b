"""This module applies an ALTER TABLE to a definition. It mirrors mysql_prepare_alter_table().

A statement's clauses do not run one after the other: each names columns and indexes as the old table has them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from tailrace.protocol.schema import types
from tailrace.protocol.schema.columns import ColumnClause
from tailrace.protocol.schema.context import UnsupportedDdlError
from tailrace.protocol.schema.create import ROW_END, ROW_START, Options, assemble
from tailrace.protocol.schema.definition import Definition, Index, IndexPart, Period
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.effects import CONVERTS_VALUES, DROPS_ROWS, FILLS_COLUMN, keeps_values
from tailrace.protocol.schema.foreign_keys import renamed
from tailrace.protocol.schema.indexes import IndexClause, carried_over, inherited
from tailrace.protocol.schema.table import Column

FIRST = ""


class ColumnChange(NamedTuple):
    """An ADD, CHANGE or MODIFY of a column. `conditional` means MariaDB's IF EXISTS or IF NOT EXISTS."""

    clause: ColumnClause
    old: str | None
    after: str | None
    conditional: bool


class AlterResult(NamedTuple):
    """The new definition, the old name of each kept column by its new name, and the effects on rows."""

    definition: Definition
    sources: dict[str, str]
    effects: tuple[str, ...]


class _Slot(NamedTuple):
    """A column of the new table, with the old column and the clause that it comes from."""

    column: Column
    old: Column | None
    change: ColumnChange | None = None


@dataclass
class Alteration:
    """The clauses of one ALTER TABLE. Keys are in lower case. A dropped name maps to whether it may be missing."""

    dialect: Dialect
    columns: list[ColumnChange] = field(default_factory=list)
    dropped_columns: dict[str, bool] = field(default_factory=dict)
    renamed_columns: dict[str, str] = field(default_factory=dict)
    adjusted: dict[str, dict[str, Any]] = field(default_factory=dict)
    indexes: list[IndexClause] = field(default_factory=list)
    dropped_indexes: dict[str, bool] = field(default_factory=dict)
    dropped_constraints: set[str] = field(default_factory=set)
    dropped_foreign_keys: dict[str, bool] = field(default_factory=dict)
    renamed_indexes: dict[str, str] = field(default_factory=dict)
    periods: list[Period] = field(default_factory=list)
    dropped_periods: set[str] = field(default_factory=set)
    options: Options = field(default_factory=Options)
    conversion: Options | None = None
    session_db: str | None = None
    """In MySQL, CONVERT TO CHARACTER SET DEFAULT uses the session's database, not the table's."""
    ends_versioning: bool = False
    effects: list[str] = field(default_factory=list)
    rebuilds: bool = False
    """The server rebuilds the definition, which can change its key by itself. Only `is_empty` reads this field."""
    may_ignore_drops: bool = field(default=False, compare=False)
    """InnoDB's own parser, which a copy uses in MySQL 5.7 and MariaDB, may miss a DROP FOREIGN KEY."""
    may_lose_keys: bool = field(default=False, compare=False)
    """It may rename the table by a copy. MySQL 5.7 and MariaDB then leave the foreign keys with the old name."""
    unsupported: str | None = None
    """The reason why the statement is not understood, if it is not."""

    @property
    def mariadb(self) -> bool:
        """Whether the statement ran on MariaDB."""
        return self.dialect.mariadb

    @property
    def is_empty(self) -> bool:
        """Whether the statement changes nothing that a definition holds."""
        return self == Alteration(self.dialect, effects=self.effects)

    def possible_effects(self) -> tuple[str, ...]:
        """Return every effect that the statement may have on a table whose definition is not known."""
        fills = self.unsupported or any(each.old is None for each in self.columns)
        converts = self.unsupported or self.conversion or any(each.old for each in self.columns)
        return self._effects(bool(fills), bool(converts or any(each.kind == "PRIMARY" for each in self.indexes)))

    def apply(self, old: Definition, charset_of: Callable[[str], str | None]) -> AlterResult:
        """Apply the clauses. Raise UnsupportedDdlError if one is not understood, or does not fit the definition."""
        if self.unsupported:
            raise UnsupportedDdlError(self.unsupported)
        if self._without_unmet_conditions(old).is_empty:
            return AlterResult(old, {each.name: each.name for each in old.columns}, self._effects(False, False))
        charset, forced = old.charset, None
        if self.conversion:
            db = old.db if self.mariadb else self.session_db
            charset = forced = self.conversion.charset or (charset_of(db) if db else None)
            if forced is None:
                raise UnsupportedDdlError("it converts to its database's character set, which is not known")
        if self.options.names_charset and (self.mariadb or not forced):  # In MySQL, CONVERT TO takes precedence.
            charset = self.options.charset or charset_of(old.db)
        slots = _with_renamed_inputs(self._arrange_columns(old, charset, forced))
        versioned = (old.versioned or self.options.versioned) and not self.ends_versioning
        if versioned and not any(slot.column.row_end for slot in slots):
            slots += [_Slot(each, each) for each in (ROW_START, ROW_END)]
        if not slots or len({lower(slot.column.name) for slot in slots}) < len(slots):
            raise UnsupportedDdlError("it would have no column, or two of one name")

        # An index takes the first column that had, or is added with, the name that it knows.
        now = {lower((slot.old or slot.column).name): slot for slot in reversed(slots)}
        periods = [each for each in old.periods if each.name not in self.dropped_periods]
        periods += (each for each in self.periods if all(each.name != other.name for other in periods))
        table = old._replace(
            columns=tuple(slot.column for slot in slots),
            charset=charset,
            engine=self.options.engine or old.engine,
            versioned=versioned,
            periods=tuple(self._with_renamed_columns(each) for each in periods),
        )
        if table.is_merge:
            table = table._replace(union=old.union if self.options.union is None else self.options.union)
        kept, added = self._indexes(old, now)
        sort = not self.mariadb or bool(added) or self._breaks_key(old, now)
        new = assemble(table, kept + added, self.dialect, sort=sort)
        _check_key(old, new)
        wide = [each.labels for each in new.columns if each.labels and each.charset in types.NOT_ASCII]
        if self.dialect.version < (8,) and len(set(wide)) < len(wide):
            raise UnsupportedDdlError(
                "two columns have the same labels in a wide character set, which MySQL 5.7 can garble"
            )
        pairs = list(zip(slots, new.columns, strict=True))
        fills = any(
            not column.nullable or column.default is not None or column.generated or column.auto_increment
            for slot, column in pairs
            if not slot.old
        )
        converts = any(
            (slot.change or _attributes(column) != _attributes(slot.old)) and not keeps_values(slot.old, column)
            for slot, column in pairs
            if slot.old
        )
        converts |= _changes_an_input(new, pairs, converts_text=bool(forced)) or old.is_merge != new.is_merge
        sources = {column.name: slot.old.name for slot, column in pairs if slot.old}
        return AlterResult(new, sources, self._effects(fills, converts))

    def _without_unmet_conditions(self, old: Definition) -> Self:
        """MariaDB leaves a table as it is if IF EXISTS and IF NOT EXISTS remove every clause."""
        columns, indexes = ({lower(each.name) for each in group} for group in (old.columns, old.indexes))
        keys = {lower(key.name) for key in old.foreign_keys or ()}
        return replace(
            self,
            columns=self._wanted(columns),
            adjusted={name: fields for name, fields in self.adjusted.items() if name in columns},
            indexes=[each for each in self.indexes if not (each.if_not_exists and _name_of(each) in indexes)],
            dropped_columns={
                name: may_lack for name, may_lack in self.dropped_columns.items() if name in columns or not may_lack
            },
            dropped_foreign_keys={
                name: may_lack for name, may_lack in self.dropped_foreign_keys.items() if name in keys or not may_lack
            },
            dropped_indexes={
                name: may_lack for name, may_lack in self.dropped_indexes.items() if name in indexes or not may_lack
            },
        )

    def _effects(self, fills: bool, converts: bool) -> tuple[str, ...]:
        empties = self.options.engine == "blackhole"
        converts |= self.options.union is not None
        effects = (*self.effects, *[DROPS_ROWS] * empties, *[FILLS_COLUMN] * fills, *[CONVERTS_VALUES] * converts)
        return tuple(dict.fromkeys(effects))

    def new_column_names(self) -> dict[str, str]:
        """Return the name that the statement gives to each column that it changes, by its old name in lower case."""
        return self.renamed_columns | {each.old: each.clause.name for each in self.columns if each.old}

    def column_renames(self) -> dict[str, str]:
        """Return those of `new_column_names` that differ from the old ones in more than case."""
        return {old: new for old, new in self.new_column_names().items() if old != lower(new)}

    def _with_renamed_columns(self, period: Period) -> Period:
        return Period(period.name, *renamed(period[1:], self.new_column_names()))

    def _wanted(self, names: set[str]) -> list[ColumnChange]:
        """Return the column changes whose conditions are met. This mirrors MariaDB's handle_if_exists_options()."""
        wanted, named = [], set(names)
        for each in self.columns:
            name = lower(each.clause.name)
            if not each.conditional or (name not in named if each.old is None else each.old in names):
                wanted.append(each)
                named.add(name)
        return wanted

    def _arrange_columns(self, old: Definition, charset: str | None, forced: str | None) -> list[_Slot]:
        # MariaDB keeps the hidden columns of a versioned table last.
        own = old.columns[:-2] if old.columns[-1].row_end == "implicit" else old.columns
        names = {lower(column.name) for column in own}
        if any(name not in names and not may_lack for name, may_lack in self.dropped_columns.items()):
            raise UnsupportedDdlError("it drops a column that the known definition lacks")
        wanted = self._wanted(names)
        changes = {each.old: each for each in reversed(wanted) if each.old}

        def build(change: ColumnChange) -> Column:
            return change.clause.column(charset, mariadb=self.mariadb, forced=forced)

        slots = []
        for column in own:
            name = lower(column.name)
            if name in self.dropped_columns:
                continue
            if change := changes.get(name):
                resizes = forced and not (self.mariadb or self.dialect.version < (8,) or change.clause.type.numbers)
                slots.append(_Slot(types.resized(build(change), column) if resizes else build(change), column, change))
            else:
                kept = column._replace(name=self.renamed_columns.get(name, column.name), **self.adjusted.get(name, {}))
                slots.append(_Slot(types.converted(kept, forced, mariadb=self.mariadb) if forced else kept, column))
        changed = {id(slot.change): slot for slot in slots if slot.change}
        for change in wanted:
            if slot := changed.get(id(change)):
                if change.after is None:
                    continue
                slots.remove(slot)
            else:
                if change.old:  # MariaDB lets a statement change a column that it adds.
                    added = slots.pop(_find(slots, lower(change.clause.name)))
                    if added.old or not self.mariadb:
                        raise UnsupportedDdlError("it changes a column that the known definition lacks")
                slot = _Slot(build(change)._replace(**self.adjusted.get(lower(change.clause.name), {})), None, change)
            after = change.after
            slots.insert(len(slots) if after is None else 0 if after == FIRST else _find(slots, after) + 1, slot)
        return slots

    def _breaks_key(self, old: Definition, now: dict[str, _Slot]) -> bool:
        """Return MariaDB's modified_primary_key. Without it or a new index, the indexes keep their order."""
        return any(
            not (slot := now.get(lower(part.column or ""))) or (index.name != "PRIMARY" and slot.column.nullable)
            for index in old.candidates()
            if not self._drops(index, old)
            for part in index.parts
        )

    def _drops(self, index: Index, old: Definition) -> bool:
        """MariaDB's DROP CONSTRAINT takes a foreign key before a unique index of the same name."""
        name = lower(index.name)
        constraints = self.dropped_constraints - {lower(key.name) for key in old.foreign_keys or ()}
        return name in self.dropped_indexes or (index.unique and name in constraints)

    def _indexes(self, old: Definition, now: dict[str, _Slot]) -> tuple[list[IndexClause], list[IndexClause]]:
        """Return the indexes that stay, and the new ones."""
        names = {lower(index.name) for index in old.indexes}
        needed = {name for name, may_lack in self.dropped_indexes.items() if not may_lack}
        # A non-unique index may have another name than the inferred one. That matters only if it may be a unique one.
        has_unique = any(index.unique and index.name != "PRIMARY" for index in old.indexes)
        if needed - names and ("primary" in needed - names or has_unique):
            raise UnsupportedDdlError("it drops an index that the known definition lacks")
        before = {column.name: column for column in old.columns}

        def follow(part: IndexPart) -> IndexPart:
            if part.column is None:
                return part
            was, slot = before[part.column], now[lower(part.column)]
            if slot.old:
                return carried_over(part, was, slot.column, mariadb=self.mariadb)
            return inherited(part, was, slot.column)

        clauses = []
        for index in old.indexes:
            name = lower(index.name)
            if self._drops(index, old):
                continue
            parts = tuple(follow(part) for part in index.parts if part.column is None or lower(part.column) in now)
            if parts and parts != (IndexPart(ROW_END.name),) * old.versioned:
                kind = "UNIQUE" if index.unique else "FOREIGN" if index.implied else "KEY"
                kind = "PRIMARY" if name == "primary" else "FULLTEXT" if index.fulltext else kind
                clauses.append(IndexClause(kind, self.renamed_indexes.get(name, index.name), parts, index.using_hash))
        added = []
        for clause in self.indexes:
            name = _name_of(clause)
            if not (clause.if_not_exists and name in names):
                added.append(clause)
                names.add(name)
        return clauses, added


def _attributes(column: Column) -> Column:
    """Return a column without the fields that can change while its values stay the same."""
    return column._replace(name="", default=None, inputs=None)


def _with_renamed_inputs(slots: list[_Slot]) -> list[_Slot]:
    """Follow column renames in expressions. One that the statement itself writes may use the old or the new name."""
    names = {lower(slot.old.name): slot.column.name for slot in slots if slot.old}

    def follow(slot: _Slot, inputs: tuple[str, ...]) -> _Slot:
        now = renamed(inputs, names)
        return slot._replace(column=slot.column._replace(inputs=now + inputs if slot.change else now))

    return [follow(slot, slot.column.inputs) if slot.column.inputs else slot for slot in slots]


def _changes_an_input(new: Definition, pairs: list[tuple[_Slot, Column]], *, converts_text: bool) -> bool:
    """Return whether a generated column may get other values. A definition lacks collations, so any change counts."""
    changed = {column.name for slot, column in pairs if slot.change or (converts_text and column.charset)}
    computed = set(new.computed_columns())
    redefines = any(slot.old and column.name in changed for slot, column in pairs)
    return any(
        redefines if column.inputs is None else not changed.isdisjoint(column.inputs)
        for slot, column in pairs
        if slot.old and column.name in computed
    )


def _name_of(clause: IndexClause) -> str:
    """Return the name that IF NOT EXISTS looks for."""
    first = clause.parts[0].column if clause.parts else None
    return "primary" if clause.kind == "PRIMARY" else lower(clause.name or first or "")


def _find(slots: list[_Slot], name: str) -> int:
    for at, slot in enumerate(slots):
        if lower(slot.column.name) == name:
            return at
    raise UnsupportedDdlError("it names a column that the known definition lacks")


def _check_key(old: Definition, new: Definition) -> None:
    """Raise if the order of the unique indexes is not known, and that order decides the new key."""
    before, after = old.candidates(), new.candidates()
    if not old.ordered and len(after) > 1 and after[0].name not in ("PRIMARY", before and before[0].name):
        raise UnsupportedDdlError("one of several unique indexes becomes its key")
