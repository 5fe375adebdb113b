"""A TCP proxy on loopback, for connections that must fail."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """Runs inside `with`, in front of a test's server. `rewrite` is applied to each piece that a client sends."""

    def __init__(self, server, rewrite=lambda data: data, *, port=0):
        self._target = ("127.0.0.1", server.port)
        self._rewrite = rewrite
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port = self._listener.getsockname()[1]
        self.attempts = 0
        """How many connections it has taken."""
        self._lock = threading.Lock()
        self._sockets = []
        self._muted = set()
        self._mode = "open"
        self._passing = threading.Event()
        self._passing.set()
        self._allowance = self._since = None
        self.most_per_link = None
        """Each new connection is cut once this many bytes have come from the server."""

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.refuse()
        self._passing.set()

    def url(self, database=""):
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def cut(self):
        """Close every connection."""
        with self._lock:
            sockets, self._sockets = self._sockets, []
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def refuse(self):
        """Close every connection, and each new one at once."""
        self._mode = "refusing"
        self.cut()

    def refuse_after(self, size, *, since=None):
        """Do so once this many bytes have come from the server: from now, or from when a client sends `since`."""
        self._allowance, self._since = size, since

    def mute(self, *, new_ones=False):
        """Leave every connection open, and pass nothing more over it, not even its end."""
        with self._lock:
            self._muted.update(self._sockets)
            self._mode = "mute" if new_ones else self._mode

    def hold(self):
        """Pass nothing until `mend`, and then all that was sent meanwhile, as TCP does when a network heals."""
        self._passing.clear()

    def mend(self):
        """New connections work again."""
        self._mode = "open"
        self._passing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.attempts += 1
                with self._lock:
                    self._link(client)

    def _link(self, client):
        if self._mode == "mute":
            self._sockets.append(client)
            return
        try:
            if self._mode == "refusing":
                raise ConnectionRefusedError
            server = socket.create_connection(self._target)
        except OSError:
            client.close()
            return
        self._sockets += (client, server)
        for ends in ((client, server, self._request), (server, client, self._meter, self.most_per_link)):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _request(self, data):
        if (since := self._since) and since in data:
            self._since = None
        return self._rewrite(data)

    def _meter(self, data):
        if self._allowance is not None and not self._since:
            self._allowance -= len(data)
            if self._allowance < 0:
                self._allowance = None
                self.refuse()
        return data

    def _pump(self, source, target, passed, left=None):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self._passing.wait() and source not in self._muted:
                target.sendall(passed(data[:left]))
                if left is not None and (left := left - len(data)) <= 0:
                    source.close()
                    break
        if self._passing.wait() and source not in self._muted:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)
