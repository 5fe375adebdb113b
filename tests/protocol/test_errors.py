import shlex

import pytest

from tailrace import TailraceError, UnavailableError
from tailrace.protocol import errors


def test_an_error_without_a_hint_reads_as_its_message():
    assert (str(TailraceError("it failed")), str(UnavailableError("down", retry_after=3))) == ("it failed", "down")


def test_context_keeps_the_class_the_code_and_the_original():
    error = UnavailableError("it is down.", retry_after=3, hint="Wait.")
    wrapped = error.with_context("at the start, ", hint="Or stop.")
    assert (type(wrapped), wrapped.code, wrapped.retry_after) == (UnavailableError, "destination.unavailable", 3)
    assert str(wrapped) == "at the start, it is down.\nhint: Wait.\nOr stop."
    assert (error.message, error.hint) == ("it is down.", "Wait.")


@pytest.mark.parametrize(
    ("folder", "flag"), [(".tailrace", []), ("my state", ["--state", "my state"]), ("-x", ["--state", "./-x"])]
)
def test_a_command_in_a_hint_names_the_state_folder_of_this_process(folder, flag):
    errors.set_state_folder(folder)
    assert shlex.split(errors.command("seek now")) == ["tailrace", "seek", *flag, "now"]
