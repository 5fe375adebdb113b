"""This module decides which keys may connect, by ZeroMQ's authentication protocol (ZAP)."""

import logging
import time

import zmq
from zmq.utils import z85

from tailrace.actors.remote.keys import KeyFolder
from tailrace.protocol.errors import TailraceError

logger = logging.getLogger(__name__)

_WARNING_INTERVAL = 5.0


class ZapAuthenticator:
    """The gateway's thread owns this. It must exist before the port is bound, or CURVE accepts any key."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], folder: KeyFolder | None) -> None:
        self._folder = folder
        self._listed = folder.allowed() if folder else {}
        self._admitted: dict[str, str] = {}
        self._last_error = ""
        self._quiet_until = 0.0
        self.socket = context.socket(zmq.REP)
        self.socket.linger = 0
        self.socket.bind("inproc://zeromq.zap.01")

    def admit(self, name: str, public: str) -> None:
        """Allow a key that was created at run time. Any thread may call this, since it replaces the whole dict."""
        self._admitted = self._admitted | {public: name}

    def revoke(self, name: str) -> None:
        """Disallow a key that `admit` allowed. Any thread may call this."""
        self._admitted = {key: each for key, each in self._admitted.items() if each != name}

    def name_of(self, public: str) -> str | None:
        """Return the name of a public key, or None if it is not allowed."""
        return self._admitted.get(public) or self._listed.get(public)

    def reload(self) -> None:
        """Read the list of allowed keys again. An unreadable list, as during an edit, changes nothing."""
        try:
            self._listed, self._last_error = self._folder.allowed() if self._folder else {}, ""
        except TailraceError as error:
            if self._last_error != str(error):
                self._last_error = str(error)
                logger.warning("The allowed keys are unchanged: %s", error)

    def answer(self) -> None:
        """Answer one authentication request."""
        version, request, _, host, _, mechanism, *credentials = self.socket.recv_multipart()
        public = z85.encode(credentials[0]).decode() if mechanism == b"CURVE" else ""
        if not self.name_of(public):
            self.reload()
        if self.name_of(public):
            self.socket.send_multipart([version, request, b"200", b"OK", public.encode(), b""])
            return
        self.socket.send_multipart([version, request, b"400", b"unknown key", b"", b""])
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _WARNING_INTERVAL
            logger.warning("A worker at %s is refused: its key, %s, is not allowed.", host.decode(), public)
