import re

import pytest

from tests.actors.source.steps import GRANTS, account, connect, diagnosed, refusal, url
from tests.support import servers

REPLICATION = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"


def run_hint(server, error):
    """Run the statements in an error's hint, and return them."""
    statements = re.findall(r"^  (.*);$", error.hint, re.MULTILINE)
    server.sql(*statements)
    return statements


def accepted(address):
    with connect(address) as source:
        return source.check() is None


@pytest.mark.parametrize("path", ["", "/shop"])
def test_the_grants_that_the_error_spells_out_are_all_it_takes(scratch, path):
    address = url(scratch, account(scratch, ()), path)
    assert len(run_hint(scratch, refusal(address, "source.missing_privileges"))) == 3
    assert accepted(address)


def test_only_the_missing_grant_is_named_as_the_server_names_it(scratch):
    client = "BINLOG MONITOR" if scratch.flavour == "mariadb" else "REPLICATION CLIENT"
    for grants, missing in [
        (["SELECT, REPLICATION CLIENT ON *.*"], "REPLICATION SLAVE"),
        (["SELECT, REPLICATION SLAVE ON *.*"], client),
        ([REPLICATION, "INSERT ON shop.*", "SELECT ON other.*"], "SELECT"),
    ]:
        error = refusal(url(scratch, account(scratch, grants), "/shop"), "source.missing_privileges")
        assert re.findall("GRANT (.*) ON ", error.hint) == [missing]


@pytest.mark.parametrize("scope", ["shop.t", "`sh%`.*"])
def test_select_on_a_table_or_by_wildcard_is_enough(scratch, scope):
    assert accepted(url(scratch, account(scratch, [REPLICATION, f"SELECT ON {scope}"]), "/shop"))


@pytest.mark.parametrize("flavour", servers.FLAVOURS[1:])
def test_a_role_counts_once_it_is_active_at_login(scratch_of, flavour):
    server = scratch_of(flavour)
    server.sql("CREATE ROLE capture", f"GRANT {GRANTS[0]} TO capture")
    address = url(server, account(server, ["capture"]), "/shop")
    server.sql(re.search(r"SET DEFAULT ROLE .*", refusal(address, "source.missing_privileges").hint)[0])
    assert accepted(address)


def test_an_unknown_database_is_refused_with_those_that_exist(scratch):
    refusal(f"{scratch.url}/sh`op", "source.unknown_database", "'sh`op'", "'shop'")


def test_a_format_other_than_row_is_refused_with_the_statement_that_fixes_it(scratch):
    scratch.sql("SET GLOBAL binlog_format = 'MIXED'")
    error = refusal(scratch.url, "source.binlog_format", "MIXED")
    assert "binlog_format" in error.message
    run_hint(scratch, error)
    assert accepted(scratch.url)


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_a_server_without_a_binlog_is_refused_together_with_any_other_error(flavour):
    with servers.own(flavour, "--skip-log-bin") as server:
        alone = refusal(server.url, "source.binlog_disabled", "log_bin = binlog")
        assert list(diagnosed(server.url, "fail")) == [alone.code]
        refusal(f"{server.url}/absent", alone.code, alone.message, alone.hint, "'absent'")


@pytest.mark.slow
def test_a_server_that_would_keep_changes_out_of_its_binlog_is_refused(db):
    with servers.own("mysql84", "--binlog-ignore-db=quiet", "--log-replica-updates=OFF") as server:
        refusal(server.database("quiet").url, "source.database_not_logged", "binlog_ignore_db")
        assert accepted(server.database("loud").url)
        server.sql(
            f"CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT={db.server.port}, SOURCE_USER='root'",
            "START REPLICA IO_THREAD",
        )
        refusal(server.url, "source.replica_updates_not_logged", "log_slave_updates")
