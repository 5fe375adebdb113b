"""This module has the destinations of one stream, the three replicas and a file, and compares them with the source."""

import json
import sqlite3
from collections import Counter
from datetime import date

import psycopg
import pymysql
from pyiceberg.exceptions import NoSuchTableError

from tests.support import clickhouse, opensearch, replicas
from tests.support.cases import MismatchError, brief

DRIVER_ERRORS = (
    sqlite3.Error,
    psycopg.Error,
    pymysql.Error,
    clickhouse.QueryError,
    opensearch.RequestError,
    NoSuchTableError,
)
STAGING_PREFIX = "_tailrace_staging_"


def without_zero_dates(value, type):
    """Return what a destination stores for a source value under zero-dates=null."""
    if value is not None and type in ("date", "datetime", "timestamp"):
        try:
            date.fromisoformat(value[:10])
        except ValueError:
            return None
    return value


def in_postgres(value, type):
    """Return what PostgreSQL stores for a source value under zero-dates=null and nul=replace."""
    value = without_zero_dates(value, type)
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value


_LOSSY = {
    "postgresql": ("&zero-dates=null&nul=replace", in_postgres),
    **dict.fromkeys(("clickhouse", "iceberg", "opensearch"), ("&zero-dates=null", without_zero_dates)),
}
"""The options that a kind needs for some values, and what it then stores."""


class Copy:
    """A replica that holds tables of several databases, each under the name `DATABASE_TABLE`."""

    def __init__(self, replica):
        self.replica = replica
        self.kind = replica.url.partition(":")[0]
        options, self._stored = _LOSSY.get(self.kind, ("", lambda value, type: value))
        self.arguments = replica.to("table={db}_{table}" + options)

    def name(self, db, table):
        """Return the quoted name that a source table has here."""
        return self.replica.name(db, f"{db}_{table}")

    def check_names(self, db, names):
        """Check that the replica has these tables of the database, and no others."""
        listed = self.replica.tables(db)
        if self.kind == "mysql":
            listed -= {name for name, _ in self.replica.sql("SHOW FULL TABLES WHERE Table_type = 'VIEW'")}
        held = {name.removeprefix(f"{db}_") for name in listed if name.startswith(f"{db}_")}
        if held != set(names):
            missing, extra = sorted(set(names) - held), sorted(held - set(names))
            raise MismatchError(f"{self.kind} has other tables than the source: missing {missing}, extra {extra}")

    def check_no_staging(self, db):
        """Check that no staging table is left, as must hold when no snapshot is under way."""
        if left := sorted(name for name in self.replica.tables(db) if name.startswith(STAGING_PREFIX)):
            raise MismatchError(f"{self.kind} still has the staging tables {left}")

    def check_table(self, db, name, table):
        """Check the columns and rows of one table against the `oracle.Table` of the source."""
        if (columns := self.replica.columns(db, f"{db}_{name}")) != set(table.types):
            raise MismatchError(f"{self.kind}: {name} has the columns {sorted(columns)}, not {sorted(table.types)}")
        rows = ({each: self._stored(row[each], type) for each, type in table.types.items()} for row in table.rows)
        wanted = Counter(replicas._key(row, table.types) for row in rows)
        try:
            found = Counter(
                replicas._key(row, table.types) for row in self.replica.rows(db, f"{db}_{name}", table.types)
            )
        except (ValueError, TypeError, AttributeError) as error:
            raise MismatchError(f"{self.kind}: {name} has a value of another type than the source: {error}") from None
        if wanted != found:
            missing, extra = wanted - found, found - wanted
            raise MismatchError(
                f"{self.kind}: {name} lacks {missing.total()} of {wanted.total()} rows, and has {extra.total()} others"
                f"\n  columns: {brief(table.types)}"
                f"\n  source:  {brief(min(missing, default='nothing'))}"
                f"\n  replica: {brief(min(extra, default='nothing'))}"
            )

    def check(self, db, tables):
        self.check_names(db, tables)
        for name, table in tables.items():
            self.check_table(db, name, table)


class EventFile:
    """The file destination, read a part at a time."""

    arguments = ("--to", "out.jsonl")

    def __init__(self, folder):
        self._path, self._offset = folder / "out.jsonl", 0

    def skip(self):
        """Pass over all that has been written."""
        self._offset = self._path.stat().st_size

    def new_events(self):
        """Return the events in the whole lines that were written since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        return [json.loads(line) for line in lines]
