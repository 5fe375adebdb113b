"""Damaged statements make tables unknown. They never raise, and never take long.

For a longer run: python -m tests.protocol.schema.test_fuzz COUNT SEED
"""

import random
import re
import sys
from collections import Counter

import pytest

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema import context
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import DdlContext
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.statement import parse
from tests.support.cases import Case
from tests.support.random_sql import RandomSql

DIALECTS = [Dialect.of("5.7.44"), Dialect.of("8.4.2", 1), Dialect.of("9.6.0"), Dialect.of("10.11.6-MariaDB")]
MODES = [0, 0, 0, *(value for name, value in vars(context).items() if name.startswith("MODE_"))]
PIECES = re.compile(rb"\w+|\s+|.", re.S)


def fuzz(count, seed):
    chance, tally = random.Random(seed), Counter()
    lines = [line.replace("{db}", "d") for case in Case.all() for line in case.lines if len(line) < 600]
    lines = [line.encode() for line in lines if re.match("CREATE|ALTER|DROP|RENAME", line)]
    words = sorted({b"\xff", b"\0", b"/*!", b"9" * 30, *(piece for line in lines for piece in PIECES.findall(line))})
    for dialect in DIALECTS:
        catalog = Catalog(dialect)
        catalog.define_database("d", "utf8mb4", complete=True)

        def columns(*name, catalog=catalog):
            return {each.name: each.type for each in table.columns} if (table := catalog.table(*name)) else {}

        sql = RandomSql(chance, ("d",), dialect, columns, lambda *name: ["PRIMARY", "k1"])
        for number in range(count // len(DIALECTS)):
            pieces = PIECES.findall(chance.choice(lines) if number % 2 else sql.ddl().encode())
            for _ in range(chance.choice((0, 1, 1, 2, 5))):
                at = chance.randrange(len(pieces) + 1)
                pieces[at : at + chance.choice((0, 1, 1, 3, 99))] = [b" ", chance.choice(words)][: chance.randrange(3)]
            text = b"".join(pieces)
            charset = chance.choice(("utf8mb4", "utf8mb4", "utf8mb4", "latin1", "sjis", "binary"))
            try:
                statement = parse(text, DdlContext(dialect, "d", chance.choice(MODES), charset, "latin1"))
                for change in catalog.apply(statement):
                    change.fields(statement.text)
                    tally["known" if change.outcome and change.outcome.definition else "other"] += 1
                if number % 10 == 0:
                    Catalog(dialect).load_dump(b"USE d; " + text)
            except TailraceError as error:
                assert error.code == "schema.invalid_file"
            except Exception as error:
                error.add_note(repr(text))
                raise
    return tally


def test_damaged_statements_never_raise():
    assert fuzz(4000, seed=1)["known"] > 200


@pytest.mark.parametrize(
    "tail",
    ["ADD a INT DEFAULT " + "(" * 50_000, "ADD a INT, " * 9000 + "FORCE", "/*!" * 50_000, "ADD a ENUM(" + "'" * 99_999],
    ids=["nesting", "columns", "comments", "quotes"],
)
def test_a_huge_statement_leaves_its_table_unknown(tail):
    catalog, session = Catalog(DIALECTS[1]), DdlContext(DIALECTS[1], "d", 0, "utf8mb4", "latin1")
    catalog.apply(parse(b"CREATE TABLE t (id INT)", session))
    assert catalog.table("d", "t")
    catalog.apply(parse(f"ALTER TABLE t SOMETHING NEW, {tail}".encode(), session))
    assert catalog.table("d", "t") is None


if __name__ == "__main__":
    print(dict(fuzz(*map(int, sys.argv[1:]))))
