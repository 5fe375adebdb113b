"""The outbox pattern: each row that is put into a table is a message."""

import re

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.routing import Template
from tailrace.actors.handlers.builtin.rule import Rule
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.table import Table

_ROUTE = re.compile(r"[\w.-]{1,200}")


class Outbox(Rule):
    """One column names the message's table, and so its topic; another is its key. All else is housekeeping."""

    name = "outbox"
    drops_updates = True

    def __init__(
        self, tables: object, route: object = "aggregatetype", key: object = "aggregateid", to: object = "{db}.{route}"
    ) -> None:
        super().__init__(tables)
        self._route, self._key = options.text("route", route).lower(), options.words("key", key)
        self._columns = options.Columns("key", [name.rstrip("?") for name in (self._route, *self._key)])
        self._to = Template(to, "db", "route")

    def shape(self, table: Table) -> Table:
        self.require(table, self._columns, "Set route and key to the table's own columns.")
        spelled = {column.name.lower(): column.name for column in table.columns}
        return table._replace(key=tuple(spelled[name.rstrip("?")] for name in self._key))

    def name_for(self, db: str, table: str) -> tuple[str, str] | None:
        return None if self.applies(db, table) else (db, table)

    def may_name(self, db: str, other: Table) -> bool:
        """Whether some route in an outbox of this database would give messages the name of that table."""
        parts = (re.escape(part).replace("\0", _ROUTE.pattern) for part in self._to.filled(db=db, route="\0"))
        return all(map(re.fullmatch, parts, (other.db, other.name)))

    def row(self, row: Row) -> Row | None:
        if row.op not in ("insert", "read"):
            return None
        shape = self.shape_of(row)
        values = {name.lower(): value for name, value in (row.after or {}).items()}
        if not self._columns.names <= values.keys():
            raise self.needs_full_images(row)
        if not isinstance(route := values[self._route], str | int) or not _ROUTE.fullmatch(str(route)):
            raise self.error(
                f"found no usable name in the column {self._route!r} of the row {row.id}",
                "A route has 1 to 200 letters, digits, dots, dashes and underscores. "
                "Put a handler before this one that mends or drops that row.",
            )
        row.definition = shape
        row.db, row.table = self._to.filled(db=row.db, route=str(route))
        return row

    def ddl(self, ddl: Ddl) -> Ddl | None:
        return None if self.covers(ddl) else ddl
