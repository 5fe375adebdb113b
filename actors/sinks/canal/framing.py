"""Sends and receives Canal's length-prefixed frames."""

import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from tailrace.protocol.canal.packets import request_size

_POLL_INTERVAL = 0.2
_LINGER_SECONDS = 1.0


class FramedSocket:
    """A client's socket. Only `has_ended` and `interrupt` may be called from another thread."""

    def __init__(self, connection: socket.socket, timeout: float) -> None:
        self._socket = connection
        self.timeout = timeout
        """The seconds within which a whole request must arrive, or a whole reply must be sent."""
        self.interrupted = False
        self.bytes_sent = 0

    def receive(self, on_idle: Callable[[], object]) -> bytes:
        """Return the next request, calling `on_idle` while waiting. Raise EOFError if the client has gone."""
        deadline = time.monotonic() + self.timeout
        return self._read(request_size(self._read(4, deadline, on_idle)), deadline, on_idle)

    def send(self, frame: bytes) -> None:
        """Send a frame that already has its length prefix."""
        self._socket.settimeout(self.timeout)
        self._socket.sendall(frame)
        self.bytes_sent += len(frame)

    def has_ended(self) -> bool:
        """Return whether either side has closed the connection."""
        poller = select.poll()
        try:
            poller.register(self._socket, select.POLLRDHUP)
        except ValueError:  # Its own thread has closed it.
            return True
        return bool(poller.poll(0))

    def interrupt(self) -> None:
        """Shut the socket down. Requests that have already arrived can still be read, so acknowledgements count."""
        self.interrupted = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def send_last(self, frame: bytes) -> None:
        """Send a last frame, and drain the input. Closing with unread input resets the connection, losing the frame."""
        self.timeout = _LINGER_SECONDS
        with suppress(OSError, EOFError):
            self.send(frame)
            self._socket.shutdown(socket.SHUT_WR)
            self._read(1 << 20, time.monotonic() + _LINGER_SECONDS, lambda: None)

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()

    def _read(self, size: int, deadline: float, on_idle: Callable[[], object]) -> bytes:
        data = bytearray()
        self._socket.settimeout(_POLL_INTERVAL)
        while len(data) < size:
            if time.monotonic() > deadline:
                raise TimeoutError
            try:
                piece = self._socket.recv(size - len(data))
            except TimeoutError as error:
                if error.errno:
                    raise
                on_idle()
                continue
            if not piece:
                raise EOFError
            data += piece
        return bytes(data)
