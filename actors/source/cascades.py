"""This module finds foreign keys that change rows inside the storage engine, where the binlog misses them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.actors.source.errors import NO_SUCH, ServerError
from tailrace.actors.source.replication import Replication
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.table_filter import TableFilter, quote

_CONSTRAINT = re.compile(
    r"^  CONSTRAINT `((?>[^`]|``)++)` (FOREIGN KEY (?:`[^`]*+`|[^`\n])+?)((?: ON (?:DELETE|UPDATE) [A-Z ]+?)+),?$", re.M
)
_CASCADING_RULE = re.compile("CASCADE|SET NULL")
_MAX_LISTED = 20


class CascadingKey(NamedTuple):
    """A foreign key with a CASCADE or SET NULL rule. `columns` runs from FOREIGN KEY to the parent's columns."""

    db: str
    table: str
    name: str
    columns: str
    rules: str

    def restricted(self) -> str:
        """Return a statement that replaces the rules by RESTRICT. No server allows it to reuse the name."""
        name, rules = f"{self.name[:55]}_restrict", _CASCADING_RULE.sub("RESTRICT", self.rules)
        return (
            f"ALTER TABLE {quote(self.db)}.{quote(self.table)} DROP FOREIGN KEY {quote(self.name)}, "
            f"ADD CONSTRAINT {quote(name)} {self.columns}{rules};"
        )


def logs_own_cascades(server: SourceServer) -> bool:
    """Return whether the server logs cascaded rows. MySQL 9.6 does, unless a deprecated variable turns that off."""
    is_supported = not server.dialect.mariadb and server.dialect.version >= (9, 6, 0)
    return is_supported and server.variables.get("innodb_native_foreign_keys") != "ON"


def cascades_into(server: SourceServer, tables: TableFilter) -> tuple[list[CascadingKey], list[tuple[str, str]]]:
    """Return the cascades that the binlog may lack, and the tables whose foreign keys the server did not show."""
    # A replica leaves a cascade to its engine if its primary did.
    if logs_own_cascades(server) and not Replication(server).is_replica:
        return [], []
    found, unchecked = [], []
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
                unchecked.append((db, table))
            continue
        for name, columns, rules in _CONSTRAINT.findall(created):
            if _CASCADING_RULE.search(rules):
                found.append(CascadingKey(db, table, name.replace("``", "`"), columns, rules))
    return found, unchecked


def cascade_warnings(server: SourceServer, tables: TableFilter) -> Iterator[TailraceError]:
    """Warn of the captured tables whose cascaded changes may be missing from the stream."""
    found, unchecked = cascades_into(server, tables)
    if found and logs_own_cascades(server):
        yield replica_warning(found)
    elif found:
        message = f"foreign keys cascade into {listed(found)}. The server does not log the rows that a cascade changes"
        yield TailraceError(f"{message}, so the stream lacks those changes.", code="source.cascades_not_logged")
    if unchecked:
        yield unchecked_warning(unchecked)


def replica_warning(found: Sequence[CascadingKey]) -> TailraceError:
    """Return the warning for cascades on a replica that would log them if it were a primary."""
    return TailraceError(
        f"foreign keys cascade into {listed(found)}, and the stream may lack those changes. This server is a replica, "
        "and logs the rows that a cascade changes only if its primary does.",
        code="source.cascades_on_replica",
        hint="Check that the primary is MySQL 9.6 or later, with innodb_native_foreign_keys = OFF.",
    )


def unchecked_warning(tables: Sequence[tuple[str, str]]) -> TailraceError:
    """Return the warning for tables whose foreign keys could not be read."""
    return TailraceError(
        f"the foreign keys of {listed(tables)} could not be checked for cascades, because SHOW CREATE TABLE was "
        "refused. The server does not log the rows that a cascade changes, so the stream may lack changes.",
        code="source.cascades_unchecked",
        hint="Grant SELECT on the whole table, and check again when no DDL is running on it.",
    )


def listed(tables: Sequence[tuple[str, ...]]) -> str:
    """Join table names for a message. Each item starts with a database and a table."""
    names = list(dict.fromkeys(repr(".".join(each[:2])) for each in tables))
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
