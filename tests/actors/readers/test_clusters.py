"""Failover between the members of a Galera cluster, and of a Group Replication group."""

import pytest

from tests.actors.readers.streams import insert
from tests.actors.readers.test_reconnect import TO_FILE, delivered, source_is, table_on
from tests.support import clusters, servers
from tests.support.cluster import error_of, wait_for
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow


def url_of(db, proxy, second):
    """With an account that has only the documented grants, once the second member has it too."""
    grants = f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {db.name}@'127.0.0.1'"
    db.sql(f"CREATE USER {db.name}@'127.0.0.1'", grants)
    wait_for(lambda: second.sql(f"SELECT 1 FROM mysql.user WHERE user = '{db.name}' AND repl_slave_priv = 'Y'"))
    return f"mysql://{db.name}@127.0.0.1:{proxy.port},127.0.0.1:{second.port}/{db.name}"


@pytest.mark.waits
def test_a_group_member_that_still_applies_is_awaited_and_one_that_left_the_group_fails_the_stream(tailrace):
    with clusters.group() as (first, second), table_on(first) as db, Proxy(first) as proxy:
        url = url_of(db, proxy, second)
        cluster = tailrace.start(url, *TO_FILE)
        with second.connect() as blocker:
            servers.execute(blocker, [f"LOCK TABLES {db.name}.t READ"])
            insert(db, 1)
            delivered(tailrace, cluster, db)
            proxy.refuse()
            cluster.wait_for(lambda: str(second.port) in source_is(cluster, connected=False)["error"])
        insert(db, 2)
        delivered(tailrace, cluster, db)
        cluster.wait_for(lambda: source_is(cluster, connected=True)["host"] == f"127.0.0.1:{second.port}")
        cluster.stop()

        second.sql("STOP GROUP_REPLICATION")
        proxy.mend()
        insert(db, 3)
        tailrace("run", url.replace(f",127.0.0.1:{second.port}", ""), *TO_FILE, "--until-end")
        proxy.refuse()
        assert tailrace.error("run", url, *TO_FILE).code == "source.missing_transactions"


def test_the_stream_continues_from_a_galera_node_with_the_same_server_id_once_that_has_caught_up(tailrace):
    with clusters.galera("--wsrep-gtid-mode=ON") as (first, second), table_on(first) as db, Proxy(first) as proxy:
        cluster = tailrace.start(url_of(db, proxy, second), *TO_FILE)
        second.sql("SET GLOBAL wsrep_provider_options = 'repl.causal_read_timeout=PT1S'")
        with second.connect() as blocker:
            servers.execute(blocker, ["FLUSH TABLES WITH READ LOCK"])
            insert(db, 1)
            delivered(tailrace, cluster, db)
            proxy.refuse()
            cluster.wait_for(lambda: str(second.port) in source_is(cluster, connected=False)["error"])
        insert(db, 2)
        delivered(tailrace, cluster, db)
        cluster.wait_for(lambda: source_is(cluster, connected=True)["host"] == f"127.0.0.1:{second.port}")


def test_galera_nodes_that_number_transactions_by_themselves_halt_a_failover(tailrace):
    """The second node's own transaction takes the number that the first gave to a delivered one."""
    with clusters.galera() as (first, second), table_on(first) as db, Proxy(first) as proxy:
        second.sql("SET GLOBAL server_id = 8")
        url = url_of(db, proxy, second)
        cluster = tailrace.start(url, *TO_FILE)
        second.sql("SET wsrep_on = OFF", "CREATE DATABASE only_here")
        insert(db, 1)
        delivered(tailrace, cluster, db)
        proxy.refuse()
        assert "wsrep_gtid_mode = OFF" in error_of(cluster.wait())
        assert [event["after"]["id"] for event in tailrace.events()] == [1]
