"""A machine of its own for a run: a folder, a temporary folder and a network namespace, with links that can be cut.

A cursor's name has its destination's address, so all runs of a stream must use the same URLs. So each machine has
a proxy at the port of each server, on its own loopback interface. It can reach nothing else.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from tests.support import servers
from tests.support.cluster import Tailrace
from tests.support.crashes import children_of
from tests.support.proxy import Proxy

_CLONE_NEWNET = 0x40000000


def _leave_network():
    """Give the calling thread a namespace, which ends with the last thread, socket or process in it."""
    if not shutil.which("ip") or ctypes.CDLL(None).unshare(_CLONE_NEWNET):
        return False
    return subprocess.run(["ip", "link", "set", "lo", "up"]).returncode == 0


class IsolatedMachine:
    """`with` starts `tailrace run` with these arguments. `links` has the servers that it can reach, in named groups."""

    def __init__(self, folder, links, arguments):
        self.name = folder.name
        self._tailrace, self._servers, self._arguments = Tailrace(folder), links, arguments
        self.run = None

    def __enter__(self):
        with ExitStack() as stack:
            self._tailrace.folder.mkdir()
            self._tailrace.env["TMPDIR"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="machine-"))
            self._inside = stack.enter_context(ThreadPoolExecutor(1))
            if not self._inside.submit(_leave_network).result():
                servers.unavailable("network namespaces need root and iproute2")
            # A proxy listens in the namespace that made it, and connects from the one that entered it.
            self._links = {
                group: [
                    stack.enter_context(self._inside.submit(Proxy, server, port=server.port).result())
                    for server in members
                ]
                for group, members in self._servers.items()
            }
            stack.enter_context(closing(self._tailrace))
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        self.run = self._inside.submit(self._tailrace.start, *self._arguments, wait=False).result()

    @property
    def pid(self):
        return self.run.process.pid

    def links(self, *groups):
        """The proxies of these groups, or of all."""
        return [proxy for group in groups or self._links for proxy in self._links[group]]

    def signal_all(self, number):
        os.killpg(self.pid, number)

    def wake_children(self):
        """Let the other processes go on with their writes, before the supervisor can end them."""
        for pid, _ in children_of(self.run):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
