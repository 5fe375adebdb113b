"""An exiting interpreter collects every object, which takes up to a fifth of a short process's time.

Tailrace closes what it opens, so it skips that work. A user's code may rely on it, for example to flush a file.
"""

import atexit
import gc


def skip_collection_at_exit() -> None:
    """Leave the objects that exist at the exit to the operating system."""
    atexit.register(gc.freeze)


def restore_collection_at_exit() -> None:
    """Finalize objects at the exit as any Python program does. Call this before a user's code is imported."""
    atexit.unregister(gc.freeze)
