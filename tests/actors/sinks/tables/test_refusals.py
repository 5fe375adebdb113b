"""After a destination refuses a table's change, each way on that the hint gives keeps the stream."""

import re
import shlex

import pytest

from tests.support import replicas
from tests.support.replicas import assert_error

pytestmark = pytest.mark.slow

ZERO_DATE = ("SET sql_mode = ''", "INSERT INTO dates VALUES (2, '0000-00-00')")


@pytest.fixture
def dated(shop):
    shop.sql("CREATE TABLE dates (id INT PRIMARY KEY, due DATE)", "INSERT INTO dates VALUES (1, '2026-01-01')")
    return shop


def request_as_told(tailrace, error):
    tailrace(*shlex.split(re.search("tailrace (snapshot .*)", error.hint)[1]))


@pytest.mark.parametrize("is_in_snapshot", [False, True])
def test_a_value_that_is_corrected_in_the_source_is_passed_by_a_snapshot(tailrace, dated, is_in_snapshot):
    destination = replicas.Postgres()
    run = ("run", dated.url, "--until-end", *destination.to(), "--to", "out.jsonl")
    if not is_in_snapshot:
        tailrace(*run)
    dated.sql(*ZERO_DATE, "INSERT INTO t VALUES (1, 'after')")
    assert_error(error := tailrace.error(*run), "table.unstorable_value", f"{dated.name}.dates.due")
    # The first request comes too early, and its snapshot is refused too.
    request_as_told(tailrace, error)
    assert_error(error := tailrace.error(*run), "table.unstorable_value", f"{dated.name}.dates.due")
    dated.sql("UPDATE dates SET due = NULL WHERE id = 2")
    request_as_told(tailrace, error)
    tailrace(*run)
    destination.check(dated)
    assert [event["op"] for event in tailrace.events()].count("read") == (3 if is_in_snapshot else 1)


def test_a_refused_table_can_be_left_out(tailrace, dated):
    destination = replicas.Postgres()
    run = ("run", dated.url, "--until-end", *destination.to())
    tailrace(*run)
    dated.sql(*ZERO_DATE, "INSERT INTO t VALUES (1, 'after')")
    assert "--tables" in tailrace.error(*run).hint
    tailrace(*run, "--tables", f"{dated.name}.t")
    assert destination.sql(f"SELECT v FROM {dated.name}.t") == [("after",)]
    dated.sql("DELETE FROM dates WHERE id = 2", "UPDATE dates SET due = NULL")
    tailrace(*run)
    destination.check(dated)


def test_the_hint_names_the_source_of_a_renamed_table(tailrace, dated):
    handler = f'[[handler]]\nuse = "rename"\ntables = "{dated.name}.dates"\nto = "copy.days"\n'
    tailrace.write("tailrace.toml", handler)
    destination = replicas.Postgres()
    run = ("run", dated.url, "--until-end", *destination.to())
    tailrace(*run)
    dated.sql(*ZERO_DATE, "DELETE FROM dates WHERE id = 1")
    error = tailrace.error(*run)
    dated.sql("UPDATE dates SET due = NULL")
    request_as_told(tailrace, error)
    tailrace(*run)
    assert destination.sql("SELECT * FROM copy.days") == dated.sql("SELECT * FROM dates")


def test_a_handler_that_drops_all_ddl_does_not_leave_the_refused_table_frozen(tailrace, dated):
    destination = replicas.Postgres()
    run = ("run", dated.url, "--until-end", *destination.to())
    tailrace(*run)
    dated.sql(*ZERO_DATE)
    error = tailrace.error(*run)
    dated.sql("UPDATE dates SET due = NULL")
    tailrace.write("only.py", "from tailrace import *\nclass Rows(Handler):\n  def before(self, e): return e.rows()\n")
    request_as_told(tailrace, error)
    for number in (3, 4):
        dated.sql(f"INSERT INTO dates VALUES ({number}, NULL)")
        tailrace(*run, "--handler", "only:Rows")
        destination.check(dated)


@pytest.mark.parametrize(("key", "op"), [("PRIMARY KEY", "read"), ("", "truncate")])
def test_a_table_whose_snapshots_a_filter_spoils_is_refused_and_never_emptied(tailrace, db, key, op):
    db.sql(f"CREATE TABLE t (id INT {key}, at TIMESTAMP NULL DEFAULT '2020-01-01')")
    tailrace.write("tailrace.toml", f'[[handler]]\nuse = "drop-rows"\nops = ["{op}"]\n')
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", *destination.to())
    tailrace(*run)
    db.sql("INSERT INTO t (id) VALUES (1)", "ALTER TABLE t ADD twice INT AS (id * 2) STORED")
    assert_error(tailrace.error(*run), "table.rows_not_logged", f"{db.name}.t", "stale=accept")
    tailrace(*run[:-1], f"{destination.url}?stale=accept")
    assert (1,) in destination.sql("SELECT id FROM t")
