"""Which of the store's batches lead to a heartbeat, by a clock that the test moves."""

import pytest

from tailrace.actors.sinks import heartbeats
from tailrace.actors.store import source_time
from tailrace.protocol.batch.format import Summary
from tailrace.protocol.messages import Offer
from tailrace.protocol.position import Position


class Stream:
    """Stands for the clock and for the client that asks the store."""

    def __init__(self, interval):
        self.now, self._store, self._schedule = 1000.0, source_time.SourceTime(), heartbeats.HeartbeatSchedule(interval)

    def time(self):
        return self.now

    monotonic = time

    def source_time(self):
        return tuple(self._store.answer.values())

    def accept(self, *, after=1.0, lag=0.0, seq=0, idle=False, moved=True, open_rows=0):
        self.now += after
        offer = Offer(1, 1, Position("binlog.000001", 4, rows=open_rows), {}, self.now - lag, idle, Summary(), ())
        self._store.follow(offer, seq, moved=moved and not idle)
        return self

    def heartbeat(self, written=0):
        return self._schedule.take(self, written)


@pytest.fixture
def stream(request, monkeypatch):
    made = Stream(getattr(request, "param", 1.0))
    for module in (heartbeats, source_time):
        monkeypatch.setattr(module, "time", made)
    return made


@pytest.mark.parametrize(("stream", "count"), [(0.001, 60), (1.0, 60), (5.0, 12)], indirect=["stream"])
def test_heartbeats_keep_their_interval(stream, count):
    assert sum(bool(stream.accept().heartbeat()) for _ in range(60)) == count


def test_a_heartbeat_waits_for_its_batch_even_if_the_store_stays_ahead(stream):
    assert stream.accept(seq=5).heartbeat(written=4) is None
    assert stream.accept(seq=9).heartbeat(written=5) == 1001


@pytest.mark.parametrize("batch", [{"lag": 11}, {"moved": False}, {"open_rows": 1}, {"idle": True, "after": 30}])
def test_a_backlog_a_snapshot_half_a_transaction_or_a_signal_from_before_a_pause_gives_none(stream, batch):
    assert stream.accept(after=20, lag=15).heartbeat() is None
    assert stream.accept(**batch).heartbeat() is None
    assert stream.accept(idle=True).heartbeat() == stream.now


def test_a_source_whose_clock_is_ahead_gives_no_time_in_the_future(stream):
    assert stream.accept(lag=-60).heartbeat() == stream.now
