"""Keeps or drops columns."""

from tailrace.actors.handlers.builtin.redacting import RedactingHandler


class DropColumns(RedactingHandler):
    name = "drop-columns"


class KeepColumns(RedactingHandler):
    name = "keep-columns"

    def hides(self, name: str) -> bool:
        return name not in self.columns

    def _may_show_values(self, sql: str) -> bool:
        return True

    def _to_go_on_hiding(self, old: str, new: str) -> str:
        return f'Take "{new}" out of its columns, or add "{old}?" if those values may show.'
