"""These tests make short runs of tests/support/random_cascades.py."""

import pytest

from tests.support import random_cascades, servers
from tests.support.random_copies import NOT_DURABLE


@pytest.mark.slow
@pytest.mark.parametrize(("flavour", "seed"), [("mysql57", 1), ("mysql96", 2)])
def test_the_replicas_equal_the_source_through_random_cascades_snapshots_and_kills(tmp_path, flavour, seed):
    with servers.own(flavour, *NOT_DURABLE) as server:
        done = random_cascades.run(
            server, servers.shared(), tmp_path, 800, seed, ddl_share=0.002, kills=0.7, longest_round=400
        )
    assert done["cascading DELETE"] and done["snapshots"] and done["kills"]
