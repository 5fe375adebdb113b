"""What the handlers that give tables another name share."""

import re
from collections.abc import Iterable

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.rule import Rule
from tailrace.protocol.batch.events import Ddl, Event, Events
from tailrace.protocol.table_filter import TableFilter, quote

_PART = re.compile(r"(?:`[^`]*`|[^.`])+")
_FIELD = re.compile(r"\{(\w*)\}")


def parts_of(name: str) -> list[str]:
    """The database and the table, as they were written."""
    return [part.strip() for part in _PART.findall(name)]


class Template:
    """`DATABASE.TABLE`, with fields in braces."""

    def __init__(self, written: object, *fields: str) -> None:
        self.text = options.text("to", written)
        self.parts = [part.replace("`", "") for part in parts_of(self.text)]
        bare = _FIELD.sub(lambda found: "x" if found[1] in fields else found[0], self.text)
        if len(self.parts) != 2 or not all(self.parts) or re.search(r"[{}*?]", bare):
            allowed = " and ".join(f"{{{field}}}" for field in fields)
            raise ValueError(f"takes DATABASE.TABLE for to, in which {allowed} may stand")

    def filled(self, **values: str) -> tuple[str, str]:
        db, table = (_FIELD.sub(lambda found: values[found[1]], part) for part in self.parts)
        return db, table

    def pattern(self, **patterns: str) -> str:
        """The table pattern for all that it gives, with a pattern for each field."""
        return ".".join(
            "".join(
                patterns[piece] if at % 2 else piece and quote(piece) for at, piece in enumerate(_FIELD.split(part))
            )
            for part in self.parts
        )


class RoutingHandler(Rule):
    def __init__(self, tables: object, to: object) -> None:
        super().__init__(tables)
        self.to = Template(to, "db", "table")
        self._patterns = [parts_of(pattern) for pattern in self.tables.unmatched(())] or [["*", "*"]]

    def name_for(self, db: str, table: str) -> tuple[str, str]:
        return self.to.filled(db=db, table=table) if self.applies(db, table) else (db, table)

    def before(self, events: Events) -> Iterable[Event]:
        for db, table in events.summary.tables:
            self._keep_apart(db, table)
        return super().before(events)

    def _keep_apart(self, db: str, table: str) -> None:
        if [db, table] == self.to.parts and not self.applies(db, table):
            raise self.error(
                f"gives the name {self.to.text!r}, which another table of the stream has",
                "Choose another name, or make the two one table with a single merge.",
            )

    def _may_give(self, db: str, table: str) -> bool:
        given = (self.to.pattern(db=parts[0], table=parts[-1]) for parts in self._patterns)
        return any(TableFilter(pattern).captures(db, table) for pattern in given)

    def passed_on(self, ddl: Ddl) -> Ddl:
        """For DDL that it does not cover."""
        if ddl.db is not None and ddl.table is not None:
            self._keep_apart(ddl.db, ddl.table)
            # Tables that were there at the start have been surveyed.
            outcome = ddl.outcome
            is_new = outcome and outcome.definition and (outcome.sources is None or outcome.renamed_from)
            if is_new and self._may_give(ddl.db, ddl.table):
                raise self.error(
                    f"could give another table the name of the new table {f'{ddl.db}.{ddl.table}'!r}",
                    "Choose another name for to, list the handler's tables one by one, or drop that table before it.",
                )
        elif self.to.parts[0] != "{db}":
            # A replica would drop the tables that were moved into this database. Its own have events of their own.
            ddl.effects = ()
        return ddl
