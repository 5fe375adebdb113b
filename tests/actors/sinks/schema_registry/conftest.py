import pytest

from tests.support import schema_registry


@pytest.fixture
def registry():
    return schema_registry.shared()


@pytest.fixture
def gateway(registry):
    with schema_registry.Gateway(registry) as started:
        yield started
