"""This module plays random writes and DDL on graphs of foreign keys, for `random_cascades`."""

import random
import re
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from itertools import count

import pymysql

from tests.support import oracle
from tests.support.cases import RunError
from tests.support.random_graphs import HIDDEN, RandomGraph, listed

GRAPHS = 5
"""How many graphs exist at a time."""
LIFETIME = 3000
"""On average, a new graph replaces the oldest one after this many steps."""
JUDGED_SHARE = 0.1
"""For this share of the changes to parents, the server is asked first whether they have children."""
SYNTAX_ERROR, LOST_CONNECTION = 1064, (2006, 2013)


class CascadingSource:
    """Plays statements, and writes those that the server accepts to `journal`, one a line.

    `exact` has the names of the graphs that need no repair, and `altered` collects those that may need one after all,
    as after DDL.
    After a cascade into any of the tables that are named in `watched`, `on_cascade` is called with their names.
    """

    def __init__(self, server, seed, ddl_share, journal):
        self.server, self.db, self.watcher = server, server.database(), oracle.connect(server)
        self.tally, self.graphs, self.altered, self.exact = Counter(), [], set(), set()
        self.watched, self.on_cascade = set(), lambda tables: None
        self._rows_read, self._writes_to = {}, Counter()
        self._random, self._ddl_share, self._journal = random.Random(seed), ddl_share, journal
        self._numbers, self._has_checks, self._busy = count(1), True, []
        with suppress(pymysql.MySQLError):  # From 8.4 on, MySQL needs this for a reference to a non-unique index.
            self.db.sql("SET restrict_fk_on_non_standard_key = OFF")
        while len(self.graphs) < GRAPHS:
            self._add_graph()

    @property
    def accepted(self):
        return self.tally["writes"] + self.tally["migrations"]

    @property
    def shadows(self):
        """The tables that the replicas must not have."""
        return {table.name for graph in self.graphs for table in graph.tables if table.name.endswith(HIDDEN)}

    def close(self):
        self.db.close()
        self.watcher.close()

    def note(self, text):
        print(f"-- {text}", file=self._journal)

    def focus(self, graph):
        """Send many of the next writes to this graph."""
        self._busy = [graph, self._random.choice(self.graphs)]

    def step(self):
        """Play one statement, or a few that belong together.

        Only two graphs are written at a time. A snapshot of another can then end with no later repair to hide a fault.
        """
        if self._maybe(1 / LIFETIME):
            self._drop_graph(self.graphs.pop(0))
            self._add_graph()
        if not self._busy or self._maybe(0.01):
            self.focus(self._random.choice(self.graphs))
        graph, roll = self._random.choice(self._busy), self._random.random()
        if roll < self._ddl_share:  # DDL may cause repairs, so a round keeps it to one graph.
            graph = next((each for each in self.graphs if each.name in self.altered), graph)
            self.altered.add(graph.name)
            self.focus(graph)
            self._pick(*[self._toggle_foreign_key] * 3, self._rename_table, self._rename_column, self._recreate)(graph)
            return
        is_partial = "partial images" in graph.traits and self._maybe(0.2)
        with self._setting("binlog_row_image", "MINIMAL", "FULL") if is_partial else nullcontext():
            (self._transaction if roll > 0.88 else self._write)(graph)

    def _maybe(self, chance):
        return self._random.random() < chance

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _execute(self, sql):
        """Return whether the server accepted the statement."""
        try:
            self.db.sql(sql)
        except pymysql.MySQLError as error:
            if error.args[0] in (SYNTAX_ERROR, *LOST_CONNECTION):
                raise RunError(f"the source failed with {error} at: {sql}") from None
            self.tally["refused"] += 1
            if sql.startswith(("CREATE", "ALTER", "RENAME", "DROP")):
                self.note(f"refused with {error}: {sql}")
            return False
        print(sql, file=self._journal)
        if sql.startswith(("INSERT", "UPDATE", "DELETE", "REPLACE")):
            self.tally["writes"] += 1
            self.tally["rows"] += self.db.connection.affected_rows()
        elif sql.startswith(("CREATE", "ALTER", "RENAME", "DROP")):
            self.tally["migrations"] += 1
        return True

    @contextmanager
    def _setting(self, name, value, usual):
        self._execute(f"SET {name} = {value}")
        yield
        self._execute(f"SET {name} = {usual}")

    @contextmanager
    def _without_checks(self):
        self._has_checks = False
        with self._setting("foreign_key_checks", 0, 1):
            yield
        self._has_checks = True

    def _add_graph(self):
        """Try graphs until the server accepts one. A foreign key to a later table comes with an ALTER TABLE."""
        while True:
            name, mixes_rules = f"g{next(self._numbers)}", self.server.program.version >= (8,)
            graph = RandomGraph(self._random, name, self.tally["graphs"] % 2, mixes_rules)
            if not (graph.traits or graph.is_exact):
                continue
            for each in graph.references:
                if graph.tables.index(each.parent) <= graph.tables.index(each.child):
                    each.rules = graph.new_rules(each)
            self.note(
                f"{graph.name} has the traits {sorted(graph.traits)}, and is {'not ' * (not graph.is_exact)}exact"
            )
            if all(self._execute(graph.create(table)) for table in graph.tables):
                break
            self._drop_graph(graph)
        for reference in graph.references:
            if not reference.rules:
                self._add_foreign_key(graph, reference)
        for table in graph.tables * 2:
            self._rows_read.clear()
            self._execute(f"INSERT IGNORE {self._rows(table, table.size // 2 + 1)}")
        self.graphs.append(graph)
        self.tally["graphs"] += 1
        if graph.is_exact:
            self.exact.add(graph.name)

    def _drop_graph(self, graph):
        self._busy, self._rows_read = [], {}
        with self._without_checks():
            self._execute(f"DROP TABLE IF EXISTS {listed(graph.tables)}")

    def _add_foreign_key(self, graph, reference):
        rules = graph.new_rules(reference)
        if self._execute(f"ALTER TABLE {reference.child.name} ADD {graph.constraint(reference, rules)}"):
            reference.rules = rules

    def _toggle_foreign_key(self, graph):
        reference = self._pick(*[each for each in graph.references if not each.rules] or graph.references)
        if reference.rules:
            shown = self.db.sql(f"SHOW CREATE TABLE {reference.child.name}")[0][1].replace("`", "")
            found = re.search(rf"CONSTRAINT (\w+) {re.escape(reference.clause)}", shown)
            if found and self._execute(f"ALTER TABLE {reference.child.name} DROP FOREIGN KEY {found[1]}"):
                reference.rules = {}
        if not reference.rules and self._maybe(0.7):
            with self._without_checks() if self._maybe(0.7) else nullcontext():
                self._add_foreign_key(graph, reference)

    def _rename_table(self, graph):
        table, name = self._pick(*graph.tables), graph.new_name("t")
        name += HIDDEN * ("hidden table" in graph.traits and self._maybe(0.4))
        if self._execute(self._pick("RENAME TABLE {} TO {}", "ALTER TABLE {} RENAME {}").format(table.name, name)):
            table.name = name

    def _rename_column(self, graph):
        table = self._pick(*graph.tables)
        column = self._pick(*table.columns)
        old, column.name = column.name, graph.new_name("c")
        if not self._execute(f"ALTER TABLE {table.name} CHANGE {old} {column.definition}"):
            column.name = old
            # After a refused rename, MySQL 8.4 may not find the column in the table that it has open.
            self._execute(f"FLUSH LOCAL TABLES {table.name}")

    def _recreate(self, graph):
        """Drop a parent and create it again, as a dump does. Its children keep their rows and foreign keys."""
        table = self._pick(*graph.references).parent
        with self._without_checks():
            if self._execute(f"DROP TABLE {table.name}") and not self._execute(graph.create(table)):
                self.graphs.remove(graph)
        if graph in self.graphs:
            self._execute(f"INSERT IGNORE {self._rows(table, table.size)}")
        else:
            self._drop_graph(graph)
            self._add_graph()

    def _transaction(self, graph):
        xid = f"'x{next(self._numbers)}'" * self._maybe(0.2)
        self._execute(f"XA START {xid}" if xid else "BEGIN")
        has_savepoint = False
        for _ in range(self._random.randint(1, 6)):
            if self._maybe(0.2):
                self._execute("ROLLBACK TO s" if has_savepoint else "SAVEPOINT s")
                has_savepoint = not has_savepoint
            (self._put_back if self._maybe(0.2) else self._write)(graph)
        end = self._pick(*["COMMIT"] * 5, "ROLLBACK")
        if not xid:
            self._execute(end)
        elif self._execute(f"XA END {xid}") and end == "COMMIT" and self._maybe(0.3):
            self._execute(f"XA COMMIT {xid} ONE PHASE")
        else:
            self._execute(f"XA PREPARE {xid}")
            self._execute(f"XA {end} {xid}")

    def _put_back(self, graph):
        """Delete a parent, insert the same row, and give it new children."""
        reference = self._pick(*graph.references)
        table = reference.parent
        for row in self._sample(table, table.columns, 1):
            values = dict(zip(table.columns, map(self._literal, row), strict=True))
            where = "WHERE " + " AND ".join(f"{each.name} <=> {values[each]}" for each in table.key or table.columns)
            if self._change_parent(graph, table, f"DELETE FROM {table.name}", where):
                self._execute(f"INSERT {self._rows(table, 1, values)}")
                key = dict(zip(reference.columns, map(values.get, reference.parent_columns), strict=True))
                self._execute(f"INSERT IGNORE {self._rows(reference.child, 2, key)}")

    def _write(self, graph):
        self._writes_to[graph.name] += 1
        writes = (self._insert, self._delete, self._update_key, self._adopt, self._update, self._upsert, self._join)
        (write,) = self._random.choices(writes, (32, 20, 17, 12, 5, 9, 5))
        with self._without_checks() if self._maybe(0.015) else nullcontext():
            write(graph)

    def _literal(self, value):
        """Text is spelled in any of the ways that its collation takes as equal."""
        if isinstance(value, str):
            value = self._pick(str.lower, str.lower, str.upper)(value.rstrip()) + " " * self._maybe(0.15)
        return f"x'{value.hex()}'" if isinstance(value, bytes) else self.db.connection.escape(value)

    def _value(self, column, spare=0):
        if column.is_nullable and self._maybe(0.08):
            return "NULL"
        return self._literal(column.value(self._random.randrange(column.size + spare)))

    def _sample(self, table, columns, size):
        rows, places = self._recent_rows(table), [table.columns.index(column) for column in columns]
        return [[row[place] for place in places] for row in self._random.sample(rows, min(size, len(rows)))]

    def _recent_rows(self, table):
        """Return the rows that the table had a few writes ago. To read them each time would double a run's time."""
        rows, expiry = self._rows_read.get(table, ((), 0))
        now = self._writes_to[table.name.partition("_")[0]]
        if not rows or now >= expiry:
            rows = self.db.sql(f"SELECT {listed(table.columns)} FROM {table.name}")
            self._rows_read[table] = rows, now + 10 + table.size
        return rows

    def _rows(self, table, size, fixed=None):
        """Return the part of an INSERT from INTO on. Most rows refer to parents that exist."""
        rows = [{column: self._value(column) for column in table.columns} for _ in range(size)]
        for reference in table.references:
            parents = self._sample(reference.parent, reference.parent_columns, size)
            for row in rows:
                if parents and self._maybe(0.95):
                    row.update(zip(reference.columns, map(self._literal, self._pick(*parents)), strict=True))
                else:
                    row.update({column: "NULL" for column in reference.columns if column.is_nullable})
        values = (f"({', '.join((row | (fixed or {})).values())}, {self._random.randrange(100)})" for row in rows)
        return f"INTO {table.name} ({listed(table.columns)}, v) VALUES {', '.join(values)}"

    def _some_rows(self, table):
        """Return the clauses that choose one row or a few."""
        column, roll = self._pick(*table.key[:1] * 3, *table.columns), self._random.random()
        value = self._literal(column.value(self._random.randrange(column.size)))
        if roll < 0.15:
            return f"WHERE {column.name} = {value}"
        order = listed(dict.fromkeys([column, *(table.key or table.columns)]))
        return f"WHERE {column.name} >= {value} ORDER BY {order} LIMIT {1 if roll < 0.8 else self._pick(2, 3, 6)}"

    def _some_parents(self, reference):
        """Return the clauses that choose some parents, mostly those of a child."""
        for values in self._sample(reference.child, reference.columns, 4 * self._maybe(0.7)):
            if None not in values:
                pairs = zip(reference.parent_columns, values, strict=True)
                return "WHERE " + " AND ".join(f"{column.name} = {self._literal(value)}" for column, value in pairs)
        return self._some_rows(reference.parent)

    def _reference_for(self, graph, event):
        """Prefer a foreign key that cascades. InnoDB refuses an update that cascades to its own table."""

        def weight(each):
            is_refused = event == "UPDATE" and each.child is each.parent
            return 6 if each.rules.get(event) in ("CASCADE", "SET NULL") and not is_refused else 1

        return self._random.choices(graph.references, list(map(weight, graph.references)))[0]

    def _insert(self, graph):
        tables = self._random.choices(graph.tables, k=2)
        table = min(tables, key=lambda each: len(self._recent_rows(each)) / each.size)
        if len(self._recent_rows(table)) > table.size * 1.5 and self._maybe(0.8):
            self._execute(f"DELETE IGNORE FROM {table.name} {self._some_rows(table)}")
        elif self._maybe(0.15):
            self._execute(f"INSERT {self._rows(table, 1)}")
        else:
            self._execute(f"INSERT IGNORE {self._rows(table, self._pick(3, 6, 12))}")

    def _change_parent(self, graph, table, statement, rows, column=None):
        """Delete rows, or else update this column, and count whether the server had children to cascade to."""
        event = "UPDATE" if column else "DELETE"
        references = [
            each
            for each in graph.references
            if each.parent is table and each.rules.get(event) in ("CASCADE", "SET NULL") and self._has_checks
            if column in (None, *each.parent_columns)
        ]
        is_judged = bool(references) and self._maybe(JUDGED_SHARE)
        references = [each for each in references if is_judged or each.child.name in self.watched]
        parents = f"(SELECT * FROM {table.name} {rows}) p"
        tests = [f"EXISTS (SELECT 1 FROM {parents} JOIN {r.child.name} c ON {r.join('c', 'p')})" for r in references]
        found = self.db.sql(f"SELECT {', '.join(tests)}")[0] if tests else ()
        if not (self._execute(f"{statement} {rows}") and self.db.connection.affected_rows()):
            return False
        self.tally[f"parent {event}"] += is_judged
        if children := {each.child.name for each, has_rows in zip(references, found, strict=True) if has_rows}:
            self.tally[f"cascading {event}"] += is_judged
            self.on_cascade(children)
        return True

    def _delete(self, graph):
        reference = self._reference_for(graph, "DELETE")
        table = reference.parent
        rows = self._some_parents(reference)
        if self._maybe(0.08):
            table = self._pick(*graph.tables)
            rows = self._some_rows(table)
        statement = f"DELETE {'IGNORE ' * self._maybe(0.15)}FROM {table.name}"
        self._change_parent(graph, table, statement, rows)

    def _update_key(self, graph):
        reference = self._reference_for(graph, "UPDATE")
        table, column = reference.parent, self._pick(*reference.parent_columns)
        statement, name = f"UPDATE {'IGNORE ' * self._maybe(0.1)}{table.name} SET", column.name
        if column.kind in ("int", "bigint") and self._maybe(0.3):
            low, (sign, order) = (
                column.value(self._random.randrange(column.size)),
                self._pick(("+", "DESC"), ("-", "ASC")),
            )
            rows = f"WHERE {name} BETWEEN {low} AND {low + 4} ORDER BY {name} {order}"
            change = f"{name} = {name} {sign} 1"
        elif column.kind == "text" and self._maybe(0.3):
            rows, change = self._some_rows(table), f"{name} = {self._pick('UPPER', 'LOWER', 'RTRIM')}({name})"
        else:
            rows, change = self._some_parents(reference), f"{name} = {self._value(column, column.size + 1)}"
        self._change_parent(graph, table, f"{statement} {change}{', v = v + 1' * self._maybe(0.3)}", rows, column)

    def _adopt(self, graph):
        """Give children another parent, above all those that have none."""
        reference = self._pick(*graph.references)
        for parent in self._sample(reference.parent, reference.parent_columns, 1):
            pairs = zip(reference.columns, parent, strict=True)
            changes = ", ".join(f"{column.name} = {self._literal(value)}" for column, value in pairs)
            first, rows = reference.columns[0], self._some_rows(reference.child)
            if first.is_nullable and self._maybe(0.7):
                rows = f"WHERE {first.name} IS NULL LIMIT 3"
            self._execute(f"UPDATE IGNORE {reference.child.name} SET {changes} {rows}")

    def _update(self, graph):
        table = self._pick(*graph.tables)
        self._execute(f"UPDATE {table.name} SET v = v + 1 {self._some_rows(table)}")

    def _upsert(self, graph):
        table = self._pick(*graph.tables)
        rows, column = self._rows(table, self._pick(1, 1, 2, 3)), self._pick(*table.columns)
        change = self._pick("v = v + 1", f"{column.name} = {self._value(column, 3)}")
        self._execute(self._pick(f"REPLACE {rows}", f"INSERT {rows} ON DUPLICATE KEY UPDATE {change}"))

    def _join(self, graph):
        """Delete or update a parent and its child in one statement."""
        reference = self._pick(*graph.references)
        column, sides = (
            self._pick(*reference.parent_columns),
            [f"{reference.parent.name} p", f"{reference.child.name} c"],
        )
        tables = self._pick(" JOIN ", " STRAIGHT_JOIN ", " LEFT JOIN ").join(self._random.sample(sides, 2))
        tables += f" ON {reference.join('c', 'p')}"
        where, key = f"WHERE p.{column.name} = {self._value(column)}", f"p.{column.name} = {self._value(column, 3)}"
        if self._maybe(0.5):
            targets = self._pick("p", "p, c", "c, p")
            if targets != "p" and not (reference.parent.key and reference.child.key):
                # A table without a key may then be repaired. That is kept rare, since a repair hides other faults.
                if self._maybe(0.05):
                    self.altered.add(graph.name)
                else:
                    targets = "p"
            self._execute(f"DELETE {targets} FROM {tables} {where}")
        else:
            changes = self._pick(key, f"{key}, c.v = c.v + 1", "p.v = p.v + 1, c.v = c.v + 1")
            self._execute(f"UPDATE {tables} SET {changes} {where}")
