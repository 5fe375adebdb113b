"""This module plays random writes and migrations on a source server, for `random_copies`."""

import re

import pymysql

from tests.support.random_schema import RandomSource, is_garbled
from tests.support.random_sql import COLUMNS, RandomSql, qualified
from tests.support.servers import quoted

DEFAULTS = {
    "TINYINT": ("0", "-7", "TRUE", "'12'", "2.5"),
    "BOOL": ("FALSE", "1"),
    "BIGINT UNSIGNED": ("18446744073709551615", "(40 + 2)"),
    "DECIMAL(7,2)": ("0", "1.005", "-.5", "1e2"),
    "FLOAT": ("0.1", "16777217"),
    "DOUBLE": ("0", "-1.5e-7"),
    "DOUBLE(9,2)": ("1.239",),
    "BIT(11)": ("b'101'", "0", "0x1F"),
    "YEAR": ("2030", "0", "'00'", "69"),
    "DATE": ("'2030-02-28'", "20300228", "(CURRENT_DATE)"),
    "TIME(3)": ("'-1:02:03.4'", "0", "1130"),
    "DATETIME": ("'2030-02-28'", "'2030-02-28 01:02:03.9'", "CURRENT_TIMESTAMP"),
    "DATETIME(6)": ("'2030-02-28 01:02:03.5'", "NOW(6) ON UPDATE NOW(6)"),
    "TIMESTAMP(2)": ("'2030-02-28 01:02:03'", "CURRENT_TIMESTAMP(2)"),
    "CHAR(9)": ("''", "'a  '", "7"),
    "VARCHAR(12)": ("'it''s'", "'名😀'", "'c\\\\d'", "'a' 'b'", "1.50", "x'41'"),
    "VARCHAR(12) CHARSET latin1": ("'é'", "_latin1 x'E9'"),
    "TEXT": ("('w')", "(CONCAT('w', 1))"),
    "BINARY(4)": ("'a'", "x'00FF'"),
    "VARBINARY(20)": ("''", "'é'"),
    "ENUM('a','z')": ("'z'", "'Z'"),
    "SET('a','z')": ("''", "'z,a'"),
    "JSON": ("('[1]')", "(JSON_OBJECT('a', 1))"),
}
SHADOWS = (("_{}_gho", "_{}_del"), ("_{}_new", "_{}_old"), ("lhmn_{}", "lhma_2030_01_02_03_04_05_678_{}"))
"""The new and old tables of gh-ost, of pt-online-schema-change and Spirit, and of LHM."""
SESSION = (
    *(f"binlog_row_image = {image}" for image in ("FULL", "FULL", "FULL", "MINIMAL", "NOBLOB")),
    *(f"time_zone = '{zone}'" for zone in ("+00:00", "-03:30")),
    "sql_mode = ''",
)
FEWEST_TABLES = 10
PARTITION_ROWS = 500
DATE_TYPES = ("date", "datetime", "timestamp")
_DATE_TYPE = r" (?:DATE|DATETIME|TIMESTAMP)\b"


class RandomMigrations(RandomSql):
    """More tables, so that most are compared between two migrations. No two names differ only by case."""

    TABLES = (*"mnpqrstuvwxy", "odd `one`", "größe")

    def definition(self, columns):
        if self.maybe(0.2, "y"):
            return self.with_default()
        return super().definition(columns)

    def with_default(self):
        kind = self.pick(*DEFAULTS)
        return f"{kind} {self.pick('NULL', 'NOT NULL')} DEFAULT {self.pick(*DEFAULTS[kind])}"

    def create(self):
        """Most tables get a primary key, as in real schemas."""
        sql = super().create()
        if "PRIMARY KEY" in sql or self.maybe(0.3, "y"):
            return sql
        return sql.replace(" (", f" (`pk` INT {self.maybe(0.5, 'AUTO_INCREMENT ')}PRIMARY KEY, ", 1)

    def value(self, kind):
        if kind == "int" and self.maybe(0.7, "y"):
            return str(self.random.randrange(1000))
        return super().value(kind)

    def ddl(self):
        name, roll = self.table(True), self.random.random()
        columns = list(self.columns(*name))
        free = [each for each in COLUMNS if each not in columns]
        if roll > 0.2 or not columns or not free:
            return super().ddl()
        new = f"ADD {self.name(free)}"
        return f"ALTER TABLE {self.spelled(name)} " + self.pick(
            *[f"{new} {self.with_default()}"] * 5,
            f"{new} INT AS (LENGTH({self.name(columns)})) {self.pick('VIRTUAL', 'STORED')}",
            self.pick("PARTITION BY KEY () PARTITIONS 3", "TRUNCATE PARTITION p1", "REMOVE PARTITIONING"),
        )

    def dml(self, name):
        if self.maybe(0.65, "y"):
            return super().dml(name)
        columns, table = self.columns(*name), self.spelled(name)
        column = self.pick(*columns)
        one = f"{quoted(column)}={self.maybe(0.15, 'NULL') or self.value(columns[column])}"
        insert = super().dml(name)
        if not insert.startswith("INSERT"):
            return f"UPDATE IGNORE {table} SET {one} LIMIT {self.pick(1, 3, 9)}"
        return self.pick(
            insert.replace("INSERT IGNORE", "REPLACE", 1),
            f"{insert} ON DUPLICATE KEY UPDATE {one}",
            f"INSERT IGNORE INTO {table} SET {one}",
        )


class Ledger:
    """A table that needs several chunks to snapshot. It gains a partition of new rows as it loses its oldest one."""

    def __init__(self, random):
        self._random, self._first, self._end = random, 0, 3

    def create(self):
        columns = "id INT, day DATE, n INT NOT NULL DEFAULT 0, note TEXT, PRIMARY KEY (id, day)"
        partitions = ", ".join(map(self._partition, range(self._end)))
        yield f"CREATE TABLE ledger ({columns}) PARTITION BY RANGE (id) ({partitions})"
        yield from map(self._fill, range(self._end))

    def _partition(self, number):
        return f"PARTITION p{number} VALUES LESS THAN ({(number + 1) * PARTITION_ROWS})"

    def _fill(self, number):
        ids = range(number * PARTITION_ROWS, (number + 1) * PARTITION_ROWS)
        return "INSERT INTO ledger (id, day) VALUES " + ",".join(f"({each},20300101)" for each in ids)

    def rotate(self):
        self._first, self._end = self._first + 1, self._end + 1
        yield f"ALTER TABLE ledger ADD PARTITION ({self._partition(self._end - 1)})"
        yield self._fill(self._end - 1)
        yield f"ALTER TABLE ledger DROP PARTITION p{self._first - 1}"

    def dml(self):
        one, other = (self._random.randrange(self._first * PARTITION_ROWS, self._end * PARTITION_ROWS) for _ in "ab")
        return self._random.choice(
            (
                f"UPDATE ledger SET n = n + 1 WHERE id BETWEEN {one} AND {one + 5}",
                f"UPDATE IGNORE ledger SET id = {other}, day = day + INTERVAL 1 DAY WHERE id = {one}",
                f"DELETE FROM ledger WHERE id = {one}",
                f"REPLACE INTO ledger (id, day, note) VALUES ({one}, 20300101, '{other}')",
            )
        )


class MigratingSource(RandomSource):
    """Plays statements, and writes those that the server accepts to `journal`, one a line.

    `tally` counts the accepted `writes` and `migrations`. The statements of an online schema change count as
    migrations and writes, and a finished one also as one of the `swaps`.
    """

    def __init__(self, server, seed, ddl_share, journal):
        super().__init__(server, seed, RandomMigrations)
        self.shadows = set()
        self._ddl_share, self._journal = ddl_share, journal
        self._ledger, self._swap = Ledger(self.random), None
        for sql in self._ledger.create():
            self._execute(sql)
        while len(self.tables) < len(self.sql.TABLES):
            self.sql.mentioned.clear()
            self._migrate(self.sql.create())
        for _ in range(100):
            self._write()
        self.tally.clear()

    @property
    def accepted(self):
        return self.tally["writes"] + self.tally["migrations"]

    def note(self, text):
        print(f"-- {text}", file=self._journal)

    def step(self):
        """Play one statement, or a few that belong together."""
        self.sql.mentioned.clear()
        roll = self.random.random()
        if roll < self._ddl_share:
            self._next_migration()
        elif roll < self._ddl_share + 0.005:
            self._execute(f"SET {self.random.choice(SESSION)}")
        elif roll > 0.97:
            self._execute("BEGIN")
            for _ in range(self.random.randint(2, 8)):
                self._write()
            self._execute(self.sql.pick("COMMIT", "COMMIT", "COMMIT", "ROLLBACK"))
        else:
            self._write()
        if self._swap and self.random.random() < 0.1:
            self._swap = self._swap if next(self._swap, False) else None

    def _execute(self, sql):
        """Return whether the server accepted the statement."""
        try:
            self.db.sql(sql)
        except pymysql.MySQLError as error:
            if error.args[0] in (2006, 2013):
                self.note(f"the server died of: {sql}")
                self.revive(sql)
            elif sql.startswith(("CREATE OR REPLACE", "DROP TABLE")):  # These may drop a table although they fail.
                print(f"! {sql}", file=self._journal)
            self.tally["refused"] += 1
            return False
        print(sql, file=self._journal)
        if sql.startswith(("INSERT", "UPDATE", "DELETE", "REPLACE")):
            self.tally["writes"] += 1
            self.tally["rows"] += self.db.connection.affected_rows()
        elif not sql.startswith(("SET", "BEGIN", "COMMIT", "ROLLBACK", "ALTER DATABASE")):
            self.tally["migrations"] += 1
        return True

    def _write(self):
        name = self.sql.table(True)
        is_random = self.table_state(name) and self.random.random() < 0.9
        self._execute(self.sql.dml(name) if is_random else self._ledger.dml())

    def _next_migration(self):
        roll = self.random.random()
        if roll < 0.02:
            for sql in self._ledger.rotate():
                self._execute(sql)
        elif self._swap:
            return  # The tools expect that nothing else alters the table.
        elif roll < 0.07:
            self._swap = self._change_online()
        else:
            is_sparse = sum(db == self.db.name for db, _ in self.tables) < FEWEST_TABLES
            while not self._migrate(self.sql.create() if is_sparse else self.sql.ddl()):
                self.sql.mentioned.clear()

    def _migrate(self, sql):
        if self._is_unfit(sql):
            return False
        crashes, accepted = self.tally["crashes"], self._execute(sql)
        if accepted or self.tally["crashes"] > crashes or sql.startswith(("CREATE OR REPLACE", "DROP TABLE")):
            for name in sorted({name for name, text in self.sql.mentioned if text in sql}):
                self._look_again(name)
        return accepted

    def _look_again(self, name):
        self.look(name)
        if name in self.tables and is_garbled(self.tables[name].definition):
            self._execute(f"DROP TABLE {qualified(name)}")
            self.look(name)

    def _is_unfit(self, sql):
        """Return whether the statement may garble labels, or put a date in a unique index.

        Such an index may become the key, and PostgreSQL has no value for a zero date in a key.
        """
        if self.garbles_labels(sql):
            return True
        if re.search(_DATE_TYPE + r"[^,]*(UNIQUE|PRIMARY)", sql):
            return True

        def mentions(column):
            return len(re.findall(rf"(?<![\w']){re.escape(column)}(?![\w'])", sql, re.I))

        if re.match("CREATE (OR REPLACE )?TABLE", sql):
            return any(mentions(column) > 1 for column in re.findall(f"`([^`]+)`{_DATE_TYPE}", sql))
        tables = [table for name, text in self.sql.mentioned if text in sql and (table := self.table_state(name))]
        adds_unique = re.search("UNIQUE|PRIMARY", sql)
        if re.search(_DATE_TYPE, sql):
            return bool(adds_unique) or any(mentions(column) for table in tables for column in table.unique_columns)
        dates = (column for table in tables for column, kind in table.content.types.items() if kind in DATE_TYPES)
        return bool(adds_unique) and any(map(mentions, dates))

    def _change_online(self):
        """Play the statements of an online schema change. Other writes come in between, wherever it yields."""
        name = self.sql.table(True)
        if not self.table_state(name):
            return
        new, old = ((name[0], pattern.format(name[1])) for pattern in self.random.choice(SHADOWS))
        self.shadows |= {new[1], old[1]}
        if not self._execute(f"CREATE TABLE {qualified(new)} LIKE {qualified(name)}"):
            return
        for _ in range(20):
            self.sql.mentioned.clear()
            clause = self.sql.clause(name)
            is_fit = not re.match("RENAME (?!COLUMN|INDEX)", clause)
            is_fit = is_fit and not self._is_unfit(f"ALTER TABLE {self.sql.spelled(name)} {clause}")
            if is_fit and self._execute(f"ALTER TABLE {qualified(new)} {clause}"):
                break
        yield True
        self.look(new)
        columns = self.tables.pop(new).definition.columns
        common = [each.name for each in columns if not each.generated and each.name in self.tables[name].content.types]
        listed = ", ".join(map(quoted, common))
        copy = f"INSERT IGNORE INTO {qualified(new)} ({listed}) SELECT {listed} FROM {qualified(name)}"
        swap = f"RENAME TABLE {qualified(name)} TO {qualified(old)}, {qualified(new)} TO {qualified(name)}"
        if self._execute(copy) and self._execute(swap):
            self.tally["swaps"] += 1
            self._look_again(name)
        yield True
        self._execute(f"DROP TABLE IF EXISTS {qualified(new)}, {qualified(old)}")
