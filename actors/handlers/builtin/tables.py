"""Keeps or drops whole tables."""

from tailrace.actors.handlers.builtin.rule import Rule
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.table import Table


class DropTables(Rule):
    name = "drop-tables"

    def shape(self, table: Table) -> None:
        return None

    def name_for(self, db: str, table: str) -> tuple[str, str] | None:
        return None if self.applies(db, table) else (db, table)

    def row(self, row: Row) -> None:
        return None

    def ddl(self, ddl: Ddl) -> Ddl | None:
        return None if self.covers(ddl) else ddl


class KeepTables(DropTables):
    name = "keep-tables"

    def _applies(self, db: str, table: str) -> bool:
        return not self.tables.captures(db, table)
