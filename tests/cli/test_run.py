import json
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support import servers
from tests.support.cluster import error_of, parsed

NEVER = ("--snapshot", "never")


def ids(events):
    return [event["key"]["id"] for event in events]


def test_a_live_server_s_changes_are_printed_and_the_next_run_resumes(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (0, 'before the stream')")
    cluster = tailrace.start(shop.url, *NEVER)
    shop.sql("INSERT INTO t VALUES (1, 'a')", "UPDATE t SET v = 'b' WHERE id = 1", "DELETE FROM t WHERE id = 1")
    cluster.wait_for(lambda: len(cluster.events()) == 3)
    cluster.stop()
    assert [(event["op"], event["after"]) for event in cluster.events()] == [
        ("insert", {"id": 1, "v": "a"}),
        ("update", {"id": 1, "v": "b"}),
        ("delete", None),
    ]
    stopped_at = shop.server.position()
    shop.sql("INSERT INTO t VALUES (2, 'c')")
    done = tailrace("run", shop.url, *NEVER, "--until-end")
    assert json.loads(done.stdout)["key"] == {"id": 2}
    assert f"Resuming from {stopped_at}" in done.stderr


@pytest.mark.slow
def test_a_closed_pipe_ends_the_run_quietly(tailrace, shop):
    cluster = tailrace.start(shop.url, *NEVER, stdout=subprocess.PIPE)
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    assert json.loads(cluster.process.stdout.readline())["key"] == {"id": 1}
    cluster.process.stdout.close()
    assert cluster.wait().returncode == 0
    assert "error" not in cluster.log.lower()


def test_what_a_handler_prints_stays_out_of_the_data(tailrace, shop):
    tailrace.write("loud.py", "import tailrace\nprint('hello')\nclass Loud(tailrace.Handler): pass")
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    done = tailrace("run", shop.url, "--from", start, "--until-end", "--handler", "loud:Loud")
    assert json.loads(done.stdout)["key"] == {"id": 1}
    assert "hello" in done.stderr


@pytest.mark.slow
def test_a_stream_keeps_its_source_and_start_until_it_is_reset(tailrace, shop):
    tailrace("run", shop.url, *NEVER, "--until-end")
    for other in ((shop.url, "--from", "earliest"), (shop.server.url, *NEVER)):
        message = tailrace.error("run", *other, "--until-end", status=2)
        assert message.code == "state.origin_conflict" and "tailrace reset" in message
    tailrace("reset")
    assert "CREATE TABLE" in tailrace("run", shop.url, "--from", "earliest", "--until-end").stdout


@pytest.mark.slow
def test_a_late_destination_is_told_what_it_missed_and_how_to_go_on(tailrace, shop):
    run = ("run", shop.url, "--from", shop.server.position(), "--until-end")
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    tailrace(*run, "--to", "first.jsonl")
    assert "tailrace cursors add file:late.jsonl" in tailrace.error(*run, "--to", "late.jsonl")
    tailrace("cursors", "add", "file:late.jsonl")
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    assert "tailrace cursors drop file:first.jsonl" in tailrace(*run, "--to", "late.jsonl").stderr
    assert ids(tailrace.events("late.jsonl")) == [2]
    tailrace("cursors", "drop", "file:first.jsonl")
    listed = tailrace("cursors").stdout
    assert "late.jsonl" in listed and "first.jsonl" not in listed


@pytest.mark.slow
def test_a_state_folder_in_use_is_refused(tailrace, shop):
    cluster = tailrace.start(shop.url, *NEVER)
    for command in (("run", shop.url, *NEVER), ("reset",)):
        error = tailrace.error(*command)
        assert error.code == "state.locked" and "tailrace stop" in error.hint
    cluster.stop()


def test_a_newer_state_folder_is_refused_untouched(tailrace, shop):
    state = tailrace.folder / ".tailrace"
    state.mkdir()
    (state / "format").write_text("tailrace state 999\n")
    for command in (("run", shop.url, *NEVER), ("reset",), ("status",)):
        assert tailrace.error(*command).code == "state.newer_format"
    assert [path.name for path in state.iterdir()] == ["format"]


@pytest.mark.slow
def test_each_mistake_gets_its_hint_before_anything_is_written(tailrace, shop):
    user, port = f"u{shop.name}", shop.server.port
    shop.sql(f"CREATE USER {user} IDENTIFIED BY 'hunter2'")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for arguments, named in [
            ([f"mysql://{user}:hunter3@127.0.0.1:{port}"], "password"),
            ([f"mysql://{user}:hunter2@127.0.0.1:{port}"], "GRANT"),
            ([f"mysql://{user}:hunter2@127.0.0.1:{closed.getsockname()[1]}"], str(closed.getsockname()[1])),
            ([shop.url, "--handler", "nowhere:Mask"], "'nowhere'"),
            ([shop.url, "--to", "missing/out.jsonl"], "missing"),
        ]:
            message = tailrace.error("run", *arguments, *NEVER, "--to", "out.jsonl")
            assert named in message and "hunter" not in message
            assert list(tailrace.folder.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(("option", "named"), [("--skip-log-bin", "log.bin"), ("--binlog-format=MIXED", "ROW")])
def test_a_server_that_logs_no_rows_is_refused(tailrace, option, named):
    with servers.own("mariadb", option) as server:
        message = tailrace.error("run", server.url, *NEVER)
    assert named in message.replace("log_bin", "log.bin").replace("log-bin", "log.bin")
    assert list(tailrace.folder.iterdir()) == []


@pytest.mark.slow
def test_the_password_is_in_no_log_status_state_or_child_s_command_line(tailrace, shop):
    user = f"p{shop.name}"
    grants = f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    shop.sql(f"CREATE USER {user} IDENTIFIED BY 'hunter2'", grants)
    cluster = tailrace.start(f"mysql://{user}:hunter2@127.0.0.1:{shop.server.port}/{shop.name}", *NEVER)
    children = [str(pid) for pid in cluster.pids() if pid != cluster.process.pid]
    shown = subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", ",".join(children)], text=True)
    assert shown.count("tailrace.actors.runtime.child") == 4
    shown += tailrace("status", "--json").stdout
    cluster.stop()
    assert "hunter2" not in shown
    assert not any(b"hunter2" in path.read_bytes() for path in filter(Path.is_file, tailrace.folder.rglob("*")))


def fill(shop, rows=3000):
    """Returns the arguments of a run over more rows than a pipe holds."""
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES " + ",".join(f"({number}, REPEAT('x', 300))" for number in range(rows)))
    return (shop.url, "--from", start, "--until-end")


@pytest.mark.slow
@pytest.mark.waits
def test_a_stop_while_the_pipe_is_full_tears_and_repeats_no_line(tailrace, shop):
    arguments = fill(shop)
    cluster = tailrace.start(*arguments, stdout=subprocess.PIPE)
    first = cluster.process.stdout.readline()
    cluster.stop()
    printed = (first + cluster.process.stdout.read()).decode()
    assert printed.endswith("\n") and printed.count("\n") < 3000
    assert ids(parsed(printed + tailrace("run", *arguments).stdout)) == list(range(3000))


@pytest.mark.slow
def test_a_closed_pipe_is_no_success_for_the_other_destinations(tailrace, shop):
    cluster = tailrace.start(*fill(shop), "--to", "-", "--to", "out.jsonl", stdout=subprocess.PIPE)
    cluster.process.stdout.close()
    assert error_of(cluster.wait()).code == "file.output_closed"


@pytest.mark.slow
def test_a_full_store_says_whom_it_waits_for(tailrace, shop):
    cluster = tailrace.start(*fill(shop, 10000), "--consumer", "serch", "--store-size", "1KB", state="other")
    assert cluster.wait_for(lambda: "tailrace cursors --state other drop serch" in cluster.log)
    cluster.stop()
    assert "'serch' never got" in tailrace("reset", "--state", "other").stderr


@pytest.mark.slow
def test_a_worker_s_death_at_the_end_is_not_hidden(tailrace, shop):
    tailrace.write("last.py", "import os, tailrace\nclass Last(tailrace.Handler):\n    def stop(self): os._exit(9)")
    assert "status 9" in tailrace.error("run", *fill(shop, 1), "--handler", "last:Last")


@pytest.mark.parametrize("options", [(), ("--log-format", "json")])
def test_no_thread_is_left_to_crash_the_interpreter_while_it_shuts_down(tailrace, shop, options):
    # The exit function that is registered first runs last.
    (tailrace.folder / "sitecustomize.py").write_text(
        "import atexit, sys, threading\n"
        "if '--until-end' in sys.orig_argv:\n"
        "    atexit.register(lambda: print(*(each.name for each in threading.enumerate())))\n"
    )
    run = ("run", shop.url, "--until-end", "--to", "out.jsonl", *options)
    assert tailrace(*run, env={"PYTHONPATH": str(tailrace.folder)}).stdout.split() == ["MainThread"]
