"""Handlers and sinks with `async` methods."""

import asyncio
import contextvars
import functools
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tailrace import Handler, Sink, UnavailableError
from tailrace.testing import insert, run
from tests.actors.sinks.batches import batch, sink_at
from tests.support import ports
from tests.support.cluster import COMMAND, parsed
from tests.support.errors import raises

PROBES = Path(__file__).with_name("async_probes.py")
ROW = insert("shop.t", {"id": 1})


@pytest.fixture
def one_row(tailrace, shop):
    """The arguments of a run that reads one insert."""
    tailrace.write("own.py", PROBES.read_text())
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    return (shop.url, "--from", start, "--until-end")


def notes(tailrace):
    return sorted((tailrace.folder / "notes").read_text().splitlines())


def test_workers_an_ordered_handler_and_a_sink_each_keep_their_loop(tailrace, one_row):
    done = tailrace("run", *one_row, "--handler=own:Sign", "--handler=own:Ordered", "--workers=2", "--to=own:Archive")
    assert notes(tailrace) == [
        *("after Ordered", "after Sign", "close True", "close True", "saved a+Sign+Ordered"),
        *("stop Ordered", "stop Sign", "stop Sign"),
    ]
    assert "own:Archive is unavailable: it is read-only" in done.stderr
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr


def test_plain_handlers_and_sinks_do_not_import_asyncio(tailrace, one_row):
    tailrace.write("own.py", PROBES.read_text().replace("import asyncio\n", "").replace(", connect_async", ""))
    tailrace("run", *one_row, "--handler=own:Plain", "--to=own:PlainSink")
    assert notes(tailrace) == ["False", "False"]


@pytest.mark.slow
def test_a_hook_that_hangs_is_restarted_and_one_that_raises_halts_with_its_own_traceback(tailrace, one_row):
    done = tailrace("run", *one_row, "--handler=own:HangsOnceThenRaises", "--handler-timeout=500ms", check=False)
    assert "(--handler-timeout) in before()" in done.stderr
    assert done.returncode == 1 and "code: handler.raised" in done.stderr
    assert {Path(path).name for path in re.findall(r'File "(.*)", line', done.stderr)} == {"own.py"}
    assert [event["key"] for event in parsed(tailrace("run", *one_row).stdout)] == [{"id": 1}]


@pytest.mark.slow
def test_a_worker_on_another_machine_runs_async_hooks(tailrace, one_row):
    tailrace("keys", "far")
    address = f"tcp://127.0.0.1:{ports.reserve()}"
    cluster = tailrace.start(*one_row, "--handler=own:Sign", "--workers=0", "--listen", address, wait=False)
    join = [*COMMAND, "worker", "--join", address, "--key", "tailrace-keys/far.key", "--handler=own:Sign"]
    with subprocess.Popen(join, cwd=tailrace.folder, env=tailrace.env) as worker:
        try:
            assert cluster.wait().returncode == 0
        finally:
            worker.terminate()
    assert [event["after"]["v"] for event in cluster.events()] == ["a+Sign"]


@pytest.mark.slow
def test_users_plain_and_async_classes_pass_strict_mypy(tmp_path):
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "--follow-imports=silent", PROBES.name]
    root = Path(__file__).parents[3]
    (tmp_path / PROBES.name).write_text(PROBES.read_text())
    env = {**os.environ, "MYPYPATH": f"{root}:{root / '.mypy'}"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_loop_runs_between_calls_keeps_its_context_and_cancels_what_is_left():
    variable, between, seen = contextvars.ContextVar("variable"), threading.Event(), []

    class Background(Handler):
        def start(self):
            variable.set("kept")
            self.go, self.task = asyncio.Event(), asyncio.create_task(self.wait())
            self.loop = asyncio.get_running_loop()

        async def wait(self):
            await self.go.wait()
            between.set()
            await asyncio.Event().wait()

        async def after(self, events):
            seen.append(variable.get())
            return events

    class Next(Handler):
        def before(self, events):
            first.loop.call_soon_threadsafe(first.go.set)
            seen.append(between.wait(30))
            return events

    async def in_an_async_test():
        return run([first, Next()], ROW)

    first = Background()
    assert [row.after for row in asyncio.run(in_an_async_test())] == [{"id": 1}]
    assert seen == [True, "kept"]
    assert first.task.cancelled() and first.loop.is_closed()


def hidden(method):
    return functools.wraps(method)(lambda *arguments: method(*arguments))


class Decorated(Sink):
    written = ()

    @hidden
    async def write(self, events):
        return self.send(events)

    async def send(self, events):
        await asyncio.sleep(0)
        self.written = [row.after["id"] for row in events.rows()]


class Fails(Sink):
    async def write(self, events):
        raise self.error


def test_a_coroutine_is_awaited_even_behind_a_decorator_or_a_missing_await(tmp_path):
    sink = sink_at(f"{__name__}:Decorated", tmp_path)
    sink.write(batch(1, 7, 8))
    assert sink._sink.written == [7, 8]


def test_a_plain_hook_may_run_a_loop_of_its_own():
    class Own(Handler):
        def before(self, events):
            return asyncio.run(asyncio.sleep(0, events))

    assert len(run(Own(), ROW)) == 1


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (TimeoutError(), "destination.unavailable"),
        (ExceptionGroup("", [ConnectionError(), ExceptionGroup("", [UnavailableError()])]), "destination.unavailable"),
        (ExceptionGroup("", [ConnectionError(), KeyError()]), "destination.sink_failed"),
        (asyncio.CancelledError(), "destination.sink_failed"),
        (SystemExit(0), "destination.sink_failed"),
    ],
)
def test_an_async_sink_s_exception_is_an_outage_or_a_failure_and_its_loop_goes_on(tmp_path, error, code):
    sink = sink_at(f"{__name__}:Fails", tmp_path)
    sink._sink.error = error
    with raises(code):
        sink.write(batch(1, 7))
    assert sink.flush() is None


@pytest.mark.parametrize(("how", "error"), [("exit", SystemExit), ("stop", RuntimeError)])
def test_a_background_task_that_ends_the_loop_fails_the_hook(how, error):
    class Ends(Handler):
        async def before(self, events):
            loop = asyncio.get_running_loop()
            loop.call_soon(sys.exit if how == "exit" else loop.stop)
            await asyncio.Event().wait()

    with pytest.raises(error):
        run(Ends(), ROW)


def test_ctrl_c_cancels_a_hook_and_stop_still_runs():
    class Waits(Handler):
        stopped = False

        async def before(self, events):
            asyncio.get_running_loop().call_later(
                0.05, signal.pthread_kill, threading.main_thread().ident, signal.SIGINT
            )
            await asyncio.Event().wait()

        async def stop(self):
            await asyncio.sleep(0)
            self.stopped = True

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(handler := Waits(), ROW)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert handler.stopped
