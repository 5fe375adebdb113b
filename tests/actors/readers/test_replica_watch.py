from contextlib import closing

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.readers.stream import reconnect
from tests.actors.source.steps import account, url
from tests.actors.source.test_gaps import replicate
from tests.support import servers
from tests.support.cluster import wait_for
from tests.support.errors import raises


def test_a_stream_fails_when_its_server_becomes_a_replica_that_does_not_log_what_it_applies(monkeypatch):
    monkeypatch.setattr(reconnect, "REPLICA_CHECK_INTERVAL", 0.1)
    with servers.own("mariadb") as server, closing(server.database()) as db:
        reader = BinlogReader(url(server, account(server), f"/{db.name}"))
        try:
            reader.initialize()
            reader.start()
            wait_for(reader.poll)
            replicate(server, servers.shared("mariadb"))
            with raises("source.replica_updates_not_logged"):
                wait_for(lambda: reader.poll() and False)
        finally:
            reader.destroy()
