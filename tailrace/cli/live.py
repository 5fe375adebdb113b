"""`tailrace top`: the picture, drawn again each second."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments

from tailrace.actors.runtime.control import ClusterGoneError, ask
from tailrace.cli.picture import IN_ASCII, picture
from tailrace.cli.state import folder_of
from tailrace.control import cluster_on
from tailrace.protocol.messages import Command

_REFRESH = 1.0
_LAGS_KEPT = 600


def top(flags: Mapping[str, Any]) -> None:
    sockets = cluster_on(folder_of(flags))
    console = Console(highlight=False)
    lags: deque[float | None] = deque(maxlen=_LAGS_KEPT)

    def frame(height: int | None) -> RenderableType:
        status = ask(sockets, Command("status"))
        lags.append(status["lag_seconds"])
        return _encodable(picture(status, list(lags), console.width, height), console)

    if flags["once"] or not sys.stdout.isatty() or console.is_dumb_terminal:
        console.print(frame(None))
        return
    # As an exception, it lets the terminal be put back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            suppress(KeyboardInterrupt),
            _keys() as keys,
            Live(console=console, screen=True, auto_refresh=False) as live,
        ):
            while True:
                live.update(frame(console.height), refresh=True)
                if _quits(keys):
                    return
    except ClusterGoneError:
        print("The cluster has ended.", file=sys.stderr)


def _encodable(drawn: RenderableType, console: Console) -> RenderableType:
    if not console.options.ascii_only:
        return drawn
    return Segments(
        Segment(each.text.translate(IN_ASCII).encode("ascii", "replace").decode(), each.style)
        for each in console.render(drawn)
    )


@contextmanager
def _keys() -> Iterator[list[int]]:
    """Standard input, giving each key at once and unseen; or nothing, if it is no terminal."""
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


def _quits(keys: list[int]) -> bool:
    """Waits until the next frame is due."""
    deadline = time.monotonic() + _REFRESH
    while select.select(keys, [], [], max(deadline - time.monotonic(), 0))[0]:
        if not (typed := os.read(0, 64)) or b"q" in typed.lower():
            return True
    return False
