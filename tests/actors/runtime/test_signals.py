import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tailrace.demo.shop import RECORDING

# The object is freed with its module, which is after the interpreter has dropped its signal handlers.
SIGNALLED_WHILE_EXITING = """
import os, sys
from tailrace.cli import main

class Late:
    def __del__(self, write=os.write, kill=os.kill, pid=os.getpid(), number=int(sys.argv[1])):
        write(2, b"signalled")
        kill(pid, number)

late = Late()
sys.exit(main(sys.argv[2:]))
"""


def exit_status(tailrace, number, *arguments):
    command = [sys.executable, "-c", SIGNALLED_WHILE_EXITING, str(number.value), *map(str, arguments)]
    done = subprocess.run(command, cwd=tailrace.folder, env=tailrace.env, capture_output=True, text=True)
    assert done.stderr.endswith("signalled"), done.stderr
    return done.returncode


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_a_run_that_is_already_exiting_leaves_its_status(tailrace, number):
    assert exit_status(tailrace, number, "run", RECORDING) == 0


def test_a_late_signal_does_not_hide_a_failure(tailrace):
    tailrace.write("cut.binlog", "not a binlog")
    failed = tailrace("run", "cut.binlog", check=False).returncode
    assert exit_status(tailrace, signal.SIGTERM, "run", "cut.binlog") == failed > 0


def test_a_run_that_is_stopped_before_its_cluster_exists_exits_with_0(tailrace):
    os.mkfifo(password := tailrace.folder / "password")
    cluster = tailrace.start("mysql://cdc@127.0.0.1:1/shop", "--password-file", password, wait=False)
    with password.open("w"):  # Returns when the run has opened it.
        # Python handles a signal that comes just before a blocking read only after that read, so wait until it blocks.
        cluster.wait_for(lambda: "(sleeping)" in Path(f"/proc/{cluster.process.pid}/status").read_text())
        cluster.stop()
    assert cluster.log == ""
