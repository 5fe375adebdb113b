"""A chain of handler actors in this process."""

import queue
import threading

import pykka
import pytest

from tailrace import Begin, Commit, Events, Handler, Row, State
from tailrace.actors.handlers.actor import ChainCommand, HandlerActor, Job, start_chain
from tailrace.actors.runtime.context import ProcessContext
from tailrace.protocol.messages import Failed, Transition
from tailrace.protocol.position import Position

HOOKS = ["before", "retry", "after"]


class Inbox(queue.SimpleQueue):
    tell = queue.SimpleQueue.put

    def told(self):
        return [self.get() for _ in range(self.qsize())]


class Chain:
    def __init__(self, *handlers):
        self.owner, self.supervisor = Inbox(), Inbox()
        self.first = start_chain(handlers, self.owner, ProcessContext("worker-1", None, None, "", self.supervisor, {}))

    def send(self, message):
        self.first.tell(message)
        return self.owner.get(timeout=30)

    def run(self, hook):
        return self.send(job(hook))


def job(hook, epoch=1):
    events = Events([Begin(), Row(db="shop", table="t", after={"trail": ""}), Commit()])
    return Job(epoch, 7, Position("binlog.000002", 568), Events.from_batch(events.to_batch()), hook)


def doing(function):
    """A handler whose every hook is this function."""
    return type("Mine", (Handler,), dict.fromkeys(HOOKS, staticmethod(function)))()


@pytest.fixture(autouse=True)
def stop_actors():
    yield
    for actor in pykka.ActorRegistry.get_by_class(HandlerActor):
        actor.stop()


@pytest.mark.parametrize("hook", HOOKS)
def test_each_hook_runs_through_the_chain_in_order_and_gets_the_result_of_the_one_before(hook):
    def marking(letter):
        return doing(lambda events: [Row(after={"trail": events.rows()[0].after["trail"] + letter})])

    assert [row.after for row in Chain(*map(marking, "abc")).run(hook).events] == [{"trail": "abc"}]


def test_a_hook_may_edit_its_batch_in_place():
    def edit(events):
        events[1].after["trail"] = "edited"
        del events[0]
        return events

    stored = Events.from_batch(Chain(doing(edit)).run("before").encoded())
    assert [type(event) for event in stored] == [Row, Commit]
    assert stored[0].after == {"trail": "edited"}


@pytest.mark.parametrize("form", [list, tuple, iter, Events])
def test_a_hook_may_return_any_list_of_events(form):
    assert Chain(doing(lambda events: form([Commit(xid=4)]))).run("before").events == [Commit(xid=4)]
    assert Chain(doing(lambda events: form([]))).run("before").encoded().summary.events == 0


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize(
    ("result", "named"),
    [(None, "None"), (True, "bool"), ("", "str"), ({}, "dict"), (Commit(), "Commit"), ([None], "NoneType")],
)
def test_returning_none_or_anything_else_but_events_is_an_error_that_names_the_handler(hook, result, named):
    later = []
    failure = Chain(doing(lambda events: result), doing(later.append)).run(hook).failure
    assert failure.code == "handler.invalid_result"
    assert all(name in failure.text for name in ("Mine", named, f"{hook}()", "binlog.000002:568"))
    assert not later


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("error", [KeyError, SystemExit])
def test_a_hook_that_raises_is_reported_with_only_the_users_frames(hook, error):
    def broken(events):
        yield events[0]
        raise error("mine")

    failure = Chain(doing(broken)).run(hook).failure
    assert failure.code == "handler.raised"
    assert all(name in failure.text for name in ("Mine", error.__name__, f"{hook}()", "binlog.000002:568"))
    assert failure.traceback.count('File "') == 1
    assert 'raise error("mine")' in failure.traceback
    assert failure.seq == (None if hook == "after" else 7)


def test_a_handler_that_failed_gets_no_later_batch_of_that_epoch():
    seen = []
    chain = Chain(doing(seen.append))
    chain.run("before")
    chain.first.tell(job("before"))
    assert chain.send(job("before", epoch=2)).epoch == 2
    assert len(seen) == 2


def test_each_handler_has_an_actor_and_a_thread_of_its_own():
    threads = []
    chain = Chain(*(doing(lambda events: threads.append(threading.get_ident()) or events) for _ in range(2)))
    chain.run("before")
    chain.run("after")
    assert threads[:2] == threads[2:]
    assert len({*threads, threading.get_ident()}) == 3
    assert [each.actor for each in chain.supervisor.told()] == ["worker-1/Mine", "worker-1/Mine-2"]


def test_a_hosted_handler_is_running_even_if_its_start_does_not_call_the_base():
    class Forgetful(Handler):
        def start(self):
            pass

    chain = Chain(handler := Forgetful())
    chain.send(ChainCommand.START)
    assert handler.running
    chain.send(ChainCommand.STOP)
    assert not handler.running
    states = [State.STOPPED, State.RUNNING, State.STOPPING, State.STOPPED]
    assert chain.supervisor.told() == [Transition("worker-1/Forgetful", "handler", state) for state in states]


@pytest.mark.parametrize("method", ["start", "stop"])
def test_a_start_or_stop_that_raises_is_reported(method):
    chain = Chain(type("Mine", (Handler,), {method: lambda self: 1 / 0})())
    chain.first.tell(ChainCommand.START)
    chain.first.tell(ChainCommand.STOP)
    while chain.owner.get(timeout=30) is not ChainCommand.STOP:
        pass
    (failure,) = [each for each in chain.supervisor.told() if isinstance(each, Failed)]
    assert failure.code == "handler.raised"
    assert all(name in failure.text for name in ("Mine", "ZeroDivisionError", f"{method}()"))
