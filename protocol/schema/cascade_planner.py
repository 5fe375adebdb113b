"""Works out from the foreign keys what a parent's delete or update causes, and whether destinations can repeat it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tailrace.protocol.graph import reachable
from tailrace.protocol.schema.cascade import Action, Cascade, CascadeStep
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition, ForeignKey
from tailrace.protocol.schema.dialect import lower
from tailrace.protocol.schema.generated import with_indirect_inputs
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import STRINGS

if TYPE_CHECKING:  # Workers and sinks import this module, and need no parser of DDL.
    from tailrace.protocol.schema.catalog import Catalog


class TableHandling(NamedTuple):
    """What the handlers do to one table, as far as that matters for cascades."""

    target: Name | None
    """Its name in the destinations, or None if they do not get it."""
    shard: tuple[str, str] | None = None
    """As in `CascadeStep`."""
    changed: frozenset[str] = frozenset()
    """The columns that the destinations lack, or in which they may have other values than the source."""
    tested: frozenset[str] = frozenset()
    """The columns by which a row filter decides."""
    dropped_ops: frozenset[str] = frozenset()
    """The operations of which the destinations get none."""
    is_filtered: bool = False
    """Whether the destinations may lack some of its rows or changes."""
    why_unknown: str = ""
    """Why the fields above may not tell all, as a clause."""

    @classmethod
    def unchanged(cls, table: Table) -> "TableHandling":
        """Return the handling of a table that no handler touches."""
        return cls(table[:2])


@dataclass(eq=False)
class _Node:
    """A step that is being planned. `parent` is None if that table's definition is not known."""

    parent_name: Name
    parent: Table | None
    child: Definition
    key: ForeignKey
    action: Action
    following: "list[_Node]" = field(default_factory=list)
    why_inexact: str = ""
    is_applied: bool = True

    @property
    def parent_columns(self) -> tuple[str, ...]:
        """The referenced columns, spelled as in the parent's definition."""
        spelled = {lower(column.name): column.name for column in self.parent.columns} if self.parent else {}
        return tuple(spelled.get(lower(name), name) for name in self.key.parent_columns)

    @property
    def label(self) -> str:
        """The foreign key, for messages. Its name may not be known."""
        return f"the foreign key ({', '.join(map(repr, self.key.columns))}) of {_label(self.child)}"

    @property
    def modified(self) -> set[str]:
        """The columns that it sets."""
        return set() if self.action == "delete" else set(self.key.columns)

    @property
    def moves_key(self) -> bool:
        """Whether it sets a column of the primary key."""
        return not self.modified.isdisjoint(self.child.visible().key)


class CascadePlanner:
    """Plans cascades from a catalog as it is now. Without `has_all_rows`, the stream took no snapshot of its tables."""

    def __init__(
        self,
        catalog: "Catalog",
        captures: Callable[[str, str], bool],
        handling_of: Callable[[Table], TableHandling] = TableHandling.unchanged,
        *,
        has_all_rows: bool = True,
    ) -> None:
        self._catalog, self._captures, self._handling_of = catalog, captures, handling_of
        self._has_all_rows = has_all_rows

    def plan(self, name: Name, op: str, logged: Table | None = None) -> Cascade | None:
        """Return the cascade of a `delete` or an `update` in a table, or None if it reaches no destination's table.

        `logged` is the table as its rows are read, which may be known even if the catalog does not know it.
        """
        if not self._catalog.children_of(*name):
            return None
        definition = self._catalog.definition(*name)
        parent = logged or (definition.visible() if definition else None)
        is_versioned = bool(definition and definition.versioned)
        # MariaDB logs a delete from a system-versioned table as an update.
        first, nodes = self._walk(name, parent, ("delete", "update") if is_versioned else (op,))
        nodes = _leading_to(nodes, [node for node in nodes if self._is_copied(node)])
        if not nodes:
            return None
        numbers = {node: number for number, node in enumerate(nodes)}
        for node in nodes:
            node.following = [each for each in node.following if each in numbers]
        first = [node for node in first if node in numbers]
        self._find_doubts(nodes, first)
        _pass_on_doubts(nodes)
        applied = _applied(first)
        for node in nodes:
            node.is_applied = node in applied
        return Cascade(name, tuple(map(numbers.__getitem__, first)), tuple(self._step(node, numbers) for node in nodes))

    def plan_outdated_delete(self, table: Table) -> Cascade | None:
        """Return the repair that is needed if a deleted row is logged with the values that it had before a cascade."""
        definition = self._catalog.definition(*table[:2])
        keys = definition.foreign_keys or () if definition else ()
        if not any(key.on_delete == "set null" or key.on_update != "restrict" for key in keys):
            return None
        handling = self._handling(table)
        has_key = bool(table.key) and handling.changed.isdisjoint(table.key)
        if has_key or not handling.target or "delete" in handling.dropped_ops:
            return None
        return Cascade.repair_of(table[:2], "it has no key, and one statement deleted from it and from a parent")

    def _find_doubts(self, nodes: list[_Node], first: list[_Node]) -> None:
        """Mark each step that is inexact in itself."""
        chained, dialect = {each for node in nodes for each in node.following}, self._catalog.dialect
        for node in nodes:
            if why := self._obstacle(node):
                node.why_inexact, node.is_applied = why, False
            elif node in chained and not self._has_all_rows:
                node.why_inexact = f"{_label(node.parent_name)} had no snapshot"
            else:
                node.why_inexact = _doubt(node)
        for node in _reached_twice(nodes) if not dialect.mariadb and dialect.version < (8,) else ():
            node.why_inexact = f"MySQL 5.7 may keep a row of {_label(node.child)} that two foreign keys reach"
        for node in _order_dependent(nodes, first):
            node.why_inexact = f"the order in which InnoDB follows the foreign keys of {_label(node.child)} matters"
            node.is_applied = False

    def _walk(self, name: Name, parent: Table | None, ops: Collection[str]) -> tuple[list[_Node], list[_Node]]:
        """Return the steps that follow directly, and all steps."""
        known: dict[tuple[Name, ForeignKey, Action], _Node] = {}

        def caused_by(name: Name, table: Table | None, op: str, changed: Collection[str] | None) -> Iterator[_Node]:
            for child, key in self._catalog.children_of(*name):
                rule = key.on_delete if op == "delete" else key.on_update
                is_unchanged = changed is not None and set(map(lower, key.parent_columns)).isdisjoint(changed)
                if rule == "restrict" or is_unchanged:
                    continue
                action: Action = "set null" if rule == "set null" else "delete" if op == "delete" else "update"
                yield known.setdefault((child[:2], key, action), _Node(name, table, child, key, action))

        def expand(node: _Node) -> list[_Node]:
            op, changed = ("update", list(map(lower, node.modified))) if node.modified else ("delete", None)
            node.following = list(caused_by(node.child[:2], node.child.visible(), op, changed))
            return node.following

        first = list(dict.fromkeys(node for op in ops for node in caused_by(name, parent, op, None)))
        return first, reachable(first, expand)

    def _handling(self, table: Table) -> TableHandling:
        is_kept = self._captures(*table[:2]) and not self._catalog.shadow_of(*table[:2])
        return self._handling_of(table) if is_kept else TableHandling(None)

    def _is_copied(self, node: _Node) -> bool:
        handling = self._handling(node.child.visible())
        return bool(handling.target) and ("update" if node.modified else "delete") not in handling.dropped_ops

    def _obstacle(self, node: _Node) -> str:
        """Return why the destinations cannot apply a step at all, or nothing if they can."""
        child, parent, label = node.child.visible(), node.parent, _label(node.parent_name)
        if not self._captures(*node.parent_name):
            return f"{label} is not captured"
        if parent is None or len(referenced := _columns(parent, node.parent_columns)) < len(node.key.columns):
            return f"the definition of {label} is not known"
        above, own = self._handling(parent), self._handling(child)
        if why := above.why_unknown or own.why_unknown:
            return why
        if not above.target or not own.target:
            return f"the destinations do not get {_label(child) if above.target else label}"
        if above.is_filtered or not self._is_copied(node) or node.modified & own.tested:
            return f"a handler filters the rows of {label if above.is_filtered else _label(child)}"
        if above.changed.intersection(node.parent_columns) or own.changed.intersection(node.key.columns):
            return f"a handler changes a column of {node.label}"
        if node.child.versioned or ((definition := self._catalog.definition(*parent[:2])) and definition.versioned):
            return f"{_label(child) if node.child.versioned else label} is system-versioned"
        if list(map(_form, referenced)) != list(map(_form, _columns(child, node.key.columns))):
            return f"the columns of {node.label} differ in type from those that it refers to"
        return ""

    def _step(self, node: _Node, numbers: dict[_Node, int]) -> CascadeStep:
        handling = self._handling(node.child.visible())
        return CascadeStep(
            node.child[:2],
            node.key.columns,
            node.parent_columns,
            node.action,
            following=tuple(map(numbers.__getitem__, node.following)),
            is_copied=self._is_copied(node),
            target=handling.target if node.is_applied else None,
            why_inexact=node.why_inexact,
            moves_key=node.moves_key,
            shard=handling.shard,
        )


def _leading_to(nodes: list[_Node], wanted: list[_Node]) -> list[_Node]:
    """Return the wanted steps, and those that they follow from."""
    causes = defaultdict(list)
    for node in nodes:
        for each in node.following:
            causes[each].append(node)
    kept = set(reachable(wanted, causes.__getitem__))
    return [node for node in nodes if node in kept]


def _doubt(node: _Node) -> str:
    """Return why a step that the destinations apply may not be enough, or nothing if it is."""
    assert node.parent
    child, types = node.child.visible(), {column.type for column in _columns(node.child.visible(), node.key.columns)}
    if not types.isdisjoint(STRINGS):
        return f"the source compares the text of {node.label} by its collation"
    if types & {"float", "double", "set"}:
        return f"{node.label} has a FLOAT, DOUBLE or SET column"
    generated = [column for column in with_indirect_inputs(child.columns) if column.generated]
    if node.modified and any(each.inputs is None or node.modified.intersection(each.inputs) for each in generated):
        return f"a generated column of {_label(child)} depends on {node.label}"
    if node.modified and any(column.generated for column in _columns(node.parent, node.parent_columns)):
        return f"{node.label} refers to a generated column"
    return ""


def _order_dependent(nodes: list[_Node], first: list[_Node]) -> Iterator[_Node]:
    """Yield each step whose result depends on the order in which InnoDB follows the foreign keys.

    That is so if one step sets a column that another reads, either to find its rows or for the steps that follow it.
    It is also so if steps follow from a row's new values, and that row may be deleted as well.
    """
    for one, other in _pairs(nodes):
        if one.modified & _referenced(other.following).union(other.key.columns):
            yield from (one, other)
        elif one.modified and one.following and not other.modified:
            yield one
    # The statement's own rows are read too, and without a key they are found by all their columns.
    for node in (each for each in nodes if first[0].parent and each.child[:2] == first[0].parent[:2]):
        if node.modified and (node.following or node.modified & _referenced(first) or not node.child.visible().key):
            yield node


def _reached_twice(nodes: list[_Node]) -> Iterator[_Node]:
    """Yield each step that deletes or moves rows which another step updates. MySQL's bug 85605 keeps the old row."""
    for one, other in _pairs(nodes):
        if other.modified and (one.moves_key or not one.modified):
            yield one


def _pairs(nodes: list[_Node]) -> Iterator[tuple[_Node, _Node]]:
    """Yield each two steps that change the same table, in both orders."""
    by_table = defaultdict(list)
    for node in nodes:
        by_table[node.child[:2]].append(node)
    for group in by_table.values():
        yield from ((one, other) for one in group for other in group if one is not other)


def _pass_on_doubts(nodes: list[_Node]) -> None:
    """A step cannot be more exact than the one that it follows."""
    for node in reachable((each for each in nodes if each.why_inexact), lambda each: each.following):
        for each in node.following:
            each.why_inexact = each.why_inexact or node.why_inexact


def _applied(first: list[_Node]) -> set[_Node]:
    """Return the steps that a destination can apply, and can reach through other such steps."""

    def possible(nodes: list[_Node]) -> Iterator[_Node]:
        # A table that is not exact may have rows that the source has lost, whose keys a moved row could take.
        return (node for node in nodes if node.is_applied and not (node.why_inexact and node.moves_key))

    return set(reachable(possible(first), lambda node: possible(node.following)))


def _referenced(nodes: list[_Node]) -> set[str]:
    return {name for node in nodes for name in node.parent_columns}


def _columns(table: Table, names: tuple[str, ...]) -> list[Column]:
    by_name = {column.name: column for column in table.columns}
    return [by_name[name] for name in names if name in by_name]


def _form(column: Column) -> tuple[object, ...]:
    """Two columns of one form deliver a value alike if InnoDB stores it alike."""
    if column.type in STRINGS or column.type == "varbinary":
        return (column.type in STRINGS,)
    return column.type, column.unsigned and column.type != "decimal", column.length, column.scale, column.labels


def _label(table: Name | Table | Definition) -> str:
    return repr(f"{table[0]}.{table[1]}")
