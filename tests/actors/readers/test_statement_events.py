"""Changes that a server logs as statements even with binlog_format=ROW."""

import re
import shlex
from contextlib import closing

import pytest

from tailrace.actors.readers.binlog import BinlogReader
from tests.actors.readers.streams import Stream, insert
from tests.support import replicas, servers
from tests.support.errors import raises

BY_TRANSACTION = (
    "(id INT PRIMARY KEY, s BIGINT UNSIGNED AS ROW START, e BIGINT UNSIGNED AS ROW END, PERIOD FOR SYSTEM_TIME (s, e))"
    " WITH SYSTEM VERSIONING"
)


def reader(db, tables=""):
    return BinlogReader(db.url, until_end=True, tables=tables or f"{db.name}.*")


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql57", "mysql84", "mariadb"])
def test_a_memory_table_that_a_restart_emptied_is_truncated(flavour):
    with servers.own(flavour) as server, closing(server.database()) as db:
        db.sql("CREATE TABLE größe (id INT PRIMARY KEY) ENGINE=MEMORY")
        stream = Stream().read(reader(db))
        insert(db, 1, table="größe")
        db.close()
        server.kill()
        server.start()
        # The server logs the name in UTF-8, with the character set and quotes of whoever first opens the table.
        with server.connect(charset="latin1", ssl_disabled=True) as connection:
            servers.execute(connection, ["SET sql_mode='ANSI_QUOTES'", f"INSERT INTO {db.name}.größe VALUES (2)"])
        stream.read(reader(db))
        changes = [(event.op, event.table) for event in stream.events if hasattr(event, "op")]
        assert changes == [("insert", "größe"), ("truncate", "größe"), ("insert", "größe")]


@pytest.mark.other_version
def test_a_replica_follows_mysql_57s_implicit_delete_and_a_clients_delete_still_fails(tailrace):
    with servers.own("mysql57") as server, closing(server.database()) as db:
        db.sql("CREATE TABLE t (id INT PRIMARY KEY) ENGINE=MEMORY", "INSERT INTO t VALUES (1)")
        replica = replicas.Sqlite(tailrace.folder)
        run = ("run", db.url, "--until-end", *replica.to())
        tailrace(*run)
        db.close()
        server.kill()
        server.start()
        insert(db, 2)
        tailrace(*run)
        assert replica.sql("SELECT id FROM t") == [(2,)]
        server.sql("SET binlog_format=STATEMENT", f"DELETE FROM `{db.name}`.`t`")
        assert tailrace.error(*run).code == "binlog.statement_format"


@pytest.fixture(scope="module", name="server")
def server_for_statements():
    """Its binlog keeps those statements, which would fail other tests' readers."""
    with servers.own("mariadb") as server:
        yield server


def test_a_table_versioned_by_transaction_is_warned_of_and_fails_with_a_way_on(server, caplog):
    with closing(server.database()) as db:
        db.sql(f"CREATE TABLE older {BY_TRANSACTION}", "CREATE TABLE t (id INT PRIMARY KEY)")
        db.sql("CREATE TRIGGER copy AFTER INSERT ON older FOR EACH ROW INSERT INTO t VALUES (NEW.id)")
        stream = Stream().read(reader(db))
        assert "`older`" in caplog.text
        db.sql(f"CREATE TABLE newer {BY_TRANSACTION}")
        insert(db, 1, 2, table="older")
        with raises("binlog.versioned_table", "`older`") as halt:
            stream.read(reader(db))
        assert "`newer`" in caplog.text
        (pattern,) = shlex.split(re.search(r"add (\S+) to --tables", str(halt.value))[1])
        assert stream.read(reader(db, f"{db.name}.*,{pattern}")).ids == [1, 2]
        assert "Set binlog_format" not in caplog.text + str(halt.value)


def test_a_join_with_a_table_versioned_by_transaction_fails_with_that_cause(server):
    with closing(server.database()) as db:
        db.sql(f"CREATE TABLE v {BY_TRANSACTION}", "CREATE TABLE t (id INT PRIMARY KEY, n INT)")
        insert(db, 1)
        insert(db, 1, table="v")
        stream = Stream().read(reader(db, f"{db.name}.t"))
        db.sql("UPDATE t SET n = (SELECT MAX(id) FROM v)", "UPDATE v JOIN t USING (id) SET n = 2")
        with raises("binlog.versioned_join", "`t`"):
            stream.read(reader(db, f"{db.name}.t"))
        assert stream.afters == [{"id": 1, "n": 1}]
