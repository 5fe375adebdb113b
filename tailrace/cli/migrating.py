"""The command that writes settings from those of Debezium, Canal or Maxwell."""

import os
import shlex
import tempfile
from collections.abc import Mapping
from typing import Any

from tailrace.cli import text
from tailrace.migrate import migration_of
from tailrace.migrate.migration import NEEDLESS, Migration
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.settings.pipeline import config_of
from tailrace.settings.sources import CONFIG, parsed


def migrate(flags: Mapping[str, Any]) -> None:
    old, path = migration_of(flags["file"]), flags["output"] or CONFIG
    _settle_start(old, flags["from"])
    if "to" not in old.settings:
        old.notes.append("No destination is carried over, so events go to standard output. Set `to`.")
    if "tables" in old.settings:
        old.notes.append("Names in `tables` match in the server's own way, which on Linux minds their case.")
    try:
        config_of(parsed(old.settings))
    except UsageError as error:
        raise UsageError(f"the settings in {old.path} would not run, so nothing is written: {error}") from None
    _write(path, old.toml(), replace=flags["force"])
    print(text.cell(f"Wrote {path} from {old.tool}'s settings. Only you can read it, since it may hold passwords."))
    left = sorted(old.left().items(), key=lambda each: each[1] == NEEDLESS)
    for heading, lines in (("Not carried over:", [f"{key}: {why}" for key, why in left]), ("Check:", old.notes)):
        if lines:
            print(f"\n{heading}", *(f"  {text.cell(line)}" for line in lines), sep="\n")
    print(f"\nThen run: tailrace run{'' if path == CONFIG else text.cell(f' --config {shlex.quote(path)}')}")


def _settle_start(old: Migration, start: str | None) -> None:
    if start:
        old.settings["from"] = str(StartPosition.parse(start))
        old.settings.pop("snapshot", None)
        old.settings.pop("snapshot-delay", None)
        return
    if "from" in old.settings:
        begins = f"starts where {old.tool} first did"
    else:
        begins = "starts at the end of the log" if old.settings.get("snapshot") == "never" else "copies every table"
    old.notes.append(
        f"The first run {begins}. To go on where {old.tool} stopped, migrate with --from (docs/migrating.md)."
    )


def _write(path: str, content: str, replace: bool) -> None:
    """A replaced file is a new one, so it keeps neither the old one's mode nor its readers."""
    try:
        if replace:
            descriptor, draft = tempfile.mkstemp(prefix=".tailrace-", dir=os.path.dirname(path) or ".")
        else:
            descriptor, draft = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), path
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(content)
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise
    except FileExistsError:
        raise TailraceError(f"{path} exists, and is left as it is. Add --force, or name another --output.") from None
    except OSError as error:
        raise TailraceError(f"{path} cannot be written: {error.strerror}. Name another --output.") from None
