"""The store's actor with real sockets. The tests play its supervisor, its reader and its clients."""

import queue
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from tailrace import Consumer
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.store.actor import StoreActor
from tailrace.actors.store.client import CursorClient
from tailrace.protocol import messages as m
from tailrace.protocol.batch.format import Summary
from tailrace.protocol.batch.records import CommitRecord, pack_records
from tailrace.protocol.position import Position
from tailrace.protocol.state.reader_state import ReaderState, SnapshotRequest
from tailrace.protocol.state.store_metadata import NO_EVENTS
from tailrace.settings.pipeline import config_of

PAYLOAD = NO_EVENTS.payload + pack_records(CommitRecord("tx", 1, "binlog.000001", 4, 1, None))
SETTINGS = {"source": ["mysql://root@127.0.0.1/shop"], "consumer": ["a", "b"], "to": ["canal://127.0.0.1/c?clients=1"]}


class Store:
    def __init__(self, state, sockets, stack, settings):
        self.sockets, self._stack = sockets, stack
        self._config, self._reports = config_of(SETTINGS | settings | {"state": state}), queue.Queue()
        self.reader, self._epoch = stack.enter_context(closing(Channel.connect(sockets.store))), 0
        self.start()
        stack.callback(self.stop)

    def start(self):
        self.gauges, parent = {}, SimpleNamespace(tell=self._reports.put)
        self.actor = StoreActor.start(
            ProcessContext("store", self._config, self.sockets, "", parent, self.gauges, False)
        )
        self.actor.tell(m.Start(0))
        self.until(m.Started)

    def stop(self):
        self.actor.tell(m.Stop(0))
        self.until(m.Done)
        channel = self.actor._actor_weakref()._channel
        self.actor.stop()
        channel.close()

    def until(self, kind):
        """The reports before the next one of this kind."""
        reports = []
        while not isinstance(report := self._reports.get(timeout=30), kind):
            assert not isinstance(report, m.Failed), report
            reports.append(report)
        return reports

    def progress(self):
        self.actor.tell(m.Sync())
        return self.until(m.Synced)[-1]

    def resume(self):
        self._epoch, self._seq = self._epoch + 1, 0
        self.reader = self._stack.enter_context(closing(Channel.connect(self.sockets.store)))
        self.reader.send(m.Resume(self._epoch))
        return ReaderState(self.receive(m.Resumed).reader_state)

    def receive(self, kind):
        while not isinstance(message := self.reader.receive(30), kind):
            assert message is not None
        return message

    def await_backlog(self, backlog):
        while self.receive(m.Backlog).cursors != backlog:
            pass

    def offer(self, *audience, state=None):
        state, self._seq = ReaderState() if state is None else state, self._seq + 1
        state.snapshot.audience = audience or None
        position, summary = Position("binlog.000001", 4), Summary(rows=10, commits=1)
        self.reader.send(m.Offer(self._epoch, self._seq, position, state.take_changes(), 1, False, summary, [PAYLOAD]))

    def client(self, name):
        client = self._stack.enter_context(closing(CursorClient(self.sockets, name)))
        client.open()
        return client


@pytest.fixture
def store(tmp_path, request):
    with ExitStack() as stack:
        sockets = SocketFolder(SocketFolder.create().path, is_running=lambda: True)
        stack.callback(sockets.remove)
        yield Store(str(tmp_path), sockets, stack, getattr(request, "param", {}))


def test_a_cursor_outside_an_audience_gets_the_same_number_and_position_without_events(store):
    store.resume()
    audiences = [("a",), (), ("canal:c", "b"), ("canal:c/2",)]
    for audience in audiences:
        store.offer(*audience)
    for name, own in {"a": (1, 2), "b": (2, 3), "canal:c/1": (2, 3), "canal:c/2": (2, 3, 4)}.items():
        client = store.client(name)
        batches = [client.get(30) for _ in audiences]
        assert [(each.seq, each.position.offset, each.audience) for each in batches] == [
            (seq, 4, audience) for seq, audience in enumerate(audiences, 1)
        ]
        assert [each.batch.payload == PAYLOAD for each in batches] == [each.seq in own for each in batches]
        assert all(each.batch == NO_EVENTS for each in batches if each.seq not in own)
        assert store.gauges["behind"]()[name]["rows_behind"] == 10 * len(own)


@pytest.mark.parametrize("store", [{"to": ["parquet+s3://bucket"], "consumer": []}], indirect=True)
def test_a_sink_with_commit_every_keeps_up_with_its_snapshot_by_fetching_it(store):
    name = "parquet+s3://bucket"
    store.resume()
    client = store.client(name)
    for _ in range(5):
        store.offer(name)
    store.await_backlog({name: 5})
    assert [client.get(30).seq for _ in range(5)] == [1, 2, 3, 4, 5]
    store.await_backlog({name: 0})
    assert (client.acked, client.awaited) == (0, 0)


def test_a_consumer_acknowledges_batches_for_others_with_the_delivery_before_them(store):
    store.resume()
    for audience in (["b"], [], ["b"], ["b"]):
        store.offer(*audience)
    with Consumer(store.sockets, "a") as consumer:
        delivery = consumer.get(30)
        while store.progress().end < 4 or consumer._passed < 4:
            assert consumer.get(0.01) is None
        assert len(list(delivery)) == 1 and store.progress().cursors["a"] < 2
        delivery.ack()
        assert store.progress().cursors["a"] == 4
        store.offer("b")
        while store.progress().cursors["a"] < 5:
            assert consumer.get(0.01) is None


def test_a_request_reaches_the_reader_once_and_is_counted_until_the_reader_deletes_it(store):
    client = store.client("a")
    early, late = SnapshotRequest.new("*.t"), SnapshotRequest.repair("a", ("shop", "t"), b"keys")
    client.request_snapshot(early)
    assert dict(store.resume().snapshot.requests) == {early.id: early}
    for request in (early, late):
        client.request_snapshot(request)
    assert SnapshotRequest(**store.receive(m.Command).arguments) == late
    store.stop()
    store.start()
    assert store.progress().requests == 2
    state = store.resume()
    del state.snapshot.requests[late.id]
    state.snapshot.served_requests = {late.id: []}
    store.offer(state=state)
    store.receive(m.Stored)
    store.client("a").request_snapshot(late)
    assert store.progress().requests == 1


def test_the_reader_learns_the_backlog_of_each_attached_cursor(store):
    store.resume()
    for audience in (["a"], [], ["a", "canal:c"], ["b"]):
        store.offer(*audience)
    while store.receive(m.Stored).seq < 4:
        pass
    store.stop()
    store.start()
    store.resume()
    client, killed, _ = map(store.client, ("a", "b", "canal:c/1"))
    store.await_backlog({"a": 2, "b": 1, "canal:c": 1, "canal:c/1": 1})
    client.ack(2)
    store.actor.tell(m.Command("detach", {"cursor": "canal:c"}))
    killed._channel.close()
    store.await_backlog({"a": 1})
    assert store.progress().attached == ["a"]
