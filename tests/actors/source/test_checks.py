import re

import pytest

from tests.actors.source.steps import GRANTS, account, connect, refusal, url
from tests.support import servers

REPLICATION = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"


def follow(server, message):
    """Runs the statements that a message sets apart, and returns them."""
    statements = re.findall(r"^  (.*);$", message, re.MULTILINE)
    server.sql(*statements)
    return statements


def accepted(address):
    with connect(address) as source:
        return source.check() is None


@pytest.mark.parametrize("path", ["", "/shop"])
def test_the_grants_that_the_error_spells_out_are_all_it_takes(scratch, path):
    address = url(scratch, account(scratch, ()), path)
    assert len(follow(scratch, refusal(address))) == 3
    assert accepted(address)


def test_only_the_missing_grant_is_named_as_the_server_names_it(scratch):
    client = "BINLOG MONITOR" if scratch.flavour == "mariadb" else "REPLICATION CLIENT"
    for grants, missing in [
        (["SELECT, REPLICATION CLIENT ON *.*"], "REPLICATION SLAVE"),
        (["SELECT, REPLICATION SLAVE ON *.*"], client),
        ([REPLICATION, "INSERT ON shop.*", "SELECT ON other.*"], "SELECT"),
    ]:
        assert f"lacks {missing}." in refusal(url(scratch, account(scratch, grants), "/shop"))


@pytest.mark.parametrize("scope", ["shop.t", "`sh%`.*"])
def test_select_on_a_table_or_by_wildcard_is_enough(scratch, scope):
    assert accepted(url(scratch, account(scratch, [REPLICATION, f"SELECT ON {scope}"]), "/shop"))


@pytest.mark.parametrize("flavour", servers.FLAVOURS[1:])
def test_a_role_counts_once_it_is_active_at_login(scratch_of, flavour):
    server = scratch_of(flavour)
    server.sql("CREATE ROLE capture", f"GRANT {GRANTS[0]} TO capture")
    address = url(server, account(server, ["capture"]), "/shop")
    server.sql(re.search(r"SET DEFAULT ROLE .*", refusal(address))[0])
    assert accepted(address)


def test_an_unknown_database_is_refused_with_those_that_exist(scratch):
    assert "no database 'sh`op' (it has 'shop')" in refusal(f"{scratch.url}/sh`op")


def test_a_format_other_than_row_is_refused_with_the_statement_that_mends_it(scratch):
    scratch.sql("SET GLOBAL binlog_format = 'MIXED'")
    message = refusal(scratch.url)
    follow(scratch, message)
    assert "binlog_format is MIXED" in message
    assert accepted(scratch.url)


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_a_server_without_a_log_is_refused_together_with_any_other_fault(flavour):
    with servers.own(flavour, "--skip-log-bin") as server:
        assert "Also" not in refusal(server.url)
        message = refusal(f"{server.url}/absent")
    assert "log_bin = binlog" in message
    assert "no database 'absent'" in message


@pytest.mark.slow
def test_a_server_that_would_keep_changes_out_of_its_log_is_refused(db):
    with servers.own("mysql84", "--binlog-ignore-db=quiet", "--log-replica-updates=OFF") as server:
        assert "binlog_ignore_db" in refusal(server.database("quiet").url)
        assert accepted(server.database("loud").url)
        server.sql(
            f"CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT={db.server.port}, SOURCE_USER='root'",
            "START REPLICA IO_THREAD",
        )
        assert "log_slave_updates" in refusal(server.url)
