"""An action is what a statement does to the catalog. The parsers create actions, and `Catalog.apply` runs them."""

from collections.abc import Callable
from typing import NamedTuple

from tailrace.protocol.schema.alteration import Alteration
from tailrace.protocol.schema.context import Name, UnsupportedDdlError
from tailrace.protocol.schema.definition import Definition

TableSource = Callable[[str | None], Definition] | Name
"""A function that builds a definition from the database's character set, or the table named in CREATE ... LIKE."""


def unsupported_source(why: str) -> TableSource:
    """Return a source that makes the new table unknown, for this reason."""

    def build(_charset: str | None) -> Definition:
        raise UnsupportedDdlError(why)

    return build


class CreateTable(NamedTuple):
    """CREATE TABLE or CREATE SEQUENCE."""

    name: Name
    source: TableSource
    if_not_exists: bool = False
    replaces: bool = False


class AlterTable(NamedTuple):
    """ALTER TABLE, RENAME TABLE, CREATE INDEX or DROP INDEX."""

    name: Name
    new_name: Name
    change: Alteration
    if_exists: bool = False


class DetachPartition(NamedTuple):
    """CONVERT PARTITION ... TO TABLE: a partition of `model` becomes a table."""

    name: Name
    model: Name


class DropTable(NamedTuple):
    """DROP TABLE or DROP SEQUENCE."""

    name: Name


class Truncate(NamedTuple):
    """TRUNCATE TABLE."""

    name: Name


class Touch(NamedTuple):
    """Other DDL on a table. With a `why`, the table becomes unknown. Without one, its definition is unchanged."""

    name: Name
    why: str | None = None
    effects: tuple[str, ...] = ()


class CreateView(NamedTuple):
    """CREATE VIEW."""

    name: Name


class DropView(NamedTuple):
    """DROP VIEW."""

    name: Name


class CreateDatabase(NamedTuple):
    """CREATE DATABASE."""

    db: str
    charset: str | None
    if_not_exists: bool = False


class AlterDatabase(NamedTuple):
    """ALTER DATABASE. `charset` is None if it is not known."""

    db: str
    charset: str | None
    keeps_charset: bool = False


class DropDatabase(NamedTuple):
    """DROP DATABASE."""

    db: str


class ForgetAll(NamedTuple):
    """DDL that may have changed any table, so that all tables become unknown."""

    why: str


TableAction = CreateTable | AlterTable | DetachPartition | DropTable | Truncate | Touch
DatabaseAction = CreateDatabase | AlterDatabase | DropDatabase
Action = TableAction | DatabaseAction | CreateView | DropView | ForgetAll
