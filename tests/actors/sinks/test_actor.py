"""What the sink actor acknowledges, with a stand-in for the store."""

from types import SimpleNamespace
from unittest.mock import Mock, call

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks import actor
from tailrace.actors.sinks.base import Destination
from tailrace.actors.sinks.fence import WriterFence
from tailrace.protocol import messages as m
from tailrace.protocol.state.checkpoint import Checkpoint
from tests.actors.sinks.batches import batch


class AheadOfItsCursor(Destination):
    checkpoint = Checkpoint("ours", 7, digest=77)

    def __init__(self):
        self.fence = WriterFence("there", str)

    def open(self, state):
        self.fence.resume(self.checkpoint, state, state.acknowledged())

    def write(self, stored):
        self.fence.verify(stored.seq, stored.time)

    def flush(self):
        return self.checkpoint.resume_token


def test_skipped_batches_are_acknowledged_only_once_the_last_is_verified(tmp_path, monkeypatch):
    client = Mock(awaited=0, **{"open.return_value": ("ours", 5, None, 9), "get.return_value": batch(7, 1, time=77)})
    monkeypatch.setattr(actor, "CursorClient", lambda *_: client)
    monkeypatch.setattr(actor, "sink_for", lambda *_: AheadOfItsCursor())
    config = PipelineConfig(["binlog"], state=str(tmp_path))
    sink_actor = actor.SinkActor(
        SimpleNamespace(config=config, destination="-", name="-", gauges={}, supervisor=Mock(), sockets=None)
    )
    sink_actor.prepare()
    sink_actor.handle(m.Start(0))
    assert (client.rewind.mock_calls, client.ack.mock_calls) == ([call(6)], [])
    sink_actor.handle("step")
    assert client.ack.mock_calls == [call(7, b"77")]
