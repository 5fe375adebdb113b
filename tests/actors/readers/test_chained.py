from datetime import timedelta

import pytest

from tailrace import BlockingReader, ChainedReader, Reader, State, TimedBlockingReader
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.position import Position
from tailrace.protocol.state.reader_state import ReaderCheckpoint


def batch(offset, **changes):
    return RawBatch((), b"", Position("binlog.000001", offset), changes)


class Scripted(Reader):
    """Completes in the very poll that returns its last batch."""

    def __init__(self, name, calls, *batches, outcome=Reason.FINISHED):
        super().__init__(name)
        self.calls, self.batches, self.outcome = calls, list(batches), outcome
        self.upon_completion(lambda: calls.append(f"{name} completed"))

    def initialize(self):
        self.calls.append(f"{self.name} initialized")

    def resume_from(self, checkpoint):
        self.given = checkpoint

    def start(self):
        self.calls.append(f"{self.name} started")
        super().start()

    def poll(self):
        if len(self.batches) == 1:
            self._complete(self.outcome)
        return self.batches.pop(0)

    def destroy(self):
        self.calls.append(f"{self.name} destroyed")


def drain(chain):
    chain.start()
    batches = [chain.poll() for _ in range(20)]
    assert chain.state is State.STOPPED
    return [each.position.offset for each in batches if each]


def test_each_reader_starts_when_the_one_before_has_completed():
    calls = []
    chain = ChainedReader([Scripted("a", calls, batch(1), None, batch(2)), Scripted("b", calls, batch(3))])
    chain.upon_completion(lambda: calls.append("chain completed"))
    assert drain(chain) == [1, 2, 3]
    assert calls == ["a started", "a completed", "b started", "b completed", "chain completed"]
    assert chain.reason is Reason.FINISHED


def test_each_reader_is_handed_the_position_and_state_that_those_before_it_left():
    first = Scripted("a", [], batch(5, gone=None, new=b"1"), batch(9, new=b"2"))
    second = Scripted("b", [], batch(10))
    chain = ChainedReader([TimedBlockingReader("delay", timedelta(0)), first, second])
    saved = ReaderCheckpoint(Position("binlog.000001", 4), {"kept": b"k", "gone": b"g"})
    chain.resume_from(saved)
    assert drain(chain) == [5, 9, 10]
    assert first.given == saved
    assert second.given == ReaderCheckpoint(Position("binlog.000001", 9), {"kept": b"k", "new": b"2"})


def test_a_blocking_reader_in_the_last_place_keeps_the_chain_running():
    last = BlockingReader("last", "waiting")
    chain = ChainedReader([Scripted("a", [], batch(1)), last])
    chain.start()
    assert [chain.poll() for _ in range(4)] == [batch(1), None, None, None]
    assert (chain.state, last.state) == (State.RUNNING, State.STOPPING)


def test_stopping_the_chain_stops_the_current_reader_and_starts_no_other():
    calls = []
    chain = ChainedReader([Scripted("a", calls, batch(1), batch(2)), Scripted("b", calls, batch(3))])
    chain.start()
    chain.poll()
    chain.stop()
    assert chain.poll() is None
    assert calls == ["a started", "a completed"]
    assert (chain.state, chain.reason) == (State.STOPPED, Reason.STOPPED)


def test_stopping_one_reader_lets_the_next_start():
    first = BlockingReader("a", "waiting")
    chain = ChainedReader([first, Scripted("b", [], batch(3))])
    chain.start()
    first.stop()
    assert drain(chain) == [3]


def test_no_reader_starts_after_one_that_failed():
    calls = []
    chain = ChainedReader([Scripted("a", calls, batch(1), outcome=Reason.FAILED), Scripted("b", calls, batch(3))])
    assert drain(chain) == [1]
    assert (chain.reason, calls) == (Reason.FAILED, ["a started", "a completed"])


def test_the_chain_completes_even_if_the_callback_of_its_reader_raises():
    inner = BlockingReader("a", "waiting")
    inner.upon_completion(lambda: 1 / 0)
    chain = ChainedReader([inner])
    chain.start()
    with pytest.raises(ZeroDivisionError):
        chain.stop()
    assert (chain.state, chain.reason) == (State.STOPPED, Reason.STOPPED)


def test_every_reader_is_initialized_first_and_destroyed_even_if_one_raises():
    calls = []
    readers = [Scripted(name, calls) for name in "abc"]
    readers[1].destroy = lambda: 1 / 0
    chain = ChainedReader(readers)
    chain.initialize()
    with pytest.raises(ZeroDivisionError):
        chain.destroy()
    assert calls == ["a initialized", "b initialized", "c initialized", "c destroyed", "a destroyed"]


def test_an_empty_chain_finishes_when_it_starts():
    chain = ChainedReader([])
    chain.start()
    assert (chain.state, chain.reason) == (State.STOPPED, Reason.FINISHED)
