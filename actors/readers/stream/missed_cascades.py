"""Finds the tables in which a cascade may have been missed, or wrongly applied, because a foreign key was uncertain."""

import re
from collections.abc import Callable, Mapping

from tailrace.protocol.graph import reachable
from tailrace.protocol.schema.actions import AlterTable, CreateTable, DropDatabase, DropTable
from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.schema.catalog import Catalog, Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.foreign_keys import Keys
from tailrace.protocol.schema.statement import Statement
from tailrace.protocol.table_filter import TableFilter

_MAY_DROP_KEY = re.compile(r"(?>.*?\bDROP\b).*?\b(FOREIGN|CONSTRAINT)\b", re.I | re.S)
_ENGINE = re.compile(r"\bENGINE\b", re.I)


def cascade_parents(keys: Keys) -> list[Name]:
    """List the tables from which one of these foreign keys cascades."""
    return [key.parent for key in keys or () if key.cascades]


def assumes_innodb(definition: Definition | None) -> bool:
    """Return whether a table has a cascading key that the server ignored, unless its default engine was InnoDB."""
    return definition is not None and definition.engine is None and bool(cascade_parents(definition.foreign_keys))


class ObservedCatalog(Catalog):
    """A catalog that reports each statement before and after it is applied."""

    def __init__(self, dialect: Dialect, state: Mapping[str, bytes]) -> None:
        super().__init__(dialect, state)
        self.before_statement: Callable[[Statement], None] = lambda _: None
        self.after_statement: Callable[[Statement], None] = lambda _: None

    def apply(self, statement: Statement) -> list[Change]:
        self.before_statement(statement)
        changes = super().apply(statement)
        self.after_statement(statement)
        return changes


class MissedCascades:
    """Collects the tables that need a repair. It needs no saved state, since the catalog records what is uncertain.

    A repair becomes due when the uncertainty ends: the keys are learnt, or DDL removes what could be learnt.
    """

    def __init__(self, catalog: Catalog, tables: TableFilter, *, is_innodb_default: bool) -> None:
        self._catalog = catalog
        self._tables = tables
        self._is_innodb_default = is_innodb_default
        self._due: set[Name] = set()
        self._changing_engine: list[Name] = []

    def take(self) -> list[Name]:
        """Return the tables that have become due since the last call, and still exist."""
        due, self._due = self._due, set()
        return sorted(name for name in due if self._catalog.lists(*name))

    def as_cascades(self) -> list[bytes]:
        """Return packed cascades whose only effect is a repair of the tables that are due."""
        why = "an XA transaction was prepared while a foreign key was not known"
        return [Cascade.repair_of(name, why).pack() for name in sorted(self._due)]

    def add(self, name: Name) -> None:
        """Record that cascades into a table may have been missed, and so also those that pass through it."""
        self._due.update(self.affected_by(name))

    def affected_by(self, name: Name) -> list[Name]:
        """List the tables of the destinations that depend on a table's foreign keys."""
        catalog = self._catalog
        below = reachable([name], lambda each: [child[:2] for child, key in catalog.children_of(*each) if key.cascades])
        return [each for each in below if self._tables.captures(*each) and not catalog.shadow_of(*each)]

    def is_uncertain(self, name: Name) -> bool:
        """Return whether a table may exist with other cascading keys than the catalog has."""
        if definition := self._catalog.definition(*name):
            return definition.foreign_keys is None or assumes_innodb(definition)
        return not self._catalog.is_free(*name) and not self._catalog.is_view(*name)

    def parents_of(self, name: Name) -> list[Name]:
        """List the tables from which a known key cascades into this one."""
        definition = self._catalog.definition(*name)
        return cascade_parents(definition and definition.foreign_keys)

    def before_statement(self, statement: Statement) -> None:
        """After a key or a table is dropped, the server cannot tell which cascades it had."""
        if not statement.actions:
            return
        if _MAY_DROP_KEY.match(statement.text):
            for name in self._catalog.names() if statement.tables is None else statement.tables:
                self._add_if_exposed(name)
        for action in statement.actions:
            match action:
                case DropTable(name) | CreateTable(name, replaces=True):
                    self._add_children_if_exposed(name)
                case DropDatabase(db):
                    for table in self._catalog.names_in(db):
                        self._add_children_if_exposed((db, table))
                case AlterTable(name, new_name) if assumes_innodb(self._catalog.definition(*name)):
                    if _ENGINE.search(statement.text):
                        self.add(name)
                        self._changing_engine.append(new_name)
        self._check_shadow_tables(statement)

    def after_statement(self, statement: Statement) -> None:
        """Make the keys unknown that the server has probably ignored, or whose engine can no longer be confirmed."""
        self._check_shadow_tables(statement)
        doubted, self._changing_engine = self._changing_engine, []
        if not self._is_innodb_default:
            doubted += [name for name in statement.tables or () if assumes_innodb(self._catalog.definition(*name))]
        for name in filter(self.parents_of, doubted):
            self._catalog.set_foreign_keys(*name, None)

    def _check_shadow_tables(self, statement: Statement) -> None:
        """An online schema change replaces the real table's definition, and the destinations keep its rows."""
        for name in filter(self.parents_of, statement.tables or ()):
            if (real := self._catalog.shadow_of(*name)) and self.is_uncertain((name[0], real)):
                self.add((name[0], real))

    def _add_children_if_exposed(self, name: Name) -> None:
        children = [child[:2] for child, key in self._catalog.children_of(*name) if key.cascades]
        if children and self.is_exposed(name):
            for child in children:
                self.add(child)

    def _add_if_exposed(self, name: Name) -> None:
        if self.is_exposed(name):
            self.add(name)

    def is_exposed(self, name: Name) -> bool:
        """Return whether a cascade could reach a table by a foreign key that is uncertain."""
        return any(map(self.is_uncertain, reachable([name], self.parents_of)))
