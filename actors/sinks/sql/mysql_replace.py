"""Gives a table in a MySQL or MariaDB destination the schema and rows of its staging table.

A swap of the two tables is fastest. Views and grants refer to a table by its name, and its indexes are copied first.
But triggers, foreign keys and the like would go with the old table. A table that has any is altered, and then the rows
are merged into it in one transaction.
"""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql.mysql_catalog import MysqlTable
from tailrace.actors.sinks.sql.mysql_ddl import ROW_IDS, MysqlAlter, changes_table
from tailrace.actors.sinks.sql.mysql_rows import literal
from tailrace.actors.sinks.sql.mysql_server import MysqlSession
from tailrace.actors.sinks.sql.writer import DependentObjectError, DuplicateKeyError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.table_filter import quote
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName, diff_by_name
from tailrace.protocol.tables.values import kind_of

logger = logging.getLogger(__name__)


def retired_name(table: DestinationTable, comment: str) -> TableName:
    """Return the name that the old table has from a swap until it is dropped."""
    return table.name[0], f"_tailrace_old_{comment.split()[-1]}"


def altered_comment(comment: str) -> str:
    """Return the comment of a table that has been altered for a merge."""
    return f"{comment} altered"


def unique_columns(found: MysqlTable, table: DestinationTable) -> list[str]:
    """Return the columns outside the key that users' unique indexes have. No two rows collide while these are NULL."""
    used = {name for index in found.indexes if index.kind == "UNIQUE" for name in index.columns}
    return [each.name for each in table.schema.columns if each.name in used and each.name not in table.schema.key]


class Replacement(NamedTuple):
    """The replacement of `table` by `staging`. After a swap, the table has `comment`."""

    server: MysqlSession
    table: DestinationTable
    staging: DestinationTable
    comment: str

    def run(self) -> None:
        """Swap the tables, or merge the rows without a commit. The caller drops the table that is left over."""
        server, table = self.server, self.table
        live, staging = server.format_name(table.name), server.format_name(self.staging.name)
        if not server.has_table(table.name):
            server.query(f"ALTER TABLE {staging} COMMENT = '{self.comment}'")
            server.query(f"RENAME TABLE {staging} TO {live}")
            return
        if not server.has_comment(table.name, altered_comment(self.comment)):
            found = server.definition_of(table.name)
            alteration, attached = MysqlAlter(server, table, self._diff(found), found), self._attachments(found)
            if (not attached and self._sees_triggers()) or not self._alter(alteration, attached):
                alteration.copy_indexes(self.staging.name, self.comment)
                retired = server.format_name(retired_name(table, self.comment))
                server.query(f"RENAME TABLE {live} TO {retired}, {staging} TO {live}")
                return
        self._merge()

    def _diff(self, found: MysqlTable) -> SchemaDiff:
        """Match the columns by name. The server ignores the case of a name, so its index and its values stay."""
        old = {each.name.lower(): each.name for each in self.table.schema.columns if each.name in found.columns}
        new = self.staging.schema
        return SchemaDiff(new, {each.name: old[each.name.lower()] for each in new.columns if each.name.lower() in old})

    def _attachments(self, found: MysqlTable) -> list[str]:
        """Describe all that a swap would lose."""
        db, name = map(literal, self.table.name)
        triggers = self.server.query(
            "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS"
            f" WHERE EVENT_OBJECT_SCHEMA = {db} AND EVENT_OBJECT_TABLE = {name}"
        )
        referring = self.server.query(
            "SELECT CONSTRAINT_NAME, CONSTRAINT_SCHEMA, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS"
            f" WHERE UNIQUE_CONSTRAINT_SCHEMA = {db} AND REFERENCED_TABLE_NAME = {name}"
        )
        own = {*ROW_IDS, *(column.name for each in (self.table, self.staging) for column in each.schema.columns)}
        return [
            *(f"the trigger {trigger}" for (trigger,) in triggers),
            *(f"the foreign key {key} of {schema}.{child}" for key, schema, child in referring),
            *(f"the constraint {constraint}" for constraint in found.constraints),
            *(f"the column {column}" for column in found.columns if column not in own),
            *(f"the index {index.name}" for index in found.indexes if index.kind in ("SPATIAL", "VECTOR")),
            *["the partitioning"] * found.is_partitioned,
        ]

    def _sees_triggers(self) -> bool:
        """Return whether the account surely has the privilege without which the server hides a table's triggers."""
        grants = [grant.replace("\\", "") for (grant,) in self.server.query("SHOW GRANTS")]
        scope = rf"(\*|{re.escape(quote(self.table.name[0]))})\.\*"
        granting = re.compile(rf"GRANT [A-Z_, ]*\b(ALL PRIVILEGES|TRIGGER)\b[A-Z_, ]* ?ON {scope} TO ")
        return any(map(granting.match, grants)) and not any(grant.startswith("REVOKE") for grant in grants)

    def _alter(self, alteration: MysqlAlter, attached: Sequence[str]) -> bool:
        """Give the table the new schema, with its old rows. Return False if they do not fit, and a swap may follow."""
        server, table, new = self.server, self.table, self.staging.schema
        is_complete = all(column.name in alteration.found.columns for column in table.schema.columns)
        try:
            if changes_table(table.schema, diff_by_name(table.schema, new), server.dialect) or not is_complete:
                alteration.run(altered_comment(self.comment))
        except UnavailableError:
            raise
        except TailraceError as error:
            name = server.format_name(table.name)
            if attached:
                raise DependentObjectError(
                    f"cannot give {table.source} its new columns in place, and a new table would lack "
                    f"{', '.join(attached)}. {error.message}",
                    hint=f"Drop those in the destination, run the same command again, and then create them again. Or, "
                    f"if the old rows are what does not fit, empty {name} and run again. Nothing is lost.",
                ) from None
            text = "In %s, a new table takes the place of %s. If that had triggers, which only an account with the "
            logger.warning(text + "TRIGGER privilege can see, create them again.", server.name, name)
            return False
        return True

    def _merge(self) -> None:
        """Write only the rows that differ, so that users' triggers fire for those alone."""
        server, schema = self.server, self.staging.schema
        live, staging = server.format_name(self.table.name), server.format_name(self.staging.name)
        names = [quote(column.name) for column in schema.columns]
        copy = f"INSERT INTO {live} ({', '.join(names)}) SELECT {', '.join(f'given.{name}' for name in names)}"
        server.begin()
        if not schema.key:
            server.query(f"DELETE FROM {live}")
            server.query(f"{copy} FROM {staging} AS given")
            return
        # An alias in a DELETE of several tables would need a default database.
        matches = " AND ".join(f"{live}.{name} = given.{name}" for name in map(quote, schema.key))
        first = quote(schema.key[0])
        server.query(f"DELETE {live} FROM {live} LEFT JOIN {staging} AS given ON {matches} WHERE given.{first} IS NULL")
        self._update(f"UPDATE {live} JOIN {staging} AS given ON {matches}")
        server.query(f"{copy} FROM {staging} AS given LEFT JOIN {live} ON {matches} WHERE {live}.{first} IS NULL")

    def _update(self, join: str) -> None:
        server, schema, live = self.server, self.staging.schema, self.server.format_name(self.table.name)
        if not (columns := [column for column in schema.columns if column.name not in schema.key]):
            return
        tests = []
        for column in columns:
            # A collation would take texts that differ in case for equal.
            exact = "CAST({} AS BINARY)" if kind_of(column) in ("text", "json", "bytes") else "{}"
            tests.append(" <=> ".join(exact.format(f"{side}.{quote(column.name)}") for side in (live, "given")))
        where = f"WHERE NOT ({' AND '.join(tests)})"
        sets = ", ".join(f"{live}.{quote(column.name)} = given.{quote(column.name)}" for column in columns)
        try:
            server.query(f"{join} SET {sets} {where}")
        except DuplicateKeyError:
            if not (unique := unique_columns(server.definition_of(self.table.name), self.staging)):
                raise
            server.query(f"{join} SET {', '.join(f'{live}.{quote(name)} = NULL' for name in unique)} {where}")
            server.query(f"{join} SET {sets} {where}")
