"""The errors and hints that several parts of the binlog parser share."""

import shlex

from tailrace.protocol.errors import MalformedError, TailraceError, command
from tailrace.protocol.position import Position
from tailrace.protocol.table_filter import quote


class BinlogError(TailraceError):
    """The binlog cannot be read any further. `TransactionAssembler` adds the position to the message.

    With `can_skip`, only one transaction is at fault, and the hint offers to skip it.
    """

    def __init__(self, message: str, hint: str = "", *, code: str = "", can_skip: bool = False) -> None:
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


# TRANSITIONAL
no_room = spill_failed
DAMAGED = "The log is damaged, or the link to the server is; running again reads it anew."
DESCRIBE = (
    "Write `USE` with its database, then the table's CREATE TABLE as it was at that place, into a file, and run the "
    "same command with --schema FILE added. Or leave the table out with --tables."
)
GIVE_SCHEMA = (
    "Start a new stream, and give the definitions as they were at its start with --schema dump.sql "
    "(from mysqldump --no-data --databases). Or leave the table out with --tables."
)
ROW_FORMAT = "Set binlog_format=ROW on the server and in every session that writes."
JOINS_VERSIONED = (
    "MariaDB does that even in row format; read the versioned table in a subquery instead of a join. "
    "After a skip, copy the captured table again with `tailrace snapshot`."
)
UPGRADE = "A later version of Tailrace may read it."
ANEW = "To empty every table in the destinations, copy it again and go on from now, run: tailrace snapshot --anew"
INCIDENT = f"The captured tables may differ from what was delivered. {ANEW}"
RESET = (
    "The log was reset, or is another server's. Give this source a state folder of its own with --state, "
    "or run `tailrace reset` to start again."
)
RESET_SERVER = (
    "The log was reset, or is another server's. Give the right server. "
    "Or, to give up the changes in between and read all of this log, run: tailrace seek earliest\n" + ANEW
)


def versioned_by_transaction(db: str, table: str) -> tuple[str, str]:
    """Why the table cannot be captured, and what to do."""
    name = f"{quote(db)}.{quote(table)}"
    cause = (
        f"{name} is system-versioned by transaction id. MariaDB logs no rows of such a table, even with "
        "binlog_format=ROW: it logs some changes as statements and others not at all"
    )
    hint = (
        f"Leave the table out: add {shlex.quote('!' + name)} to --tables. To capture it, first move its rows to a "
        "table that is versioned by TIMESTAMP(6), or is not versioned."
    )
    return cause, hint


def skip(position: Position) -> str:
    place = shlex.quote(f"{position.file}:{position.offset}")
    return f"To give up this one transaction and go on, run `tailrace skip {place}`, then the same command again."


def seek(*, from_files: bool) -> str:
    if from_files:
        return "To give up all before a later place, start a new stream there, with --from and another --state."
    give_up = "To give up every change from here to the present, run `tailrace seek now`, then the same command again."
    return f"{give_up}\n{ANEW}"


def at(where: str, cause: str, *hints: str) -> str:
    return "\n".join((f"at {where}, {cause.rstrip('.')}.", *filter(None, hints)))
