"""`tailrace migrate` writes a settings file from the settings of Debezium, Canal or Maxwell."""

import os
import shlex
import tempfile

from tailrace.cli import text
from tailrace.cli.commands import Arguments
from tailrace.migrate import migration_of, offsets
from tailrace.migrate.migration import NEEDLESS, Migration
from tailrace.migrate.placeholders import REFERENCE
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.formats import format_for, split_format
from tailrace.settings.pipeline import config_of
from tailrace.settings.sources import CONFIG, parse_settings


def migrate(arguments: Arguments) -> None:
    """Write the settings file, and list what was not migrated and what to check."""
    flags = arguments.flags
    old, path = migration_of(flags["file"]), flags["output"] or CONFIG
    _set_start(old, flags["from"])
    _require_exact(old)
    if "to" not in old.settings:
        old.warnings.append("No destination was migrated, so events go to standard output. Set `to`.")
    if "tables" in old.settings:
        old.warnings.append("Names in `tables` are compared as the server does, which on Linux is case-sensitive.")
    try:
        config_of(parse_settings(settings := old.with_stand_ins()))
        format_for(*split_format(settings.get("format", "tailrace")))
    except UsageError as error:
        raise error.with_context(f"nothing is written, because the settings in {old.path} would not run: ") from None
    _write(path, old.toml(), replace=flags["force"])
    print(text.cell(f"Wrote {path} from {old.tool}'s settings. Only you can read it, since it may hold passwords."))
    unmigrated = sorted(
        old.unmigrated().items(), key=lambda each: (each[1].startswith(NEEDLESS), not each[1][:2].isupper())
    )
    for heading, lines in (("Not migrated:", [f"{key}: {why}" for key, why in unmigrated]), ("Check:", old.warnings)):
        if lines:
            print(f"\n{heading}", *(f"  {text.cell(line)}" for line in lines), sep="\n")
    print(f"\nThen run: tailrace run{'' if path == CONFIG else text.cell(f' --config {shlex.quote(path)}')}")


def _require_exact(old: Migration) -> None:
    """Refuse to write a file with which a run could deliver what the old tool hid."""
    for key in old.snapshot_limits if "from" not in old.settings and old.settings.get("snapshot") != "never" else ():
        old.refuse(key, "it keeps rows out of the snapshot; migrate with --from, which takes none")
    if refused := old.refused():
        listed = " ".join(f"{key}: {why}." for key, why in refused.items())
        raise UsageError(
            f"nothing is written, because a run could deliver what {old.tool} hid. {listed}",
            code="migrate.not_converted",
            hint="Correct each setting in a copy of the file, and migrate that copy. If a handler must do a setting's "
            "work, remove the setting from the copy, and add the handler to the new file before the first run.",
        )


def _set_start(old: Migration, start: str | None) -> None:
    if start:
        old.settings["from"] = str(_start_of(old, start))
        old.settings.pop("snapshot", None)
        old.settings.pop("snapshot-delay", None)
        return
    first = "starts at the end of the binlog" if old.settings.get("snapshot") == "never" else "snapshots every table"
    if "from" in old.settings:
        first = f"starts where {old.tool} first did"
    hint = f"To continue where {old.tool} stopped, migrate with --from (docs/migrating.md)."
    old.warnings.append(f"The first run {first}. {hint}")


def _start_of(old: Migration, start: str) -> StartPosition:
    if not start.lower().endswith(".json"):
        return StartPosition.parse(start)
    if old.tool != "Debezium":
        message = f"--from takes a file only for Debezium's offsets, and these settings are {old.tool}'s."
        raise UsageError(message, code="migrate.invalid_offsets", hint="Give the position as FILE:POS.")
    prefix = split_format(str(old.settings["format"]))[1]["topic.prefix"]
    return offsets.start_in(start, None if REFERENCE.search(prefix) else prefix)


def _write(path: str, content: str, replace: bool) -> None:
    """Write a file that only its owner can read. A replaced file keeps neither its mode nor its open readers."""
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
        hint = "Name another file with --output. To replace this one, add --force."
        raise TailraceError(f"{path} already exists.", code="migrate.output_exists", hint=hint) from None
    except OSError as error:
        message, hint = f"{path} cannot be written: {error.strerror}.", "Name another file with --output."
        raise TailraceError(message, code="migrate.write_failed", hint=hint) from None
