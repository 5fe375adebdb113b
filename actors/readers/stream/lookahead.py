"""Checks that the server's current table definitions apply at an earlier position, which needs no DDL in between."""

from collections.abc import Iterable, Iterator

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.source import cascades, definitions
from tailrace.actors.source.resumable import ResumableDump
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.binlog.events.header import position_key
from tailrace.protocol.binlog.events.query import Query
from tailrace.protocol.binlog.seek.skim import STATEMENTS, skim
from tailrace.protocol.binlog.transactions._scan import Skimmer
from tailrace.protocol.position import Position
from tailrace.protocol.schema.actions import Truncate
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.batch_changes import is_at_or_past


class LookAhead:
    """Skims the binlog ahead of the reader, each part once, and remembers the latest DDL on each table and database.

    It asks for the binlog's end after it has read the definitions. The server logs DDL before its result is visible,
    so all DDL that those definitions reflect lies before that end.
    """

    def __init__(self, server: SourceServer, catalog: Catalog) -> None:
        self._source = server.source
        self._dialect = server.dialect
        self._collations = server.collations
        self._catalog = catalog
        self._reached = Position("", 0)
        self._tables: dict[tuple[str, str], Position] = {}
        self._databases: dict[str, Position] = {}
        self._unparsed_ddl: Position | None = None

    @property
    def changed_databases(self) -> list[str]:
        """The databases that the skimmed DDL has created, altered or dropped."""
        return list(self._databases)

    def load_all(self, server: SourceServer, start: Position) -> Iterator[None]:
        """Read every definition now. Return the steps that then forget those which do not apply at `start`."""
        cascades.load_catalog(self._catalog, server)
        return self._forget_changed(start, Position(*server.status()[:2]))

    def recover(self, db: str, name: str, here: Position) -> Iterator[None]:
        """Read one table's definition from the server, and keep it unless DDL has changed it since `here`.

        Its foreign keys stay unknown if it has any, so that `ForeignKeyLearner` finds what they may have changed.
        """
        catalog, cause = self._catalog, self._catalog.why_unknown(db, name)
        is_kept = False
        try:
            with SourceServer.connect(self._source) as server:
                definitions.load_table(catalog, server.query, db, name)
                definition = catalog.definition(db, name)
                if definition and (definition.foreign_keys or cascades.with_hidden_keys(server, [(db, name)])):
                    catalog.set_foreign_keys(db, name, None)
                end = Position(*server.status()[:2])
            yield from self.skim(here, end)
            for ddl in self._tables.get(self._key(db, name)), self._unparsed_ddl:
                if ddl and not is_at_or_past(here, ddl):
                    cause = _changed_by(ddl)
                    return
            is_kept = True
        finally:
            if not is_kept:
                catalog.forget(db, name, cause, keeps_children=True)

    def last_ddl(self, names: Iterable[Name]) -> Position:
        """Return where the latest DDL that was skimmed and may concern one of these tables starts."""
        found = [self._unparsed_ddl]
        for db, name in names:
            found += self._tables.get(self._key(db, name)), self._databases.get(db)
        return max(filter(None, found), key=lambda each: position_key(each.file, each.offset), default=Position("", 0))

    def _forget_changed(self, start: Position, end: Position) -> Iterator[None]:
        # Forgetting a table also makes the foreign keys that refer to it unknown.
        yield from self.skim(start, end)
        for db, ddl in self._databases.items():
            self._catalog.forget_database(db, _changed_by(ddl))
        for (db, name), ddl in self._tables.items():
            self._catalog.forget(db, name, _changed_by(ddl))
        if self._unparsed_ddl:
            for db, name in list(self._catalog.names()):
                self._catalog.forget(db, name, _changed_by(self._unparsed_ddl))

    def skim(self, start: Position, end: Position) -> Iterator[None]:
        """Record the DDL between two positions. Yield after each read."""
        start = start if is_at_or_past(start, self._reached) else self._reached
        if is_at_or_past(start, end):
            return
        if start.offset >> 32:
            start = Position(start.file, 4)
        with ResumableDump(self._source, start, follow=True) as dump:
            skimmer = Skimmer(start.file, start.offset, dump.checksum)
            while not is_at_or_past(Position(skimmer.file, skimmer.offset), end):
                for event in skim(skimmer, dump.read_or_reconnect(PAUSE)):
                    if event.type in STATEMENTS:
                        self._record(Query.of(event), Position(skimmer.file, skimmer.start))
                yield None
        self._reached = end

    def _record(self, query: Query, where: Position) -> None:
        statement = query.statement(self._dialect, self._collations)
        if all(isinstance(action, Truncate) for action in statement.actions):
            return
        if statement.tables is None:
            self._unparsed_ddl = where
        self._tables.update((self._key(db, name), where) for db, name in statement.tables or ())
        self._databases.update((db, where) for db in statement.databases)

    def _key(self, db: str, name: str) -> tuple[str, str]:
        return self._dialect.folded(db), self._dialect.folded(name)


def _changed_by(ddl: Position) -> str:
    return f"the server has only its definition after the DDL at {ddl}"
