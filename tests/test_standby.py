"""Runs that share a state database: takeovers, outages, lost commits, and commands from another machine."""

import json
import os
import signal
from contextlib import closing

import pytest

from tailrace import Control, TailraceError, connect
from tailrace.actors.store import admin
from tailrace.actors.store.location import locate
from tailrace.actors.store.shared.lease import Lease
from tailrace.actors.store.shared.source_check import check_apart_from_source
from tailrace.actors.store.shared.url import StateUrl
from tailrace.settings.pipeline import check_disks, config_of
from tests.support import postgres, replicas, servers
from tests.support.cluster import Tailrace, error_of, is_alive, wait_for
from tests.support.proxy import Proxy
from tests.support.states import StateServer

ELSEWHERE = {"TMPDIR": "/proc/self/cwd"}
"""A run with this has its sockets at a path that means nothing in another folder, as on another machine."""


class Stream:
    """The runs of one stream of `shop`, and the rows that they must deliver."""

    def __init__(self, tailrace, shop, kind="postgresql", lease="3s"):
        self.tailrace, self.shop, self.database = tailrace, shop, StateServer(kind)
        self.url = f"{self.database.url}?lease={lease}"
        self.inserted = []

    def start(self, *arguments, url=None, **options):
        return self.tailrace.start(self.shop.url, *arguments, state=url or self.url, wait=False, **options)

    def lease(self):
        with closing(Lease(StateUrl.parse(self.url))) as lease:
            return lease.read()

    def wait_until_holder(self, run):
        def is_streaming():
            status = locate(self.url).running_status()
            is_holder = status and status["holder"] and status["holder"]["pid"] == run.process.pid
            return is_holder and status["state"] == "RUNNING" and status["position"] and status

        return run.wait_for(is_streaming)

    def wait_until_standby(self, run):
        run.wait_for(lambda: run.process.pid in [each.pid for each in self.lease().standbys])

    def holder(self, *arguments, **options):
        self.wait_until_holder(run := self.start(*arguments, **options))
        return run

    def standby(self, *arguments, **options):
        self.wait_until_standby(run := self.start(*arguments, **options))
        return run

    def insert(self):
        self.inserted.append(len(self.inserted) + 1)
        self.shop.sql(f"INSERT INTO t VALUES ({self.inserted[-1]}, 'x')")

    def wait_for_rows(self, run, replica):
        count = f"SELECT count(*) FROM {replica.name(self.shop.name, 't')}"
        run.wait_for(lambda: "t" in replica.tables(self.shop.name) and replica.sql(count)[0][0] == len(self.inserted))


def ids(events):
    return [event["after"]["id"] for event in events if event["op"] in ("insert", "read")]


@pytest.fixture
def stream(tailrace, shop):
    return Stream(tailrace, shop)


@pytest.mark.parametrize("kind", ["postgresql", pytest.param("mariadb", marks=pytest.mark.slow)])
def test_a_standby_takes_over_from_a_holder_that_is_frozen_stopped_or_killed(tailrace, shop, tmp_path, kind):
    stream, replica = Stream(tailrace, shop, kind), replicas.Postgres()
    (scratch := tmp_path / "tmp").mkdir()
    tailrace.env["TMPDIR"] = str(scratch)
    arguments = (*replica.to(), "--to", "out.jsonl", "--shared-disk")
    first, second = stream.holder(*arguments), stream.standby(*arguments)
    stream.insert()
    stream.wait_for_rows(first, replica)
    old_processes = [each["pid"] for each in stream.wait_until_holder(first)["actors"] if each["role"] == "sink"]

    os.killpg(first.process.pid, signal.SIGSTOP)
    stream.insert()
    stream.wait_for_rows(second, replica)
    os.killpg(first.process.pid, signal.SIGCONT)
    stream.wait_until_standby(first)
    assert old_processes and not any(map(is_alive, old_processes))
    assert "starts over as a standby" in first.log

    second.stop()
    stream.insert()
    stream.wait_for_rows(first, replica)

    third = stream.standby(*arguments)
    first.kill()
    stream.insert()
    stream.wait_for_rows(third, replica)
    third.wait_for(lambda: len(ids(tailrace.events())) >= 4)
    third.stop()
    assert ids(tailrace.events()) == stream.inserted
    replica.check(shop)
    assert not (tmp_path / ".tailrace").exists()
    tailrace("run", shop.url, *arguments, "--state", stream.url, "--until-end")
    assert not list(scratch.glob("tailrace-scratch-*"))
    assert not any(postgres.PASSWORD in run.log or "Traceback" in run.log for run in (first, second, third))


@pytest.mark.slow
def test_a_snapshot_goes_on_from_its_last_chunk_and_a_pause_outlasts_a_takeover(stream, tailrace, shop):
    shop.sql("SET cte_max_recursion_depth = 5000")
    numbers = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)"
    shop.sql(f"INSERT INTO t {numbers} SELECT i, 'x' FROM n")
    arguments = ("--to", "out.jsonl", "--shared-disk")
    first, second = stream.holder(*arguments, "--snapshot-rate", 50), stream.standby(*arguments)
    first.wait_for(lambda: ids(tailrace.events()))
    Control(stream.url).pause()
    first.wait_for(lambda: json.loads(stream.lease().status)["status"]["paused"])
    first.kill()
    assert stream.wait_until_holder(second)["paused"]
    assert 0 < len(ids(tailrace.events())) < 3000
    Control(stream.url).resume()
    second.wait_for(lambda: 3000 in ids(tailrace.events()))
    assert ids(tailrace.events()) == list(range(1, 3001))
    assert "truncate" not in {event["op"] for event in tailrace.events()}


@pytest.mark.slow
def test_an_outage_of_the_state_database_pauses_a_run_also_at_its_start_and_loses_nothing(stream, tailrace):
    with Proxy(stream.database.server) as proxy:
        proxy.refuse()
        run = stream.start("--to", "out.jsonl", "--shared-disk", url=stream.database.through(proxy, stream.url))
        run.wait_for(lambda: "is unavailable" in run.log)
        proxy.mend()
        stream.wait_until_holder(run)
        for fail in (proxy.refuse, lambda: proxy.mute(new_ones=True)):
            before = run.log.count("starts over")
            fail()
            stream.insert()
            run.wait_for(lambda before=before: run.log.count("starts over") > before)
            assert stream.inserted[-1] not in ids(tailrace.events())
            proxy.mend()
            run.wait_for(lambda: stream.inserted[-1] in ids(tailrace.events()))
        before = run.log.count("is unavailable")
        proxy.refuse()
        run.wait_for(lambda: run.log.count("is unavailable") > before)
        run.stop()
    assert ids(tailrace.events()) == stream.inserted
    assert postgres.PASSWORD not in run.log


@pytest.mark.slow
def test_a_sink_without_a_checkpoint_writes_nothing_after_the_deadline_of_a_frozen_supervisor(stream):
    run = stream.holder()
    run.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: stream.lease().holder.expired)
    for _ in range(3):
        end = admin.read_metadata(stream.url).end
        stream.insert()
        wait_for(lambda end=end: admin.read_metadata(stream.url).end > end)
    assert not ids(run.events())
    run.process.send_signal(signal.SIGCONT)
    run.wait_for(lambda: ids(run.events()) == stream.inserted)


@pytest.mark.slow
def test_a_state_database_that_went_back_is_noticed_by_each_run_and_by_a_destination(stream, tailrace, shop):
    replica, server = replicas.Postgres(), stream.database.server
    run = ("run", shop.url, *replica.to(), "--until-end", "--state")
    tailrace(*run, stream.url)
    backup = f"{stream.database.database}_backup"
    wait_for(lambda: not server.sql("postgres", f"SELECT 1 FROM pg_stat_activity WHERE datname = '{backup[:-7]}'"))
    server.sql("postgres", f"CREATE DATABASE {backup} TEMPLATE {stream.database.database}")
    stream.database.sql("UPDATE _tailrace_leases SET generation = 10")
    holder, standby = stream.holder(*replica.to()), stream.standby(*replica.to())
    stream.insert()
    stream.wait_for_rows(holder, replica)

    stream.database.sql("UPDATE _tailrace_streams SET commits = 0")
    for each in (holder, standby):
        replicas.assert_error(error_of(each.wait()), "state.went_back", "commit", "--recover")

    replicas.assert_error(tailrace.error(*run, server.url(backup)), "state.went_back", "under generation", "--recover")
    # Restarts raise the generation, and must not hide the batch that the backup lacks.
    server.sql(backup, "UPDATE _tailrace_leases SET generation = 100")
    replicas.assert_error(tailrace.error(*run, server.url(backup)), "state.went_back", "does not have", "--recover")
    assert json.loads(tailrace("status", "--json", "--state", server.url(backup)).stdout)["last_run"]["code"] == (
        "state.went_back"
    )
    stream.insert()
    assert "resumes at" in tailrace(*run, server.url(backup), "--recover").stderr
    replica.check(shop)


@pytest.mark.slow
def test_commands_take_the_url_on_another_machine(stream, tailrace, shop, tmp_path):
    (folder := tmp_path / "other").mkdir()
    other, state = Tailrace(folder), ("--state", stream.url, "--name", "eu")
    stream.url += "&name=eu"
    assert other.error("status", *state).code == "state.not_found"
    arguments = ("--consumer", "c", "--name", "eu")
    holder = stream.holder(*arguments, url=state[1], env=ELSEWHERE)
    standby = stream.standby(*arguments, url=state[1], env=ELSEWHERE)

    shown = other("status", *state).stdout
    lines = {line.split()[0]: line for line in shown.splitlines() if line}
    assert "RUNNING" in lines["state"] and postgres.PASSWORD not in shown
    assert f"process {holder.process.pid}," in lines["holder"] and f"process {standby.process.pid}," in lines["standby"]
    replicas.assert_error(other.error("pause", *state), "cluster.elsewhere", str(holder.process.pid))
    replicas.assert_error(other.error("seek", "now", *state), "state.locked", str(holder.process.pid))
    with pytest.raises(TailraceError) as caught:
        connect(stream.url, name="c", timeout=0)
    assert caught.value.code == "cluster.elsewhere"

    standby.stop()
    assert not stream.lease().standbys
    holder.kill()
    other("cursors", "add", "later", *state)
    status = json.loads(other("status", "--json", *state).stdout)
    assert (status["state"], status["holder"], status["last_run"]["reason"]) == ("STOPPED", None, "killed")
    assert {cursor["name"] for cursor in status["cursors"]} == {"c", "later"}
    error = other.error("run", shop.url, "--state", stream.url, "--consumer", "c", status=2)
    replicas.assert_error(error, "state.origin_conflict", "--name eu")
    other("reset", *state)
    assert admin.read_metadata(stream.url) is None


def test_a_state_database_on_the_source_is_refused_at_any_address_before_it_is_written(tailrace, shop):
    database = StateServer("mysql84")
    with Proxy(shop.server) as proxy:
        error = tailrace.error("run", shop.url, "--state", database.through(proxy), status=2)
    replicas.assert_error(error, "state.on_source", "its own writes")
    assert not database.sql("SHOW TABLES")


def test_another_server_with_the_same_identity_as_the_source_is_accepted(shop, monkeypatch):
    database = StateServer("mariadb")
    with closing(Lease(StateUrl.parse(database.url))) as lease:
        monkeypatch.setattr("tailrace.actors.source.server.SourceServer.identity", lease.server_identity())
    check_apart_from_source(config_of({"source": (shop.url,), "state": database.url}))
    with pytest.raises(TailraceError, match="own server"):
        check_apart_from_source(config_of({"source": (servers.shared("mariadb").url,), "state": database.url}))


@pytest.mark.slow
def test_a_state_folder_remembers_its_name(tailrace, shop):
    replica = replicas.Postgres()
    run = ("run", shop.url, *replica.to(), "--until-end")
    tailrace(*run, "--name", "eu")
    tailrace("verify", shop.url, replica.url)
    replicas.assert_error(tailrace.error(*run, status=2), "state.origin_conflict", "--name eu", "no --name")
    replicas.assert_error(tailrace.error("reset", "--name", "us", status=2), "state.origin_conflict", "--name eu")
    assert tailrace.error(*run, "--name", "E.U", status=2).code == "settings.invalid_value"


def test_a_run_that_could_not_continue_the_stream_does_not_become_a_standby(stream, tailrace, shop):
    tailrace(*(run := ("run", shop.url, "--until-end", "--state", stream.url)))
    assert admin.read_metadata(stream.url).freed
    with locate(stream.url).lock():
        assert tailrace.error(*run, "--snapshot", "never", status=2).code == "state.origin_conflict"
        assert tailrace.error(*run, "--consumer", "late").code == "cursor.new_to_stream"


@pytest.mark.slow
def test_a_destination_that_refuses_or_was_dropped_does_not_end_a_run_that_starts_over(stream, tailrace, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    arguments = ("--to", "out.jsonl", "--to", "gone/out.jsonl", "--consumer", "app", "--shared-disk")
    run = stream.holder(*arguments)
    tailrace("cursors", "drop", "app", "--state", stream.url)
    stream.insert()
    run.wait_for(lambda: ids(tailrace.events()) and admin.read_metadata(stream.url).freed)
    folder.rename(tmp_path / "away")
    folder.touch()
    stream.database.sql("UPDATE _tailrace_leases SET run = ''")
    run.wait_for(lambda: "starts over" in run.log and "is parked" in run.log)
    stream.insert()
    run.wait_for(lambda: ids(tailrace.events()) == stream.inserted)

    folder.unlink()
    (tmp_path / "away").rename(folder)
    Control(stream.url).resume()
    run.wait_for(lambda: "works again" in run.log)
    run.stop()
    assert (folder / "out.jsonl").read_text() == (tmp_path / "out.jsonl").read_text()


@pytest.mark.parametrize(
    "state",
    [
        "postgresql:/u:s3cret@pg/cdc",
        "postgresql//u:s3cret@pg/cdc",
        "mysql:u:s3cret@db/cdc",
        "Postgres:/pg/cdc",
        "jdbc:postgresql://pg/cdc?password=s3cret",
        " postgresql://u:s3cret@pg/cdc",
        '"mysql://u:s3cret@db/cdc"',
        "u:s3cret@pg:5432/cdc",
        "host=pg dbname=cdc password=s3cret",
    ],
)
def test_a_mistyped_url_is_not_taken_for_a_new_folder(state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TailraceError) as caught:
        locate(state)
    assert caught.value.code == "state.invalid_url" and "s3cret" not in str(caught.value)
    assert not locate(f"./{state}").exists()
    os.makedirs(state)
    assert locate(state).name == state


@pytest.mark.slow
def test_a_holder_waits_while_the_state_database_refuses_its_login_but_not_for_a_missing_privilege(tailrace, shop):
    stream = Stream(tailrace, shop, lease="30s")
    sql, user = stream.database.sql, f"user_{stream.database.database}"
    sql(f"CREATE ROLE {user} LOGIN PASSWORD '{postgres.PASSWORD}'", f"GRANT ALL ON SCHEMA public TO {user}")
    run = stream.holder("--to", "out.jsonl", "--shared-disk", url=stream.url.replace("//postgres:", f"//{user}:"))
    end_sessions = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'"
    sql(f"ALTER ROLE {user} PASSWORD 'other'", end_sessions)
    stream.insert()
    run.wait_for(lambda: "starts over" in run.log)
    sql(f"ALTER ROLE {user} PASSWORD '{postgres.PASSWORD}'")
    run.wait_for(lambda: ids(tailrace.events()) == stream.inserted)

    sql(f"REVOKE UPDATE ON _tailrace_streams FROM {user}")
    stream.insert()
    wait_for(lambda: run.process.poll() is not None, lambda: run.log)
    assert run.process.returncode == 1 and "state.refused" in run.log


def test_a_url_in_place_of_a_cursor_a_table_or_a_position_does_not_show_its_password(tailrace, shop):
    tailrace("run", shop.url, "--until-end")
    url = "postgresql://u:s3cret@pg:5432/copy"
    tailrace("cursors", "add", url)
    assert "postgresql://pg:5432/copy" in admin.read_metadata(str(tailrace.folder / ".tailrace")).cursors
    for command in ("snapshot", "seek"):
        assert "s3cret" not in tailrace.error(command, url, status=2)


def test_a_wrong_password_ends_the_run_and_is_not_shown(stream, tailrace, shop):
    error = tailrace.error("run", shop.url, "--state", stream.url.replace(postgres.PASSWORD, "wr0ng"))
    assert error.code == "state.refused" and "wr0ng" not in error


@pytest.mark.parametrize(
    ("destination", "is_local"),
    [
        ("out.jsonl", True),
        ("sqlite:///copy.db", True),
        ("kafka://127.0.0.1:1?dead-letters=dead.jsonl", True),
        ("kafka://127.0.0.1:1", False),
        ("postgresql://127.0.0.1:1/copy", False),
        ("/dev/null", False),
        ("-", False),
    ],
)
def test_a_destination_on_a_local_disk_needs_shared_disk(destination, is_local):
    settings = {"source": ("mysql://root@127.0.0.1:1",), "state": "postgresql://127.0.0.1:1/s", "to": (destination,)}
    check_disks(config_of(settings | {"shared-disk": True}))
    if is_local:
        with pytest.raises(TailraceError, match="--shared-disk") as caught:
            check_disks(config_of(settings))
        assert caught.value.code == "state.local_destination"
    else:
        check_disks(config_of(settings))
