"""This module handles the signals that ask a program to stop."""

import atexit
import signal
from collections.abc import Callable
from types import FrameType

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def on_stop(handler: Callable[[int, FrameType | None], object]) -> None:
    """Call `handler` on each stop signal. None of them kills the process from now on."""
    for number in STOP_SIGNALS:
        # Under nohup, a hang-up is ignored on purpose.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
        # An exiting interpreter restores the default action, so a late signal would replace the exit status.
        atexit.register(signal.signal, number, signal.SIG_IGN)
