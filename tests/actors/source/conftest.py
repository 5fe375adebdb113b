import functools
from contextlib import ExitStack

import pytest

from tests.actors.source import certificates
from tests.support import servers


@pytest.fixture(scope="package")
def keys(tmp_path_factory):
    return certificates.generate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="package")
def scratch_servers(keys):
    """One server of each flavour, with GTIDs and TLS, whose binlog and accounts these tests may change."""
    tls = [f"--ssl-ca={keys}/ca.pem", f"--ssl-cert={keys}/server.pem", f"--ssl-key={keys}/server.key"]
    with ExitStack() as stack:
        yield functools.cache(lambda flavour: stack.enter_context(servers.own(flavour, *tls, full=True)))


@pytest.fixture
def scratch_of(scratch_servers):
    def emptied(flavour):
        server = scratch_servers(flavour)
        server.sql("CREATE DATABASE IF NOT EXISTS shop", "CREATE TABLE IF NOT EXISTS shop.t (v LONGBLOB)")
        server.sql("RESET BINARY LOGS AND GTIDS" if flavour in ("mysql84", "mysql96") else "RESET MASTER")
        return server

    return emptied


@pytest.fixture(params=servers.FLAVOURS)
def scratch(request, scratch_of):
    """Each of those servers in turn, with a table `shop.t` and an empty binlog."""
    return scratch_of(request.param)
