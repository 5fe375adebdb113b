"""Why a log cannot be read on, and what to do about it."""

import shlex

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.table_filter import quote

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


class BinlogError(TailraceError):
    """Whoever knows the position puts it into words with `at`. With `can_skip`, only one transaction is at fault."""

    def __init__(self, cause: str, hint: str, *, can_skip: bool = False) -> None:
        super().__init__(cause, hint)
        self.cause = cause
        self.hint = hint
        self.can_skip = can_skip


def no_room(error: OSError) -> BinlogError:
    cause = f"a large transaction cannot be kept on disk until it commits ({error.strerror})"
    return BinlogError(cause, "Make room for it in the state folder, and run again.")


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
