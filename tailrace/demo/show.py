"""The demo runs the shop on a throwaway server, while a real cluster in a child process prints its changes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pymysql

from tailrace.actors.runtime.signals import on_stop
from tailrace.demo import programs
from tailrace.demo.programs import NoServerError, Program
from tailrace.demo.server import ThrowawayServer, full_metadata
from tailrace.demo.shop import RECORDING, connect, execute, steps
from tailrace.protocol.errors import TailraceError

CLUSTER_TIMEOUT = 120
STOP_TIMEOUT = 15
STEP_PAUSE = 0.8  # This applies only on a terminal.


def show() -> None:
    """Run the demo, and clean up however it ends. Without a server, read a recorded binlog instead."""
    on_stop(signal.default_int_handler)
    try:
        with ExitStack() as stack:
            try:
                server = _start_server(stack)
            except NoServerError as error:
                _narrate(f"No server is available: {error}")
                _narrate("Reading a binlog that MySQL 8.4 recorded of the same shop instead.")
                _show_recording()
            else:
                _show_live(server)
            finally:
                on_stop(lambda *_: None)  # The clean-up must not be interrupted.
    except KeyboardInterrupt:
        _narrate("Interrupted, and cleaned up.")
    except (OSError, pymysql.Error) as error:
        raise TailraceError(f"the demo failed: {error}.", code="demo.failed") from None
    else:
        _narrate("Done, and cleaned up. For your own server: tailrace run mysql://USER@HOST/DATABASE")


def _candidates() -> Iterator[Program]:
    tried = []
    for program in programs.installed():
        tried.append(program)
        yield program
    if (program := programs.fetch("mysql84", _narrate)) not in tried:
        yield program


def _start_server(stack: ExitStack) -> ThrowawayServer:
    # A distribution's own server may be confined to its own data folder, for example by AppArmor.
    for program in _candidates():
        _narrate(f"Starting a throwaway {program}.")
        try:
            return stack.enter_context(ThrowawayServer(program, *full_metadata(program)))
        except NoServerError as error:
            _narrate(str(error))
    raise NoServerError("none of the servers on this machine would start.")


def _show_live(server: ThrowawayServer) -> None:
    tables, *watched, missed = steps()
    with closing(connect(server)) as shop:
        _run_step(shop, *tables)
        file, offset, *_ = execute(shop, "SHOW BINARY LOGS")[-1]
        arguments = [f"{server.url}/shop", "--from", f"{file}:{offset}"]
        _narrate(f"$ tailrace run {' '.join(arguments)}")
        with _cluster(arguments, server.folder, server.process_group) as cluster:
            deadline = time.monotonic() + CLUSTER_TIMEOUT
            while cluster.poll() is None and not _has_binlog_reader(shop):
                if time.monotonic() > deadline:
                    raise _cluster_error(f"did not connect within {CLUSTER_TIMEOUT} seconds")
                time.sleep(0.05)
            for step in watched:
                if cluster.poll() is None:
                    _run_step(shop, *step)
                    time.sleep(STEP_PAUSE if os.isatty(1) else 0.1)
            if cluster.poll() is not None:  # Its status is 0 if its output was closed.
                return _finish(cluster)
            _narrate("The cluster is stopped.")
            cluster.terminate()
            _finish(cluster)
        _run_step(shop, *missed)
        _narrate("The same command, with --until-end, resumes where it stopped.")
        with _cluster([*arguments, "--until-end"], server.folder, server.process_group) as cluster:
            return _finish(cluster)


def _run_step(shop: pymysql.Connection, caption: str, *statements: str) -> None:
    _narrate(caption)
    execute(shop, *statements)


def _has_binlog_reader(shop: pymysql.Connection) -> bool:
    return any(str(command).startswith("Binlog Dump") for _, _, _, _, command, *_ in execute(shop, "SHOW PROCESSLIST"))


def _show_recording() -> None:
    _narrate(f"$ tailrace run {RECORDING}")
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-demo-") as folder,
        _cluster([str(RECORDING)], Path(folder)) as cluster,
    ):
        _finish(cluster)


@contextmanager
def _cluster(arguments: list[str], folder: Path, group: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `tailrace run` without the user's own settings, so that no demo row goes to a real destination."""
    cluster = subprocess.Popen(
        [sys.executable, "-Pm", "tailrace", "run", *arguments, "--state", str(folder / "state")],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if not name.startswith(("TAILRACE_", "MYSQL_"))},
        stdin=subprocess.DEVNULL,
        process_group=group,
    )
    try:
        yield cluster
    finally:
        cluster.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                cluster.wait(STOP_TIMEOUT)
        finally:
            cluster.kill()
            cluster.wait()


def _finish(cluster: "subprocess.Popen[bytes]") -> None:
    try:
        status = cluster.wait(CLUSTER_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise _cluster_error(f"did not end within {CLUSTER_TIMEOUT} seconds") from None
    if status:
        raise _cluster_error(f"ended with status {status}. Its own error is above")


def _cluster_error(problem: str) -> TailraceError:
    return TailraceError(f"the demo's cluster {problem}.", code="demo.failed")


def _narrate(text: str) -> None:
    """Write to standard error unbuffered, so that a closed pipe leaves nothing that could fail at exit."""
    bold = os.isatty(2) and not os.environ.get("NO_COLOR")
    with suppress(OSError):
        os.write(2, (f"\x1b[1m# {text}\x1b[0m\n" if bold else f"# {text}\n").encode(errors="replace"))
