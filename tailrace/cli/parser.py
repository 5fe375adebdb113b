"""The commands and their flags. A command's module is imported only when the command runs."""

import argparse
import re
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from tailrace.protocol.errors import UsageError
from tailrace.settings.sources import CONFIG, suggestion
from tailrace.settings.table import SETTINGS, Setting

_SOURCE_FLAGS = ("tables", "password-file", "snapshot", "from", "schema", "server-id")
DOCTOR_FLAGS = (*_SOURCE_FLAGS, "state", "name", "shared-disk", "to", "consumer", "format")
_VERIFY_FLAGS = ("tables", "password-file", "state", "name", "to", "handler")


class _Parser(argparse.ArgumentParser):
    """A parser that raises `UsageError`, with any password in a URL hidden."""

    def error(self, message: str) -> NoReturn:
        """Raise instead of exiting, so that the error is printed like any other."""
        hidden = re.sub(r"(?<=://)\S*@", "...@", message)
        raise UsageError(f"{hidden}.", code="settings.invalid_arguments", hint=f"For help, run: {self.prog} --help")

    def format_help(self) -> str:
        """Add the kinds of destination to the help. They are looked up only here, because that is slow."""
        if "--to" not in self._option_string_actions:
            return super().format_help()
        from tailrace.actors.sinks.registry import SCHEMES, installed_sinks

        urls = ", ".join(f"{scheme}://" for scheme in sorted({*SCHEMES, *installed_sinks()}))
        kinds = f"DEST is -, none, a file's path, MODULE:CLASS for your own sink, or a URL that starts with: {urls}"
        return f"{super().format_help()}\n{textwrap.fill(kinds, shutil.get_terminal_size().columns - 2)}\n"


class _Once(argparse.Action):
    """Reject a second, different value for a flag. By default argparse would silently keep the last one."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: Any = None) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(f"--{self.dest} is given twice, and takes one value")
        setattr(namespace, self.dest, values)


def _add(parser: argparse.ArgumentParser, setting: Setting) -> None:
    flag, name, help = f"--{setting.name}", setting.name, setting.help
    if not setting.metavar:
        parser.add_argument(flag, dest=name, action="store_const", const=True, help=help)
    else:
        action = "append" if setting.repeats else _Once
        parser.add_argument(flag, dest=name, action=action, metavar=setting.metavar, help=help)


def build_parsers() -> tuple[_Parser, dict[str, _Parser]]:
    """Return the top-level parser, and the parser of each command by its name."""
    top = _Parser(prog="tailrace", description="Change data capture for MySQL and MariaDB.", allow_abbrev=False)
    top.add_argument("--version", action="store_true", help="show the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, help: str, settings: Sequence[str] = ("state",), module: str = "") -> _Parser:
        parser = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        parser.set_defaults(module=module or name)
        if settings:
            for setting in dict.fromkeys((*settings, *["name"] * ("state" in settings), "log-format")):
                _add(parser, SETTINGS[setting])
            parser.add_argument("--config", action=_Once, metavar="FILE", help=f"the settings file (default: {CONFIG})")
        return parser

    flags = [name for name, setting in SETTINGS.items() if setting.has_flag]
    run = command("run", "stream a database's changes; run the same command again to resume", flags)
    run.add_argument("source", nargs="*", metavar="SOURCE", help=SETTINGS["source"].help)
    run.epilog = f"Each flag is also a key in {CONFIG} and a TAILRACE_* variable. So are source and password."
    command("demo", "run a demo on a throwaway server", (), module="run")
    doctor = command("doctor", "check the source, the stream and its destinations, and print each fix", DOCTOR_FLAGS)
    doctor.add_argument("source", nargs="*", metavar="SOURCE", help="the server's URL, as for tailrace run")
    verify = command("verify", "list or repair the rows that differ in a table destination", _VERIFY_FLAGS)
    verify.add_argument("url", nargs="?", metavar="SOURCE", help="the stream's server (default: from the settings)")
    verify.add_argument("destination", nargs="?", metavar="DEST", help="a table destination (default: those in --to)")
    verify.add_argument("--repair", action="store_true", help="have the stream read the rows that differ again")
    verify.add_argument("--wait", action=_Once, metavar="TIME", help="how long DEST may stall (default: 30s)")
    migrate = command("migrate", f"write {CONFIG} from the settings of Debezium, Canal or Maxwell", ())
    migrate.add_argument("file", nargs="+", metavar="FILE", help="its settings, then any worker's or server's settings")
    migrate.add_argument(
        "--from", action=_Once, metavar="START", help="where the old tool stopped, or Connect's offsets.json"
    )
    migrate.add_argument("--output", action=_Once, metavar="FILE", help=f"the file to write (default: {CONFIG})")
    migrate.add_argument("--force", action="store_true", help="replace that file if it exists")
    status = command("status", "show the position, the lag, and every actor and cursor")
    status.add_argument("--json", action="store_true", help="print one JSON object")
    dashboard = command("top", "show a live dashboard of the pipeline")
    dashboard.add_argument("--once", action="store_true", help="print the dashboard once, and exit")
    command("watch", "print transitions and completions as they happen", module="control")
    scale = command("scale", "add or drain workers while the cluster runs")
    scale.add_argument("count", metavar="N", help="the new number of workers")
    command("pause", "stop reading the source, and keep the cluster running", module="control")
    command("resume", "continue after a pause, and retry parked destinations", module="control")
    worker = command("worker", "run the handlers for a cluster on another machine", ("handler",))
    worker.add_argument("--join", action=_Once, metavar="ADDRESS", help="the cluster's --listen, as tcp://HOST:PORT")
    worker.add_argument("--key", action=_Once, metavar="FILE", help="this worker's key, from tailrace keys")
    keys = command("keys", "create and authorize a key for each worker on another machine", ("keys",), "worker")
    keys.add_argument("key_name", nargs="+", metavar="NAME", help="a name for the key, such as its machine's name")
    command("stop", "drain and stop the running cluster", module="control")
    cursors = command("cursors", "list the cursors, add one at the oldest undelivered change, or drop one")
    cursors.add_argument("verb", nargs="?", choices=("add", "drop"), help="leave this out to list the cursors")
    cursors.add_argument("cursor", nargs="?", metavar="NAME", help="the cursor to add or drop")
    snapshot = command("snapshot", "snapshot tables again, in the running cluster or in the next run")
    snapshot.add_argument("table", nargs="*", metavar="TABLE", help="a name, DATABASE.TABLE, or a pattern")
    snapshot.add_argument("--for", action="append", metavar="CURSOR", help="send it only to this cursor; repeatable")
    snapshot.add_argument("--anew", action="store_true", help="after a binlog gap, start now and snapshot every table")
    replay = command("replay", "send retained changes again to one message destination or consumer")
    replay.add_argument("cursor", metavar="CURSOR", help="a name that tailrace cursors lists, or a destination of --to")
    replay.add_argument(
        "--from", action=_Once, required=True, metavar="START", help="earliest, FILE:POS, gtid:SET or a time"
    )
    replay.add_argument("--until", action=_Once, metavar="END", help="where to stop, as for --from (default: now)")
    seek = command("seek", "make the next run start at another position, and lose the changes in between")
    seek.add_argument("start", metavar="START", help="now, earliest, FILE:POS, gtid:SET or a time")
    skip = command("skip", "skip the one transaction at which the stream has halted", module="seek")
    skip.add_argument("position", metavar="FILE:POS", help="the position that the error names")
    command("reset", "delete the stream: its position, its cursors and its stored changes")
    move = command("move-state", "move a stopped stream to another state folder or database", ("name",), "move_state")
    move.add_argument("origin", metavar="FROM", help="its --state: a folder, postgresql://... or mysql://...")
    move.add_argument("target", metavar="TO", help="its new --state, which must hold no stream")
    completion = command("completion", "print a shell's completion script", ())
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    return top, commands.choices


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the flags of a command line by name, with its `command` and that command's `module`."""
    top, commands = build_parsers()
    if not arguments or arguments[0] not in commands:
        if top.parse_args(arguments).version:
            from importlib.metadata import version  # This import is slow.

            print("tailrace", version("tailrace"))
            top.exit()
        top.error(f"no command is given. The commands are {', '.join(commands)}")
    name, *rest = arguments
    parser = commands[name]
    known = [flag for action in parser._actions for flag in action.option_strings]
    # The rest of an unknown flag is left out of the message, since it may be a password.
    for word in rest[: rest.index("--")] if "--" in rest else rest:
        flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        if re.match(r"--?[A-Za-z]", word) and flag not in known:
            hint = suggestion(flag, known, name)
            raise UsageError(f"tailrace {name} has no flag {flag}.", code="settings.unknown_flag", hint=hint)
    flags = parser.parse_args(rest) if "--" in rest else parser.parse_intermixed_args(rest)
    return vars(flags) | {"command": name}
