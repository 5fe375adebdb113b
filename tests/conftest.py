import logging
from contextlib import closing
from pathlib import Path

import pytest

from tailrace.protocol import errors

pytest.register_assert_rewrite("tests.support")

from tests.support import cluster, markers, ports, servers  # noqa: E402


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        markers.add_derived(item)
    # The files beside this one are the longest. Begun last, they would leave all processes but one idle.
    # Those of protocol/ are many and short, so they even out the end.
    here = Path(__file__).parent
    items.sort(key=lambda item: (item.path.parent != here, here / "protocol" in item.path.parents))


@pytest.hookimpl(tryfirst=True)  # before fixtures start servers
def pytest_runtest_setup(item):
    servers.may_use_other_versions = item.get_closest_marker("extended") is not None


def pytest_configure():
    servers.default_options = servers.FRUGAL_OPTIONS
    servers.parent_folder = servers.memory_folder()


def pytest_sessionfinish():
    servers.stop_shared()


@pytest.fixture(autouse=True)
def restore_the_logger():
    """A command that is run in this process sets it up, which would change what later tests find in `caplog`."""
    yield
    logger = logging.getLogger("tailrace")
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)
    logger.propagate = logging.raiseExceptions = True
    errors.set_state_folder(errors.DEFAULT_STATE)


@pytest.fixture
def db():
    """A new database on the shared MySQL 8.4."""
    with closing(servers.shared().database()) as database:
        yield database


@pytest.fixture(params=servers.FLAVOURS)
def any_db(request):
    """A new database on each of the shared servers in turn."""
    with closing(servers.shared(request.param).database()) as database:
        yield database


@pytest.fixture
def tailrace(tmp_path):
    """The command line, in an empty folder. Clusters that it started are killed at the end."""
    with closing(cluster.Tailrace(tmp_path)) as command:
        yield command


@pytest.fixture
def port():
    return ports.reserve()


@pytest.fixture
def shop(db):
    """A database with one empty table, `t`."""
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
    return db
