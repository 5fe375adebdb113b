"""The options that make a copy pleasant to query: `as-boolean`, `as-uuid` and `indexes`."""

import re
from uuid import UUID

import pytest

from tests.support import replicas
from tests.support.replicas import assert_error

ONE, TWO = "123e4567-e89b-12d3-a456-426614174000", "00000000-0000-0000-0000-0000000000ff"
TABLE = "CREATE TABLE t (id BINARY(16) PRIMARY KEY, ref CHAR(36), paid BOOL, flag BIT(1), n TINYINT, code BINARY(8))"
OPTIONS = "as-boolean=*&as-uuid=*"


def rows(destination, db):
    found = destination.sql(f"SELECT id, ref, paid, flag, n FROM {destination.name(db.name, 't')} ORDER BY n")
    return [tuple(str(value) if isinstance(value, UUID) else value for value in row) for row in found]


def indexed(destination, db):
    """Return the columns of each index of `t` but the key's, as the destination's own catalog lists them."""
    if isinstance(destination, replicas.Sqlite):
        names = [name for _, name, _, origin, _ in destination.sql("PRAGMA index_list(t)") if origin == "c"]
        return sorted(",".join(row[2] for row in destination.sql(f"PRAGMA index_info({name})")) for name in names)
    if isinstance(destination, replicas.Postgres):
        found = destination.sql(
            "SELECT (SELECT string_agg(pg_get_indexdef(indexrelid, n, true), ',' ORDER BY n)"
            " FROM generate_series(1, indnatts) n) FROM pg_index"
            f" WHERE indrelid = '{db.name}.t'::regclass AND NOT indisprimary"
        )
    else:
        found = destination.sql(
            "SELECT GROUP_CONCAT(column_name ORDER BY seq_in_index) FROM information_schema.statistics"
            " WHERE table_schema = DATABASE() AND table_name = 't' AND index_name != 'PRIMARY' GROUP BY index_name"
        )
    return sorted(columns for (columns,) in found)


@pytest.mark.parametrize("is_added_later", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_booleans_and_uuids_get_their_types(tailrace, db, is_added_later):
    db.sql(TABLE, f"INSERT INTO t VALUES (UUID_TO_BIN('{ONE}'), '{TWO.upper()}', 1, 0, 5, 'x')")
    every, run = replicas.every(tailrace.folder), ("run", db.url, "--until-end")
    tailrace(*run, *replicas.arguments(every, "" if is_added_later else OPTIONS))
    db.sql(f"INSERT INTO t VALUES (UUID_TO_BIN('{TWO}'), NULL, NULL, 1, 6, 'y')", "UPDATE t SET paid = 0 WHERE n = 5")
    tailrace(*run, *replicas.arguments(every, OPTIONS))
    for destination in every:
        assert rows(destination, db) == [(ONE, TWO, False, False, 5), (TWO, None, None, True, 6)]
    select = ", ".join(f"pg_typeof({name})::text" for name in ("id", "ref", "paid", "flag", "n", "code"))
    types = every[1].sql(f"SELECT {select} FROM {db.name}.t")
    assert types[0] == ("uuid", "uuid", "boolean", "boolean", "smallint", "bytea")
    tailrace("verify", db.url, every[1].to(OPTIONS)[1])


@pytest.mark.slow
@pytest.mark.parametrize(("change", "option"), [("paid = 2", "as-boolean"), ("ref = 'none'", "as-uuid")])
def test_a_value_that_does_not_fit_is_refused_until_its_column_is_left_out_of_the_option(tailrace, db, change, option):
    db.sql(TABLE, f"INSERT INTO t VALUES (UUID_TO_BIN('{ONE}'), '{TWO}', 1, 0, 5, 'x')")
    destination, run = replicas.Postgres(), ("run", db.url, "--until-end")
    tailrace(*run, *destination.to(OPTIONS))
    db.sql(f"UPDATE t SET {change}")
    error = tailrace.error(*run, *destination.to(OPTIONS))
    assert_error(error, "table.unstorable_value", f"{db.name}.t.{change.split()[0]}", option)
    excluded = re.search(",![^ ]+", error.hint)[0]
    log = tailrace(
        *run, *destination.to(OPTIONS.replace(f"{option}=*", f"{option}=*{excluded},{db.name}.t.typo"))
    ).stderr
    assert f"{db.name}.t.typo" in log
    assert destination.sql(f"SELECT {change} FROM {db.name}.t") == [(True,)]
    db.sql("UPDATE t SET n = 6")
    tailrace(*run, *destination.to())
    destination.check(db)


@pytest.mark.slow
def test_secondary_indexes_follow_the_source(tailrace, db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, c DECIMAL(9,3), UNIQUE (a), KEY (b, c), KEY (c))")
    db.sql("INSERT INTO t VALUES (1, 1, 1, 1.255), (2, 2, 2, 2)")
    every = replicas.every(tailrace.folder)
    for statement, wanted in [
        ("DO 0", ["a", "b,c", "c"]),
        ("ALTER TABLE t DROP KEY c, CHANGE a z INT, ADD d INT, ADD KEY (d, z)", ["b,c", "d,z", "z"]),
        ("ALTER TABLE t MODIFY c DECIMAL(9,1), DROP b, ADD KEY (d)", ["c", "d", "d,z", "z"]),
    ]:
        db.sql(statement)
        tailrace("run", db.url, "--until-end", *replicas.arguments(every, "indexes=true"))
        for destination in every:
            destination.check(db)
            assert indexed(destination, db) == wanted, destination.url
