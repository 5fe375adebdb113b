from contextlib import ExitStack, closing

import pytest

from tests.actors.sinks.clickhouse.writers import Writer
from tests.support import replicas


@pytest.fixture
def replica():
    return replicas.ClickHouse()


@pytest.fixture
def opened(replica):
    """Opens a writer with some options, on `replica` or at another URL. Each fences those before it."""
    with ExitStack() as stack:
        yield lambda options="", url=None: stack.enter_context(closing(Writer(url or replica.to(options)[1])))
