"""`tailrace top` draws the dashboard once a second."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments

from tailrace.actors.runtime.control import ClusterGoneError, ask
from tailrace.cli.commands import Arguments
from tailrace.cli.dashboard import TO_ASCII, render_dashboard
from tailrace.protocol.messages import Command

_REFRESH_INTERVAL = 1.0
_MAX_LAG_SAMPLES = 600


def top(arguments: Arguments) -> None:
    """Show the dashboard until `q` is pressed or the cluster ends. Without a terminal, print it once."""
    sockets = arguments.location.require_cluster()
    console = Console(highlight=False)
    lags: deque[float | None] = deque(maxlen=_MAX_LAG_SAMPLES)

    def frame(height: int | None) -> RenderableType:
        status = ask(sockets, Command("status"))
        lags.append(status["lag_seconds"])
        return _encodable(render_dashboard(status, list(lags), console.width, height), console)

    if arguments.flags["once"] or not sys.stdout.isatty() or console.is_dumb_terminal:
        console.print(frame(None))
        return
    # SIGTERM raises an exception too, so that the terminal is restored.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    live = Live(console=console, screen=True, auto_refresh=False)
    try:
        with suppress(KeyboardInterrupt), _keyboard() as keys, live:
            while True:
                live.update(frame(console.height), refresh=True)
                if _wait_for_quit(keys):
                    return
    except ClusterGoneError:
        print("The cluster has ended.", file=sys.stderr)


def _encodable(drawn: RenderableType, console: Console) -> RenderableType:
    if not console.options.ascii_only:
        return drawn
    return Segments(
        Segment(each.text.translate(TO_ASCII).encode("ascii", "replace").decode(), each.style)
        for each in console.render(drawn)
    )


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """Put the terminal in cbreak mode, and yield the descriptors to read keys from: none if there is no terminal."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield [0]
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _wait_for_quit(keys: list[int]) -> bool:
    """Wait until the next frame is due, and return whether the user has quit."""
    deadline = time.monotonic() + _REFRESH_INTERVAL
    while select.select(keys, [], [], max(deadline - time.monotonic(), 0))[0]:
        if not (typed := os.read(0, 64)) or b"q" in typed.lower():
            return True
    return False
