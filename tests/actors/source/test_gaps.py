"""`run` and `doctor` refuse or warn of what a server keeps out of its binlog, under the documented account."""

import re
from contextlib import closing

import pytest

from tailrace.actors.source.gaps import all_warnings, warn_of_gaps
from tailrace.protocol.table_filter import TableFilter
from tests.actors.source.steps import account, connect, diagnosed, refusal, until, url
from tests.actors.source.test_checks import REPLICATION
from tests.support import ports, servers
from tests.support.clusters import GALERA

CASCADE = (
    "CREATE TABLE p (id INT PRIMARY KEY)",
    "CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)",
)


def replicate(replica, primary, connection=""):
    """Start replicating from the current end of the primary's binlog."""
    file, offset = primary.position().split(":")
    options = f"X_HOST='127.0.0.1', X_PORT={primary.port}, X_USER='root', X_LOG_FILE='{file}', X_LOG_POS={offset}"
    if replica.flavour == "mariadb":
        change = f"CHANGE MASTER '{connection}' TO {options.replace('X_', 'MASTER_')}, MASTER_SSL=0"
        replica.sql(change, "START ALL SLAVES")
    else:
        replica.sql(f"CHANGE REPLICATION SOURCE TO {options.replace('X_', 'SOURCE_')}", "START REPLICA")


def has_database(server, name):
    return (name,) in server.sql("SHOW DATABASES")


@pytest.fixture
def warned(caplog):
    """Return the text of each warning that a run logs, by its code."""

    def run(address, tables=""):
        caplog.clear()
        with connect(address) as source:
            source.check()
            warn_of_gaps(source, TableFilter(tables))
            warnings = list(all_warnings(source, TableFilter(tables)))
        assert [message[1:] for message in caplog.messages] == [str(each)[1:] for each in warnings]
        return {each.code: str(each) for each in warnings}

    return run


@pytest.mark.parametrize(("flavour", "connection"), [("mariadb", ""), (servers.NEWER_MARIADB, "named")])
def test_a_mariadb_replica_that_does_not_log_what_it_applies_is_refused(flavour, connection, scratch_of, warned):
    primary = scratch_of("mariadb")
    with servers.own(flavour) as replica:
        user = account(replica)
        address = url(replica, user)
        assert not warned(address)
        replicate(replica, primary, connection)
        with closing(primary.database()) as db:
            until(lambda: has_database(replica, db.name))
            db.sql(f"DROP DATABASE {db.name}")
        error = refusal(address, "source.replica_updates_not_logged")
        assert "log_slave_updates = ON" in diagnosed(address, "fail")[error.code]

        replica.sql("STOP ALL SLAVES")
        assert "source.former_replica" in warned(address)
        replica.sql(re.search("GRANT .*", diagnosed(address, "warn", "replication")["source.replication_hidden"])[0])
        assert list(warned(address)) == ["source.former_replica"]
        replica.sql(f"RESET SLAVE '{connection}' ALL")
        assert not warned(address)


def test_a_galera_node_is_refused_until_it_logs_the_other_nodes_changes(warned):
    if not GALERA.exists():
        servers.unavailable("no Galera library; on Debian, apt install galera-4")
    galera = (
        "--wsrep-on=ON",
        f"--wsrep-provider={GALERA}",
        "--wsrep-cluster-address=gcomm://",
        "--wsrep-node-address=127.0.0.1",
        f"--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{ports.reserve()};gcache.size=4M",
    )

    def documented_account(node):
        until(lambda: node.sql("SHOW STATUS LIKE 'wsrep_ready'")[0][1] == "ON")
        return url(node, account(node))

    with servers.own("mariadb", *galera) as node:
        refusal(documented_account(node), "source.replica_updates_not_logged", "Galera", "log_slave_updates = ON")
    with servers.own("mariadb", *galera, "--log-slave-updates") as node:
        assert not warned(documented_account(node))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flavour", "option"), [("mysql84", "--binlog-ignore-db=other"), ("mariadb", "--binlog-do-db=shop")]
)
def test_a_filter_on_another_database_is_warned_of_since_it_drops_statements(flavour, option, tailrace, warned):
    with servers.own(flavour, option) as server:
        server.sql("CREATE DATABASE shop", "CREATE DATABASE other", "USE shop", "CREATE TABLE t (id INT PRIMARY KEY)")
        address, before = url(server, account(server), "/shop"), server.position()
        server.sql("USE other", "TRUNCATE shop.t")
        assert server.position() == before
        found = diagnosed(address, "warn", "binlog")
        assert "source.database_not_logged" not in found
        assert "TRUNCATE" in found["source.binlog_filtered"]
        stderr = tailrace("run", address, "--until-end").stderr
        assert option[2:].replace("-", "_").replace("=", " = ") in stderr
        assert "'other'" not in stderr
        assert "'other'" in warned(address, "shop.*,other.*")["source.database_not_logged"]


def test_filters_of_a_mariadb_replica_are_named_or_said_to_be_hidden(scratch_of, warned, caplog):
    primary = scratch_of("mariadb")
    with servers.own("mariadb", "--log-slave-updates", "--replicate-ignore-db=logs") as replica:
        address = url(replica, account(replica))
        assert not warned(address)
        replica.sql("CHANGE MASTER 'named' TO MASTER_HOST='127.0.0.1'", "SET GLOBAL named.replicate_do_table='a.b'")
        replicate(replica, primary, "named")
        found = warned(address)
        assert "replicate_ignore_db = logs" in found["source.replication_filtered"]
        replica.sql(re.search("GRANT SLAVE MONITOR .*", found["source.replication_hidden"])[0])
        for found in warned(address), diagnosed(address, "warn", "replication"):
            assert "replicate_do_table = a.b" in found["source.replication_filtered"]

        until(lambda: primary.sql("SHOW SLAVE HOSTS"))
        address = url(primary, account(primary))
        with connect(address) as source:
            source.check_server_id(replica.port)
        assert "--server-id" in caplog.text
        assert "source.server_id_unchecked" in diagnosed(address, "warn", server_id=replica.port)


@pytest.mark.other_version
def test_a_96_replica_of_an_older_primary_is_warned_of_cascades_and_filters(scratch_of, warned):
    primary = scratch_of("mysql84")
    with servers.own("mysql96", "--replicate-wild-ignore-table=mysql.%") as replica:
        address = url(replica, account(replica))
        replicate(replica, primary)
        with closing(primary.database()) as db:
            db.sql(*CASCADE, "INSERT INTO p VALUES (1)", "INSERT INTO c VALUES (1, 1)", "DELETE FROM p")
            replica.sql(("SELECT WAIT_FOR_EXECUTED_GTID_SET(%s, 60)", primary.sql("SELECT @@gtid_executed")[0]))
            replica.sql("STOP REPLICA")
            db.sql(f"DROP DATABASE {db.name}")
        logged = [row[2] for row in replica.sql("SHOW BINLOG EVENTS")]
        assert (logged.count("Delete_rows"), replica.sql(f"SELECT * FROM {db.name}.c")) == (1, [])
        for found in warned(address), diagnosed(address, "warn"):
            assert f"'{db.name}.c'" in found["source.cascades_on_replica"]
            assert "source.replication_filtered" not in found

        replica.sql(f"CHANGE REPLICATION FILTER REPLICATE_IGNORE_TABLE = ({db.name}.p)")
        assert f"replicate_ignore_table = {db.name}.p" in warned(address)["source.replication_filtered"]
        replica.sql("RESET REPLICA ALL")
        assert not warned(address)


@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_tables_that_the_account_cannot_check_for_cascades_are_warned_of(scratch_of, flavour, warned):
    server = scratch_of(flavour)
    with closing(server.database()) as db:
        db.sql(*CASCADE)
        user = account(server, [REPLICATION, f"SELECT ON {db.name}.p"])
        address = url(server, user, f"/{db.name}")
        assert not warned(address, f"{db.name}.p")
        for found in warned(address, f"{db.name}.*"), diagnosed(address, "warn", "grants"):
            text = found["source.partial_privileges"]
        db.sql(f"GRANT SELECT (id, p) ON c TO {user}@'127.0.0.1'")
        for found in warned(address, f"{db.name}.c"), diagnosed(address, "warn", "cascades"):
            assert f"'{db.name}.c'" in found["source.cascades_unchecked"]
        found = diagnosed(address, "warn", "cascades", cursors=["sqlite:a"], table_cursors=["sqlite:a"])
        assert list(found) == ["source.foreign_keys_unknown"]
        assert f"GRANT SELECT ON `{db.name}`.`c`" in found["source.foreign_keys_unknown"]
        db.sql(re.search("GRANT .*", text)[0])
        assert f"'{db.name}.c'" in warned(address, f"{db.name}.*")["source.cascades_not_logged"]
        db.sql(f"DROP DATABASE {db.name}")


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_a_server_that_refuses_show_databases_is_read_and_its_gaps_are_still_warned_of(flavour, tailrace):
    with servers.own(flavour, "--skip-show-database", "--binlog-ignore-db=x") as server:
        with closing(server.database("shop")) as db:
            db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
            rows = db.sql("SELECT id FROM t")
        user = account(server, [REPLICATION, "SELECT ON shop.t"])
        done = tailrace("run", url(server, user, "/shop"), "--to", "out.jsonl", "--until-end")
        assert [(event["after"]["id"],) for event in tailrace.events()] == rows
        found = diagnosed(url(server, user, "/shop"), "warn")
        for code, name in ("source.binlog_filtered", "binlog_ignore_db = x"), ("source.partial_privileges", "`shop`.*"):
            assert name in found[code]
            assert name in done.stderr
