"""Foreign keys that change rows inside the storage engine, where the log does not see it."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from tailrace.actors.source.errors import NO_SUCH, ServerError
from tailrace.actors.source.replication import Replication
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.table_filter import TableFilter, quote

log = logging.getLogger(__name__)

_CONSTRAINT = re.compile(
    r"^  CONSTRAINT `((?>[^`]|``)++)` (FOREIGN KEY (?:`[^`]*+`|[^`\n])+?)((?: ON (?:DELETE|UPDATE) [A-Z ]+?)+),?$", re.M
)
_CHANGING = re.compile("CASCADE|SET NULL")
_MOST_NAMED = 20

ON_A_REPLICA = (
    "this server is a replica, and logs the rows that a cascade changes only if its primary does: MySQL 9.6 or later, "
    "with innodb_native_foreign_keys = OFF"
)


class Cascade(NamedTuple):
    db: str
    table: str
    name: str
    columns: str
    """From FOREIGN KEY to the parent's columns, as the server prints it."""
    rules: str

    def restricted(self) -> str:
        """The statement that keeps the constraint and ends its cascades. No server takes the old name in it."""
        name, rules = f"{self.name[:55]}_restrict", _CHANGING.sub("RESTRICT", self.rules)
        return (
            f"ALTER TABLE {quote(self.db)}.{quote(self.table)} DROP FOREIGN KEY {quote(self.name)}, "
            f"ADD CONSTRAINT {quote(name)} {self.columns}{rules};"
        )


class Cascades(NamedTuple):
    found: list[Cascade]
    unchecked: list[tuple[str, str]]
    """Tables with a foreign key whose rules the server did not show."""


def logs_own_cascades(server: SourceServer) -> bool:
    """MySQL 9.6 carries cascades out above the engine, and logs their rows. The way back is a deprecated variable."""
    is_able = not server.dialect.mariadb and server.dialect.version >= (9, 6, 0)
    return is_able and server.variables.get("innodb_native_foreign_keys") != "ON"


def cascades_into(server: SourceServer, tables: TableFilter) -> Cascades:
    """Those that the log may lack. A replica leaves a cascade to its engine if its primary did."""
    cascades = Cascades([], [])
    if logs_own_cascades(server) and not Replication(server).is_replica:
        return cascades
    # MariaDB hides REFERENTIAL_CONSTRAINTS, which has the rules, from an account with SELECT alone.
    children = server.query(
        "SELECT DISTINCT TABLE_SCHEMA, TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE "
        "WHERE REFERENCED_TABLE_NAME IS NOT NULL"
    )
    for db, table in sorted(each for each in children if tables.captures(*each)):
        try:
            created = server.query(f"SHOW CREATE TABLE {quote(db)}.{quote(table)}")[0][1]
        except ServerError as error:
            if error.errno not in NO_SUCH:
                cascades.unchecked.append((db, table))
            continue
        for name, columns, rules in _CONSTRAINT.findall(created):
            if _CHANGING.search(rules):
                cascades.found.append(Cascade(db, table, name.replace("``", "`"), columns, rules))
    return cascades


def warn_of_cascades(server: SourceServer, tables: TableFilter) -> None:
    found, unchecked = cascades_into(server, tables)
    if found and logs_own_cascades(server):
        log.warning("Foreign keys cascade into %s. The stream may lack those changes: %s.", listed(found), ON_A_REPLICA)
    elif found:
        log.warning(
            "Foreign keys cascade into %s. The server does not log the rows that a cascade changes, "
            "so the stream lacks those changes.",
            listed(found),
        )
    if unchecked:
        log.warning("The stream may lack changes: %s", not_checked(unchecked))


def not_checked(tables: Sequence[tuple[str, str]]) -> str:
    return (
        f"the foreign keys of {listed(tables)} could not be checked for cascades, whose rows the server does not log.\n"
        "SHOW CREATE TABLE was refused. It needs SELECT on the whole table, and no DDL under way."
    )


def listed(tables: Sequence[tuple[str, ...]]) -> str:
    """Each item starts with a database and a table."""
    names = list(dict.fromkeys(repr(".".join(each[:2])) for each in tables))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
