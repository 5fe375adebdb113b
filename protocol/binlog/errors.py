"""The errors and hints that several parts of the binlog parser share."""

import shlex

from tailrace.protocol.errors import MalformedError, TailraceError, command
from tailrace.protocol.position import Position
from tailrace.protocol.table_filter import quote


class BinlogError(TailraceError):
    """The binlog cannot be read any further. `TransactionAssembler` adds the position to the message.

    With `can_skip`, only one transaction is at fault, and the hint offers to skip it.
    """

    def __init__(self, message: str, *, code: str, hint: str = "", can_skip: bool = False) -> None:
        super().__init__(message, code=code, hint=hint)
        self.can_skip = can_skip


def unsupported(message: str) -> BinlogError:
    """Return the error for a transaction that uses a feature which this version cannot read."""
    hint = "A later version of Tailrace may be able to read it."
    return BinlogError(message, code="binlog.unsupported", hint=hint, can_skip=True)


def spill_failed(error: OSError) -> BinlogError:
    """Return the error for a large transaction that cannot be written to the spill folder."""
    message = f"a large transaction cannot be kept on disk until it commits ({error.strerror})."
    return BinlogError(message, code="state.spill_failed", hint="Make room in the state folder, and run again.")


def damaged(where: str, error: MalformedError, *, from_files: bool) -> MalformedError:
    """Return the error for an event at `where`, a FILE:POS, that cannot be parsed."""
    hint = "The binlog or the connection to the server is damaged. Run again to read the event again."
    hints = "\n".join(filter(None, (error.hint, hint, seek_hint(from_files=from_files))))
    return MalformedError(f"at {where}, {error.message.removesuffix('.')}.", code="binlog.damaged", hint=hints)


def transaction_versioned(db: str, table: str) -> BinlogError:
    """Return the error for a captured table that MariaDB versions by transaction id."""
    name = f"{quote(db)}.{quote(table)}"
    return BinlogError(
        f"{name} is system-versioned by transaction id. MariaDB logs no rows of such a table, even with "
        "binlog_format=ROW: it logs some changes as statements and others not at all.",
        code="binlog.versioned_table",
        hint="To capture the table, move its rows to a table that is versioned by TIMESTAMP(6), or is not versioned. "
        f"To leave it out, add {shlex.quote('!' + name)} to --tables.",
        can_skip=True,
    )


def resnapshot_hint() -> str:
    """Return the hint that offers to rebuild every table in the destinations."""
    action = "To empty every table in the destinations, snapshot it again and continue from now"
    return f"{action}, run: {command('snapshot --anew')}"


def skip_hint(position: Position) -> str:
    """Return the hint that offers to skip the transaction after `position`."""
    skip = command("skip " + shlex.quote(f"{position.file}:{position.offset}"))
    return f"To lose this one transaction and continue, run `{skip}`, then the same command again."


def seek_hint(*, from_files: bool) -> str:
    """Return the hint that offers to continue from a later position."""
    if from_files:
        return "To lose every change before a later position, start a new stream there with --from and another --state."
    seek = f"To lose every change from here to the present, run `{command('seek now')}`, then the same command again."
    return f"{resnapshot_hint()}\n{seek}"
