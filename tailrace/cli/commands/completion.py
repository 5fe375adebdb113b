"""`tailrace completion` prints a shell's completion script."""

from collections.abc import Iterable

import shtab

from tailrace.cli.commands import Arguments
from tailrace.cli.parser import build_parsers
from tailrace.protocol.formats import FORMAT_OPTIONS
from tailrace.settings.table import SETTINGS

_PATHS = {
    "DIR": shtab.DIRECTORY,
    "DIR|URL": shtab.DIRECTORY,
    "FILE": shtab.FILE,
    "DEST": shtab.FILE,
    "SOURCE": shtab.FILE,
}


def completion(arguments: Arguments) -> None:
    """Generate the script from the parser, with the words and paths that each setting takes."""
    top, commands = build_parsers()
    words: dict[str, Iterable[str]] = {name: getattr(each.parse, "words", ()) for name, each in SETTINGS.items()}
    words |= {"format": FORMAT_OPTIONS, "from": ("now", "earliest"), "start": ("now", "earliest")}
    for parser in commands.values():
        for action in parser._actions:
            if action.metavar in _PATHS:
                vars(action)["complete"] = _PATHS[str(action.metavar)]
            elif words.get(action.dest) and not action.choices:
                action.choices = list(words[action.dest])
    print(shtab.complete(top, arguments.flags["shell"]))
