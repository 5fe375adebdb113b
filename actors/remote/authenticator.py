"""Says which keys may connect. Without an answer to ZeroMQ's authentication protocol (ZAP), CURVE admits any."""

import logging
import time

import zmq
from zmq.utils import z85

from tailrace.actors.remote.keys import KeyFolder
from tailrace.protocol.errors import TailraceError

logger = logging.getLogger(__name__)

_BETWEEN_WARNINGS = 5.0


class ZapAuthenticator:
    """Belongs to the gateway's thread. It must exist before the port is bound."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], folder: KeyFolder | None) -> None:
        self._folder = folder
        self._listed = folder.allowed() if folder else {}
        self.admitted: dict[str, str] = {}
        """The names of keys that were made at run time."""
        self._fault = ""
        self._quiet_until = 0.0
        self.socket = context.socket(zmq.REP)
        self.socket.linger = 0
        self.socket.bind("inproc://zeromq.zap.01")

    def name_of(self, public: str) -> str | None:
        return self.admitted.get(public) or self._listed.get(public)

    def reread(self) -> None:
        """A list that cannot be read, as in the middle of an edit, changes nothing."""
        try:
            self._listed, self._fault = self._folder.allowed() if self._folder else {}, ""
        except TailraceError as error:
            if self._fault != str(error):
                self._fault = str(error)
                logger.warning("The allowed keys stay as they were: %s", error)

    def answer(self) -> None:
        version, request, _, host, _, mechanism, *credentials = self.socket.recv_multipart()
        public = z85.encode(credentials[0]).decode() if mechanism == b"CURVE" else ""
        if not self.name_of(public):
            self.reread()
        if self.name_of(public):
            self.socket.send_multipart([version, request, b"200", b"OK", public.encode(), b""])
            return
        self.socket.send_multipart([version, request, b"400", b"unknown key", b"", b""])
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _BETWEEN_WARNINGS
            logger.warning("A worker at %s is refused: its key, %s, is not allowed.", host.decode(), public)
