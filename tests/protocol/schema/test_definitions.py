"""The outcome of these statements depends on a quirk of the server. `random_schema` compares them with the server."""

from contextlib import closing

import pytest

from tests.support import random_schema, servers
from tests.support.random_sql import RandomSql

TWO = "(x INT, d INT UNIQUE, e INT UNIQUE)"
HISTORIES = [
    # The size of an ENUM or SET can become a prefix, and so can that of a TINYBLOB.
    ("(e ENUM('aa','b') CHARSET latin1 NOT NULL UNIQUE)", "MODIFY e VARCHAR(9) NOT NULL"),
    ("(e ENUM('a','b') CHARSET latin1 NOT NULL UNIQUE)", "MODIFY e VARCHAR(9) NOT NULL"),
    ("(e ENUM('aa','b') CHARSET utf8mb4 NOT NULL UNIQUE)", "MODIFY e VARCHAR(9) NOT NULL"),
    ("(e SET('a','b') CHARSET latin1 NOT NULL UNIQUE)", "MODIFY e TEXT NOT NULL"),
    ("(e TINYBLOB NOT NULL, UNIQUE (e(255)))", "MODIFY e VARBINARY(300) NOT NULL"),
    ("(d TINYBLOB NOT NULL, e INT NOT NULL, UNIQUE (d(255)), UNIQUE (e))",),
    ("(e INT NOT NULL)", "ADD UNIQUE (e(4))"),
    # An index passes to a new column of the same name.
    ("(e CHAR(4) PRIMARY KEY, x INT)", "DROP e, ADD e CHAR(4) NOT NULL"),
    ("(e INT NOT NULL UNIQUE, x INT)", "CHANGE e f INT NOT NULL, ADD e CHAR(4) NOT NULL FIRST"),
    ("(e INT NOT NULL UNIQUE, x INT)", "CHANGE e f INT NOT NULL, ADD e INT NOT NULL"),
    ("(e CHAR(4) NOT NULL UNIQUE, x INT)", "DROP e, ADD e CHAR(9) NOT NULL"),
    ("(e INT NOT NULL UNIQUE, x INT)", "DROP e, ADD e CHAR(4) NOT NULL"),
    # When the indexes are sorted, and by what.
    ("(d INT UNIQUE, e INT UNIQUE, PRIMARY KEY (e))", "DROP PRIMARY KEY", "FORCE", "ADD KEY (d)"),
    ("(e INT UNIQUE, d INT NOT NULL UNIQUE, PRIMARY KEY (e))", "DROP PRIMARY KEY"),
    ("(d INT UNIQUE, e INT UNIQUE, PRIMARY KEY (e))", "FORCE", "DROP PRIMARY KEY, MODIFY d INT NOT NULL"),
    (TWO, "MODIFY e INT NOT NULL", "ADD KEY (x)", "MODIFY d INT NOT NULL", "MODIFY e INT"),
    ("(d INT NOT NULL, e INT NOT NULL, UNIQUE (d) USING HASH)", "COMMENT 'x'"),
    # The size of a TEXT or BLOB that is changed beside CONVERT TO.
    ("(a ENUM('a'), b INT)", "CONVERT TO CHARSET latin1, MODIFY a LONGBLOB, MODIFY b MEDIUMTEXT"),
    (
        f"(a ENUM('{'a' * 99}') ASCII, b DECIMAL(62,2), c VARCHAR(70))",
        "CONVERT TO CHARSET utf8mb4, MODIFY a TINYTEXT, MODIFY b TINYTEXT, MODIFY c TINYTEXT",
    ),
]


def play(server, statements):
    class Script(RandomSql):
        DML = 0

        def ddl(self):
            return script.pop(0).format(**{name: self.spelled((self.databases[0], name)) for name in "tu"})

    script = list(statements)
    with closing(random_schema.RandomRun(server, 1, Script)) as random_run:
        random_run.read()
        while script:
            statement = script[0]
            assert random_run.play(), f"the server refused: {statement}"
        random_run.read()
        random_run.check()
        assert random_run.stream.place == server.position()
        return random_run.tally


@pytest.mark.parametrize("flavour", [*servers.FLAVOURS, servers.NEWER_MARIADB])
def test_keys_and_sizes_follow_the_servers_habits(flavour):
    script = ["CREATE TABLE {t} " + TWO, "ALTER TABLE {t} MODIFY e INT NOT NULL", "CREATE TABLE {u} LIKE {t}"]
    for body, *clauses in HISTORIES:
        script += ["DROP TABLE {t}", "CREATE TABLE {t} " + body, *("ALTER TABLE {t} " + each for each in clauses)]
    assert play(servers.shared(flavour), script)["ddl"] == len(script)
