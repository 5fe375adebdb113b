"""Processes the SQL statements in a binlog: transaction control, DDL, and writes that were logged without rows."""

import logging
import re
import unicodedata

import msgpack

from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.header import BinlogEvent
from tailrace.protocol.binlog.events.query import Query, forget_touched
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.binlog.transactions._scan import Scanner
from tailrace.protocol.errors import command
from tailrace.protocol.schema.actions import Truncate
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.statement import Statement, StatementKind
from tailrace.protocol.state.reader_state import ReaderState
from tailrace.protocol.table_filter import quote

log = logging.getLogger(__name__)

_CONTROL = re.compile(rb"(BEGIN|COMMIT|ROLLBACK)\Z|(SAVEPOINT|ROLLBACK TO|XA (?:START|END|COMMIT|ROLLBACK)) (.+)", re.S)
_USE_ROW_FORMAT = "Set binlog_format=ROW on the server and in every session that writes."
_TRIGGERS_ARE_MISSED = (
    "If such a statement changes a captured table through a trigger or a stored function, that change is not "
    f"delivered. {_USE_ROW_FORMAT}"
)
_TRIGGERS_NEED_ROW_FORMAT = (
    "MariaDB always does that for a table that is system-versioned by transaction id. Changes by its triggers are "
    "still delivered, unless the session has left row format."
)


def parse_control(sql: bytes) -> tuple[bytes | None, bytes]:
    """Return a transaction control statement's verb, or None, and its argument. The server has one spelling of each."""
    control = _CONTROL.match(sql)
    return (control[1] or control[2], control[3] or b"") if control else (None, b"")


def savepoint_name(spelled: bytes, dialect: Dialect) -> str:
    """Return a savepoint's name, normalized so that the names which the server considers equal are equal.

    The server quotes the name as the session's settings say, and compares it by utf8_general_ci.
    From 11.5, MariaDB compares it by utf8mb3_general1400_as_ci, in which accents count.
    """
    name = spelled.decode("utf-8", "replace")
    if name[0] in '`"':
        name = name[1:-1].replace(name[0] * 2, name[0])
    return "".join(map(_upper if dialect.mariadb and dialect.version >= (11, 5, 0) else _general_ci_weight, name))


def _upper(letter: str) -> str:
    """Apply Unicode's simple case mapping, in which no letter becomes two."""
    return next(each for each in (letter.upper(), letter.title(), letter) if len(each) == 1)


def _general_ci_weight(letter: str) -> str:
    """Remove case and accents from a Latin, Greek or Cyrillic letter. Short I is a letter of its own."""
    if (letter < "\u0500" or "\u1e00" <= letter < "\u2000") and letter not in "\u0419\u0439":
        letter = unicodedata.normalize("NFD", letter)[0]
    return letter.upper()[0]


class StatementProcessor:
    """Applies statements to the catalog. Their changes become durable only with the end of their transaction."""

    def __init__(self, history: SchemaHistory, scanner: Scanner, state: ReaderState) -> None:
        self._state = state
        self._history = history
        self._scanner = scanner
        self._open_ddl: list[Statement] = []
        self._has_warned = False
        history.warn_about_unlogged(history.catalog.names())

    def process(self, event: BinlogEvent, query: Query) -> None:
        """Apply one statement that is not transaction control, or raise BinlogError if it would lose changes."""
        catalog = self._history.catalog
        if query.why_unreadable and not self._scanner.is_skipped:
            raise errors.unsupported(f"{query.why_unreadable}.")
        statement = query.statement(self._history.dialect, self._history.collations, self._is_shadowed)
        if statement.kind is StatementKind.WRITE and not self._scanner.is_skipped:
            self._check_write(statement, query)
            self._scanner.held_cascades.update(self._history.possible_cascades(statement.tables or ()))
        if (name := statement.temporary) and not catalog.is_free(*name):
            self._state.binlog.shadowed_tables[self._folded(name)] = True
        if query.uses_temporary and not self._scanner.is_skipped and self._truncates_temporary(statement):
            return
        if statement.kind is StatementKind.DDL:
            self._apply_ddl(statement, event, query)
        else:
            catalog.apply(statement)  # A view also occupies a name.

    def save_schema_changes(self) -> None:
        """Move the catalog's changes into the reader state, unless they include DDL of the open transaction."""
        if not self._open_ddl:
            self._state.apply(self._history.catalog.take_changes())

    @property
    def has_open_ddl(self) -> bool:
        """Whether the catalog reflects DDL of the open transaction."""
        return bool(self._open_ddl)

    def roll_back(self) -> None:
        """Mark the tables that the open transaction's DDL touched as unknown."""
        for statement in self._open_ddl:
            forget_touched(self._history.catalog, statement, "its DDL is in a transaction that did not commit")
            self._scanner.clear_table_maps()

    def end_transaction(self) -> None:
        """Allow the ended transaction's schema changes to become durable."""
        self._open_ddl.clear()

    @property
    def _where(self) -> str:
        return f"{self._scanner.file}:{self._scanner.start}"

    def _is_shadowed(self, name: Name) -> bool:
        return self._folded(name) in self._state.binlog.shadowed_tables

    def _folded(self, name: Name) -> str:
        return ".".join(quote(self._history.dialect.folded(part)) for part in name)

    def _truncates_temporary(self, statement: Statement) -> bool:
        """A session in statement format logs TRUNCATE of a temporary table exactly like that of any other table."""
        match statement.actions:
            case [Truncate(name)] if self._history.catalog.is_free(*name):
                return True
            case [Truncate(name)] if self._history.tables.captures(*name) and self._is_shadowed(name):
                raise errors.BinlogError(
                    f"TRUNCATE may refer to {'.'.join(map(quote, name))} or to a temporary table of that name.",
                    code="binlog.ambiguous_truncate",
                    hint=f"{_USE_ROW_FORMAT} If it was not the temporary table, empty it in the destinations yourself.",
                    can_skip=True,
                )
        return False

    def _check_write(self, statement: Statement, query: Query) -> None:
        history = self._history
        versioned = [name for name in statement.tables or () if history.is_versioned_by_transaction(*name)]
        if captured := [name for name in versioned if history.tables.captures(*name)]:
            raise errors.transaction_versioned(*captured[0])
        if table := self._captured_in(statement, query):
            cause, code, hint = "with no rows", "binlog.statement_format", _USE_ROW_FORMAT
            if versioned:
                cause = "since it joins a table that is system-versioned by transaction id"
                code = "binlog.versioned_join"
                hint = (
                    "MariaDB does that even in row format, so read the versioned table in a subquery instead of a "
                    f"join. After a skip, snapshot the captured table again with `{command('snapshot TABLE')}`."
                )
            message = f"a change to {table} was logged as a statement, {cause}."
            raise errors.BinlogError(message, code=code, hint=hint, can_skip=True)
        # Hosted servers log their own heartbeats to the `mysql` database as statements.
        if not self._has_warned and any(db != "mysql" for db, _ in statement.tables or ()):
            self._has_warned = True
            log.warning(
                "At %s, a change to a table that is not captured was logged as a statement. %s",
                self._where,
                _TRIGGERS_NEED_ROW_FORMAT if versioned else _TRIGGERS_ARE_MISSED,
            )

    def _captured_in(self, statement: Statement, query: Query) -> str | None:
        chosen, catalog = self._history.tables, self._history.catalog
        for name in statement.tables or ():
            if chosen.captures(*name):
                return ".".join(map(quote, name))
        if statement.tables is None or any(catalog.is_view(*name) for name in statement.tables):
            return "what may be a captured table"
        # A database that the statement opened and does not name was reached by a trigger, a function or a view.
        text = statement.text.lower()
        for db in query.opened_databases:
            if chosen.may_capture_in(db) and db != query.db and quote(db)[1:-1].lower() not in text:
                return f"what may be a captured table in {quote(db)}, through a trigger or a stored function,"
        return None

    def _apply_ddl(self, statement: Statement, event: BinlogEvent, query: Query) -> None:
        scanner, history, where = self._scanner, self._history, self._where
        self.save_schema_changes()
        self._open_ddl.append(statement)
        scanner.stops_at_end = True
        scanner.clear_table_maps()
        if scanner.is_skipped:
            forget_touched(history.catalog, statement, f"the DDL at {where} is in a transaction that was passed over")
            return
        for change in history.catalog.apply(statement):
            if history.captures_change(change) and scanner.ordinal >= scanner.delivered:
                fields = scanner.ordinal, *change.fields(statement.text)
                scanner.hold(
                    scanner.head(RecordType.DDL, len(fields), event.header) + b"".join(map(msgpack.packb, fields))
                )
            scanner.ordinal += 1
        history.warn_about_unlogged(statement.tables or ())
        if query.error and not statement.is_partial_failure:
            forget_touched(history.catalog, statement, f"the DDL at {where} failed partway")
