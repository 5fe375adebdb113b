"""The three SQL destinations, read through their own drivers and put into the forms of `oracle`."""

import base64
import json
import sqlite3
import struct
from collections import Counter
from contextlib import closing, contextmanager
from datetime import date, datetime, timedelta
from decimal import Decimal
from urllib.parse import unquote
from uuid import UUID

from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.values import kind_of
from tailrace.verify.comparison import readable_writer
from tests.support import clickhouse, opensearch, oracle, postgres, servers

KINDS = ("sqlite", "postgresql", "mysql")
EVERY_KIND = (*KINDS, "clickhouse", "iceberg", "opensearch")
OWN_TABLES = {"_tailrace_cursor", "_tailrace_tables"}


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Replica:
    """`sql` takes names in double quotes. `name` gives a source table's."""

    def to(self, options=""):
        return "--to", self.url + (options and f"{'&' if '?' in self.url else '?'}{options}")

    def name(self, db, table):
        return _quoted(table)

    def rows(self, db, table, types):
        """`types` are the source's, by column."""
        found = self.sql(f"SELECT {','.join(map(_quoted, types))} FROM {self.name(db, table)}")
        return [{name: plain(types[name], value) for name, value in zip(types, row, strict=True)} for row in found]

    def check(self, db, *, tables=None, expect=lambda value, type: value):
        """It has this database's tables, with their columns and rows."""
        with oracle.connect(db.server) as connection:
            tables = oracle.tables(connection, db.name) if tables is None else tables
        assert self.tables(db.name) - OWN_TABLES == set(tables)
        for name, table in tables.items():
            assert self.columns(db.name, name) == set(table.types), name
            wanted = [{each: expect(row[each], type) for each, type in table.types.items()} for row in table.rows]
            found = self.rows(db.name, name, table.types)
            wanted, found = (Counter(_key(row, table.types) for row in rows) for rows in (wanted, found))
            assert not (wanted - found or found - wanted), f"{self.url} {name}: {wanted - found} {found - wanted}"[
                :3000
            ]


def _key(row, types):
    def numbers(value):
        return json.loads(json.dumps(value), parse_float=lambda text: int(x) if (x := float(text)) % 1 == 0 else x)

    def comparable(value, type):
        if value is not None and type in ("datetime", "timestamp", "time"):
            whole, _, fraction = value.removesuffix("Z").partition(".")
            return f"{whole}.{fraction:0<6}"
        if type == "json":
            return json.loads(json.dumps(numbers(value)), parse_int=lambda t: float(t) if len(t) > 20 else int(t))
        return value + 0.0 if isinstance(value, float) else value

    return json.dumps([comparable(row[name], type) for name, type in types.items()], sort_keys=True)


def plain(type, value):
    """A value from SQLite or PostgreSQL."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        seconds, micro = divmod(abs(value) // timedelta(microseconds=1), 10**6)
        return f"{'-' * (value.days < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{micro:06}"
    if isinstance(value, date):
        return (value.replace(tzinfo=None) if isinstance(value, datetime) else value).isoformat()
    if isinstance(value, bytes):
        if type == "vector":
            return [oracle._shortest(number) for (number,) in struct.iter_unpack("<f", value)]
        if "binary" in type or "blob" in type:
            return base64.b64encode(value).decode()
        return {"srid": int.from_bytes(value[:4], "little"), "wkb": base64.b64encode(value[4:]).decode()}
    if type in ("bigint", "bit"):
        return int(value)
    if type == "set":
        return value.split(",") if value else []
    return format(value, "f") if isinstance(value, Decimal) else str(value) if isinstance(value, UUID) else value


class Sqlite(Replica):
    def __init__(self, folder):
        self.path = folder / "copy.db"
        self.url = "sqlite:///copy.db"

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    def tables(self, db):
        return {name for (name,) in self.sql("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def columns(self, db, table):
        return {row[1] for row in self.sql(f"PRAGMA table_info({self.name(db, table)})")}

    def rows(self, db, table, types):
        return [
            {name: json.loads(value) if value and types[name] == "json" else value for name, value in row.items()}
            for row in super().rows(db, table, types)
        ]


class Postgres(Replica):
    def __init__(self, server=None):
        self.server = server or postgres.shared()
        self._database = self.server.database()
        self.url = self.server.url(self._database)

    def sql(self, statement):
        return self.server.sql(self._database, statement)

    def name(self, db, table):
        return f"{_quoted(db)}.{_quoted(table)}"

    def tables(self, db):
        return {name for schema, name in self.sql("SELECT schemaname, tablename FROM pg_tables") if schema == db}

    def columns(self, db, table):
        where = f"attrelid = $${self.name(db, table)}$$::regclass AND attnum > 0 AND NOT attisdropped"
        return {name for (name,) in self.sql(f"SELECT attname FROM pg_attribute WHERE {where}")}


class Mysql(Replica):
    def __init__(self, server=None):
        self.server = server or servers.shared()
        self.database = self.server.database().name
        self.url = f"mysql://root@127.0.0.1:{self.server.port}/{self.database}?ssl-mode=DISABLED"

    def sql(self, statement):
        return self.server.sql(f"USE {self.database}", "SET sql_mode = 'ANSI_QUOTES'", statement)

    def tables(self, db):
        return {name for (name,) in self.sql("SHOW TABLES")}

    def columns(self, db, table):
        return {row[0] for row in self.sql(f"SHOW COLUMNS FROM {self.name(db, table)}")}

    def rows(self, db, table, types):
        with oracle.connect(self.server) as connection:
            return oracle.select(connection, f"{self.database}.{servers.quoted(table)}", types)


class ClickHouse(Replica):
    """Its tables are the views. It is read as JSON, and not as the Arrow that Tailrace uses."""

    def __init__(self, server=None):
        self.server = server or clickhouse.shared()
        self.database = self.server.database()
        self.url = self.server.url(self.database)

    def sql(self, statement):
        return self.server.sql(statement)

    def name(self, db, table):
        return f"{self.database}.{clickhouse.quoted(table)}"

    def tables(self, db):
        names = {name for (name,) in self.sql(f"SELECT name FROM system.tables WHERE database = '{self.database}'")}
        return {name for name in names if not name.startswith(("_tailrace_data_", "_tailrace_record"))}

    def columns(self, db, table):
        return {row[0] for row in self.sql(f"DESCRIBE {self.name(db, table)}")}

    def rows(self, db, table, types):
        def selected(index, name):
            is_binary = _is_binary(types[name])
            return f"{'hex' * is_binary}({clickhouse.quoted(name)}) AS `selected {index}`", is_binary

        def value(found, type, is_binary):
            if found is None or is_binary:
                return plain(type, found if found is None else bytes.fromhex(found))
            return _FROM_CLICKHOUSE[type](found) if type in _FROM_CLICKHOUSE else plain(type, found)

        expressions, binary = zip(*(selected(*each) for each in enumerate(types)), strict=True)
        found = self.sql(f"SELECT {', '.join(expressions)} FROM {self.name(db, table)}")
        return [dict(zip(types, map(value, row, types.values(), binary), strict=True)) for row in found]


_FROM_CLICKHOUSE = {"float": oracle._shortest, "double": float, "json": json.loads}
_FROM_CLICKHOUSE |= dict.fromkeys(("datetime", "timestamp"), lambda text: text.replace(" ", "T"))


class OpenSearch(Replica):
    """Its tables are the aliases. It is read with plain searches."""

    def __init__(self, prefix=None):
        self.server = opensearch.shared()
        self.prefix = prefix or self.server.prefix()
        self.url = self.server.url(self.prefix)

    def name(self, db, table):
        return f"{self.prefix}.{db}.{table.replace(' ', '%20')}"

    def tables(self, db):
        start = self.name(db, "")
        return {unquote(alias.removeprefix(start)) for alias in self.server.aliases(f"{start}*")}

    def columns(self, db, table):
        return set(map(unquote, self.server.fields(self.name(db, table))))

    def rows(self, db, table, types):
        def value(found, type):
            if found is not None and _is_binary(type):
                return plain(type, base64.b64decode(found))
            return json.loads(found) if found and type == "json" else plain(type, found)

        documents = self.server.rows(self.name(db, table)) or ()
        return [{name: value(each.get(name), type) for name, type in types.items()} for each in documents]


def _is_binary(type):
    return kind_of(Column("", type.replace("geomc", "geometryc"))) == "bytes"


@contextmanager
def reading(url):
    """Opens a destination's writer as `tailrace verify` does."""
    with closing(readable_writer(url)) as writer:
        writer.open(write=False)
        yield writer


def assert_error(error, code, *names):
    """Checks the code of a command's error, and that it mentions each of `names`."""
    assert error.code == code and all(name in error for name in names), error


def of_kind(kind, folder):
    if kind == "iceberg":
        from tests.support.iceberg import Iceberg  # It imports this module, and pyiceberg takes a second.

        return Iceberg(folder)
    if kind == "clickhouse":
        return ClickHouse()
    if kind == "opensearch":
        return OpenSearch()
    return Sqlite(folder) if kind == "sqlite" else Postgres() if kind == "postgresql" else Mysql()


def every(folder):
    return [of_kind(kind, folder) for kind in KINDS]


def arguments(replicas, options=""):
    return [word for replica in replicas for word in replica.to(options)]
