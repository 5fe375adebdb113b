"""New, empty places for a stream's state: a folder, or a database on a shared server."""

import itertools
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.runtime.state_lock import StateLock
from tailrace.actors.store import open_store
from tailrace.actors.store.shared.lease import Lease
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.state_option import is_state_url
from tests.support import postgres, servers

DATABASES = ("postgresql", "mysql84", "mariadb")
KINDS = ("folder", *DATABASES)
_numbers = itertools.count(1)
_shared = {}


class StateServer:
    """A new database on the shared server of a kind, which is "postgresql" or a flavour."""

    def __init__(self, kind, server=None):
        self.kind = kind
        if kind == "postgresql":
            self.server = server or postgres.shared()
            self.database = self.server.database()
            self.url = self.server.url(self.database)
        else:
            self.server = server or servers.shared(kind)
            created = self.server.database()
            self.database, self.url = created.name, created.url

    def sql(self, *statements):
        if self.kind == "postgresql":
            return self.server.sql(self.database, *statements)
        return self.server.sql(f"USE {self.database}", *statements)

    def through(self, proxy, url=None):
        url = url or self.url
        return url.replace(f":{urlsplit(url).port}/", f":{proxy.port}/")


def shared_database(kind):
    """One database for many tests, since PostgreSQL is slow to create one."""
    server = postgres.shared() if kind == "postgresql" else servers.shared(kind)
    if server not in _shared:
        _shared[server] = StateServer(kind, server)
    return _shared[server]


def new_state(kind, parent):
    """A value for `--state` that no stream has used: a folder in `parent`, or a new name in the shared database."""
    name = f"state{next(_numbers)}"
    if kind != "folder":
        return f"{shared_database(kind).url}?name={name}"
    with StateLock(StateFolder(parent / name)):
        return str(parent / name)


@contextmanager
def writing(state):
    """The store, open for writing. In a database it has the lease, which is released at the end."""
    if not is_state_url(state):
        with open_store(state, write=True) as store:
            yield store
        return
    with closing(Lease(StateUrl.parse(state))) as lease:
        try:
            with open_store(state, write=True, lease=lease.try_acquire()) as store:
                yield store
        finally:
            lease.release(None)
