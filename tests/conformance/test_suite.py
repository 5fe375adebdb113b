"""The conformance suite itself: it must fail a destination that breaks its guarantee."""

import pytest

from tests.conformance import test_messages

pytestmark = pytest.mark.slow


def fails(suite, test):
    suite.setup_method()
    try:
        with pytest.raises(AssertionError, match="but it should have"):
            getattr(suite, test)()
    finally:
        suite.teardown_method()


def test_a_sink_that_acknowledges_what_it_has_not_written_fails():
    class Suite(test_messages.TestUsersSink):
        kill_steps = ("after ack",)

        def create(self):
            return super().create().replace("Archive", "Forgetful")

    fails(Suite(), "test_a_kill_at_each_step_of_a_delivery_loses_nothing")


def test_a_sink_that_repeats_changes_cannot_claim_exactly_once():
    class Suite(test_messages.TestUsersSink):
        exactly_once, kill_steps = True, ()

    fails(Suite(), "test_a_kill_at_each_step_of_a_delivery_loses_nothing")
