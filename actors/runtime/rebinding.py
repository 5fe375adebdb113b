"""Keeps a listening socket reachable when the temporary folder is cleaned."""

import os
from contextlib import suppress

import zmq

from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.folders import SocketFolder

REBIND_INTERVAL = 0.5
"""Seconds between two calls of `rebind` for a socket."""


def rebind(channel: Channel) -> None:
    """Bind a listening channel again if its file was deleted. Call it from the thread that owns the channel.

    The deletion only stops new connections. The old listener stays open, since closing it would cut the existing ones.
    """
    if channel.socket.closed:
        return
    address = channel.socket.getsockopt_string(zmq.LAST_ENDPOINT)
    path = address.removeprefix("ipc://")
    SocketFolder(os.path.dirname(path)).restore()
    if not os.path.exists(path):
        with suppress(zmq.ZMQError):  # The folder may be full, or deleted again. The next call tries once more.
            channel.socket.bind(address)
