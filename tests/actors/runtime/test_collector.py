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
from tailrace import Handler
from tailrace.actors.handlers.loading import load_class
from tailrace.actors.runtime.collector import skip_collection_at_exit

skip_collection_at_exit()
"""


@pytest.mark.parametrize(
    ("load", "printed"), [("__import__('note')", ""), ("load_class('note:Note', Handler)", "finalized\n")]
)
def test_objects_are_finalized_at_the_exit_only_after_a_users_class_was_loaded(load, printed, tmp_path):
    (tmp_path / "note.py").write_text(MODULE)
    assert subprocess.check_output([sys.executable, "-c", PROGRAM + load], cwd=tmp_path, text=True) == printed
