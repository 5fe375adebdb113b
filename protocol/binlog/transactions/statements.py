"""What the statements in a log mean for the stream: DDL changes the catalog, and a write has no rows to deliver."""

import logging
from collections.abc import Callable, Mapping

import msgpack

from tailrace.protocol.batch.format import Record
from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.header import BinlogEvent
from tailrace.protocol.binlog.events.query import Query, forget_touched
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.binlog.transactions._scan import Scanner
from tailrace.protocol.schema.actions import Truncate
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.statement import Statement, StatementKind
from tailrace.protocol.table_filter import quote

log = logging.getLogger(__name__)

HIDDEN_NOTE = "log/hidden/"
"""One for each table that the log has shown a temporary table to hide."""

_TRIGGERS_ARE_MISSED = (
    "If such a statement reaches a captured table through a trigger or a stored function, that change is not "
    f"delivered. {errors.ROW_FORMAT}"
)
_TRIGGERS_NEED_ROW_FORMAT = (
    "MariaDB always does that for a table that is system-versioned by transaction id. What its triggers change is "
    "still delivered, unless the session has left row format."
)


class Statements:
    """What DDL does to the catalog becomes durable with the end of its transaction, not before."""

    def __init__(
        self,
        history: SchemaHistory,
        scanner: Scanner,
        notes: Mapping[str, bytes],
        note: Callable[[str, bytes | None], None],
    ) -> None:
        self._stream_notes = notes
        self._note = note
        self._history = history
        self._scanner = scanner
        self._open_ddl: list[Statement] = []
        self._notes: dict[str, bytes | None] = {}
        self._has_warned = False
        history.warn_of_unlogged(history.catalog.names())

    def take(self, event: BinlogEvent, query: Query) -> None:
        catalog = self._history.catalog
        if query.why_unreadable and not self._scanner.is_skipped:
            raise errors.BinlogError(query.why_unreadable, errors.UPGRADE, can_skip=True)
        statement = query.statement(self._history.dialect, self._history.collations, self._is_hidden)
        if statement.kind is StatementKind.WRITE and not self._scanner.is_skipped:
            self._judge_write(statement, query)
        if (name := statement.temporary) and not catalog.is_free(*name):
            self._note(self._hidden_note(name), b"")
        if query.uses_temporary and not self._scanner.is_skipped and self._truncates_temporary(statement):
            return
        if statement.kind is StatementKind.DDL:
            self._apply_ddl(statement, event, query)
        else:
            catalog.apply(statement)  # a view takes a name too

    def take_notes(self) -> dict[str, bytes | None]:
        """The catalog's changes, less those of the open transaction."""
        self._settle()
        notes, self._notes = self._notes, {}
        return notes

    @property
    def has_open_ddl(self) -> bool:
        return bool(self._open_ddl)

    def undo(self) -> None:
        for statement in self._open_ddl:
            forget_touched(self._history.catalog, statement, "its DDL is in a transaction that did not commit")
            self._scanner.forget_maps()

    def end_transaction(self) -> None:
        self._open_ddl.clear()

    @property
    def _where(self) -> str:
        return f"{self._scanner.file}:{self._scanner.start}"

    def _settle(self) -> None:
        if not self._open_ddl:
            self._notes.update(self._history.catalog.take_notes())

    def _is_hidden(self, name: Name) -> bool:
        return self._hidden_note(name) in self._stream_notes

    def _hidden_note(self, name: Name) -> str:
        return HIDDEN_NOTE + ".".join(quote(self._history.dialect.folded(part)) for part in name)

    def _truncates_temporary(self, statement: Statement) -> bool:
        """A session that logs statements logs TRUNCATE of a temporary table just like that of any other."""
        match statement.actions:
            case [Truncate(name)] if self._history.catalog.is_free(*name):
                return True
            case [Truncate(name)] if self._history.tables.captures(*name) and self._is_hidden(name):
                cause = f"TRUNCATE may mean {'.'.join(map(quote, name))} or a temporary table of that name"
                hint = f"{errors.ROW_FORMAT} If it was not the temporary table, empty the table's copies yourself."
                raise errors.BinlogError(cause, hint, can_skip=True)
        return False

    def _judge_write(self, statement: Statement, query: Query) -> None:
        history = self._history
        versioned = [name for name in statement.tables or () if history.is_versioned_by_transaction(*name)]
        if captured := [name for name in versioned if history.tables.captures(*name)]:
            raise errors.BinlogError(*errors.versioned_by_transaction(*captured[0]), can_skip=True)
        if what := self._captured_in(statement, query):
            if versioned:
                cause = f"a change to {what} was logged as a statement, since it joins a table that is "
                raise errors.BinlogError(
                    cause + "system-versioned by transaction id", errors.JOINS_VERSIONED, can_skip=True
                )
            cause = f"a change to {what} was logged as a statement, with no rows"
            raise errors.BinlogError(cause, errors.ROW_FORMAT, can_skip=True)
        # Hosted servers log their own heartbeats to `mysql` this way.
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
        self._settle()
        self._open_ddl.append(statement)
        scanner.is_watched = True
        scanner.forget_maps()
        if scanner.is_skipped:
            forget_touched(history.catalog, statement, f"the DDL at {where} is in a transaction that was passed over")
            return
        for change in history.catalog.apply(statement):
            if history.concerns(change) and scanner.ordinal >= scanner.delivered:
                fields = scanner.ordinal, *change.fields(statement.text)
                scanner.hold(scanner.head(Record.DDL, len(fields), event.header) + b"".join(map(msgpack.packb, fields)))
            scanner.ordinal += 1
        history.warn_of_unlogged(statement.tables or ())
        if query.error and not statement.is_what_failed:
            forget_touched(history.catalog, statement, f"the DDL at {where} failed partway")
