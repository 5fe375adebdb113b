import subprocess
import sys

import pytest

MODULE = """
from tailrace import Handler

class Note(Handler):
    def __del__(self):
        print("finalized")

note = Note()
"""
PROGRAM = """
import atexit
from tailrace import Handler
from tailrace.actors.handlers.loading import load_class
from tailrace.actors.runtime.collector import exit_without_teardown, skip_collection_at_exit

skip_collection_at_exit()
"""


@pytest.mark.parametrize(
    ("load", "printed"), [("__import__('note')", ""), ("load_class('note:Note', Handler)", "finalized\n")]
)
def test_objects_are_finalized_at_the_exit_only_after_a_users_class_was_loaded(load, printed, tmp_path):
    (tmp_path / "note.py").write_text(MODULE)
    assert subprocess.check_output([sys.executable, "-c", PROGRAM + load], cwd=tmp_path, text=True) == printed


@pytest.mark.parametrize(
    ("load", "printed"),
    [("__import__('note')", "exit\n"), ("load_class('note:Note', Handler)", "on\nexit\nfinalized\n")],
)
def test_an_exit_without_teardown_runs_exit_functions_and_flushes_and_spares_a_users_code(load, printed, tmp_path):
    (tmp_path / "note.py").write_text(MODULE)
    program = f"{PROGRAM}{load}\natexit.register(print, 'exit')\nexit_without_teardown()\nprint('on')"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == printed
