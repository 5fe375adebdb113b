"""The cluster's end alone, on loopback, with a client that sends whatever the test says."""

import threading
from contextlib import closing
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
import zmq

from tailrace.actors.remote import tunnel, wire, worker_config
from tailrace.actors.remote.keys import WorkerKey, new_pair
from tailrace.actors.remote.members import Remotes
from tailrace.actors.remote.wire import Lane
from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError
from tests.support.cluster import wait_for

PLAN = PipelineConfig(["mysql://me:swordfish@db/shop"], password="swordfish", to=["redis://:swordfish@cache"])


@pytest.fixture
def cluster(tmp_path):
    news, pair = SimpleQueue(), new_pair()
    with closing(Remotes(PLAN, SocketFolder(str(tmp_path)), ActorRegistry(lambda _: None), news.put)) as remotes:
        remotes.listen("tcp://127.0.0.1:*", new_pair().secret)
        remotes.admit("made", pair.public)

        def settle(condition):
            def met():
                while not news.empty():
                    remotes.hear(news.get())
                remotes.advance(1, may_start=True)
                return condition()

            return wait_for(met)

        yield SimpleNamespace(remotes=remotes, pair=pair, settle=settle, key=WorkerKey(pair.secret, remotes.public))


@pytest.fixture
def say(cluster):
    """Sends a message, and gives the answer."""
    with wire.tcp_socket(zmq.Context.instance(), zmq.DEALER, "") as link:
        link.curve_publickey, link.curve_secretkey = (key.encode() for key in cluster.pair)
        link.curve_serverkey = cluster.remotes.public.encode()
        link.connect(cluster.remotes.address)

        def say(lane, message):
            for packet in wire.packets(lane, m.encode(message)):
                link.send(packet)
            return cluster.settle(lambda: link.poll(0) and wire.Assembler().add(link.recv()))[1]

        yield say


def hello(release=None):
    return m.Join(release or worker_config.release(), "instance", "host", 1)


def test_a_worker_is_told_no_password(say):
    told = say(Lane.LINK, hello())
    assert told.name == "remote-1"
    assert b"swordfish" not in b"".join(m.encode(told))


def test_another_release_is_refused_with_the_reason_on_both_sides(say, monkeypatch):
    warnings = []
    monkeypatch.setattr("tailrace.actors.remote.gateway.logger.warning", lambda *words: warnings.append(words[-1]))
    answer = say(Lane.LINK, hello("0.0.1"))
    assert f"the worker runs Tailrace 0.0.1, and the cluster {worker_config.release()}" in answer.text
    assert wait_for(lambda: warnings) == [answer.text]


@pytest.mark.parametrize(
    ("lane", "message", "reason"),
    [
        (Lane.STORE, m.Open("cursor", b"token"), "it sent Open, which no worker does"),
        (Lane.STORE, m.Resume(99), "it sent Resume, which no worker does"),
        (Lane.SUPERVISOR, m.Command("stop"), "it sent Command, which no worker does"),
        (Lane.SUPERVISOR, m.Failed(7), "a message is not one of Tailrace's"),
    ],
)
def test_a_link_ends_at_what_no_worker_sends(cluster, say, lane, message, reason):
    say(Lane.LINK, hello())
    assert say(lane, message) == m.Refused(f"{reason}.")
    cluster.settle(lambda: not cluster.remotes.members)
    assert reason in cluster.remotes.figures()[0]["error"]


def test_a_key_made_at_run_time_joins_from_any_thread_is_drained_and_can_be_revoked(cluster):
    remotes, returned = cluster.remotes, []
    threading.Thread(target=lambda: returned.append(tunnel.join(remotes.address, cluster.key)), daemon=True).start()
    cluster.settle(lambda: remotes.members)
    remotes.drain("made")
    cluster.settle(lambda: returned)
    assert remotes.figures() == []
    remotes.revoke("made")
    with pytest.raises(TailraceError, match="not among the allowed"):
        tunnel.join(remotes.address, cluster.key)


def test_a_port_in_use_is_named(cluster, tmp_path):
    with pytest.raises(TailraceError, match="Address already in use"):
        Remotes(PLAN, SocketFolder(str(tmp_path)), ActorRegistry(print), print).listen(
            cluster.remotes.address, new_pair().secret
        )
