"""These handlers give rows another table name: rename, merge and outbox."""

import logging
import re
from collections.abc import Iterable
from itertools import dropwhile

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler, images, label
from tailrace.actors.handlers.spec import CHANGES_ONLY
from tailrace.protocol.batch.events import Ddl, Event, Events, Row
from tailrace.protocol.errors import command
from tailrace.protocol.schema.cascade_planner import TableHandling
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.effects import DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome, ShardOutcome
from tailrace.protocol.schema.shadow_names import is_shadow_name, real_names
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.table_filter import TableFilter, quote

log = logging.getLogger(__name__)

_PART = re.compile(r"(?:`[^`]*`|[^.`])+")
_FIELD = re.compile(r"\{(\w*)\}")
_ROUTE = re.compile(r"[\w.-]{1,200}")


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

    covers_shadows = False

    def __init__(self, tables: object, to: object) -> None:
        super().__init__(tables)
        self.to = Template(to, "db", "table")
        self._patterns = [_parts_of(pattern) for pattern in self.tables.unmatched(())] or [["*", "*"]]

    def name_for(self, db: str, table: str) -> tuple[str, str]:
        return self.to.filled(db=db, table=table) if self.applies(db, table) else (db, table)

    def may_change(self, db: str, table: str) -> bool:
        return super().may_change(db, table) or (is_shadow_name(table) and self.withholds(Table(db, table, ())))

    def withholds(self, table: Table) -> bool:
        """Drop a shadow table if a later rule covers its real table's new name, and would not recognize its own."""
        reals = [table.shadow_of] if table.shadow_of else real_names(table.name, self.tables.table_names())
        return any(self._escapes_later_rule(table[:2], (table.db, real)) for real in reals)

    def _escapes_later_rule(self, shadow: Name, real: Name) -> bool:
        if not (self.applies(*shadow) or self.applies(*real)):
            return False
        names: tuple[Name | None, Name | None] = shadow, real
        for handler in (self, *self.later):
            if not (names[0] and names[1]):
                break
            if handler.covers_shadows and handler.applies(*names[1]) and not handler.applies(*names[0]):
                return True
            names = handler.name_for(*names[0]), handler.name_for(*names[1])
        return False

    def renamed(self, table: Table) -> Table:
        """Return a definition under its new name. A shadow table then refers to its real table's new name."""
        db, name = self.name_for(table.db, table.name)
        shadow_of = table.shadow_of and self.name_for(table.db, table.shadow_of)[1]
        return table._replace(db=db, name=name, shadow_of=shadow_of)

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
        return self.renamed(table)

    def transform_row(self, row: Row) -> Row:
        row.definition = table = self.definition_of(row)
        row.db, row.table = table.db, table.name
        return row

    def transform_ddl(self, ddl: Ddl) -> Ddl:
        if (outcome := ddl.outcome) and outcome.renamed_from:
            ddl.outcome = outcome = outcome._replace(renamed_from=self.name_for(*outcome.renamed_from))
        if not self.covers(ddl):
            return self.forward_ddl(ddl)
        table = self.renamed(
            Table(ddl.db or "", ddl.table or "", (), shadow_of=outcome.real_table if outcome else None)
        )
        ddl.db, ddl.table = table[:2]
        if outcome:
            old = outcome.definition
            definition = old and table._replace(columns=old.columns, key=old.key)
            ddl.outcome = outcome._replace(definition=definition, shadow_of=table.shadow_of)
        return ddl


class Merge(RoutingHandler):
    """Shards become one table. A shard's DDL never empties or drops that table, and names the shard in its outcome."""

    name = "merge"

    def __init__(
        self, tables: object, to: object, shard_column: object = "_shard", stale: object = "halt", _stream: str = ""
    ) -> None:
        super().__init__(tables, to)
        is_off = str(shard_column).lower() == "false"
        self.shard_column = None if is_off else options.text("shard-column", shard_column)
        if (choice := str(stale).strip().lower()) not in ("halt", "accept"):
            raise ValueError('takes "halt" or "accept" for stale')
        self._accepts = choice == "accept"
        self._prefix = f"{_stream}." if _stream else ""

    def shard_of(self, db: str, table: str) -> str:
        """Return the value that a shard's rows have in the shard column."""
        return f"{self._prefix}{db}.{table}"

    def separates(self, db: str, table: str) -> bool:
        """Return whether destinations can remove this shard's rows. Its column must reach them, and be the only one."""
        if not self.shard_column or self._accepts or self._may_be_merged(db, table) or self._rewriter:
            return False
        name: Name | None = self.to.filled(db=db, table=table)
        for handler in self.later:
            is_merge = isinstance(handler, Merge)
            if name and handler.applies(*name) and (is_merge or handler.hides(name, self.shard_column)):
                return False
            name = name and handler.name_for(*name)
        return True

    @property
    def _rewriter(self) -> str | None:
        """The first later handler of the user's that may change the shard column.

        A named stream needs the column to share a table. So there a handler is trusted, and table destinations check.
        """
        column = (self.shard_column or "").lower()
        for spec in self.later_specs:
            if spec.module and column in spec.options.get(CHANGES_ONLY, () if self._prefix else (column,)):
                return spec.use
        return None

    def _may_be_merged(self, db: str, table: str) -> bool:
        routing = (each for each in self.earlier if isinstance(each, RoutingHandler))
        return any(each._may_produce(db, table) for each in dropwhile(lambda e: not isinstance(e, Merge), routing))

    def withholds(self, table: Table) -> bool:
        """A shadow table is not a shard, even if the patterns match it."""
        return self.is_shadow(table) or super().withholds(table)

    def transform_table(self, table: Table) -> Table:
        columns, key = table.columns, table.key
        if self.shard_column:
            if self.shard_column.lower() in (column.name.lower() for column in columns):
                problem = f"adds the column {self.shard_column!r}, which {label(table)} already has"
                raise self.error("handler.duplicate_column", problem, "Set shard-column to another name.")
            column = Column(self.shard_column, "varchar", False, length=255, charset="utf8mb4", declared="varchar(255)")
            columns += (column._replace(shard=self.shard_of(*table[:2])) if self.separates(*table[:2]) else column,)
            key = key and (self.shard_column, *key)
        return self.renamed(table._replace(columns=columns, key=key))

    def transform_row(self, row: Row) -> Row:
        row.definition = table = self.definition_of(row)
        if self.shard_column:
            for image in images(row):
                image[self.shard_column] = self.shard_of(row.db, row.table)
        row.db, row.table = table.db, table.name
        return row

    def handling_after(self, handling: TableHandling, table: Table) -> TableHandling:
        if handling.shard or not self.shard_column or not handling.target:
            return handling._replace(why_unknown="no single column tells the shards of a merged table apart")
        return handling._replace(shard=(self.shard_column, self.shard_of(*handling.target)))

    def transform_ddl(self, ddl: Ddl) -> Ddl | None:
        if not self.covers(ddl):
            return self.forward_ddl(ddl)
        db, table = ddl.db or "", ddl.table or ""
        merged = self.name_for(db, table)
        if self.shard_column and self.separates(db, table):
            return self._of_shard(ddl, db, table, self.shard_column)
        if what := _why_stale(ddl):
            shard, name = self.shard_of(db, table), ".".join(merged)
            if not self._accepts:
                cause = "That needs one shard column, which no later handler hides. "
                if self.shard_column and self._rewriter:
                    cause = (
                        f"The handler {self._rewriter} may change {self.shard_column!r}. If it does not, "
                        "put it before merge, or list the columns that it changes in its option changes-only.\n"
                    )
                raise self.error(
                    "handler.stale_shard",
                    f"cannot remove the earlier rows of the shard {shard!r} from {name!r}, and that shard {what}",
                    f'{cause}Add stale = "accept" to merge to continue with those rows left in the destinations. '
                    f"To get rid of them, then delete them there and snapshot the shard: {command('snapshot TABLE')}",
                )
            log.warning("The shard %r %s. Destinations keep its earlier rows in %r.", shard, what, name)
            return None
        if not ddl.sql:
            return None
        # The shards' definitions may differ, so destinations learn of new columns from rows.
        (ddl.db, ddl.table), ddl.outcome = merged, None
        return ddl

    def _of_shard(self, ddl: Ddl, db: str, table: str, column: str) -> Ddl:
        """Return DDL that does no harm to the other shards if its reader takes it for the whole merged table's."""
        outcome, merged = ddl.outcome or DdlOutcome(), self.name_for(db, table)
        old = outcome.renamed_from
        origin = self.shard_of(*old) if old and self.applies(*old) and self.name_for(*old) == merged else None
        shard = ShardOutcome(column, self.shard_of(db, table), ddl.op, outcome.exists, origin)
        if ddl.op == "truncate" or not outcome.exists:
            ddl.sql = f"/* The shard {shard.name.replace('*/', '* /')} {_why_stale(ddl)}. */"
            ddl.effects = tuple(dict.fromkeys((*ddl.effects, DROPS_ROWS)))
        definition = outcome.definition and self.transform_table(outcome.definition._replace(db=db, name=table))
        sources = outcome.sources and (*outcome.sources, column)
        ddl.outcome = DdlOutcome(
            definition, sources=sources, indexes=outcome.indexes, shard=shard, charset=outcome.charset
        )
        (ddl.db, ddl.table), ddl.op = merged, "ddl"
        return ddl


def _why_stale(ddl: Ddl) -> str | None:
    outcome = ddl.outcome or DdlOutcome()
    if ddl.op == "truncate":
        return "is snapshotted again" if (ddl.tx or "").startswith("snapshot-") else "is truncated"
    if not outcome.exists:
        return "is dropped or renamed"
    if DROPS_ROWS in ddl.effects:
        return "loses rows by DDL"
    columns = outcome.definition.columns if outcome.definition else ()
    if any(source not in (None, each.name) for each, source in zip(columns, outcome.sources or (), strict=False)):
        return "has a column renamed"
    return None


class Outbox(BuiltinHandler):
    """Each inserted row is a message. One column names its table, and another is its key. Other changes are dropped."""

    name = "outbox"
    drops_updates = drops_ddl = True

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

    def withholds(self, table: Table) -> bool:
        """The rows that a tool copies to a shadow table have been messages already."""
        return self.is_shadow(table)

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
