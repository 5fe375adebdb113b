"""This module makes random graphs of tables and foreign keys, and their DDL, for `random_cascades`."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import count

TYPES = {
    "int": "INT",
    "bigint": "BIGINT UNSIGNED",
    "binary": "BINARY(3)",
    "decimal": "DECIMAL(7,2)",
    "date": "DATE",
    "text": "VARCHAR(12) COLLATE utf8mb4_general_ci",
}
TRAITS = ("other types", "text", "shared columns", "generated column", "hidden table", "partial images")
"""All but the first may make a graph need repairs."""
HIDDEN = "_hidden"
"""A table whose name ends like this is not captured."""
SIZES = (6, 12, 12, 30, 50, 100)
"""How many keys a graph's first table can have. Later tables can have more, so that most parents have children."""


def listed(columns, prefix=""):
    return ", ".join(prefix + column.name for column in columns)


@dataclass(eq=False)
class KeyColumn:
    """A column whose values are numbered from 0 to `size`, in their sort order."""

    name: str
    kind: str
    size: int
    is_nullable: bool = False

    @property
    def definition(self):
        return f"{self.name} {TYPES[self.kind]} {'NULL' if self.is_nullable else 'NOT NULL'}"

    def value(self, number):
        match self.kind:
            case "bigint":
                return 2**63 - 3 + number
            case "binary":
                return number.to_bytes(2, "big")
            case "decimal":
                return number / 4
            case "date":
                return date(2030, 1, 1) + timedelta(number)
            case "text":
                return f"k{number:03}"
        return number


@dataclass(eq=False)
class Reference:
    """Columns that hold a parent's key. `rules` has those for DELETE and UPDATE, while the foreign key exists."""

    child: "GraphTable"
    columns: list
    parent: "GraphTable"
    parent_columns: list
    rules: dict = field(default_factory=dict)

    @property
    def clause(self):
        """The foreign key as SHOW CREATE TABLE has it, but for quotes and rules."""
        return f"FOREIGN KEY ({listed(self.columns)}) REFERENCES {self.parent.name} ({listed(self.parent_columns)})"

    def join(self, child, parent):
        pairs = zip(self.columns, self.parent_columns, strict=True)
        return " AND ".join(f"{child}.{one.name} = {parent}.{other.name}" for one, other in pairs)


@dataclass(eq=False)
class GraphTable:
    """A table. Besides `columns` it has `v`, which no key uses, and maybe a column that is generated from another."""

    name: str
    size: int
    columns: list = field(default_factory=list)
    key: list = field(default_factory=list)
    indexes: list = field(default_factory=list)
    """The secondary indexes, each as UNIQUE or INDEX, with its columns."""
    references: list = field(default_factory=list)
    generated: tuple = ()

    @property
    def targets(self):
        """The lists of columns that a foreign key can refer to. The primary key is the most likely one."""
        return [self.key] * 2 * bool(self.key) + [columns for _, columns in self.indexes]


class RandomGraph:
    """Tables whose names start with `name`. Each but the first refers to earlier ones, and some to later ones.

    Without `mixes_rules`, no cascade updates rows of a table whose rows it also deletes or moves to another key.
    MySQL 5.7.20 corrupts a table if both happen to the same row (MySQL bug 85605).
    """

    def __init__(self, random, name, has_traits, mixes_rules):
        self._mixes_rules = mixes_rules
        self._random, self.name, self._numbers = random, name, count()
        self.traits = set(random.sample(TRAITS, random.choice((1, 1, 2, 3)) * has_traits))
        self._kinds = ["int"] * 3 + ["bigint"]
        self._kinds += ["binary", "decimal", "date"] * 2 * ("other types" in self.traits)
        self._kinds += ["text"] * 4 * ("text" in self.traits)
        self.tables, size = [], random.choice(SIZES[:-1] if self.traits else SIZES)
        for level in range(random.choice((1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 6))):
            self.tables.append(self._new_table(size + size * min(level, 3) * 2 // 3))
        while not self.references or self._maybe(0.3):
            child = random.choice(self.tables)
            if parents := [each for each in self.tables[self.tables.index(child) :] if each.targets]:
                self._refer(child, child if child in parents and self._maybe(0.5) else random.choice(parents), True)
        if "hidden table" in self.traits:
            random.choice(self.references).parent.name += HIDDEN
        if "generated column" in self.traits:
            reference = random.choice(self.references)
            reference.child.generated = reference.columns[0], random.choice(("VIRTUAL", "VIRTUAL", "STORED"))

    @property
    def references(self):
        return [reference for table in self.tables for reference in table.references]

    @property
    def is_exact(self):
        """Whether the replicas can follow every cascade without a repair."""
        return self.traits <= {"other types"} and not any(map(self._depends_on_order, self.tables))

    def _depends_on_order(self, table):
        """Return whether one cascade may reach the table twice, and set a column by which it then finds rows."""
        ancestors = {each.parent for each in table.references}
        for _ in self.tables:
            ancestors |= {each.parent for ancestor in ancestors for each in ancestor.references}
        own = {column for each in table.references for column in each.columns}
        is_referenced = any(own.intersection(each.parent_columns) for each in self.references)
        if table in ancestors:
            return is_referenced or not table.key
        return is_referenced and len(table.references) > 1

    def new_name(self, letter):
        """Return an unused name for a table (t), a column (c) or a foreign key (f)."""
        return f"{self.name}_" * (letter != "c") + f"{letter}{next(self._numbers)}"

    def _maybe(self, chance):
        return self._random.random() < chance

    def _add_column(self, table, size, is_nullable=False, kind=None):
        table.columns.append(KeyColumn(self.new_name("c"), kind or self._random.choice(self._kinds), size, is_nullable))
        return table.columns[-1]

    def _new_table(self, size):
        table, roll = GraphTable(self.new_name("t"), size), self._random.random()
        parents = [each for each in self.tables if each.targets]
        if parents and roll < 0.3:
            inherited = self._refer(table, self._random.choice(parents[-2:]), False).columns
            is_one_to_one = roll < 0.06 or len(inherited) > 2
            table.key = inherited + ([] if is_one_to_one else [self._add_column(table, 3)])
        elif parents:
            self._refer(table, self._random.choice(parents[-2:]), self._maybe(0.75))
        if not table.key and not (parents and roll > 0.87):
            sizes = (size // 3 + 1, 3) if self._maybe(0.25) else (size,)
            table.key = [self._add_column(table, each) for each in sizes]
        while parents and len(table.references) < 3 and self._maybe(0.6 if "shared columns" in self.traits else 0.3):
            self._refer(table, self._random.choice(parents), self._maybe(0.8))
        if self._maybe(0.35):
            first = self._random.sample(table.columns, self._maybe(0.3))
            table.indexes.append(("UNIQUE", [*first, self._add_column(table, size * 3, self._maybe(0.7))]))
        if self._maybe(0.2):
            is_inherited = table.references and self._maybe(0.5)
            columns = table.references[-1].columns if is_inherited else [self._add_column(table, size // 2, True)]
            table.indexes.append(("INDEX", columns))
        return table

    def _refer(self, child, parent, is_nullable):
        parent_columns, columns = self._random.choice(parent.targets), []
        for target in parent_columns:
            taken = [column for each in child.references for column in each.columns if column not in columns]
            taken = [column for column in taken if column.kind == target.kind and column is not target]
            if "shared columns" in self.traits and taken and self._maybe(0.7):
                columns.append(self._random.choice(taken))
            else:
                columns.append(self._add_column(child, target.size, is_nullable, target.kind))
        child.references.append(Reference(child, columns, parent, parent_columns))
        return child.references[-1]

    def new_rules(self, reference):
        choices = ["CASCADE"] * 8 + [self._random.choice(("RESTRICT", "NO ACTION"))]
        choices += ["SET NULL"] * 4 * all(column.is_nullable for column in reference.columns)
        rules = {event: self._random.choice(choices) for event in ("DELETE", "UPDATE")}
        others = [each for each in reference.child.references if each is not reference]
        if others and not self._mixes_rules:
            if taken := {each.rules.get("DELETE") for each in others} & {"CASCADE", "SET NULL"}:
                rules["DELETE"] = min(taken) if min(taken) in choices else "RESTRICT"
            inherited = {column for each in reference.parent.references for column in each.columns}
            if any(column.is_nullable and column in inherited for column in reference.parent_columns):
                rules["UPDATE"] = "RESTRICT"
            key = reference.child.key or [column for column in reference.columns if not column.is_nullable]
            if set(key).intersection(reference.columns):
                rules["UPDATE"] = "RESTRICT"
        return rules

    def constraint(self, reference, rules):
        """Return the clause that defines the foreign key, with or without a name."""
        name = f"CONSTRAINT {self.new_name('f')} " * self._maybe(0.4)
        return name + reference.clause + "".join(f" ON {event} {rule}" for event, rule in rules.items())

    def create(self, table):
        parts = [*(column.definition for column in table.columns), "v INT"]
        if table.generated:
            parts.append(f"made VARCHAR(60) AS (HEX({table.generated[0].name})) {table.generated[1]}")
        parts += [f"PRIMARY KEY ({listed(table.key)})"] * bool(table.key)
        parts += [f"{kind} ({listed(columns)})" for kind, columns in table.indexes]
        parts += [self.constraint(each, each.rules) for each in table.references if each.rules]
        return f"CREATE TABLE {table.name} ({', '.join(parts)})"
