"""The cluster's end alone, on loopback, with a client that sends whatever the test requests."""

import threading
from contextlib import closing
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
import zmq

from tailrace.actors.remote import tunnel, wire, worker_config
from tailrace.actors.remote.keys import WorkerKey, new_pair
from tailrace.actors.remote.pool import RemoteWorkerPool
from tailrace.actors.remote.wire import Route
from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tests.support.cluster import wait_for
from tests.support.errors import raises

CONFIG = PipelineConfig(["mysql://me:swordfish@db/shop"], password="swordfish", to=["redis://:swordfish@cache"])


@pytest.fixture
def cluster(tmp_path):
    events, pair = SimpleQueue(), new_pair()
    with closing(
        RemoteWorkerPool(CONFIG, SocketFolder(str(tmp_path)), ActorRegistry(lambda _: None), events.put)
    ) as remotes:
        gateway = remotes.listen("tcp://127.0.0.1:*", new_pair().secret)
        gateway.authenticator.admit("made", pair.public)

        def settle(condition):
            def met():
                while not events.empty():
                    remotes.handle(events.get())
                remotes.advance(1, may_start=True)
                return condition()

            return wait_for(met)

        yield SimpleNamespace(
            remotes=remotes, gateway=gateway, pair=pair, settle=settle, key=WorkerKey(pair.secret, remotes.public_key)
        )


@pytest.fixture
def exchange(cluster):
    """Send a message or a list of frames, and return the answer."""
    with wire.tcp_socket(zmq.Context.instance(), zmq.DEALER, "") as connection:
        connection.curve_publickey, connection.curve_secretkey = (key.encode() for key in cluster.pair)
        connection.curve_serverkey = cluster.remotes.public_key.encode()
        connection.connect(cluster.gateway.address)

        def exchange(route, message):
            for packet in wire.packets(route, message if isinstance(message, list) else m.encode(message)):
                connection.send(packet)
            return cluster.settle(lambda: connection.poll(0) and wire.PacketAssembler().add(connection.recv()))[1]

        yield exchange


def hello(release=None):
    return m.Join(release or worker_config.release(), "instance", "host", 1)


def test_a_worker_is_told_no_password(exchange):
    told = exchange(Route.CONNECTION, hello())
    assert told.name == "remote-1"
    assert b"swordfish" not in b"".join(m.encode(told))


def test_another_release_is_refused_with_the_reason_on_both_sides(exchange, monkeypatch):
    warnings = []
    monkeypatch.setattr("tailrace.actors.remote.gateway.logger.warning", lambda *words: warnings.append(words[-2]))
    answer = exchange(Route.CONNECTION, hello("0.0.1"))
    assert type(answer) is m.Refused and "0.0.1" in answer.text and worker_config.release() in answer.text
    assert wait_for(lambda: warnings) == [answer.text]


@pytest.mark.parametrize(
    ("route", "message", "code"),
    [
        (Route.STORE, m.Open("cursor", b"token"), "worker.bad_message"),
        (Route.STORE, m.Resume(99), "worker.bad_message"),
        (Route.SUPERVISOR, m.Command("stop"), "worker.bad_message"),
        (Route.SUPERVISOR, m.Failed(7), "data.malformed"),
    ],
)
def test_a_connection_ends_at_what_no_worker_sends(cluster, exchange, route, message, code):
    exchange(Route.CONNECTION, hello())
    answer = exchange(route, message)
    assert (type(answer), answer.code) == (m.Failed, code)
    cluster.settle(lambda: not cluster.remotes.workers)
    assert answer.text in cluster.remotes.stats()[0]["error"]


def test_a_key_made_at_run_time_joins_from_any_thread_is_drained_and_can_be_revoked(cluster):
    remotes, returned = cluster.remotes, []
    threading.Thread(
        target=lambda: returned.append(tunnel.join(cluster.gateway.address, cluster.key)), daemon=True
    ).start()
    cluster.settle(lambda: remotes.workers)
    remotes.drain("made")
    cluster.settle(lambda: returned)
    assert remotes.stats() == []
    cluster.gateway.authenticator.revoke("made")
    with raises("worker.key_not_allowed"):
        tunnel.join(cluster.gateway.address, cluster.key)


def test_a_worker_of_another_release_stops_with_a_hint(cluster):
    cluster.gateway._release = "0.0.1"
    with raises("worker.release_mismatch", "0.0.1") as caught:
        tunnel.join(cluster.gateway.address, cluster.key)
    assert caught.value.hint


def test_a_port_in_use_is_named(cluster, tmp_path):
    with raises("worker.listen_failed", cluster.gateway.address):
        RemoteWorkerPool(CONFIG, SocketFolder(str(tmp_path)), ActorRegistry(print), print).listen(
            cluster.gateway.address, new_pair().secret
        )


def test_a_refusal_before_the_join_has_its_hint_on_both_sides(exchange, monkeypatch):
    warnings = []
    monkeypatch.setattr("tailrace.actors.remote.gateway.logger.warning", lambda *words: warnings.append(str(words[-1])))
    answer = exchange(Route.CONNECTION, [m.pack((m.VERSION + 1, "Join"))])
    assert answer.code == "control.version_mismatch" and answer.hint
    assert answer.hint in wait_for(lambda: warnings)[0]
