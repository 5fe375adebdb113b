"""A real server stands in for managed services and newer versions, behind a proxy that changes its variables."""

import re
from contextlib import ExitStack

import pytest

from tailrace.actors.source import services
from tests.actors.source.steps import account, diagnosed, examined, refusal, url
from tests.actors.source.test_checks import REPLICATION
from tests.support import servers
from tests.support.proxy import Proxy

RDS = {"basedir": "/rdsdbbin/mysql-8.4.5.R1/"}
AURORA = {**RDS, "aurora_version": "3.08.2"}
CLOUD_SQL = {"version": "8.4.5-google"}
AZURE = {"version": "8.4.5-azure"}
RDS_SCHEMA = (
    "CREATE TABLE mysql.rds_configuration (name VARCHAR(100) PRIMARY KEY, value VARCHAR(100), description TEXT)",
    "INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL, ''), ('target delay', 0, '')",
    "CREATE PROCEDURE mysql.rds_show_configuration() SELECT * FROM mysql.rds_configuration",
    "CREATE PROCEDURE mysql.rds_set_configuration(n TEXT, v INT) UPDATE rds_configuration SET value = v WHERE name = n",
)


@pytest.fixture
def server(scratch_of):
    return scratch_of("mysql84")


@pytest.fixture
def disguised(server):
    """Return a URL at which the server has other global variables. A value of None removes a variable."""

    def address(variables, user=None, *, real=server, version=None):
        def rewrite(data):
            data = data.replace(b"SHOW GLOBAL VARIABLES", b"SELECT * FROM guise.v")
            return data.replace(b"SELECT @@version,", b"SELECT %9s," % repr(version).encode()) if version else data

        shown = [each for each in (dict(real.sql("SHOW GLOBAL VARIABLES")) | variables).items() if each[1] is not None]
        user = user or account(real)
        real.sql(
            "CREATE DATABASE IF NOT EXISTS guise",
            "DROP TABLE IF EXISTS guise.v",
            "CREATE TABLE guise.v (name VARCHAR(99) PRIMARY KEY, value TEXT)",
            (f"INSERT INTO guise.v VALUES {', '.join(['%s'] * len(shown))}", shown),
            f"GRANT SELECT ON guise.* TO {user}@'127.0.0.1'",
        )
        stack.callback(real.sql, "DROP DATABASE IF EXISTS guise")
        return url(stack.enter_context(Proxy(real, rewrite)), user, "/shop?ssl-mode=DISABLED")

    with ExitStack() as stack:
        yield address


@pytest.fixture
def rds(server):
    server.sql(*RDS_SCHEMA)
    yield server
    server.sql(*(re.sub(r"CREATE (\w+ [\w.]+).*", r"DROP \1", each) for each in RDS_SCHEMA if "CREATE" in each))


@pytest.mark.parametrize("variables", [RDS, AURORA])
def test_rds_and_aurora_go_by_binlog_retention_hours(rds, disguised, variables):
    address = disguised(variables)
    text = examined(address, "warn", "retention")
    assert "'binlog retention hours'" in text
    assert ("a day" in text) == (variables is AURORA)
    rds.sql("CALL mysql.rds_set_configuration('binlog retention hours', 30)")
    assert "30 hours" in examined(address, "warn", "retention")
    rds.sql(re.search("CALL .*", text)[0])
    assert "7 days" in examined(address, "ok", "retention")


def test_an_account_that_may_not_read_the_retention_on_rds_is_told_so(rds, disguised):
    first, second = (account(rds, [REPLICATION, "SELECT ON shop.*"]) for _ in range(2))
    text = examined(address := disguised(RDS, first), "warn", "retention")
    assert "GRANT SELECT ON mysql.rds_configuration" in text
    rds.sql(*re.findall(r"^  (.*);$", text, re.M))
    assert "7 days" in examined(address, "ok", "retention")
    rds.sql(f"GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO {second}@'127.0.0.1'")
    assert "7 days" in examined(disguised(RDS, second), "ok", "retention")


@pytest.mark.parametrize(
    ("variables", "seconds", "level", "names"),
    [
        ({}, 0, "ok", []),
        (AZURE, 0, "warn", ["Azure", "binlog_expire_logs_seconds", "604800", services.AZURE.settings]),
        (AZURE, 604800, "ok", ["7 days"]),
        (CLOUD_SQL, 86400, "warn", ["1 day", "binlog_expire_logs_seconds", "604800", services.CLOUD_SQL.settings]),
        (CLOUD_SQL, 0, "warn", ["transactionLogRetentionDays"]),
        (CLOUD_SQL, 604800, "note", ["7 days", "transactionLogRetentionDays"]),
    ],
)
def test_azure_and_cloud_sql_have_their_own_reading_of_the_variable(disguised, variables, seconds, level, names):
    address = disguised({**variables, "binlog_expire_logs_seconds": seconds})
    text = examined(address, level, "retention")
    assert text
    assert [name for name in names if name not in text] == []


@pytest.mark.parametrize(
    ("variables", "service"),
    [(RDS, services.RDS), (AURORA, services.AURORA), (CLOUD_SQL, services.CLOUD_SQL), (AZURE, services.AZURE)],
)
def test_fixes_are_in_the_terms_of_the_service(disguised, variables, service):
    address = disguised({**variables, "binlog_format": "MIXED", "binlog_row_image": "MINIMAL", "gtid_mode": "OFF"})
    refusal(address, "source.binlog_format", service.settings)
    assert not re.search(r"SET (PERSIST|GLOBAL)|my\.cnf", examined(address))
    refusal(disguised({**variables, "log_bin": "OFF"}), "source.binlog_disabled", service.binlog_hint)


def test_an_azure_server_without_a_suffix_in_its_version_is_known_by_its_host():
    assert services.recognise({"version": "8.0.21"}, "Shop.MySQL.database.azure.com") is services.AZURE
    assert services.recognise({"version": "8.0.21"}, "azure.example") is None


@pytest.mark.other_version
@pytest.mark.parametrize("version", ["9.7.4", "26.10.0"])
def test_a_newer_mysql_is_read_with_a_warning_even_without_the_deprecated_variables(
    scratch_of, disguised, tailrace, version
):
    server = scratch_of("mysql96")
    server.sql("INSERT INTO shop.t VALUES ('x')")
    assert not examined(server.url, "warn", "version")
    gone = dict.fromkeys(("binlog_format", "log_slave_updates", "innodb_native_foreign_keys"))
    address = disguised(gone, real=server, version=version)
    done = tailrace("run", address, "--until-end")
    assert '"read"' in done.stdout
    for text in done.stderr, diagnosed(address, "warn", "version")["source.untested_version"]:
        assert f"MySQL {version}" in text
        assert "9.6" in text


@pytest.fixture
def mariadb_12():
    with servers.own(servers.NEWER_MARIADB, "--version=12.3.2-MariaDB") as server:
        server.sql("CREATE DATABASE shop")
        yield server


@pytest.mark.other_version
def test_a_newer_mariadb_is_warned_of_and_its_binlog_in_innodb_is_refused(mariadb_12, disguised):
    address = disguised({"binlog_storage_engine": ""}, real=mariadb_12)
    text = diagnosed(address, "warn", "version")["source.untested_version"]
    assert "MariaDB 12.3.2" in text
    assert "11.8" in text
    assert not examined(address, "fail")
    address = disguised({"binlog_storage_engine": "innodb"}, real=mariadb_12)
    assert refusal(address, "source.binlog_in_innodb", "binlog_storage_engine").code in diagnosed(address, "fail")
