"""The endpoint, as a real Prometheus and a probe see it."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

import pytest

from tailrace.actors.metrics import server
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol.canal.packets import PacketType as Type
from tailrace.protocol.canal.protobuf import number
from tailrace.protocol.errors import UsageError
from tests.actors.sinks.canal.test_server import OK, Raw, who
from tests.support import ports, prometheus
from tests.support.cluster import wait_for
from tests.support.errors import raises

ROOT = Path(__file__).parents[3]
RULES = ROOT / "ops/alerts.yml"
OF_SHARED_STATE = {"tailrace_holder", "tailrace_standbys", "tailrace_state_connected"}
"""Only a run on a state database has these metrics. tests/test_deployment.py checks them."""
TOKEN = "an-example-token-for-tests"
CANAL = """store parser_mode subscriptions traffic_delay put_delay get_delay ack_delay transactions
received_binlog_bytes publish_blocking_time sink_blocking_time store_produce_seq store_consume_seq store_produce_mem
store_consume_mem put_rows get_rows ack_rows client_packets client_bytes client_empty_batches client_request_error
client_request_latency_bucket client_request_latency_count client_request_latency_sum"""


def get(port, route, token=TOKEN):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", route, headers={"Authorization": f"Bearer {token}"} if token else {})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def promtool(*arguments, input=None):
    done = subprocess.run([prometheus.program("promtool"), *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def scraping(folder, target, port):
    """Gives a function from a query to its results."""
    job = {
        "job_name": "tailrace",
        "scrape_interval": "500ms",
        "authorization": {"credentials_file": "token"},
        "static_configs": [{"targets": [f"127.0.0.1:{target}"]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps({"rule_files": [str(RULES)], "scrape_configs": [job]}))

    def query(text):
        with suppress(ConnectionError):
            code, body = get(port, f"/api/v1/query?query={quote(text)}", None)
            if code != 503:
                return json.loads(body)["data"]["result"]
        return []

    command = [prometheus.program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


@pytest.mark.peer
def test_promtool_accepts_the_rules_and_their_unit_tests():
    alerts = re.findall(r"alert: (\w+)", RULES.read_text())
    assert f"SUCCESS: {len(alerts)} rules" in promtool("check", "rules", RULES)
    assert "SUCCESS" in promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))
    assert re.findall(r"^\| `(Tailrace\w+)`", (ROOT / "docs/operations.md").read_text(), re.M) == alerts


@pytest.mark.peer
@pytest.mark.waits
def test_prometheus_scrapes_totals_that_outlast_workers_and_an_idle_stream_has_no_delay(shop, tailrace):
    port, canal, web = (ports.reserve() for _ in range(3))
    tailrace.write("token", f"{TOKEN}\n")
    metrics = ("--metrics", f"localhost:{port}", "--metrics-token-file", "token", "--metrics-canal", "example")
    to = ("--to", 'o"u\\t.jsonl', "--to", f"canal://127.0.0.1:{canal}/example")
    cluster = tailrace.start(shop.url, "--snapshot", "never", "--workers", 2, *metrics, *to)

    def insert(first):
        shop.sql(*(f"INSERT INTO t VALUES ({id}, 'a'), (-{id}, 'b')" for id in range(first, first + 10)))

    with scraping(tailrace.folder, port, web) as query:

        def values(text):
            return [float(each["value"][1]) for each in query(text)]

        def reaches(text, value):
            wait_for(lambda: values(text) == [value], lambda: f"{text} to be {value}, not {values(text)}")

        insert(1)
        reaches("tailrace_transactions_total", 10)
        for labels in ('name="PrometheusHandler"', 'name=~".*jsonl"'):
            reaches(f"tailrace_rows_total{{{labels}}}", 20)
        assert (get(port, "/healthz", None), get(port, "/readyz", None)) == ((200, "ok\n"), (200, "ok\n"))
        assert [get(port, "/metrics", token)[0] for token in (None, TOKEN[:-1], "é")] == [401] * 3
        assert get(port, "/")[0] == 404

        os.kill(cluster.pids("handler")[0], signal.SIGKILL)
        reaches('tailrace_restarts_total{role="worker"}', 1)
        insert(11)
        cluster.wait_for(lambda: len(tailrace.events('o"u\\t.jsonl')) == 40)
        cluster.ask("scale", workers=1)
        reaches("tailrace_workers", 1)
        idle_since = time.time()
        for name in ("tailrace_transactions_total", 'canal_instance_transactions{destination="example"}'):
            reaches(name, 20)
        for labels in ('stage="worker"', 'name="PrometheusHandler"', 'stage="store"', 'name=~".*jsonl"'):
            reaches(f"tailrace_rows_total{{{labels}}}", shop.sql("SELECT COUNT(*) FROM t")[0][0])
        reaches('tailrace_cursor_behind_rows{cursor="canal:example"}', 40)
        reaches("canal_instance_put_rows", 40)
        reaches("canal_instance_ack_rows", 0)
        wait_for(lambda: values("canal_instance_ack_delay > canal_instance_put_delay"))

        with closing(Raw(canal)) as raw:
            fetch, glance = (who() + number(3, 1000) + number(4, ms) + number(5, 2) for ms in (3000, 200))
            raw.refuses(Type.GET, fetch, 400, "subscribe first")
            assert (raw.ask(Type.SUBSCRIPTION, who()), raw.ask(Type.GET, fetch)) == (OK, 1)
            raw.send(Type.CLIENTACK, who() + number(3, 1))
            raw.ask(Type.GET, glance)
        reaches("canal_instance_client_request_latency_count", 5)
        reaches("canal_instance_ack_rows", 40)
        for name in ('packets{packetType="CLIENTACK"}', "empty_batches", 'request_error{errorCode="400"}'):
            reaches(f"canal_instance_client_{name}", 1)
        reaches("canal_instance_store_produce_seq - canal_instance_store_consume_seq", 0)

        wait_for(lambda: values(f"timestamp(tailrace_lag_seconds) > {idle_since + 6}"))
        wait_for(lambda: values("tailrace_lag_seconds == 0") and values("canal_instance_traffic_delay == 0"))
        # A scrape that is too slow leaves only Prometheus's own series, until the next one.
        series = wait_for(lambda: query('{job="tailrace"} and on () up == 1'))
        names = {each["metric"]["__name__"] for each in series}
        counters = [
            name for name in names if name.endswith(("_total", "_rows", "_seq", "_mem")) and "behind" not in name
        ]
        assert [name for name in counters if query(f"resets({name}[10m]) > 0")] == []
        assert values("min_over_time(up[10m])")

    assert {name for name in names if name.startswith("canal")} == {
        "canal_instance",
        *(f"canal_instance_{name}" for name in CANAL.split()),
    }
    assert set(re.findall(r"tailrace_\w+", RULES.read_text())) - names == OF_SHARED_STATE
    ours = [line for line in get(port, "/metrics")[1].splitlines(keepends=True) if "canal_instance" not in line]
    promtool("check", "metrics", input="".join(ours))
    manual = (ROOT / "docs/operations.md").read_text()
    assert [name for name in re.findall(r"TYPE tailrace_(\w+)", "".join(ours)) if f"`{name}`" not in manual] == []
    cluster.stop()
    assert TOKEN not in cluster.log


@contextmanager
def serving(**settings):
    """A server whose supervisor is gone."""
    sockets = SocketFolder.create()
    try:
        with closing(server.MetricsServer(PipelineConfig(["file"], **settings), sockets)) as made:
            yield made
    finally:
        sockets.remove()


@pytest.mark.slow
def test_connections_are_bounded_in_number_and_time(monkeypatch):
    port = ports.reserve()
    with serving(metrics=f"127.0.0.1:{port}") as made, ExitStack() as stack:
        assert get(port, "/healthz") == (503, "the supervisor does not answer\n")
        wait_for(lambda: not made._deadlines)
        with raises("cluster.metrics_listen_failed", str(port)), serving(metrics=f"127.0.0.1:{port}"):
            pass
        monkeypatch.setattr(server, "MAX_CONNECTIONS", 2)
        monkeypatch.setattr(server, "_CONNECTION_SECONDS", 2)
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(2)]
        with pytest.raises(ConnectionError):
            get(port, "/")
        assert [each.recv(1) for each in silent] == [b"", b""]
        wait_for(lambda: not made._deadlines)
        assert get(port, "/")[0] == 404


def test_a_cluster_is_not_ready_without_its_source_or_a_stage():
    actors = [{"role": role, "state": "RUNNING"} for role in ("reader", "handler", "store")]
    status = {"state": "RUNNING", "source": {"connected": True}, "actors": actors}
    assert server.unready(status) is None
    assert server.unready(status | {"source": {"connected": False}}) == "the source is not connected"
    assert server.unready(status | {"state": "STOPPING"}) == "the cluster is STOPPING"
    assert server.unready(status | {"actors": actors[:2]}) == "no store is running"


def test_a_standby_is_ready_once_the_state_database_lists_it():
    own = {"host": socket.gethostname(), "pid": os.getpid()}
    status = {"role": "standby", "state": "STARTING", "state_error": None, "standbys": [own]}
    assert server.unready(status) is None
    assert server.unready(status | {"standbys": [own | {"host": "another pod"}]}) == "the standby is starting"
    assert server.unready(status | {"state_error": "it timed out"}) == "the state database cannot be reached"


@pytest.mark.parametrize(
    ("host", "has_token", "trusted", "refusal"),
    [("127.0.0.1", False, {None, "wrong", TOKEN}, None), ("127.0.0.1", True, {TOKEN}, 401),
     ("0.0.0.0", True, {TOKEN}, 401), ("0.0.0.0", False, set(), 403)],
)  # fmt: skip
def test_probes_need_no_token_and_tell_their_reason_only_to_those_who_may_read_the_metrics(
    host, has_token, trusted, refusal, tmp_path, port, monkeypatch, caplog
):
    # Whatever the address says, the test listens only on loopback.
    monkeypatch.setattr(server.MetricsServer, "server_bind", lambda made: bind_to_loopback(made.socket, port))
    (tmp_path / "token").write_text(TOKEN)
    with serving(metrics=f"{host}:{port}", metrics_token_file=str(tmp_path / "token") if has_token else None):
        for token in (None, "wrong", TOKEN):
            monkeypatch.setattr(server._Request, "_status", lambda _: None)
            reason = "the supervisor does not answer\n" if token in trusted else "unavailable\n"
            assert get(port, "/healthz", token) == get(port, "/readyz", token) == (503, reason)
            codes = [get(port, route, token)[0] for route in ("/metrics", "/", "/healthz/../metrics")]
            assert codes == ([503, 404, 404] if token in trusted else [refusal] * 3)

            monkeypatch.setattr(server._Request, "_status", lambda _: {"state": "STOPPING"})
            assert get(port, "/healthz?probe=1", token) == (200, "ok\n")
            reason = "the cluster is STOPPING\n" if token in trusted else "unavailable\n"
            assert get(port, "/readyz", token) == (503, reason)
    assert ("--metrics-token-file" in caplog.text) == (refusal == 403)


def bind_to_loopback(listener, port):
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))


def test_no_port_is_taken_with_a_bad_token_file(tmp_path, monkeypatch):
    monkeypatch.setattr(server.MetricsServer, "server_bind", lambda _: pytest.fail("it tried to listen"))
    (tmp_path / "short").write_text("hunter2")
    for settings, code in (
        ({"metrics": "0.0.0.0:9464", "metrics_token_file": str(tmp_path / "short")}, "settings.invalid_file"),
        ({"metrics": "0.0.0.0:9464", "metrics_token_file": str(tmp_path / "none")}, "settings.unreadable_file"),
    ):
        with raises(code, kind=UsageError) as caught, serving(**settings):
            pass
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("text", ["9464", ":9464", "localhost", "localhost:0", "localhost:65536", "http://localhost:1"])
def test_an_address_needs_a_host_and_a_port(text):
    with raises("settings.invalid_value", "--metrics", kind=UsageError), serving(metrics=text):
        pass
