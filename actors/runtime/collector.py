"""An exiting interpreter collects every object, which takes up to a fifth of a short process's time.

Tailrace closes what it opens, so it skips that work. A user's code may rely on it, for example to flush a file.
"""

import atexit
import gc
import os
import sys
import threading
from contextlib import suppress

_has_users_code = False


def skip_collection_at_exit() -> None:
    """Leave the objects that exist at the exit to the operating system."""
    atexit.register(gc.freeze)


def restore_collection_at_exit() -> None:
    """Finalize objects at the exit as any Python program does. Call this before a user's code is imported."""
    global _has_users_code
    _has_users_code = True
    atexit.unregister(gc.freeze)


def exit_without_teardown() -> None:
    """Run the exit functions and end the process, unless it has loaded a user's code.

    The interpreter would also free every module. After a fork, that copies most of the pages that are shared.
    """
    if _has_users_code or any(not each.daemon for each in threading.enumerate() if each is not threading.main_thread()):
        return
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(0)
