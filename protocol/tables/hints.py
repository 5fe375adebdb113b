"""Hints that several errors of table destinations share."""

import shlex

from tailrace.protocol.errors import command

WITH_SNAPSHOT = "run without --from and --snapshot never"


def snapshot_command(pattern: str, cursor: str) -> str:
    """Return the command that requests a snapshot of these tables for one cursor."""
    return command(f"snapshot {shlex.quote(pattern)} --for {shlex.quote(cursor)}")
