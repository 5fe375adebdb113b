"""What the conformance tests of the built-in destinations share."""

import shutil
from contextlib import contextmanager

from tests.support import servers
from tests.support.proxy import Proxy


class OnSharedSource:
    def _server(self):
        return servers.shared()


class BehindProxy(OnSharedSource):
    """The cluster reaches the destination through a proxy, which makes the outages."""

    def proxied(self, server):
        """Starts a proxy in front of the server, and returns its HOST:PORT."""
        self.proxy = self.stack.enter_context(Proxy(server))
        return f"127.0.0.1:{self.proxy.port}"

    @contextmanager
    def outage(self):
        self.proxy.refuse()
        yield
        self.proxy.mend()

    @contextmanager
    def silence(self):
        self.proxy.mute(new_ones=True)
        yield
        self.proxy.cut()  # as the server would, some time later
        self.proxy.mend()


def back_up_files(folder, pattern):
    """Copies the files that match, and returns a function that puts them back and deletes newer ones."""
    backup = folder / "backup"
    backup.mkdir()
    for path in folder.glob(pattern):
        shutil.copy(path, backup)

    def restore():
        for path in folder.glob(pattern):
            path.unlink()
        shutil.copytree(backup, folder, dirs_exist_ok=True)

    return restore
