"""These tests make a short run of tests/support/random_schema.py and random_foreign_keys.py on each server."""

import pytest

from tests.support import random_foreign_keys, random_schema, servers
from tests.support.random_sql import RandomKeys


@pytest.mark.parametrize("flavour", [*servers.FLAVOURS, servers.NEWER_MARIADB])
def test_random_ddl_and_dml_are_read_as_the_server_had_them_without_metadata(flavour):
    done = random_schema.run(servers.shared(flavour), 300, seed=1)
    assert done["rows"] > 50
    assert done["ddl"] > 25


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql57", "mariadb"])
def test_the_key_changes_hands_as_on_the_server(flavour):
    assert random_schema.run(servers.shared(flavour), 200, seed=1, generator=RandomKeys)["ddl"] > 100


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_the_catalog_agrees_with_full_metadata(flavour):
    assert random_schema.run(servers.shared(flavour, full=True), 150, seed=2)["rows"] > 20


@pytest.mark.slow
def test_names_match_in_any_case_under_lower_case_table_names():
    with servers.own("mariadb", "--lower-case-table-names=1") as server:
        assert random_schema.run(server, 200, seed=3)["rows"] > 20
        assert random_foreign_keys.run(server, 100, seed=3)["keys"] > 50


@pytest.mark.slow
@pytest.mark.parametrize("flavour", [*servers.FLAVOURS, servers.NEWER_MARIADB])
def test_foreign_keys_follow_random_ddl_as_on_the_server(flavour):
    done = random_foreign_keys.run(servers.shared(flavour), 60, seed=1)
    assert done["keys"] > 30
    assert done["unknown"] < 10
