"""Two real servers in one Galera cluster, or in one group of MySQL's Group Replication."""

import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.support import ports, servers
from tests.support.cluster import wait_for

GALERA = Path("/usr/lib/galera/libgalera_smm.so")


def status(server, name):
    return server.sql(("SHOW GLOBAL STATUS LIKE %s", [name]))[0][1]


@contextmanager
def galera(*options):
    """Both nodes have the server_id 7, as MariaDB's manual advises."""
    if not GALERA.exists():
        servers.unavailable(f"no {GALERA}; on Debian, apt install galera-4")
    first_port = ports.reserve()

    def node(port, others, *more):
        provider = (
            f"gmcast.listen_addr=tcp://127.0.0.1:{port};ist.recv_addr=127.0.0.1:{ports.reserve()};gcache.size=8M;"
            "evs.suspect_timeout=PT60S;evs.inactive_timeout=PT90S;evs.install_timeout=PT60S"  # for a busy machine
        )
        return servers.own(
            "mariadb",
            *("--server-id=7", "--log-slave-updates", "--innodb-autoinc-lock-mode=2", "--wsrep-sst-method=skip"),
            *(f"--wsrep-provider={GALERA}", f"--wsrep-provider-options={provider}", f"--wsrep-node-name=node{port}"),
            *(f"--wsrep-cluster-address=gcomm://{others}", f"--wsrep-node-address=127.0.0.1:{port}", *options, *more),
        )

    with node(first_port, "", "--wsrep-on=ON") as first, node(ports.reserve(), f"127.0.0.1:{first_port}") as second:
        # Both are empty, so the second is told that it has the cluster's state, and needs no transfer of it.
        second.kill()
        cluster, number = status(first, "wsrep_cluster_state_uuid"), status(first, "wsrep_last_committed")
        (second.datadir / "grastate.dat").write_text(f"version: 2.1\nuuid: {cluster}\nseqno: {number}\n")
        second.options += ("--wsrep-on=ON", f"--wsrep-start-position={cluster}:{number}")
        second.start()
        wait_for(lambda: status(second, "wsrep_local_state_comment") == "Synced", "the second node")
        yield first, second


@contextmanager
def group():
    """The first is the primary."""
    name, addresses = uuid.uuid4(), [f"127.0.0.1:{ports.reserve()}" for _ in range(2)]

    def member(address):
        return servers.own(
            "mysql84",
            *("--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--performance-schema=ON", "--report-host=127.0.0.1"),
            *("--plugin-load-add=group_replication.so", "--group-replication-start-on-boot=OFF"),
            *(f"--group-replication-group-name={name}", f"--group-replication-local-address={address}"),
            *(f"--group-replication-group-seeds={addresses[0]}", "--group-replication-member-expel-timeout=120"),
        )

    with member(addresses[0]) as first, member(addresses[1]) as second:
        first.sql("SET GLOBAL group_replication_bootstrap_group = ON", "START GROUP_REPLICATION")
        second.sql("START GROUP_REPLICATION USER = 'root'")
        online = "SELECT COUNT(*) FROM performance_schema.replication_group_members WHERE member_state = 'ONLINE'"
        wait_for(lambda: second.sql(online) == [(2,)], "the second member")
        yield first, second
