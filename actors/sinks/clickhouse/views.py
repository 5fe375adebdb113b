"""Keeps users' views exact when the type of a column changes.

A view stores the types that its columns had when it was created, and converts to them without a check. So after INT has
become BIGINT, a user's view would show wrong numbers.
"""

import logging
import re

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.clickhouse.catalog import VIEW_MARK, ClickHouseCatalog, named
from tailrace.actors.sinks.clickhouse.connection import ClickHouseConnection, StatementError, TableRaceError
from tailrace.actors.sinks.clickhouse.layout import QUOTED
from tailrace.actors.sinks.clickhouse.names import literal, quoted
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.tables.schema_diff import TableName

logger = logging.getLogger(__name__)


class UsersViews:
    """The views that Tailrace has not created."""

    def __init__(self, connection: ClickHouseConnection, catalog: ClickHouseCatalog) -> None:
        self._connection, self._catalog = connection, catalog
        self._listed: list[list[str]] | None = None

    def forget(self) -> None:
        """Have the views listed again. A new table needs no new list, because no view of it could be created."""
        self._listed = None

    def retype(self, table: TableName) -> None:
        """Give each view that reads this table, directly or through other views, the types that its query has now."""
        if self._listed is None:
            self._listed = self._connection.select(
                "SELECT database, name, as_select FROM system.tables WHERE engine = 'View'"
                f" AND lower(database) != 'information_schema' AND NOT match(as_select, {literal(VIEW_MARK)})"
            )
        spelled = r"\.".join(f"(?:{re.escape(part)}|{re.escape(quoted(part))})" for part in table)
        for database, name, query in self._listed:
            if re.search(rf"(?<![\w`]){spelled}(?!\w)", query) and self._retype((database, name), table):
                self.retype((database, name))

    def _retype(self, view: TableName, table: TableName) -> bool:
        found = self._connection.select(f"SELECT as_select, create_table_query FROM system.tables WHERE {named(view)}")
        if not (found and (stored := self._catalog.columns(view))):
            return False  # A parameterized view stores no columns.
        try:
            described = {name: type for name, type, *_ in self._connection.select(f"DESCRIBE ({found[0][0]})")}
        except (StatementError, TableRaceError):
            text = "%s: the view %s no longer fits %s. Create it again."
            logger.warning(text, self._connection.name, ".".join(view), ".".join(table))
            return False
        types = {name: described.get(name, type) for name, type in stored.items()}
        if types != stored:
            self._replace(view, types, _after_columns(found[0][1]), table)
        return types != stored

    def _replace(self, view: TableName, types: dict[str, str], rest: str, table: TableName) -> None:
        cause = "its definition has a hidden secret"
        if "'[HIDDEN]'" not in rest:
            columns = ", ".join(f"{quoted(name)} {type}" for name, type in types.items())
            try:
                return self._connection.run(f"CREATE OR REPLACE VIEW {quoted(*view)} ({columns}){rest}")
            except UnavailableError:
                raise
            except TailraceError as error:
                cause = error.message.rstrip(".")
        raise TailraceError(
            f"the view {'.'.join(view)} would convert the new values of {'.'.join(table)} to their old types, and "
            f"cannot be created again: {cause}.",
            code="table.dependent_object",
            hint="Drop that view, run the same command again, then create the view again. Nothing is lost.",
        )


def _after_columns(definition: str) -> str:
    """Return what follows the list of columns in `CREATE VIEW name (columns) ...`."""
    depth = 0
    for token in re.finditer(rf"{QUOTED}|[()]", definition, re.S):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == ")" and not depth:
            break
    return definition[token.end() :]
