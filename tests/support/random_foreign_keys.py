"""This module runs random DDL on foreign keys, and compares the catalog with the server after each statement.

python -m tests.support.random_foreign_keys FLAVOUR STATEMENTS SEED [SERVER_OPTION...]

The catalog reads the statements from the binlog, and is restored from its saved state at random.
"""

import sys
from collections import Counter, defaultdict
from contextlib import closing, suppress

import pymysql

from tailrace.actors.source import definitions
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import DdlContext
from tailrace.protocol.schema.definition import ForeignKey
from tailrace.protocol.schema.statement import parse
from tests.support import servers
from tests.support.random_schema import RandomSource
from tests.support.random_sql import RandomSql, qualified
from tests.support.servers import quoted

COLUMNS = ("id", "a", "b", "é")
ER_ERROR_ON_RENAME = 1025
LOST = (2006, 2013)
RULES = ("CASCADE", "CASCADE", "SET NULL", "RESTRICT", "NO ACTION")


class RandomForeignKeys(RandomSql):
    """Few names and one type, so that most foreign keys are valid, and names often change hands."""

    TABLES = ("t", "u", "v", "T", "_t_new", "ö x")

    def __init__(self, random, databases, dialect, columns, indexes):
        super().__init__(random, databases, dialect, columns, indexes)
        self.dialect, self.keys = dialect, {}
        if dialect.is_mysql57:  # It confuses the keys of tables whose names differ only in case.
            self.TABLES = tuple(each for each in self.TABLES if each != "T")

    def key_name(self, table):
        number = self.pick(1, 2, 3, 7, "05", "x")
        return quoted(self.pick(f"k{number}", f"K{number}", "a", f"{self.pick(table[1], 'u')}_ibfk_{number}"))

    def some(self, columns, count):
        return "(" + ", ".join(self.name([each]) for each in self.random.sample(list(columns), count)) + ")"

    def reference(self, child, count):
        parent = self.table(None if self.maybe(0.15, "y") else True)
        columns = list(self.columns(*parent))
        text = quoted(parent[1]) if parent[0] == child[0] and self.maybe(0.7, "y") else ".".join(map(quoted, parent))
        listed = self.maybe(0.93, self.some(columns if len(columns) >= count else COLUMNS, count))
        rules = [self.maybe(0.6, f" ON {event} {self.pick(*RULES)}") for event in ("DELETE", "UPDATE")]
        self.random.shuffle(rules)
        return f"REFERENCES {text} {listed}{self.maybe(0.05, ' MATCH FULL')}{''.join(rules)}"

    def foreign_key(self, table, columns, condition=""):
        count = min(len(columns), self.pick(1, 1, 1, 1, 1, 2))
        constraint = self.pick("", "", "CONSTRAINT ", f"CONSTRAINT {self.key_name(table)} ")
        index = self.maybe(0.2, self.key_name(table))
        return f"{constraint}FOREIGN KEY {condition}{index} {self.some(columns, count)} {self.reference(table, count)}"

    def column(self, table):
        constraint = self.maybe(0.3 * self.mariadb, f"CONSTRAINT {self.key_name(table)} ")
        return "INT" + self.maybe(0.9, " UNIQUE") + self.maybe(0.1, f" {constraint}{self.reference(table, 1)}")

    def create(self):
        name = self.table(None if self.maybe(0.2, "y") else False)
        start = self.pick("CREATE TABLE", "CREATE TABLE IF NOT EXISTS", f"CREATE {'OR REPLACE ' * self.mariadb}TABLE")
        if self.maybe(0.15, "y"):
            return f"{start} {self.spelled(name)} LIKE {self.spelled(self.table(True))}"
        body = ["id INT PRIMARY KEY", *(f"{quoted(each)} {self.column(name)}" for each in COLUMNS[1:3])]
        body += ["UNIQUE (a, b)", *(self.foreign_key(name, COLUMNS[:3]) for _ in range(self.pick(0, 1, 1, 2)))]
        options = self.maybe(0.1, " ENGINE=MyISAM") + self.maybe(0.1, " SELECT 1 AS id")
        return f"{start} {self.spelled(name)} ({', '.join(body)}){options}"

    def clause(self, name):
        columns = list(self.columns(*name))
        exists, absent = (self.maybe(0.3 * self.mariadb, text) for text in ("IF EXISTS ", "IF NOT EXISTS "))
        old, new = self.name(columns), self.name([each for each in COLUMNS if each not in columns])
        key = self.pick(*[quoted(key.name) for key in self.keys.get(name, ())] * 3, self.key_name(name))
        return self.pick(
            *[f"ADD {self.foreign_key(name, columns, absent)}"] * 6,
            *[f"DROP FOREIGN KEY {exists}{self.pick(key, key, key.upper())}"] * 2,
            f"DROP CONSTRAINT {exists}{key}",
            *[f"CHANGE {exists}{old} {new} INT{' NOT NULL' * (old.strip('`').lower() == 'id')}"] * 2,
            f"RENAME COLUMN {old} TO {new}",
            "CHANGE a b INT, CHANGE b a INT",
            f"ADD {absent}{new} {self.column(name)}",
            f"DROP {old}",
            f"DROP KEY {quoted(self.pick(*self.indexes(*name) or ['a']))}",
            f"ADD UNIQUE ({old})",
            self.pick("ENGINE=InnoDB", "ENGINE=MyISAM", "FORCE", "ALGORITHM=COPY", "ALGORITHM=INPLACE"),
        )

    def rename(self, name):
        """The exceptions avoid faults of servers, which crash or leave parts of the table under its old name."""
        target = self.table(False)
        clauses = [self.clause(name) for _ in range(self.pick(0, 1, 2))]
        if clauses:
            target = name[0], target[1]
            clauses += ["ALGORITHM=INPLACE"] * (not self.dialect.has_data_dictionary)
        return f"ALTER TABLE {self.spelled(name)} {', '.join([*clauses, f'RENAME {self.spelled(target)}'])}"

    def ddl(self):
        name, roll = self.table(True), self.random.random()
        if roll < 0.15 or not self.columns(*name):
            return self.create()
        names = name, self.table(True), self.table(False)
        table, other, free = map(self.spelled, names)
        can_rename = names[1] != name and self.columns(*names[1]) and not self.columns(*names[2])
        if roll < 0.65 or (roll < 0.9 and not can_rename):
            return f"ALTER TABLE {table} " + ", ".join(self.clause(name) for _ in range(self.pick(1, 1, 1, 2, 3)))
        if roll > 0.9:
            return self.pick(f"DROP TABLE {table}", f"SET foreign_key_checks={self.pick(0, 1)}")
        return self.pick(
            f"RENAME TABLE {table} TO {free}",
            f"RENAME TABLE {table} TO {free}, {other} TO {table}",
            f"RENAME TABLE {table} TO {free}, {other} TO {table}, {free} TO {other}",
            self.rename(name),
        )


def comparable(key):
    return key._replace(
        name=key.name.lower(),
        columns=tuple(map(str.lower, key.columns)),
        parent_columns=tuple(map(str.lower, key.parent_columns)),
    )


def agree(ours, theirs):
    """A key of ours without a name matches one of any name."""
    ours, theirs = (Counter(map(comparable, keys)) for keys in (ours, theirs))
    return ours - theirs == Counter(key._replace(name="") for key in (theirs - ours).elements())


class ForeignKeyRun(RandomSource):
    def __init__(self, server, seed):
        super().__init__(server, seed, RandomForeignKeys)
        self.catalog, self.state, self.history = Catalog(self.dialect), {}, []
        for db in self.sql.databases:
            self.catalog.define_database(db, "utf8mb4", complete=True)
        self.context = DdlContext(self.dialect, self.db.name, 0, "utf8mb4", "")
        self.log, _, self.offset = server.position().partition(":")

    def revive(self, sql):
        super().revive(sql)
        self.log, _, self.offset = self.server.position().partition(":")

    def reported(self):
        """The keys in information_schema, which the product does not read them from."""
        rules, parts, keys = {}, defaultdict(list), defaultdict(list)
        for db in self.sql.databases:
            for table, name, *both in self.query(
                "SELECT TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE "
                "FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = %s",
                (db,),
            ):
                rules[db, table, name] = [rule.lower() if rule in RULES[:3] else "restrict" for rule in both]
            for table, name, *part in self.query(
                "SELECT TABLE_NAME, CONSTRAINT_NAME, ORDINAL_POSITION, COLUMN_NAME, REFERENCED_COLUMN_NAME, "
                "REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE "
                "WHERE TABLE_SCHEMA = %s AND REFERENCED_TABLE_NAME IS NOT NULL",
                (db,),
            ):
                parts[db, table, name].append(part)
        for (db, table, name), rows in parts.items():
            _, columns, parent_columns, (parent_db, *_), (parent, *_) = zip(*sorted(rows), strict=True)
            keys[db, table].append(
                ForeignKey(name, columns, (parent_db, parent), parent_columns, *rules[db, table, name])
            )
        return keys

    def logged(self):
        """The new statements in the binlog. The server rewrites some, and logs some that fail."""
        for _, _, kind, _, end, text in self.query(f"SHOW BINLOG EVENTS IN '{self.log}' FROM {self.offset}"):
            self.offset = end
            if kind == "Query":
                yield text.rpartition("; ")[2]  # The text starts with the settings of the session.

    def play(self, sql):
        """Run a statement and check its effect. Return the server's error number, or 0."""
        errno = 0
        try:
            self.db.sql(sql)
        except pymysql.MySQLError as error:
            errno = error.args[0]
            if errno in LOST:
                return errno
        logged = list(self.logged())
        for text in logged:
            statement = parse(text.encode(), self.context)
            if errno and text.startswith("CREATE OR REPLACE"):  # It has only dropped the old table.
                statement = parse(f"DROP TABLE {qualified(statement.tables[0])}".encode(), self.context)
            self.catalog.apply(statement)
            for name in () if sql.startswith("DROP DATABASE") else statement.tables or ():
                self.look(name)
        if logged or not errno:
            self.history.append(sql)
            self.check()
        return errno

    def start_again(self):
        """Drop both databases, and take new ones. MySQL 8.0 can leave a folder that blocks an old name."""
        self.tables.clear()
        for sql in ("SET foreign_key_checks=0", *(f"DROP DATABASE {db}" for db in self.sql.databases)):
            assert not self.play(sql)
        self.db.close()
        self.db, self.other = self.server.database(), self.server.database()
        self.sql.databases, self.context = (self.db.name, self.other.name), self.context._replace(db=self.db.name)
        self.history.clear()
        self.tally["starts"] += 1

    def check(self):
        self.state |= self.catalog.take_changes()
        if self.random.random() < 0.1:
            self.catalog = Catalog(self.dialect, {key: value for key, value in self.state.items() if value})
        before, self.sql.keys = self.sql.keys, self.reported()
        for name in self.catalog.with_unknown_foreign_keys():
            definitions.load_table(self.catalog, self.query, *name)
            self.tally["unknown"] += 1
        for name in self.tables:
            ours, theirs = self.catalog.definition(*name).foreign_keys, self.sql.keys[name]
            if ours is None:  # The server shows a key on a column that the table lacks.
                assert {each.lower() for key in theirs for each in key.columns} - {
                    each.lower() for each in self.tables[name].content.types
                }
                continue
            assert agree(ours, theirs), (
                f"{name} differs after: {self.history[-1]}\n  server:  {sorted(theirs)}\n  catalog: {ours}\n"
                f"  before:  {before.get(name)}\n  earlier: {self.history[-4:-1]}"
            )
            self.tally["keys"] += len(ours)
            self.tally["unnamed"] += sum(not key.name for key in ours)
        self.tally["ddl"] += 1

    def close(self):
        with suppress(pymysql.Error):
            self.db.sql("SET foreign_key_checks=0")
        super().close()


def confuses_innodb(sql, dialect):
    """After a statement like this that leaves keys unknown, the keys in InnoDB's cache may differ from its files."""
    renames = "CHANGE" in sql or "RENAME COLUMN" in sql
    return not dialect.has_data_dictionary and ("DROP KEY" in sql or (renames and "REFERENCES" in sql))


def run(server, statements, seed):
    """Run the statements, and return counts of what was checked."""
    with closing(ForeignKeyRun(server, seed)) as random_run:
        while random_run.tally["ddl"] < statements:
            random_run.sql.mentioned.clear()
            unknown = random_run.tally["unknown"]
            errno = random_run.play(sql := random_run.sql.ddl())
            if errno in LOST:
                random_run.revive(sql)
            # A server may undo a rename by another, which can move keys. The binlog shows neither.
            is_undone = errno == ER_ERROR_ON_RENAME or (errno and sql.startswith("RENAME"))
            is_confused = random_run.tally["unknown"] > unknown and confuses_innodb(sql, random_run.dialect)
            if errno in LOST or is_undone or is_confused:
                random_run.start_again()
        return random_run.tally


if __name__ == "__main__":
    flavour, statements, seed, *options = sys.argv[1:]
    with servers.own(flavour, *options) as own:
        print(flavour, dict(run(own, int(statements), int(seed))))
