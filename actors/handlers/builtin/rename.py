"""Gives tables other names, one for one."""

from tailrace.actors.handlers.builtin.routing import RoutingHandler
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.table import Table


class Rename(RoutingHandler):
    name = "rename"

    def __init__(self, tables: object, to: object) -> None:
        super().__init__(tables, to)
        for at, field in enumerate(("{db}", "{table}")):
            names = {pattern[at] for pattern in self._patterns}
            if (len(names) > 1 or set("*?") & set(min(names))) and field not in self.to.text:
                raise ValueError(f"could give several tables one name. Put {field} in to, or use merge")

    def shape(self, table: Table) -> Table:
        db, name = self.name_for(table.db, table.name)
        return table._replace(db=db, name=name)

    def row(self, row: Row) -> Row:
        row.definition = shape = self.shape_of(row)
        row.db, row.table = shape.db, shape.name
        return row

    def ddl(self, ddl: Ddl) -> Ddl:
        if (outcome := ddl.outcome) and outcome.renamed_from:
            ddl.outcome = outcome = outcome._replace(renamed_from=self.name_for(*outcome.renamed_from))
        if not self.covers(ddl):
            return self.passed_on(ddl)
        ddl.db, ddl.table = db, name = self.name_for(ddl.db or "", ddl.table or "")
        if outcome and outcome.definition:
            ddl.outcome = outcome._replace(definition=outcome.definition._replace(db=db, name=name))
        return ddl
