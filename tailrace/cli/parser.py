"""The commands and their flags. Each command names its function, which is imported only when it is run."""

import argparse
import re
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from tailrace.protocol.errors import UsageError
from tailrace.settings.sources import CONFIG, suggestion
from tailrace.settings.table import SETTINGS, Setting


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hidden = re.sub(r"(?<=://)\S*@", "...@", message)
        raise UsageError(f"{hidden}.\nFor help, run: {self.prog} --help")

    def format_help(self) -> str:
        """The kinds of destination are looked up only now, since finding those of other packages is slow."""
        if "--to" not in self._option_string_actions:
            return super().format_help()
        from tailrace.actors.sinks.registry import SCHEMES, installed_sinks

        urls = ", ".join(f"{scheme}://" for scheme in sorted({*SCHEMES, *installed_sinks()}))
        kinds = (
            f"DEST is -, none, a file's path, MODULE:CLASS for a sink of your own, or a URL that starts with: {urls}"
        )
        return f"{super().format_help()}\n{textwrap.fill(kinds, shutil.get_terminal_size().columns - 2)}\n"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print("tailrace", version("tailrace"))
        parser.exit()


class _Once(argparse.Action):
    """argparse alone would silently keep the last of two values."""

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


def _commands() -> tuple[_Parser, dict[str, _Parser]]:
    top = _Parser(prog="tailrace", description="Change data capture for MySQL and MariaDB.", allow_abbrev=False)
    top.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(function: str, help: str, settings: Sequence[str] = ("state",)) -> _Parser:
        parser = commands.add_parser(function.rpartition(".")[2], help=help, description=help, allow_abbrev=False)
        parser.set_defaults(function=f"tailrace.cli.{function}")
        for name in dict.fromkeys((*settings, "log-format")) if settings else ():
            _add(parser, SETTINGS[name])
        if settings:
            parser.add_argument(
                "--config", action=_Once, metavar="FILE", help=f"a file of settings (default: {CONFIG})"
            )
        return parser

    flags = [name for name, setting in SETTINGS.items() if setting.has_flag]
    run = command("running.run", "stream a database's changes; the same command again resumes", flags)
    run.add_argument("source", nargs="*", metavar="SOURCE", help=SETTINGS["source"].help)
    run.epilog = f"Each flag is also a key in {CONFIG} and a TAILRACE_* variable; so are source and password."
    command("running.demo", "see it work, on a throwaway server", ())
    checked = (
        "tables",
        "password-file",
        "snapshot",
        "from",
        "schema",
        "server-id",
        "state",
        "to",
        "consumer",
        "format",
    )
    doctor = command("examining.doctor", "check the source, the stream and its destinations; print each fix", checked)
    doctor.add_argument("source", nargs="*", metavar="SOURCE", help="the server's URL, as a run is given it")
    verify = command("verifying.verify", "list the rows in which a replica differs", ("tables", "password-file"))
    verify.add_argument("url", metavar="SOURCE", help="the server that the stream reads")
    verify.add_argument("replica", metavar="DEST", help="a sqlite:///, postgresql:// or mysql:// URL, as after --to")
    verify.add_argument("--wait", action=_Once, metavar="TIME", help="for a replica that stands still (default: 30s)")
    migrate = command("migrating.migrate", f"write {CONFIG} from the settings of Debezium, Canal or Maxwell", ())
    migrate.add_argument("file", nargs="+", metavar="FILE", help="the settings; then any of its worker's or server's")
    migrate.add_argument("--from", action=_Once, metavar="START", help="where the old tool stopped")
    migrate.add_argument("--output", action=_Once, metavar="FILE", help=f"the file to write (default: {CONFIG})")
    migrate.add_argument("--force", action="store_true", help="replace that file if it exists")
    status = command("watching.status", "show the position, the lag, and every actor and cursor")
    status.add_argument("--json", action="store_true", help="print one JSON object")
    live = command("live.top", "show the pipeline as a live picture")
    live.add_argument("--once", action="store_true", help="print one picture, and exit")
    command("watching.watch", "print transitions and completions as they happen")
    scale = command("scaling.scale", "add or drain workers while the cluster runs")
    scale.add_argument("count", metavar="N", help="how many workers there are to be")
    command("scaling.pause", "stop reading the source, and keep the cluster up")
    command("scaling.resume", "read on after a pause")
    worker = command("joining.worker", "run the handlers for a cluster on another machine", ("handler",))
    worker.add_argument("--join", action=_Once, metavar="ADDRESS", help="the cluster's --listen, as tcp://HOST:PORT")
    worker.add_argument("--key", action=_Once, metavar="FILE", help="this worker's key, made by tailrace keys")
    keys = command("joining.keys", "make and allow a key for each worker on another machine", ("keys",))
    keys.add_argument("name", nargs="+", metavar="NAME", help="what to call the key, such as its machine's name")
    command("steering.stop", "drain and end the running cluster")
    cursors = command("cursors.cursors", "list the cursors, add one at the oldest stored change, or drop one")
    cursors.add_argument("verb", nargs="?", choices=("add", "drop"))
    cursors.add_argument("name", nargs="?", metavar="NAME")
    snapshot = command("copying.snapshot", "copy tables again, while the stream goes on or in its next run")
    snapshot.add_argument("table", nargs="*", metavar="TABLE", help="a name, DATABASE.TABLE, or a pattern")
    snapshot.add_argument(
        "--anew", action="store_true", help="after a gap in the log: go on from now, and copy every table again"
    )
    seek = command("steering.seek", "make the next run go on from another place, giving up what lies between")
    seek.add_argument("start", metavar="START", help="now, earliest, FILE:POS, gtid:SET or a time")
    skip = command("steering.skip", "give up the one transaction at which the stream has halted")
    skip.add_argument("place", metavar="FILE:POS", help="as the halt names it")
    command("steering.reset", "forget the stream: its position, its cursors and what is stored for them")
    completion = command("completing.completion", "print a shell's completion script", ())
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    return top, commands.choices


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    top, commands = _commands()
    if not arguments or arguments[0] not in commands:
        top.parse_args(arguments)
        top.error(f"give a command: {', '.join(commands)}")
    name, *rest = arguments
    parser = commands[name]
    known = [flag for action in parser._actions for flag in action.option_strings]
    # The rest of an unknown flag is left out of the message, since it may be a password.
    for word in rest[: rest.index("--")] if "--" in rest else rest:
        if (
            re.match(r"--?[A-Za-z]", word)
            and (flag := word.partition("=")[0] if word[1] == "-" else word[:2]) not in known
        ):
            raise UsageError(f"tailrace {name} has no flag {flag}. {suggestion(flag, known, name)}")
    flags = parser.parse_args(rest) if "--" in rest else parser.parse_intermixed_args(rest)
    return vars(flags) | {"command": name}
