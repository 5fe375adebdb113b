"""These handlers hide the values of columns."""

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler, images, label
from tailrace.actors.handlers.builtin.literals import without_literals
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table


class RedactingHandler(BuiltinHandler):
    """This is the base of the handlers that hide columns. They fail rather than expose a value."""

    keeps_key = False
    """Different values stay different, so a hidden column can still identify a row."""

    def __init__(self, tables: object, columns: object, allow_no_table: object = False) -> None:
        super().__init__(tables)
        self.columns = options.Columns("columns", columns)
        self.allows_no_table = options.boolean("allow-no-table", allow_no_table)

    def hides(self, name: str) -> bool:
        """Return whether this column is hidden."""
        return name in self.columns

    def column(self, column: Column) -> Column | None:
        """Return what replaces a hidden column, without its default or enum labels, or None to drop it."""
        return None

    def hide(self, image: dict[str, object], name: str) -> None:
        """Hide one value of a row image, in place."""
        del image[name]

    def transform_table(self, table: Table) -> Table:
        self.require(table, self.columns)
        columns = tuple(filter(None, (self.column(each) if self.hides(each.name) else each for each in table.columns)))
        if not columns:
            hint = "To drop the whole table, use drop-tables."
            raise self.error("handler.no_columns", f"removes every column of {label(table)}", hint)
        # The rest of a partly hidden key would make different rows look like one.
        is_lost = not self.keeps_key and any(map(self.hides, table.key))
        return table._replace(columns=columns, key=() if is_lost else table.key)

    def transform_row(self, row: Row) -> Row:
        row.definition = self.definition_of(row)
        # An earlier handler may have made one dict both images, or shared it between rows.
        row.before, row.after = (None if image is None else dict(image) for image in (row.before, row.after))
        for image in images(row):
            for name in [name for name in image if self.hides(name)]:
                self.hide(image, name)
        return row

    def check_rename(self, old: Name, new: Name) -> None:
        if self.applies(*old) and not self.applies(*new):
            problem = f"covers {'.'.join(old)!r}, which DDL renames to {'.'.join(new)!r}, where its values are exposed"
            hint = "Add the new name to the handler's tables, with allow-no-table = true if either name is gone."
            raise self.error("handler.table_renamed", problem, hint)

    def transform_ddl(self, ddl: Ddl) -> Ddl:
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

    def _rename_hint(self, old: str, new: str) -> str:
        return f'In its columns, write both names as "{old}?", "{new}?".'

    def _outcome(self, outcome: DdlOutcome, table: Table) -> DdlOutcome:
        sources = dict(zip((column.name for column in table.columns), outcome.sources or (), strict=False))
        for name, source in sources.items():
            if source and self.hides(source) and not self.hides(name):
                problem = f"hides the column {source!r} of {label(table)}, which DDL renames to {name!r}"
                raise self.error("handler.column_renamed", problem, self._rename_hint(source, name))
        result = self.transform_table(table)
        kept = outcome.sources and tuple(sources[column.name] for column in result.columns)
        return outcome._replace(definition=result, sources=kept)


class DropColumns(RedactingHandler):
    """This handler removes the named columns."""

    name = "drop-columns"


class KeepColumns(RedactingHandler):
    """This handler removes all columns but the named ones."""

    name = "keep-columns"

    def hides(self, name: str) -> bool:
        return name not in self.columns

    def _may_show_values(self, sql: str) -> bool:
        return True

    def _rename_hint(self, old: str, new: str) -> str:
        return f'Remove "{new}" from its columns. If those values may be exposed, add "{old}?" instead.'


class Mask(RedactingHandler):
    """A masked column becomes text, whatever its type was. NULL stays NULL."""

    name = "mask"

    def __init__(self, tables: object, columns: object, text: object = "***", allow_no_table: object = False) -> None:
        super().__init__(tables, columns, allow_no_table)
        if not isinstance(text, str) or len(text) > 255:
            raise ValueError("takes text in quotes, of at most 255 characters, for text")
        self._text = text

    def column(self, column: Column) -> Column:
        return Column(column.name, "varchar", length=255, charset="utf8mb4", declared="varchar(255)")

    def hide(self, image: dict[str, object], name: str) -> None:
        if image[name] is not None:
            image[name] = self._text
