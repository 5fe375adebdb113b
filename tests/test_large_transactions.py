from contextlib import closing

import pytest

from tests.support import large, servers

pytestmark = pytest.mark.slow

ROWS, WIDTH = 16_000, 16_000


@pytest.fixture(scope="module")
def server():
    """Its binlog would slow every test that searches the binlog of a shared server."""
    with servers.own("mysql84") as server:
        yield server


@pytest.mark.parametrize("kind", large.KINDS)
def test_a_transaction_larger_than_the_clusters_memory_is_exact_when_killed_halfway(tailrace, server, kind):
    with closing(server.database()) as db:
        (peak,) = large.peaks(tailrace, db, kind, ROWS, WIDTH, kills=[True])
    assert 10e6 < peak < ROWS * WIDTH
