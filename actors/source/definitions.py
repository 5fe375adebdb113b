"""This module loads table definitions from a live server's information_schema."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.foreign_keys import Query, load_foreign_keys, show_create_table, undecoded
from tailrace.actors.source.privileges import scopes_of
from tailrace.protocol.schema import encodings, information_schema
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name, UnsupportedDdlError
from tailrace.protocol.schema.definition import Definition
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.foreign_keys import Keys, with_keys
from tailrace.protocol.schema.information_schema import ColumnRow, IndexRow, TableRow
from tailrace.protocol.schema.merge_tables import read_union
from tailrace.protocol.schema.table import Column
from tailrace.protocol.table_filter import quote

_Described = tuple[TableRow, list[ColumnRow], list[IndexRow]]

# Almost nothing in these databases is ever logged, and their many views are slow to describe.
_SKIPPED_DATABASES = ("information_schema", "performance_schema", "sys")
_MAX_IDLE_CHECKS = 50
_HIDDEN = "the server does not show it to this account: it was dropped, or the account lacks SELECT on it"


def load_all(catalog: Catalog, query: Query) -> None:
    """Load every database and table that the account can see, including the effect of all DDL logged so far."""
    _await_logged_ddl(catalog.dialect, query)
    readable = _readable_databases(query)
    catalog.set_has_every_database(readable is None)
    for db, charset in query("SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME FROM information_schema.SCHEMATA"):
        complete = db not in _SKIPPED_DATABASES and (readable is None or db in readable)
        catalog.define_database(catalog.dialect.stored(db), _charset(charset), complete=complete)
    _define_all(catalog, query, list(_read(catalog, query, "TABLE_SCHEMA NOT IN %s", (_SKIPPED_DATABASES,))))


def load_table(catalog: Catalog, query: Query, db: str, name: str) -> None:
    """Reload one table. If the server cannot describe it, it is unknown afterwards."""
    catalog.forget(db, name, _HIDDEN, keeps_children=True)
    folded = catalog.dialect.folded
    found = _read(catalog, query, "TABLE_SCHEMA = %s AND TABLE_NAME = %s", (db, name))
    wanted = folded(db), folded(name)  # The server may match loosely.
    _define_all(catalog, query, [each for each in found if (folded(each[0].db), folded(each[0].name)) == wanted])


def _await_logged_ddl(dialect: Dialect, query: Query) -> None:
    """Wait until logged DDL has committed. Until then, MySQL 8's information_schema shows the old table.

    Other servers' views wait for the table's lock, as SHOW CREATE TABLE does everywhere.
    """
    if dialect.mariadb or dialect.version < (8, 0, 0):
        return
    for _ in range(_MAX_IDLE_CHECKS):
        anonymous = query("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")
        if anonymous and not int(anonymous[0][1]) and not query("SELECT @@global.gtid_owned")[0][0]:
            return
    for db, name in query("SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE ENGINE IS NOT NULL"):
        if db not in _SKIPPED_DATABASES:
            try:
                query(f"SHOW CREATE TABLE {quote(db)}.{quote(name)}")
            except ServerError:
                # A grant on some columns allows this query, which also waits. A dropped table needs no wait.
                with suppress(ServerError):
                    query(f"SELECT 1 FROM {quote(db)}.{quote(name)} LIMIT 0")


def _readable_databases(query: Query) -> set[str] | None:
    """Return the databases in which the account certainly sees every table, or None if that is all of them."""
    grants = [row[0] for row in query("SHOW GRANTS")]
    if any(grant.startswith("REVOKE") for grant in grants):
        return set()
    scopes = scopes_of("SELECT", grants)
    return None if "*" in scopes else {scope[1:-1].replace("``", "`").replace("\\_", "_") for scope in scopes}


def _charset(name: str) -> str | None:
    try:
        return encodings.named(name)
    except UnsupportedDdlError:
        return None


def _read(catalog: Catalog, query: Query, where: str, args: tuple[Any, ...]) -> Iterator[_Described]:
    """Join the views in Python, since older servers would compare every pair of rows and ignore the case of names."""

    def select(view: str, fields: Sequence[str]) -> dict[Name, list[list[Any]]]:
        rows = defaultdict(list)
        sql = f"SELECT TABLE_SCHEMA, TABLE_NAME, {', '.join(fields)} FROM information_schema.{view} WHERE {where}"
        for db, name, *rest in query(sql, args):
            rows[db, name].append(rest)
        return rows

    dialect = catalog.dialect
    tables = select("TABLES", TableRow._fields[2:])
    columns = select("COLUMNS", ColumnRow._fields)
    indexes = select("STATISTICS", IndexRow._fields)
    for (db, name), (fields, *_) in tables.items():
        yield (
            TableRow(dialect.stored(db), dialect.stored(name), *fields),
            list(map(ColumnRow._make, columns.pop((db, name), ()))),
            list(map(IndexRow._make, indexes.pop((db, name), ()))),
        )


def _define_all(catalog: Catalog, query: Query, tables: Sequence[_Described]) -> None:
    keys = load_foreign_keys(catalog.dialect, query, [(table.db, table.name) for table, _, _ in tables])
    for described in tables:
        _define(catalog, query, described, keys[described[0][:2]])


def _define(catalog: Catalog, query: Query, described: _Described, keys: Keys) -> None:
    table, columns, indexes = described
    if table.table_type in ("VIEW", "SYSTEM VIEW"):
        catalog.define_view(table.db, table.name)
        return
    try:
        definition = information_schema.build(table, columns, indexes, catalog.dialect)
        exact = tuple(_with_exact_labels(catalog.dialect, query, definition, column) for column in definition.columns)
        definition = _with_index_order(query, with_keys(definition._replace(columns=exact), keys))
        catalog.define(_with_union(catalog.dialect, query, definition) if definition.is_merge else definition)
    except UnsupportedDdlError as error:
        catalog.forget(
            table.db, table.name, f"the server's description leaves it uncertain: {error}", keeps_children=True
        )


def _with_index_order(query: Query, table: Definition) -> Definition:
    """Sort the indexes as the server does. The order decides which becomes the key if the current key is dropped."""
    if table.ordered or sum(index.unique and index.name != "PRIMARY" for index in table.indexes) < 2:
        return table._replace(ordered=True)
    with suppress(ServerError, ValueError):  # The table was dropped or altered meanwhile.
        names = [row[2] for row in query(f"SHOW INDEX FROM {quote(table.db)}.{quote(table.name)}")]
        return table._replace(indexes=tuple(sorted(table.indexes, key=lambda i: names.index(i.name))), ordered=True)
    return table


def _with_union(dialect: Dialect, query: Query, table: Definition) -> Definition:
    """Add the tables that a MERGE table shows. Only its CREATE statement lists them."""
    with suppress(ServerError, UnsupportedDdlError), undecoded(query):
        tokens = show_create_table(dialect, query, (table.db, table.name))
        tokens.skip_to(("UNION",))
        return table._replace(union=read_union(tokens) if tokens.accept("UNION") else ())
    return table


def _with_exact_labels(dialect: Dialect, query: Query, table: Definition, column: Column) -> Column:
    """Recover ENUM and SET labels. The server describes tables in utf8mb3, so a `?` may stand for another character."""

    def exact_label(at: int, printed: str) -> str:
        for sql in _label_queries(dialect, table, column, 1 << at if column.type == "set" else at + 1):
            with suppress(ServerError):
                for (digits,) in query(sql):
                    label = encodings.decode(bytes.fromhex(digits or ""), column.charset or "binary")
                    if encodings.convert(label, "utf8mb3") == printed:
                        return label
        raise UnsupportedDdlError(encodings.MISPRINTED.format(column.name))

    if not column.labels:
        return column
    labels = (
        exact_label(at, label) if encodings.is_misprinted(label, column.charset) else label
        for at, label in enumerate(column.labels)
    )
    return column._replace(labels=tuple(labels))


def _label_queries(dialect: Dialect, table: Definition, column: Column, number: int) -> Iterator[str]:
    """Yield queries that turn a number into the bytes of its label, and that need only the SELECT privilege."""
    source, field = f"{quote(table.db)}.{quote(table.name)}", quote(column.name)
    if dialect.mariadb:
        yield f"BEGIN NOT ATOMIC DECLARE v TYPE OF {source}.{field} DEFAULT {number}; SELECT HEX(v); END"
        return
    if dialect.version >= (9, 0, 0):
        # A recursive query's column has the type of its first part. Earlier versions make that a VARCHAR.
        yield (
            f"WITH RECURSIVE r (n, v) AS (SELECT 0, t.{field} FROM (SELECT 1) AS one LEFT JOIN {source} AS t ON 0 "
            f"UNION ALL SELECT 1, {number} FROM r WHERE n = 0) SELECT HEX(v) FROM r WHERE n = 1"
        )
    yield f"SELECT /*+ MAX_EXECUTION_TIME(1000) */ HEX({field}) FROM {source} WHERE {field} = {number} LIMIT 1"
