"""These handlers give tables other names."""

import re
from collections.abc import Iterable

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler
from tailrace.protocol.batch.events import Ddl, Event, Events, Row
from tailrace.protocol.schema.table import Table
from tailrace.protocol.table_filter import TableFilter, quote

_PART = re.compile(r"(?:`[^`]*`|[^.`])+")
_FIELD = re.compile(r"\{(\w*)\}")


def _parts_of(name: str) -> list[str]:
    """Split a name into its database and table, keeping any quotes."""
    return [part.strip() for part in _PART.findall(name)]


class Template:
    """A template is `DATABASE.TABLE`, with fields in braces."""

    def __init__(self, written: object, *fields: str) -> None:
        self.text = options.text("to", written)
        self.parts = [part.replace("`", "") for part in _parts_of(self.text)]
        bare = _FIELD.sub(lambda found: "x" if found[1] in fields else found[0], self.text)
        if len(self.parts) != 2 or not all(self.parts) or re.search(r"[{}*?]", bare):
            allowed = " and ".join(f"{{{field}}}" for field in fields)
            raise ValueError(f"takes DATABASE.TABLE for to, which may contain {allowed}")

    def filled(self, **values: str) -> tuple[str, str]:
        """Return the database and the table, with these values for the fields."""
        db, table = (_FIELD.sub(lambda found: values[found[1]], part) for part in self.parts)
        return db, table

    def pattern(self, **patterns: str) -> str:
        """Return a table pattern for every name that the template can produce, given a pattern for each field."""
        return ".".join(
            "".join(
                patterns[piece] if at % 2 else piece and quote(piece) for at, piece in enumerate(_FIELD.split(part))
            )
            for part in self.parts
        )


class RoutingHandler(BuiltinHandler):
    """This handler renames tables by the template `to`, and fails if a new name collides with another table's."""

    def __init__(self, tables: object, to: object) -> None:
        super().__init__(tables)
        self.to = Template(to, "db", "table")
        self._patterns = [_parts_of(pattern) for pattern in self.tables.unmatched(())] or [["*", "*"]]

    def name_for(self, db: str, table: str) -> tuple[str, str]:
        return self.to.filled(db=db, table=table) if self.applies(db, table) else (db, table)

    def before(self, events: Events) -> Iterable[Event]:
        for db, table in events.summary.tables:
            self._check_collision(db, table)
        return super().before(events)

    def _check_collision(self, db: str, table: str) -> None:
        if [db, table] == self.to.parts and not self.applies(db, table):
            problem = f"produces the name {self.to.text!r}, which another table of the stream has"
            raise self.error("handler.name_collision", problem, "Choose another name, or merge both tables.")

    def _may_produce(self, db: str, table: str) -> bool:
        given = (self.to.pattern(db=parts[0], table=parts[-1]) for parts in self._patterns)
        return any(TableFilter(pattern).captures(db, table) for pattern in given)

    def forward_ddl(self, ddl: Ddl) -> Ddl:
        """Check and return DDL for a table that this handler does not apply to."""
        if ddl.db is not None and ddl.table is not None:
            self._check_collision(ddl.db, ddl.table)
            # The preflight has checked the tables that existed at the start.
            outcome = ddl.outcome
            is_new = outcome and outcome.definition and (outcome.sources is None or outcome.renamed_from)
            if is_new and self._may_produce(ddl.db, ddl.table):
                problem = f"could give another table the name of the new table {f'{ddl.db}.{ddl.table}'!r}"
                hint = "Choose another name for to, list the handler's tables one by one, or drop that table before it."
                raise self.error("handler.name_collision", problem, hint)
        elif self.to.parts[0] != "{db}":
            # A destination would drop the tables routed into this database too. Each real table has its own event.
            ddl.effects = ()
        return ddl


class Rename(RoutingHandler):
    """Each table keeps a name of its own. `Merge` gives several tables one name."""

    name = "rename"

    def __init__(self, tables: object, to: object) -> None:
        super().__init__(tables, to)
        for at, field in enumerate(("{db}", "{table}")):
            names = {pattern[at] for pattern in self._patterns}
            if (len(names) > 1 or set("*?") & set(min(names))) and field not in self.to.text:
                raise ValueError("could give several tables one name", f"Put {field} in to, or use merge.")

    def transform_table(self, table: Table) -> Table:
        db, name = self.name_for(table.db, table.name)
        return table._replace(db=db, name=name)

    def transform_row(self, row: Row) -> Row:
        row.definition = table = self.definition_of(row)
        row.db, row.table = table.db, table.name
        return row

    def transform_ddl(self, ddl: Ddl) -> Ddl:
        if (outcome := ddl.outcome) and outcome.renamed_from:
            ddl.outcome = outcome = outcome._replace(renamed_from=self.name_for(*outcome.renamed_from))
        if not self.covers(ddl):
            return self.forward_ddl(ddl)
        ddl.db, ddl.table = db, name = self.name_for(ddl.db or "", ddl.table or "")
        if outcome and outcome.definition:
            ddl.outcome = outcome._replace(definition=outcome.definition._replace(db=db, name=name))
        return ddl
