"""This script kills a throwaway server and deletes its folder when its owner dies, even by `kill -9`.

It leads the process group in which the server runs. Its standard input is a pipe that only the owner holds open.
"""

import os
import shutil
import signal
import sys
import time


def _clean_up_after_owner(folder: str) -> None:
    sys.stdin.buffer.read()
    group = os.getpid()
    if os.fork():
        signal.pause()  # The child leaves the group, and then kills all of it.
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # A dying server may still create a file.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            break
        time.sleep(0.1)


if __name__ == "__main__":
    _clean_up_after_owner(sys.argv[1])
