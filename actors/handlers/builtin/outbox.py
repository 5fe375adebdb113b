"""This handler implements the outbox pattern, in which each row inserted into a table is a message."""

import re

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler
from tailrace.actors.handlers.builtin.routing import Template
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.table import Table

_ROUTE = re.compile(r"[\w.-]{1,200}")


class Outbox(BuiltinHandler):
    """One column names the message's table, and so its topic, and another is its key. Other changes are dropped."""

    name = "outbox"
    drops_updates = True

    def __init__(
        self, tables: object, route: object = "aggregatetype", key: object = "aggregateid", to: object = "{db}.{route}"
    ) -> None:
        super().__init__(tables)
        self._route, self._key = options.text("route", route).lower(), options.words("key", key)
        self._columns = options.Columns("key", [name.rstrip("?") for name in (self._route, *self._key)])
        self._to = Template(to, "db", "route")

    def transform_table(self, table: Table) -> Table:
        self.require(table, self._columns, "Set route and key to the table's own columns.")
        names = {column.name.lower(): column.name for column in table.columns}
        return table._replace(key=tuple(names[name.rstrip("?")] for name in self._key))

    def name_for(self, db: str, table: str) -> tuple[str, str] | None:
        return None if self.applies(db, table) else (db, table)

    def may_name(self, db: str, other: Table) -> bool:
        """Return whether some route in an outbox of this database would give messages that table's name."""
        parts = (re.escape(part).replace("\0", _ROUTE.pattern) for part in self._to.filled(db=db, route="\0"))
        return all(map(re.fullmatch, parts, (other.db, other.name)))

    def transform_row(self, row: Row) -> Row | None:
        if row.op not in ("insert", "read"):
            return None
        definition = self.definition_of(row)
        values = {name.lower(): value for name, value in (row.after or {}).items()}
        if not self._columns.names <= values.keys():
            raise self.partial_image_error(row)
        if not isinstance(route := values[self._route], str | int) or not _ROUTE.fullmatch(str(route)):
            raise self.error(
                "handler.invalid_route",
                f"found no usable name in the column {self._route!r} of the row {row.id}",
                "A route has 1 to 200 letters, digits, dots, dashes and underscores. "
                "Put a handler before this one that fixes or drops that row.",
            )
        row.definition = definition
        row.db, row.table = self._to.filled(db=row.db, route=str(route))
        return row

    def transform_ddl(self, ddl: Ddl) -> Ddl | None:
        return None if self.covers(ddl) else ddl
