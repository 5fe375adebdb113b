"""Puts fixed text in place of columns' values."""

from tailrace.actors.handlers.builtin.redacting import RedactingHandler
from tailrace.protocol.schema.table import Column


class Mask(RedactingHandler):
    """NULL stays NULL. The column becomes text, whatever it was."""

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
