"""What the handlers that hide columns share. They halt rather than let a value by."""

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.literals import without_literals
from tailrace.actors.handlers.builtin.rule import Rule, images, label
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table


class RedactingHandler(Rule):
    keeps_key = False
    """Different values stay different, so a hidden column can still tell rows apart."""

    def __init__(self, tables: object, columns: object, allow_no_table: object = False) -> None:
        super().__init__(tables)
        self.columns = options.Columns("columns", columns)
        self.allows_no_table = options.switch("allow-no-table", allow_no_table)

    def hides(self, name: str) -> bool:
        return name in self.columns

    def column(self, column: Column) -> Column | None:
        """What stands for a hidden column, with neither its default nor its labels; None if it is dropped."""
        return None

    def hide(self, image: dict[str, object], name: str) -> None:
        del image[name]

    def shape(self, table: Table) -> Table:
        self.require(table, self.columns)
        columns = tuple(filter(None, (self.column(each) if self.hides(each.name) else each for each in table.columns)))
        if not columns:
            raise self.error(f"leaves {label(table)} no column", "To drop the whole table, use drop-tables.")
        # What is left of such a key would make different rows look like one.
        is_lost = not self.keeps_key and any(map(self.hides, table.key))
        return table._replace(columns=columns, key=() if is_lost else table.key)

    def row(self, row: Row) -> Row:
        row.definition = self.shape_of(row)
        # An earlier handler may have made one dict both images, or shared it between rows.
        row.before, row.after = (None if image is None else dict(image) for image in (row.before, row.after))
        for image in images(row):
            for name in [name for name in image if self.hides(name)]:
                self.hide(image, name)
        return row

    def check_rename(self, old: Name, new: Name) -> None:
        if self.applies(*old) and not self.applies(*new):
            raise self.error(
                f"covers {'.'.join(old)!r}, which DDL renames to {'.'.join(new)!r}, where its values would show",
                "Add the new name to the handler's tables, with allow-no-table = true if either name is gone.",
            )

    def ddl(self, ddl: Ddl) -> Ddl:
        if not self.covers(ddl):
            return ddl
        outcome = ddl.outcome or DdlOutcome()
        if table := outcome.definition:
            ddl.outcome = self._outcome(outcome, table._replace(db=ddl.db or "", name=ddl.table or ""))
        if self._may_show_values(ddl.sql):
            ddl.sql = without_literals(ddl.sql)
        return ddl

    def _may_show_values(self, sql: str) -> bool:
        text = sql.lower().replace("``", "`")
        return any(name in text for name in (*self.columns.names, "partition"))

    def _to_go_on_hiding(self, old: str, new: str) -> str:
        return f'In its columns, write both names as "{old}?", "{new}?".'

    def _outcome(self, outcome: DdlOutcome, table: Table) -> DdlOutcome:
        sources = dict(zip((column.name for column in table.columns), outcome.sources or (), strict=False))
        for name, source in sources.items():
            if source and self.hides(source) and not self.hides(name):
                raise self.error(
                    f"hides the column {source!r} of {label(table)}, which DDL renames to {name!r}",
                    self._to_go_on_hiding(source, name),
                )
        shaped = self.shape(table)
        kept = outcome.sources and tuple(sources[column.name] for column in shaped.columns)
        return outcome._replace(definition=shaped, sources=kept)
