"""No session depends on the server's global values, or on what its `init_connect` did."""

from contextlib import closing, contextmanager

import pytest

from tailrace.actors.source import definitions
from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.dump import BinlogDump
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.schema.catalog import Catalog
from tests.actors.source.steps import account, connect, here, refusal, url
from tests.actors.source.test_chunks import NO_LIMIT, column, table_of
from tests.support import servers

every_server = pytest.mark.parametrize("flavour", [*servers.FLAVOURS, servers.NEWER_MARIADB])

HOSTILE = {
    "autocommit": "0",
    "completion_type": "'CHAIN'",
    "transaction_isolation": "'READ-UNCOMMITTED'",
    "tx_isolation": "'READ-UNCOMMITTED'",
    "transaction_read_only": "1",
    "tx_read_only": "1",
    "character_set_results": "utf16",
    "character_set_collations": "'utf8mb4=utf8mb4_bin'",
    "sql_mode": "'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,NO_ZERO_DATE'",
    "old_mode": "'ZERO_DATE_TIME_CAST,IGNORE_INDEX_ONLY_FOR_JOIN'",
    "time_zone": "'-11:00'",
    "lc_messages": "'de_DE'",
    "sql_select_limit": "0",
    "max_join_size": "1",
    "sql_safe_updates": "1",
    "sql_auto_is_null": "1",
    "sql_buffer_result": "1",
    "sql_quote_show_create": "0",
    "show_create_table_verbosity": "1",
    "show_gipk_in_create_table_and_information_schema": "0",
    "terminology_use_previous": "'BEFORE_8_0_26'",
    "group_concat_max_len": "4",
    "max_sort_length": "4",
    "sort_buffer_size": "32768",
    "cte_max_recursion_depth": "0",
    "div_precision_increment": "0",
    "lock_wait_timeout": "1",
    "system_versioning_asof": "'2001-01-01 00:00:00'",
    "collation_connection": "utf16_bin",
}


@contextmanager
def configured(server, way, values, *statements):
    """Gives new sessions those of the values that the server has, as global values or by `init_connect`."""
    with server.connect() as admin:
        known = dict(servers.execute(admin, ["SHOW GLOBAL VARIABLES"]))
        steps = [f"SET {way} {name} = {value}" for name, value in values.items() if name in known]
        names = [name for name in values if name in known] if way == "GLOBAL" else []
        saved = [f"SET @old_{name} = @@global.{name}" for name in names]
        script = "; ".join([*(() if way == "GLOBAL" else steps), *statements])
        servers.execute(admin, [*saved, *steps[: len(names)], ("SET GLOBAL init_connect = %s", [script])])
        try:
            yield
        finally:
            back = [f"SET GLOBAL {name} = {'DEFAULT' if 'asof' in name else f'@old_{name}'}" for name in names]
            servers.execute(admin, ["SET GLOBAL init_connect = ''", *back])


@pytest.fixture
def own_db(scratch_of, flavour):
    with closing(scratch_of(flavour).database()) as db:
        yield db
        db.sql(f"DROP DATABASE {db.name}")


@pytest.mark.parametrize(("flavour", "way"), [("mysql84", "GLOBAL"), ("mariadb", "SESSION")])
def test_a_snapshot_without_autocommit_keeps_the_changes_made_meanwhile(own_db, way, tailrace):
    db, server = own_db, own_db.server
    db.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT)", f"INSERT INTO t VALUES {','.join(map(str, enumerate([0] * 900)))}"
    )
    address = url(server, account(server), f"/{db.name}")
    with configured(server, way, {"autocommit": "0"}):
        cluster = tailrace.start(address, "--snapshot-rate", 300, "--until-end", "--to", "out.jsonl")
        cluster.wait_for(lambda: any(event.get("op") == "read" for event in tailrace.events()))
        db.sql("UPDATE t SET v = 1 WHERE id = 890", "DELETE FROM t WHERE id = 891")
        assert cluster.wait().returncode == 0, cluster.log
    tailrace("run", address, "--until-end", "--to", "out.jsonl")
    rows = {}
    for event in tailrace.events():
        if event.get("op") == "delete":
            rows.pop(event["before"]["id"], None)
        elif event.get("after"):
            rows[event["after"]["id"]] = event["after"]["v"]
    assert rows == dict(db.sql("SELECT id, v FROM t"))


@every_server
@pytest.mark.parametrize("way", ["GLOBAL", "SESSION"])
def test_hostile_variables_change_no_definition_and_no_row(own_db, way):
    db, server = own_db, own_db.server
    db.sql(
        "SET sql_mode = ''",
        "CREATE TABLE t (k CHAR(99) PRIMARY KEY, n INT, at TIMESTAMP NULL, day DATE, e ENUM('it''s', '😀'))"
        + " WITH SYSTEM VERSIONING" * (server.flavour == "mariadb"),
        "INSERT INTO t VALUES ('long é', 1, '2020-01-01', '0000-00-00', 2), ('long z', 2, NULL, NULL, 1)",
    )
    source = SourceUrl.parse(url(server, account(server), f"/{db.name}"))
    with ChunkReader(source) as chunks:
        table = table_of(chunks, db)
        expected = chunks.read(table, None, None, NO_LIMIT)
    left_open = (
        "SET timestamp = 1",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
        f"DO (SELECT 1 FROM {db.name}.t WHERE 0)",
    )
    with configured(server, way, HOSTILE, *left_open), ChunkReader(source) as chunks:
        chunks.server.check()
        assert table_of(chunks, db) == table
        assert chunks.read(table, None, None, NO_LIMIT) == expected
        assert chunks.query("SELECT YEAR(UTC_TIMESTAMP())") == db.sql("SELECT YEAR(UTC_TIMESTAMP())")

        # A snapshot of a table without a key reads it this way.
        chunks.query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        db.sql("UPDATE t SET n = n + 10")
        assert [column(chunk) for chunk in chunks.scan(table, NO_LIMIT)] == [[1, 2]]
        chunks.query("COMMIT")
        for _ in range(2):
            now = [n for (n,) in db.sql("UPDATE t SET n = n + 10", "SELECT n FROM t ORDER BY k")]
            db.sql("BEGIN", "DELETE FROM t")
            assert column(chunks.read(table, None, None, NO_LIMIT)) == now
            db.sql("ROLLBACK")
        db.sql("SET lock_wait_timeout = 5", "DROP TABLE t")


@pytest.mark.slow
@every_server
def test_time_limits_end_no_query_and_no_idle_transaction(own_db):
    db, server = own_db, own_db.server
    for number in range(20):
        db.sql(f"CREATE TABLE t{number} ({', '.join(f'c{each} INT' for each in range(100))})")
    idle = dict.fromkeys(("wait_timeout", "idle_transaction_timeout", "idle_readonly_transaction_timeout"), "1")
    limits = {"max_execution_time": "1", "max_statement_time": "0.002", **idle}
    address = url(server, account(server))
    with configured(server, "GLOBAL", limits), connect(address) as source:
        definitions.load_all(catalog := Catalog(source.dialect), source.query)
        assert source.query("SELECT SLEEP(0.05)") == [(0,)]
        source.query("START TRANSACTION READ ONLY")
        db.sql("SELECT SLEEP(1.2)" if server.flavour == "mariadb" else "DO 0")
        source.query("COMMIT")
    assert sum(name == db.name for name, _ in catalog.names()) == 20


@every_server
def test_init_connect_cannot_make_the_server_send_less_of_its_binlog(scratch_of, flavour):
    server = scratch_of(flavour)
    address, start = url(server, account(server)), here(server)
    skipping = ["SET skip_replication = 1"] * (server.flavour == "mariadb")
    server.sql(*skipping, "INSERT INTO shop.t VALUES ('to be sent')")
    end = here(server).gtids
    script = f"SET @slave_connect_state = '{end}', @slave_until_gtid = '{start.gtids}', @rpl_semi_sync_slave = 1"
    with (
        configured(server, "SESSION", {}, script, *skipping),
        BinlogDump(SourceUrl.parse(address), start, follow=False) as dump,
    ):
        sent = b""
        while not dump.ended:
            sent += dump.read(1)
    assert b"to be sent" in sent


@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_an_init_connect_that_fails_is_named(scratch_of, flavour):
    server = scratch_of(flavour)
    address = url(server, account(server))
    with configured(server, "SESSION", {}, "INSERT INTO shop.t VALUES ('audit')"):
        refusal(address, "source.login_refused", "init_connect")
