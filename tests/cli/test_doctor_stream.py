"""`doctor` beside a state folder, and with destinations."""

import shutil
from contextlib import ExitStack, closing

import pytest

from tailrace.actors.runtime.folders import StateFolder
from tests.actors.readers.test_resume_point import Pair
from tests.cli.test_doctor import doctor, marked  # noqa: F401
from tests.support import kafka, ports, replicas, servers
from tests.support.cluster import wait_for
from tests.support.redis import Redis
from tests.support.webhook import Receiver

# ruff: noqa: F811

NEVER = ("--snapshot", "never")


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.slow
def test_the_saved_position_is_checked_as_a_run_would(doctor, tailrace, shop):
    state = ("--state", "my state")
    with servers.own("mariadb") as server, closing(server.database()) as db:
        start = server.position()
        run = (db.url, "--from", start, *state)
        tailrace("run", *run, "--until-end")
        before = files(tailrace.folder)
        assert {"position", "state"} <= set(marked(doctor(db.url, *state), "ok"))
        assert marked(doctor(db.url, *state, "--snapshot", "initial", status=1), "FAIL") == ["state"]
        assert "position" in marked(doctor(shop.server.url + f"/{shop.name}", *state, status=1), "FAIL")
        assert files(tailrace.folder) == before

        server.sql("FLUSH BINARY LOGS")

        def purged():
            server.sql(f"PURGE BINARY LOGS TO '{server.position().partition(':')[0]}'")
            return len(server.sql("SHOW BINARY LOGS")) == 1

        wait_for(purged)
        report = doctor(*run, status=1)
        assert marked(report, "FAIL") == ["position"]
        assert "source.binlog_purged" in report.codes and "tailrace seek --state 'my state' earliest" in report

        tailrace("seek", start, *state)
        assert marked(doctor(*run, status=1), "FAIL") == ["position"]
        tailrace("seek", "earliest", *state)
        assert "the pending seek to earliest" in doctor(*run)

        StateFolder(tailrace.folder / "my state").store.unlink()
        assert "state.damaged" in doctor(db.url, *state, status=1).codes


def test_a_sink_that_cannot_be_imported_is_reported_with_its_exception(doctor, tailrace, shop):
    tailrace.write("broken_sink.py", "raise KeyError('on purpose')")
    report = doctor(shop.url, "--to", "broken_sink:Sink", status=1)
    assert "settings.import_failed" in report.codes and "KeyError: 'on purpose'" in report


def test_destinations_are_checked_and_nothing_is_created(doctor, tailrace, shop):
    down = f"redis://:sesame@127.0.0.1:{ports.reserve()}"
    tailrace.write("tailrace.toml", f'source = "{shop.url}"\nto = ["out.jsonl", "sqlite:///copy.db", "-"]')
    tailrace.write("taken.jsonl", "{}\n")
    before = files(tailrace.folder)
    assert marked(doctor(), "ok").count("destination") == 3
    for wrong, code in [
        ("missing/out.jsonl", "file.no_folder"),
        ("taken.jsonl", "destination.foreign"),
        ("nowhere:Sink", "settings.module_not_found"),
        (shop.url, "destination.loop"),
        (down, "destination.unavailable"),
    ]:
        report = doctor("--to", wrong, status=1)
        assert marked(report, "FAIL") == ["destination"] and code in report.codes
    # A run with another destination starts, and waits for this one.
    assert "destination" in marked(doctor("--to", down, "--to", "out.jsonl"), "WARN")
    assert files(tailrace.folder) == before


@pytest.mark.slow
def test_it_runs_beside_a_cluster_and_leaves_it_alone(doctor, tailrace, shop, port):
    to = ("out.jsonl", "sqlite:///copy.db", f"canal://127.0.0.1:{port}/example")
    run = (shop.url, *NEVER, "--server-id", "4242", *(word for each in to for word in ("--to", each)))
    cluster = tailrace.start(*run)
    pids = cluster.pids()
    report = doctor(*run)
    assert marked(report, "ok").count("destination") == 3
    assert "A run can start once the running cluster has stopped" in report
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    cluster.wait_for(tailrace.events)
    assert cluster.pids() == pids

    assert "A run can start with another --state" in doctor(shop.url, "--from", "now")

    tailrace("cursors", "drop", "canal:example")
    cluster.wait_for(lambda: cluster.status()["store"]["bytes"] == 0)
    report = doctor(shop.url, "--to", "late.jsonl", "--consumer", "late", status=1)
    assert marked(report, "FAIL") == ["consumer", "destination"] and report.codes.count("cursor.new_to_stream") == 2


@pytest.mark.slow
def test_a_replica_that_a_run_would_fail_over_to_is_enough(doctor, tailrace):
    with ExitStack() as stack:
        pair = Pair(*(stack.enter_context(servers.own("mariadb", "--log-slave-updates")) for _ in range(2)), stack)
        tailrace("run", pair.url, *NEVER, "--until-end")
        lost = pair.url.replace(f":{pair.proxy.port},", f":{ports.reserve()},")
        report = doctor(lost)
        assert marked(report, "FAIL") == ["connection"] and "position" in marked(report, "ok") and "GTIDs" in report

        pair.replica.sql("STOP REPLICA")
        pair.db.sql("CREATE TABLE unreplicated (id INT PRIMARY KEY)")
        tailrace("run", pair.url, *NEVER, "--until-end")
        report = doctor(lost, status=1)
        assert marked(report, "FAIL") == ["connection", "position"] and "source.missing_transactions" in report.codes


@pytest.mark.slow
def test_each_destination_is_reached_and_compared_with_the_state_folder(doctor, tailrace, shop):
    broker, copies = kafka.shared(), replicas.every(tailrace.folder)
    with Redis() as redis, Receiver() as receiver:
        topic = broker.new_name()
        urls = ("out.jsonl", redis.url, f"kafka://{broker.address}/{topic}", *(copy.url for copy in copies))
        run = (shop.url, *(word for url in (*urls, receiver.url) for word in ("--to", url)))
        assert marked(doctor(*run), "ok").count("destination") == len(urls) + 1
        assert (receiver.requests, redis.client.keys(), files(tailrace.folder)) == ([], [], {})

        for number in (1, 2):
            shop.sql(f"INSERT INTO t VALUES ({number}, 'a')")
            tailrace("run", *run, "--until-end")
            shutil.copytree(tailrace.folder / ".tailrace", tailrace.folder / f"backup-{number}")
        assert marked(doctor(*run), "ok").count("destination") == len(urls) + 1

        receiver.stop()
        (tailrace.folder / "out.jsonl").write_text("")
        report = doctor(*run, "--state", "backup-1", status=1)
        assert marked(report, "FAIL") == ["destination"] * len(urls)
        assert report.codes.count("destination.ahead") == len(urls) - 1
        assert f"WARN  destination: {receiver.url}" in report and "destination.unavailable" in report.codes


@pytest.mark.slow
def test_a_table_destination_whose_file_does_not_exist_yet_is_judged_as_a_run_would(doctor, tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    replica, run = replicas.Sqlite(tailrace.folder), (shop.url, "--to", "out.jsonl")
    tailrace("run", *run, "--until-end")
    run += replica.to()
    report = doctor(*run)
    assert marked(report, "ok").count("destination") == 2 and "destination" in marked(report, "note")
    assert not replica.path.exists()
    tailrace("run", *run, "--until-end")
    replica.check(shop)
