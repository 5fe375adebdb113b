"""New, empty places for a stream's state: a folder, or a database on a shared server."""

from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from tailrace.actors.store import open_store
from tailrace.actors.store.shared.lease import Lease
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.state_option import is_state_url
from tests.support import postgres, servers

DATABASES = ("postgresql", "mysql84", "mariadb")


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
