"""Which tests `bin/test` leaves to `bin/test --all`. The markers are described in setup.cfg."""

import pytest

from tailrace.testing.conformance import DestinationSuite
from tests.support import servers

_LEFT_OUT = ("slow", "peer", "other_version")


def add_derived(item):
    """A test gets `other_version` from a flavour among its parameters, and `extended` from any marker above.

    The conformance suite does not import pytest, so its test of a silent connection gets `waits` here.
    """
    if item.name == DestinationSuite.test_a_silent_connection_counts_as_an_outage.__name__:
        item.add_marker(pytest.mark.waits)
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    words = [word for each in parameters for word in (each if isinstance(each, tuple) else [each])]
    if any(isinstance(word, str) and word in servers.OTHER_VERSIONS for word in words):
        item.add_marker(pytest.mark.other_version)
    if any(map(item.get_closest_marker, _LEFT_OUT)):
        item.add_marker(pytest.mark.extended)
