import shlex
import sqlite3
from contextlib import closing

import pytest

from tailrace import Position
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store.location import locate
from tailrace.actors.supervisor.last_run import record_end
from tailrace.actors.supervisor.ownership import FolderOwnership
from tailrace.cli.parser import parse
from tailrace.protocol.errors import command
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.messages import Failed
from tailrace.protocol.plural import counted
from tailrace.settings.pipeline import config_of
from tests.support import replicas
from tests.support.errors import raises


def test_one_of_a_thing_is_not_plural():
    assert [counted(count, "batch", "batches") for count in (0, 1, 1000)] == ["0 batches", "1 batch", "1,000 batches"]
    assert str(Position("binlog.000001", 4, rows=1)) == "binlog.000001:4 (+1 row)"


def test_webhooks_that_differ_only_in_their_query_are_told_to_take_names():
    hooks = ["https://127.0.0.1/hook?token=one", "https://127.0.0.1/hook?token=two"]
    with raises("settings.duplicate_destination", "#name=NAME") as refusal:
        config_of({"source": ["mysql://me@127.0.0.1"], "to": hooks})
    assert "token" not in str(refusal.value)
    named = [f"{hook}#name=hook{number}" for number, hook in enumerate(hooks)]
    assert config_of({"source": ["mysql://me@127.0.0.1"], "to": named}).to == named


def test_a_destination_that_refuses_verify_does_not_promise_to_resume(tmp_path):
    (tmp_path / "copy.db").write_text("This is no database. " * 50)
    with raises("destination.refused") as caught, replicas.reading(f"sqlite:///{tmp_path}/copy.db"):
        pass
    assert "resumes" not in caught.value.hint


@pytest.mark.slow
def test_a_name_that_sqlite_keeps_for_itself_halts_with_the_option_that_fixes_it(db, tailrace):
    db.sql("CREATE TABLE SQLite_notes (id INT PRIMARY KEY)", "INSERT INTO SQLite_notes VALUES (7)")
    run = "run", db.url, "--until-end", "--to"
    error = tailrace.error(*run, "sqlite:///copy.db")
    assert error.code == "table.reserved_name" and "table=t_{table}" in error.hint
    tailrace(*run, "sqlite:///copy.db?table=t_{table}")
    with closing(sqlite3.connect(tailrace.folder / "copy.db")) as copy:
        assert copy.execute("SELECT * FROM t_SQLite_notes").fetchall() == [(7,)]


@pytest.mark.parametrize(
    ("line", "flag", "value"),
    [
        ("cursors", "verb", None),
        ("cursors add file:out.jsonl", "cursor", "file:out.jsonl"),
        ("cursors drop -", "cursor", "-"),
        ("doctor mysql://me@127.0.0.1", "source", ["mysql://me@127.0.0.1"]),
        ("run binlog.000001 --consumer search", "consumer", ["search"]),
        ("seek now", "start", "now"),
        ("skip binlog.000001:4", "position", "binlog.000001:4"),
        ("snapshot '*'", "table", ["*"]),
        ("snapshot --anew", "anew", True),
        *((name, "command", name) for name in ("reset", "resume", "status", "stop")),
    ],
)
def test_each_kind_of_command_in_a_hint_parses_with_another_state_folder(line, flag, value):
    flags = parse(shlex.split(command(line, "it's my state"))[1:])
    assert (flags["state"], flags[flag]) == ("it's my state", value)


def test_status_shows_the_code_of_the_last_halt_and_of_a_failed_start(tmp_path, tailrace):
    StateFolder(tmp_path).save_format()
    records = FolderOwnership(locate(tmp_path))
    record_end(records, Reason.FAILED, Failed("it halted.", code="handler.raised"), has_started=True)
    record_end(records, Reason.FAILED, Failed("it did not start.", code="source.unreachable"), has_started=False)
    shown = tailrace("status", "--state", tmp_path).stdout
    assert "code: handler.raised" in shown and "code: source.unreachable" in shown
