"""Runs the shop on a throwaway server while a real cluster, a child process, prints its changes."""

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
from tailrace.demo.shop import RECORDING, Shop, scenes
from tailrace.protocol.errors import TailraceError

CLUSTER_SECONDS = 120
STOP_SECONDS = 15
READING_SECONDS = 0.8  # between scenes, when somebody is watching


def show() -> int:
    on_stop(signal.default_int_handler)
    try:
        with ExitStack() as stack:
            try:
                server = _start_server(stack)
            except NoServerError as error:
                _say(f"No server could be had: {error}")
                _say("Reading a binlog that MySQL 8.4 recorded of the same shop instead.")
                _show_recording()
            else:
                _show_live(server)
            finally:
                on_stop(lambda *_: None)  # The clean-up is not to be cut short.
    except KeyboardInterrupt:
        _say("Interrupted, and cleaned up.")
    except (OSError, pymysql.Error) as error:
        raise TailraceError(f"the demo could not go on: {error}") from None
    else:
        _say("Done, and cleaned up. For your own server: tailrace run mysql://USER@HOST/DATABASE")
    return 0


def _candidates() -> Iterator[Program]:
    tried = []
    for program in programs.installed():
        tried.append(program)
        yield program
    if (program := programs.fetch("mysql84", _say)) not in tried:
        yield program


def _start_server(stack: ExitStack) -> ThrowawayServer:
    # A distribution's own server may be confined to its own data folder, by AppArmor for one.
    for program in _candidates():
        _say(f"Starting a throwaway {program}.")
        try:
            return stack.enter_context(ThrowawayServer(program, *full_metadata(program)))
        except NoServerError as error:
            _say(str(error))
    raise NoServerError("none of those on this machine would start")


def _show_live(server: ThrowawayServer) -> None:
    tables, *watched, missed = scenes()
    with closing(Shop(server)) as shop:
        _say(tables.caption)
        shop.play(tables)
        arguments = [f"{server.url}/shop", "--from", ":".join(shop.log_end())]
        _say(f"$ tailrace run {' '.join(arguments)}")
        with _cluster(arguments, server.folder, server.process_group) as cluster:
            deadline = time.monotonic() + CLUSTER_SECONDS
            while cluster.poll() is None and not shop.is_followed():
                if time.monotonic() > deadline:
                    raise TailraceError(f"the demo's cluster did not connect within {CLUSTER_SECONDS} seconds")
                time.sleep(0.05)
            for scene in watched:
                if cluster.poll() is None:
                    _say(scene.caption)
                    shop.play(scene)
                    time.sleep(READING_SECONDS if os.isatty(1) else 0.1)
            if cluster.poll() is not None:  # with 0, if its output was closed
                return _finish(cluster)
            _say("The cluster is stopped.")
            cluster.terminate()
            _finish(cluster)
        _say(missed.caption)
        shop.play(missed)
        _say("The same command, with --until-end, resumes where it stopped.")
        with _cluster([*arguments, "--until-end"], server.folder, server.process_group) as cluster:
            return _finish(cluster)


def _show_recording() -> None:
    _say(f"$ tailrace run {RECORDING}")
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-demo-") as folder,
        _cluster([str(RECORDING)], Path(folder)) as cluster,
    ):
        _finish(cluster)


@contextmanager
def _cluster(arguments: list[str], folder: Path, group: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    """`tailrace run`, out of reach of the user's own settings, so that no shop row goes to a real destination."""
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
                cluster.wait(STOP_SECONDS)
        finally:
            cluster.kill()
            cluster.wait()


def _finish(cluster: "subprocess.Popen[bytes]") -> None:
    try:
        status = cluster.wait(CLUSTER_SECONDS)
    except subprocess.TimeoutExpired:
        raise TailraceError(f"the demo's cluster did not end within {CLUSTER_SECONDS} seconds") from None
    if status:
        raise TailraceError(f"the demo's cluster ended with status {status}; its own message is above")


def _say(text: str) -> None:
    """Narrates on standard error. Unbuffered, so that a closed pipe leaves nothing to fail on at exit."""
    bold = os.isatty(2) and not os.environ.get("NO_COLOR")
    with suppress(OSError):
        os.write(2, (f"\x1b[1m# {text}\x1b[0m\n" if bold else f"# {text}\n").encode(errors="replace"))
