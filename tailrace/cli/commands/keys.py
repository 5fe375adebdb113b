"""`tailrace keys` creates the keys with which remote workers join."""

import shlex

from tailrace.actors.remote.keys import FOLDER, KeyFolder
from tailrace.cli.commands import Arguments


def keys(arguments: Arguments) -> None:
    """Create and authorize a key for each name, and print how to use it."""
    folder = arguments.settings.get("keys", FOLDER)
    files = KeyFolder(folder).add(arguments.flags["name"])
    flag = "" if folder == FOLDER else f" --keys {shlex.quote(folder)}"
    print(f"Created and authorized: {', '.join(map(str, files))}. Move each to its worker's machine.")
    print(f"Here:  tailrace run SOURCE --listen tcp://HOST:PORT{flag}")
    print(f"There: tailrace worker --join tcp://HOST:PORT --key {files[0].name}")
