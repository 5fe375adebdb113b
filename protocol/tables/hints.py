"""Hints that several errors of table destinations share."""

from tailrace.protocol.errors import command

WITH_SNAPSHOT = "run without --from and --snapshot never"
GENERATED_HINT = " MariaDB 11 omits generated columns even so. Remove them with a `drop-columns` handler."


def then_restart(fix: str) -> str:
    """Return the hint for a stored batch that cannot be applied. `fix` alone helps only with later batches."""
    return (
        f"{fix}\nThen start a new stream, since the change is already stored: add takeover=true to the URL, and "
        f"{WITH_SNAPSHOT}. Give it a new --state folder, or first discard this stream and its undelivered changes: "
        f"{command('reset')}"
    )
