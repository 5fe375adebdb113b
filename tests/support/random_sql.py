"""This module generates random tables, DDL and DML. Much of it is invalid, and the server decides which."""

from tests.support.servers import quoted

COLUMNS = ("id", "a", "b", "c", "d", "e", "key", "first", "period", "x y", "é", "名")
CHARSETS = ("latin1", "utf8", "utf8mb4", "utf8mb4", "cp1251", "gbk", "ucs2", "utf16", "ascii", "binary")
COLLATIONS = ("latin1_bin", "utf8_general_ci", "utf8mb4_bin", "koi8r_general_ci")
MODES = ("", "", "", "ANSI_QUOTES", "REAL_AS_FLOAT", "NO_BACKSLASH_ESCAPES", "ANSI", "STRICT_ALL_TABLES")
INTEGERS = "TINYINT SMALLINT MEDIUMINT INT INTEGER BIGINT INT1 INT2 INT3 INT4 INT8 MIDDLEINT INT(5) INT INT"
NUMBERS = "DECIMAL DEC(8,3) NUMERIC(20) FIXED(30,10) FLOAT FLOAT(30) FLOAT4 FLOAT8 REAL DOUBLE DOUBLE(9,2)"
TEXTS = "CHAR CHAR(9) CHARACTER(70) VARCHAR(12) VARCHAR(300) VARCHAR(1100) TINYTEXT TEXT TEXT(70) MEDIUMTEXT LONG"
OTHERS = (
    "BOOL SERIAL BIT BIT(11) YEAR DATE TIME TIME(3) DATETIME DATETIME(6) TIMESTAMP TIMESTAMP(2) NCHAR(4) NVARCHAR(20) "
    "BINARY(4) BINARY(16) VARBINARY(20) TINYBLOB BLOB BLOB(70000) LONGBLOB JSON"
)
OPTIONS = (
    *("ENGINE=InnoDB", "ENGINE MyISAM", "COMMENT 'a, b'", "AUTO_INCREMENT=7 ROW_FORMAT=DYNAMIC", "FORCE"),
    *("ALGORITHM=COPY", "LOCK=SHARED", "STATS_PERSISTENT=0", "DISABLE KEYS"),
)


class RandomSql:
    """`columns(db, table)` gives a table's columns and types, or nothing; `indexes(db, table)` its indexes' names."""

    DML = 0.7
    """This is its share of the generated statements."""
    TABLES = ("t", "u", "T", "odd `one`", "größe")

    def __init__(self, random, databases, dialect, columns, indexes):
        self.random, self.databases, self.mariadb = random, databases, dialect.mariadb
        self.vectors = ("VECTOR(2)", "VECTOR(70)") if dialect.logs_vectors_as_varbinary else ()
        self.columns, self.indexes = columns, indexes
        self.mentioned = []

    def pick(self, *choices):
        return self.random.choice(choices)

    def maybe(self, chance, text):
        return text if self.random.random() < chance else ""

    def table(self, exists=None):
        for _ in range(8):
            name = self.pick(*self.databases, *[self.databases[0]] * 4), self.pick(*self.TABLES)
            if exists is None or bool(self.columns(*name)) == exists:
                break
        return name

    def spelled(self, name):
        text = quoted(name[1]) if name[0] == self.databases[0] and self.maybe(0.7, "y") else qualified(name)
        self.mentioned.append((name, text))
        return text

    def name(self, names):
        name = self.pick(*names or COLUMNS)
        name = name.upper() if self.maybe(0.1, "y") else name
        return name if name.isalnum() and name.lower() != "key" and self.maybe(0.5, "y") else quoted(name)

    def charset(self):
        if self.maybe(0.25, "y"):
            return f"COLLATE {self.pick(*COLLATIONS)}"
        return f"{self.pick('CHARSET', 'CHARACTER SET')} {self.pick(*CHARSETS)}"

    def definition(self, columns):
        kind = self.pick("int", "int", "int", "number", "text", "text", "labels", "other", "other")
        if kind in ("int", "number"):
            text = self.pick(*(INTEGERS if kind == "int" else NUMBERS).split())
            text += self.pick("", "", " UNSIGNED", " ZEROFILL", " SIGNED", " /*!50001 UNSIGNED */")
            if kind == "int" and columns and self.maybe(0.06, "y"):
                return f"{text} AS ({self.name(columns)} IS NULL) {self.pick('VIRTUAL', 'STORED')}"
            text += self.maybe(0.2, " DEFAULT 3")
        elif kind == "other":
            text = self.pick(*OTHERS.split(), *(("UUID", "INET6") if self.mariadb else ()), *self.vectors)
        else:
            labels = self.random.sample(("'a'", "'b '", "'it''s'", "'c\\\\d'", "'(x)'", "'z'"), self.pick(2, 3, 4))
            text = f"{self.pick('ENUM', 'SET')}({','.join(labels)})" if kind == "labels" else self.pick(*TEXTS.split())
            text += self.maybe(0.4, " " + self.charset()) or self.maybe(0.1, self.pick(" ASCII", " BINARY", " BYTE"))
        text += self.pick("", "", " NULL", " NOT NULL", " NOT NULL") + self.maybe(0.04, " INVISIBLE")
        return (
            text
            + self.maybe(0.12, self.pick(" UNIQUE", " UNIQUE KEY", " PRIMARY KEY"))
            + self.maybe(0.1, " COMMENT ')'")
        )

    def parts(self, columns):
        names = self.random.sample(list(columns), min(len(columns), self.pick(1, 1, 2)))
        return (
            "("
            + ", ".join(self.name([name]) + self.maybe(0.1, self.pick("(4)", "(9)", " DESC")) for name in names)
            + ")"
        )

    def index(self, columns, condition=""):
        kind = self.pick("PRIMARY KEY", "UNIQUE", "UNIQUE KEY", "UNIQUE INDEX", "KEY", "CONSTRAINT k1 UNIQUE")
        name = self.maybe(0.4 * (kind != "PRIMARY KEY"), self.pick("k1", "k2", "a"))
        return f"{kind} {condition}{name} {self.parts(columns)}{self.algorithm()}"

    def algorithm(self):
        return self.maybe(0.2, " USING HASH") if self.mariadb else ""

    def create(self):
        name = self.table(exists=None if self.maybe(0.15, "y") else False)
        start = self.pick("CREATE TABLE", "CREATE TABLE", "CREATE TABLE IF NOT EXISTS", "CREATE OR REPLACE TABLE")
        if self.maybe(0.2, "y"):
            return f"{start} {self.spelled(name)} LIKE {self.spelled(self.table(True))}"
        columns = self.random.sample(COLUMNS, self.random.randint(1, 6))
        body = [f"{quoted(column)} {self.definition(columns[:at])}" for at, column in enumerate(columns)]
        body += (self.index(columns) for _ in range(self.pick(0, 1, 1, 2)))
        options = self.maybe(0.4, " " + self.charset()) + self.maybe(0.1, " ENGINE=MyISAM")
        return f"{start} {self.spelled(name)} ({', '.join(body)}){options}"

    def clause(self, name):
        columns = list(self.columns(*name)) or ["id"]
        free = [each for each in COLUMNS if each not in columns]
        exists, absent = (self.maybe(0.15 * self.mariadb, text) for text in ("IF EXISTS ", "IF NOT EXISTS "))
        old, new = (
            self.name(COLUMNS if exists else columns),
            self.name(COLUMNS if absent or self.maybe(0.2, "y") else free),
        )
        place = self.pick("", "", " FIRST", f" AFTER {self.name(columns)}", f" AFTER {self.name(COLUMNS)}")
        word, index = self.pick("", "COLUMN "), quoted(self.pick(*self.indexes(*name) or ["k1"]))
        definition = self.definition(columns)
        # Two faults of servers: MySQL 8 can crash where it alters a table and moves it to another database, and
        # MariaDB leaves the old table behind where it copies one whose file name needs escapes.
        target = self.table(False) if self.mariadb else (name[0], self.pick(*self.TABLES))
        rename = f"RENAME {self.pick('', 'TO ', 'AS ')}{self.spelled(target)}"
        rename = "FORCE" if self.mariadb and len(name[1]) > 1 else rename
        return self.pick(
            *[f"ADD {word}{absent}{new} {definition}{place}"] * 4,
            f"ADD {word}({new} {definition}, {self.name(free)} {self.definition(())})",
            *[f"DROP {word}{exists}{old}"] * 3,
            *[f"MODIFY {word}{exists}{old} {definition}{place}"] * 3,
            *[f"CHANGE {word}{exists}{old} {new} {definition}{place}"] * 2,
            f"RENAME COLUMN {old} TO {new}",
            f"ALTER {word}{old} {self.pick('SET DEFAULT 1', 'DROP DEFAULT', 'SET INVISIBLE')}",
            *[f"ADD {self.index(columns, absent)}"] * 3,
            self.pick("DROP PRIMARY KEY", f"DROP CONSTRAINT {index}"),
            f"DROP {self.pick('KEY', 'INDEX')} {exists}{index}",
            f"RENAME INDEX {index} TO {self.pick('k1', 'k2', 'b')}",
            self.pick("", "DEFAULT ") + self.charset(),
            f"CONVERT TO CHARACTER SET {self.pick('latin1', 'utf8', 'utf8mb4', 'gbk', 'DEFAULT')}",
            self.pick(*OPTIONS, f"ORDER BY {old}"),
            rename,
        )

    def ddl(self):
        name, other, free = self.table(True), self.table(True), self.table(False)
        table, roll = self.spelled(name), self.random.random()
        if roll < 0.15 or not self.columns(*name):
            return self.create()
        if roll < 0.8:
            return f"ALTER TABLE {table} " + ", ".join(self.clause(name) for _ in range(self.pick(1, 1, 2, 2, 3, 4)))
        other, free = self.spelled(other), self.spelled(free)
        return self.pick(
            f"RENAME TABLE {table} TO {free}",
            f"RENAME TABLE {table} TO {free}, {other} TO {table}, {free} TO {other}",
            *[f"DROP TABLE {self.pick(table, f'IF EXISTS {free}, {table}')}"] * 2,
            f"TRUNCATE {table}",
            f"CREATE {self.pick('', 'UNIQUE ')}INDEX {self.pick('k1', 'k2')} ON {table} "
            + self.parts(self.columns(*name))
            + self.algorithm(),
            f"DROP INDEX {quoted(self.pick(*self.indexes(*name) or ['k1']))} ON {table}",
            f"ALTER DATABASE {quoted(name[0])} {self.charset()}",
            f"SET sql_mode='{self.pick(*MODES)}', explicit_defaults_for_timestamp={self.pick(0, 1)}",
        )

    def value(self, kind):
        number = self.pick(0, 1, 2, 200, -5, 4_000_000_000, self.random.randint(-40_000, 70_000))
        if kind in ("enum", "set"):
            return str(self.pick(1, 2))
        if kind in ("date", "datetime", "timestamp", "time"):
            return f"'20{self.random.randint(10, 30)}-03-04 05:06:07.891'"
        if kind == "uuid":
            return f"'123e4567-e89b-12d3-a456-4266{abs(number) % 10**8:08}'"
        if kind == "vector":
            return f"VEC_FromText('[{number}, 0.1]')"
        if kind == "inet6":
            return f"'2001:db8::{abs(number) % 9999}'"
        if kind == "json" or kind == "longtext":
            return f"'[{number}]'"
        if any(word in kind for word in ("char", "text", "binary", "blob")):
            return f"'{self.pick('é', 'ж', '名', '😀', 'w')}{number}'"
        return self.pick(str(number), f"{number}.25")

    def dml(self, name):
        columns = self.columns(*name)
        chosen = [column for column in columns if self.maybe(0.85, "y")] or list(columns)
        values = ", ".join(f"{quoted(column)}={self.value(columns[column])}" for column in chosen)
        table = self.spelled(name)
        insert = f"INSERT IGNORE INTO {table} SET {values}"
        return self.pick(
            insert, insert, insert, f"UPDATE IGNORE {table} SET {values} LIMIT 1", f"DELETE FROM {table} LIMIT 2"
        )


class RandomKeys(RandomSql):
    """Few types and many unique indexes, so that the key often moves to another index."""

    DML = 0.05

    def definition(self, columns):
        kinds = "INT INT INT INT CHAR(4) VARCHAR(12) VARCHAR(300) TINYBLOB TEXT ENUM('a','z') SET('a','z')"
        kind = self.pick(*kinds.split())
        charset = self.maybe(0.5 * (kind not in ("INT", "TINYBLOB")), " CHARSET latin1")
        return kind + charset + self.pick("", " NOT NULL") + self.pick("", "", " UNIQUE")

    def charset(self):
        return f"CHARSET {self.pick('latin1', 'utf8mb4')}"

    def parts(self, columns):
        names = self.random.sample(list(columns), min(len(columns), self.pick(1, 1, 2)))
        return "(" + ", ".join(quoted(name) + self.maybe(0.2, self.pick("(4)", "(255)")) for name in names) + ")"


def qualified(name):
    return ".".join(map(quoted, name))
