"""No session on a destination inherits a setting that it depends on: neither a run's, nor that of `verify`."""

import re
import sqlite3
from contextlib import closing

import pytest

from tests.actors.sinks.sql.test_admission import obey
from tests.support import replicas, servers
from tests.support.replicas import assert_error

pytestmark = pytest.mark.slow

EVERYWHERE = {
    "autocommit": "0",
    "completion_type": "'RELEASE'",
    "sql_mode": "'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,NO_ZERO_DATE'",
    "time_zone": "'-07:00'",
    "sql_safe_updates": "1",
    "sql_select_limit": "1",
    "sql_auto_is_null": "1",
    "max_join_size": "1",
    "unique_checks": "0",
    "foreign_key_checks": "0",
    "default_storage_engine": "MyISAM",
    "lc_messages": "'de_DE'",
    "wait_timeout": "5",
}
HOSTILE = {
    "mysql57": {"tx_isolation": "'READ-UNCOMMITTED'", "tx_read_only": "1", "max_execution_time": "1"},
    "mysql96": {
        "transaction_isolation": "'READ-UNCOMMITTED'",
        "transaction_read_only": "1",
        "max_execution_time": "1",
        "explicit_defaults_for_timestamp": "0",
        "sql_require_primary_key": "1",
        "sql_generate_invisible_primary_key": "1",
    },
    "mariadb": {"tx_read_only": "1", "alter_algorithm": "'INSTANT'", "old_mode": "''", "sql_if_exists": "1"},
    "mariadb118": {
        "transaction_isolation": "'READ-UNCOMMITTED'",
        "transaction_read_only": "1",
        "max_statement_time": "5",
        "idle_write_transaction_timeout": "1",
        "old_mode": "''",
    },
}


def follow(tailrace, db, destination, url, env=None):
    """A snapshot, then changes and DDL. Both `verify` and the test's own comparison must find the destination exact."""
    db.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT, c CHAR(5), b BLOB, f DOUBLE, at TIMESTAMP NULL, day DATE)",
        r"INSERT INTO t VALUES (1, 'é\\''😀', 'c', X'005c', 0.1e0 + 0.2e0, '2030-01-02 03:04:05', '2030-01-02')",
        "INSERT INTO t (id) VALUES (2), (3)",
        "CREATE TABLE bag (n INT, v TEXT) SELECT id AS n, v FROM t",
        "CREATE TABLE wide (id INT PRIMARY KEY, v VARCHAR(20000) CHARACTER SET utf8mb3)",
    )
    run = ("run", db.url, "--until-end", "--to", url)
    tailrace(*run, env=env)
    # The destination already has the key that comes next, which only a failed insert shows.
    destination.sql(f"INSERT INTO {destination.name(db.name, 't')} (id) VALUES (4)")
    db.sql("INSERT INTO t (id, v) VALUES (4, 'four')", "ALTER TABLE t MODIFY id BIGINT", "DELETE FROM t WHERE id = 2")
    db.sql("DELETE FROM bag WHERE n < 3", "ALTER TABLE bag MODIFY n INT NOT NULL", "RENAME TABLE wide TO broad")
    assert "unavailable" not in tailrace(*run, env=env).stderr
    tailrace("verify", db.url, url, env=env)


@pytest.mark.parametrize("flavour", HOSTILE)
def test_a_mysql_destination_is_exact_under_hostile_globals_and_init_connect(tailrace, db, flavour):
    with servers.own(flavour) as server, server.connect() as admin:
        destination = replicas.Mysql(server)
        destination.sql = lambda statement: servers.execute(admin, [statement.replace('"', "`")])
        grants = [f"GRANT ALL ON {destination.database}.* TO writer@localhost"]
        grants += ["GRANT SESSION_VARIABLES_ADMIN ON *.* TO writer@localhost"] * (flavour == "mysql96")
        users = ["CREATE USER writer@localhost", *grants]
        users += [each.replace("localhost", "'127.0.0.1'") for each in users]
        hostile = EVERYWHERE | HOSTILE[flavour]
        init_connect = "SET NAMES latin1; START TRANSACTION READ ONLY"
        servers.execute(admin, [f"USE {destination.database}", *users, f"SET GLOBAL init_connect = '{init_connect}'"])
        servers.execute(admin, [f"SET GLOBAL {name} = {value}" for name, value in hostile.items()])
        url = destination.url.replace("root@", "writer@")
        follow(tailrace, db, destination, url)

        # `verify` sees each commit, and nothing that is not committed.
        with replicas.reading(url) as writer:
            count = f"SELECT COUNT(*) FROM {destination.database}.broad"
            servers.execute(admin, ["BEGIN", "INSERT INTO broad (id) VALUES (1)"])
            assert writer.query(count) == [(0,)]
            servers.execute(admin, ["COMMIT"])
            assert writer.query(count) == [(1,)]
            limits = [name for name in hostile if name.endswith(("_time", "_transaction_timeout"))]
            assert all(writer.query(f"SELECT @@{name}") == [(0,)] for name in limits)
        servers.execute(admin, ["DELETE FROM broad", *(f"SET GLOBAL {name} = DEFAULT" for name in hostile)])
        destination.check(db)


def test_an_account_that_may_not_turn_off_sql_require_primary_key_keeps_a_table_without_a_key(tailrace, db):
    db.sql("CREATE TABLE bag (n INT)", "INSERT INTO bag VALUES (1), (1), (2)")
    with servers.own("mysql84", "--sql-require-primary-key") as server:
        destination = replicas.Mysql(server)
        server.sql("CREATE USER writer", f"GRANT ALL ON {destination.database}.* TO writer")
        url = destination.url.replace("root@", "writer@")
        tailrace("run", db.url, "--until-end", "--to", url)
        db.sql("DELETE FROM bag WHERE n = 1 LIMIT 1")
        tailrace("run", db.url, "--until-end", "--to", url)
        tailrace("verify", db.url, url)
        assert destination.sql("SELECT * FROM bag ORDER BY n") == [(1,), (2,)]


def test_a_postgresql_destination_is_exact_under_hostile_settings_of_its_role_database_and_environment(tailrace, db):
    destination = replicas.Postgres()
    database = destination.url.rpartition("/")[2]
    destination.sql(f"CREATE ROLE {database} LOGIN PASSWORD 'secret'; ALTER DATABASE {database} OWNER TO {database}")
    destination.sql("CREATE DOMAIN public.text AS varchar(1)")
    hostile = {
        "search_path": "public, pg_catalog",
        "default_transaction_read_only": "on",
        "default_transaction_isolation": "serializable",
        "default_transaction_deferrable": "on",
        "exit_on_error": "on",
        "standard_conforming_strings": "off",
        "bytea_output": "escape",
        "array_nulls": "off",
        "transform_null_equals": "on",
        "extra_float_digits": "-5",
        "IntervalStyle": "iso_8601",
        "synchronous_commit": "off",
        "idle_session_timeout": "'5s'",
        "statement_timeout": "'5s'",
    }
    destination.sql("; ".join(f"ALTER ROLE {database} SET {name} = {value}" for name, value in hostile.items()))
    destination.sql(f"ALTER DATABASE {database} SET timezone_abbreviations = 'Australia'")
    env = {"PGCLIENTENCODING": "LATIN1", "PGTZ": "Asia/Tokyo", "PGDATESTYLE": "SQL, DMY", "PGOPTIONS": "-cjit=on"}
    url = f"postgresql://{database}:secret@127.0.0.1:{destination.server.port}/{database}"
    follow(tailrace, db, destination, url, env)
    destination.check(db)
    with replicas.reading(url) as writer:
        settings = "current_setting('statement_timeout'), current_setting('synchronous_commit')"
        assert writer.query(f"SELECT {settings}") == [("0", "local")]

    bag = destination.name(db.name, "bag")
    destination.sql(f"ALTER TABLE {bag} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    db.sql("DELETE FROM bag")
    run = ("run", db.url, "--until-end", "--to", url)
    assert_error(tailrace.error(*run), "destination.refused", "bag")
    destination.sql(f"ALTER TABLE {bag} NO FORCE ROW LEVEL SECURITY")
    tailrace(*run)
    destination.check(db)


def test_a_sqlite_destination_is_exact_in_a_file_with_other_pragmas_or_halts(tailrace, db):
    destination = replicas.Sqlite(tailrace.folder)
    with closing(sqlite3.connect(destination.path)) as file:
        file.executescript(
            "PRAGMA encoding = 'UTF-16be'; PRAGMA page_size = 512; PRAGMA auto_vacuum = FULL;"
            "CREATE TABLE mine (a); DROP TABLE mine"
        )
    follow(tailrace, db, destination, destination.url)
    destination.check(db)
    db.sql("INSERT INTO bag VALUES (5, '\uffff')")
    run = ("run", db.url, "--until-end", *destination.to())
    assert tailrace.error(*run).code == "table.unstorable_in_utf16"
    destination.path.rename(tailrace.folder / "old.db")
    obey(tailrace, tailrace.error(*run))
    tailrace("run", db.url, "--until-end", *destination.to("takeover=true"))
    destination.check(db)


def test_a_postgresql_event_trigger_that_relies_on_the_search_path_is_named_with_its_fix(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    destination = replicas.Postgres()
    destination.sql("CREATE TABLE ddl_log (tag text)")
    body = "BEGIN INSERT INTO ddl_log VALUES (tg_tag); END"
    destination.sql(f'CREATE FUNCTION "Log DDL"() RETURNS event_trigger LANGUAGE plpgsql AS $${body}$$')
    destination.sql('CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION "Log DDL"()')
    run = ("run", shop.url, "--until-end", *destination.to())
    destination.sql(re.search("ALTER FUNCTION .*", tailrace.error(*run))[0])
    tailrace(*run)
    destination.check(shop)
