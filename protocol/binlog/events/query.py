"""This module parses a QUERY_EVENT, which holds a statement and the settings under which it ran."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

from tailrace.protocol.binlog.events.header import BinlogEvent, EventType, inflate
from tailrace.protocol.charsets import charset_of
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.actions import (
    Action,
    AlterTable,
    CreateTable,
    DropTable,
    ForgetAll,
    Touch,
    unsupported_source,
)
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import DdlContext, Name
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.effects import BRINGS_ROWS, DROPS_ROWS
from tailrace.protocol.schema.statement import Statement, StatementKind, parse, parse_implicit_delete

_THREAD_SPECIFIC_F = 0x04
_OPTION_EXPLICIT_DEF_TIMESTAMP = 1 << 24

Q_FLAGS2 = 0
Q_SQL_MODE = 1
Q_CHARSET = 4
Q_UPDATED_DB_NAMES = 12
Q_EXPLICIT_DEFAULTS_FOR_TIMESTAMP = 16
Q_GTID_FLAGS3 = 130
Q_CHARACTER_SET_COLLATIONS = 131

FL_START_ALTER_E1 = 0x02
FL_COMMIT_ALTER_E1 = 0x04
FL_ROLLBACK_ALTER_E1 = 0x08

# These are the sizes of the numeric variables. Codes 12 to 20 are MySQL's, and those from 128 are MariaDB's.
_SIZES = {
    Q_FLAGS2: 4,
    Q_SQL_MODE: 8,
    3: 4,  # Q_AUTO_INCREMENT
    Q_CHARSET: 6,
    7: 2,  # Q_LC_TIME_NAMES
    8: 2,  # Q_CHARSET_DATABASE
    9: 8,  # Q_TABLE_MAP_FOR_UPDATE
    10: 4,  # Q_MASTER_DATA_WRITTEN
    13: 3,  # Q_MICROSECONDS
    Q_EXPLICIT_DEFAULTS_FOR_TIMESTAMP: 1,
    17: 8,  # Q_DDL_LOGGED_WITH_XID
    18: 2,  # Q_DEFAULT_COLLATION_FOR_UTF8MB4
    19: 1,  # Q_SQL_REQUIRE_PRIMARY_KEY
    20: 1,  # Q_DEFAULT_TABLE_ENCRYPTION
    128: 3,  # Q_HRNOW
    129: 8,  # Q_XID
    Q_GTID_FLAGS3: 1,
}
# Q_TIME_ZONE, Q_CATALOG_NZ and Q_INVOKER hold this many length-prefixed strings.
_STRING_COUNTS = {5: 1, 6: 1, 11: 2}
_OVER_MAX_DBS = 254


class StatusVariables(NamedTuple):
    """The session's settings for a statement: the numeric ones by their codes, and any Q_UPDATED_DB_NAMES.

    `unknown_code` is the code at which parsing stopped. A variable does not state its size, so it hides all later ones.
    """

    numbers: dict[int, int]
    databases: list[str] | None
    unknown_code: int | None

    @classmethod
    def parse(cls, status: bytes) -> Self:
        """Parse the status block as far as its codes are known."""
        numbers: dict[int, int] = {}
        databases = None
        at = 0
        while at + 1 < len(status):
            code, at = status[at], at + 1
            if code in _SIZES:
                numbers[code] = int.from_bytes(status[at : at + _SIZES[code]], "little")
                at += _SIZES[code]
                if code == Q_GTID_FLAGS3 and numbers[code] & (FL_COMMIT_ALTER_E1 | FL_ROLLBACK_ALTER_E1):
                    at += 8  # The sequence number of the START ALTER that this one ends.
            elif code in _STRING_COUNTS:
                for _ in range(_STRING_COUNTS[code]):
                    at += 1 + int.from_bytes(status[at : at + 1], "little")
            elif code == Q_CHARACTER_SET_COLLATIONS:
                # Each entry gives a character set another of its own collations. Definitions hold no collations.
                at += 1 + 4 * status[at]
            elif code == Q_UPDATED_DB_NAMES:
                count = 0 if status[at] == _OVER_MAX_DBS else status[at]
                names = status[at + 1 :].split(b"\0")[:count]
                at += 1 + sum(len(name) + 1 for name in names)
                databases = [name.decode("utf-8", "replace") for name in names if name]
            else:
                return cls(numbers, databases, code)
        return cls(numbers, databases, None)


class Query(NamedTuple):
    """A QUERY_EVENT. `error` is not 0 if the statement failed after doing part of its work."""

    thread_id: int
    error: int
    db: str | None
    sql: bytes
    status: StatusVariables
    uses_temporary: bool = False
    """The statement, or its routine, used a temporary table, which may hide a table of the same name."""

    @classmethod
    def of(cls, event: BinlogEvent) -> Self:
        """Parse a QUERY, QUERY_COMPRESSED or EXECUTE_LOAD_QUERY event."""
        thread_id, db_size, error, status_size = event.fields("<I4xBHH")
        status_at = 26 if event.type == EventType.EXECUTE_LOAD_QUERY else 13
        db_at = status_at + status_size
        if db_at + db_size >= len(event.body):
            raise MalformedError("a query event ends before its statement")
        sql = event.body[db_at + db_size + 1 :]
        db = event.body[db_at : db_at + db_size].decode("utf-8", "replace")
        sql = inflate(sql) if event.type == EventType.QUERY_COMPRESSED else sql
        status = StatusVariables.parse(event.body[status_at:db_at])
        return cls(thread_id, error, db or None, sql, status, bool(event.flags & _THREAD_SPECIFIC_F))

    @property
    def is_tentative(self) -> bool:
        """Whether this is an ALTER that has not committed. MariaDB's binlog_alter_two_phase logs each one twice."""
        return bool(self.status.numbers.get(Q_GTID_FLAGS3, 0) & (FL_START_ALTER_E1 | FL_ROLLBACK_ALTER_E1))

    @property
    def opened_databases(self) -> list[str]:
        """The databases whose tables it read or wrote, even indirectly. MySQL lists up to 16, and MariaDB none."""
        return self.status.databases or []

    @property
    def why_unreadable(self) -> str | None:
        """The reason, if a newer server's status variable hides the settings that are needed to parse statements."""
        numbers, _, code = self.status
        if code is None or numbers.keys() >= {Q_FLAGS2, Q_SQL_MODE, Q_CHARSET}:
            return None
        return f"a statement has the unknown status variable {code}, which hides its character set or sql_mode"

    def statement(
        self, dialect: Dialect, collations: Mapping[int, str], is_hidden: Callable[[Name], bool] = lambda _: True
    ) -> Statement:
        """Parse the SQL. `is_hidden` says whether a temporary table may hide a given table."""
        if why := self.why_unreadable:
            return Statement("", StatementKind.DDL, None, actions=(ForgetAll(why),))
        context = self._context(dialect, collations)
        # MySQL lists the databases that a client's write has opened, and none for a statement that it generated.
        may_be_implicit = not dialect.mariadb and self.status.databases is None and not self.error
        statement = (may_be_implicit and parse_implicit_delete(self.sql, context)) or parse(self.sql, context)
        match statement.actions:
            case [CreateTable(name, replaces=True)] if self.error and statement.kind is StatementKind.DDL:
                # MariaDB logs a CREATE OR REPLACE that failed only if it has dropped the old table.
                return statement._replace(actions=(DropTable(name),), is_partial_failure=True)
            case [CreateTable(_, source) as created] if self.uses_temporary and not callable(source):
                # MariaDB flags every CREATE OR REPLACE this way, so the binlog must have shown a temporary table.
                if created.replaces and not is_hidden(source):
                    return statement
                why = "its model may be a temporary table"
                return statement._replace(actions=(created._replace(source=unsupported_source(why)),))
            case [CreateTable() as created] if why := self._why_timestamps_are_unclear(dialect):
                return statement._replace(actions=(created._replace(source=unsupported_source(why)),))
        if any(isinstance(each, AlterTable) for each in statement.actions) and (why := self._why_unclear(dialect)):
            effects = _possible_effects(statement.actions)
            return statement._replace(actions=tuple(Touch(name, why, effects) for name in statement.tables or ()))
        return statement

    def _context(self, dialect: Dialect, collations: Mapping[int, str]) -> DdlContext:
        numbers = self.status.numbers
        if Q_CHARSET not in numbers:
            raise MalformedError("a query event does not name its character set")
        logged = numbers.get(Q_EXPLICIT_DEFAULTS_FOR_TIMESTAMP)
        explicit_defaults = None if logged is None else bool(logged)
        if dialect.mariadb and dialect.version >= (10, 10, 1):
            explicit_defaults = bool(numbers.get(Q_FLAGS2, 0) & _OPTION_EXPLICIT_DEF_TIMESTAMP)
        client, connection, server = (charset_of(numbers[Q_CHARSET] >> at & 0xFFFF, collations) for at in (0, 16, 32))
        return DdlContext(dialect, self.db, numbers.get(Q_SQL_MODE, 0), client, server, explicit_defaults, connection)

    def _why_unclear(self, dialect: Dialect) -> str | None:
        """Return the reason, if any, why the text of an ALTER or a RENAME may not tell what it did."""
        numbers, _, code = self.status
        if self.error:
            return "DDL on it failed partway"
        if self.uses_temporary:
            return "DDL may have meant a temporary table of its name"
        if dialect.mariadb and code is not None and Q_GTID_FLAGS3 not in numbers:
            return f"the unknown status variable {code} hides whether DDL on it was committed"
        return self._why_timestamps_are_unclear(dialect)

    def _why_timestamps_are_unclear(self, dialect: Dialect) -> str | None:
        """MySQL logs explicit_defaults_for_timestamp only where it matters, and before every higher code."""
        numbers, _, code = self.status
        if dialect.mariadb or code is None or max(numbers) >= Q_EXPLICIT_DEFAULTS_FOR_TIMESTAMP:
            return None
        if b"timestamp" not in self.sql.lower():
            return None
        return f"the unknown status variable {code} hides whether its TIMESTAMP columns may be NULL"


def _possible_effects(actions: tuple[Action, ...]) -> tuple[str, ...]:
    effects: list[str] = []
    for each in actions:
        if isinstance(each, AlterTable):
            effects += (*each.change.possible_effects(), *(DROPS_ROWS, BRINGS_ROWS) * (each.name != each.new_name))
    return tuple(dict.fromkeys(effects))


def forget_touched(catalog: Catalog, statement: Statement, why: str) -> None:
    """Mark as unknown every table and database that a DDL statement may have changed."""
    for db, name in list(catalog.names()) if statement.tables is None else statement.tables:
        catalog.forget(db, name, why)
    for db in statement.databases:
        catalog.forget_database(db, why)
