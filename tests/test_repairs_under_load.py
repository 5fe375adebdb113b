"""These tests make short runs of tests/support/random_copies.py and tests/support/polled_repair.py."""

import pytest

from tests.support import random_copies, replicas, servers
from tests.support.polled_repair import PolledRepair


@pytest.mark.slow
@pytest.mark.parametrize(("flavour", "seed"), [("mysql84", 1), ("mariadb", 2)])
def test_the_replicas_equal_the_source_through_random_migrations_and_kills(tmp_path, flavour, seed):
    with servers.own(flavour) as server:
        done = random_copies.run(
            server, servers.shared(), tmp_path, 1000, seed, ddl_share=0.04, kills=1, longest_round=400
        )
    assert done["migrations"] > 25 and done["rows"] > 500 and done["kills"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", replicas.KINDS)
def test_a_reader_never_sees_a_table_shrink_through_migrations_and_a_repair(tailrace, db, kind):
    steps = PolledRepair(tailrace, db, replicas.of_kind(kind, tailrace.folder), rows=6000).run()
    assert all(step.polls and step.delays for step in steps)
