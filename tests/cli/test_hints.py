import sqlite3
from contextlib import closing

import pytest

from tailrace import Position, TailraceError
from tailrace.actors.sinks.sql import open_target
from tailrace.protocol.plural import counted
from tailrace.settings.pipeline import config_of


def test_one_of_a_thing_is_not_plural():
    assert [counted(count, "batch", "batches") for count in (0, 1, 1000)] == ["0 batches", "1 batch", "1,000 batches"]
    assert str(Position("binlog.000001", 4, rows=1)) == "binlog.000001:4 (+1 row)"


def test_webhooks_that_differ_only_in_their_query_are_told_to_take_names():
    hooks = ["https://127.0.0.1/hook?token=one", "https://127.0.0.1/hook?token=two"]
    with pytest.raises(TailraceError, match="#name=NAME") as refusal:
        config_of({"source": ["mysql://me@127.0.0.1"], "to": hooks})
    assert "token" not in str(refusal.value)
    named = [f"{hook}#name=hook{number}" for number, hook in enumerate(hooks)]
    assert config_of({"source": ["mysql://me@127.0.0.1"], "to": named}).to == named


def test_a_replica_that_refuses_verify_does_not_promise_to_resume(tmp_path):
    (tmp_path / "copy.db").write_text("This is no database. " * 50)
    with pytest.raises(TailraceError, match=r"refused: .*\nFix that, and run the same command again\.$"):
        open_target(f"sqlite:///{tmp_path}/copy.db")


@pytest.mark.slow
def test_a_name_that_sqlite_keeps_for_itself_halts_with_the_option_that_mends_it(db, tailrace):
    db.sql("CREATE TABLE SQLite_notes (id INT PRIMARY KEY)", "INSERT INTO SQLite_notes VALUES (7)")
    run = "run", db.url, "--until-end", "--to"
    assert "table=t_{table}" in tailrace.error(*run, "sqlite:///copy.db")
    tailrace(*run, "sqlite:///copy.db?table=t_{table}")
    with closing(sqlite3.connect(tailrace.folder / "copy.db")) as copy:
        assert copy.execute("SELECT * FROM t_SQLite_notes").fetchall() == [(7,)]
