"""Drives a `MysqlWriter` directly, as the table sink does."""

import itertools
from contextlib import closing, contextmanager

from tailrace.actors.sinks.sql.mysql import MysqlWriter
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, diff_by_name
from tests.support import replicas, servers

DESTINATIONS = ("mysql57", "mysql84", "mysql96", "mariadb", "mariadb118")
ID = Column("id", "int")


class Killed(BaseException):
    pass


def text(name, length=None, charset="utf8mb4"):
    return Column(name, "varchar" if length else "text", length=length, charset=charset)


def schema(*columns, key=("id",)):
    return Table("shop", "t", columns, key)


class Copy(replicas.Mysql):
    """A destination with one table, `t`. Each change is committed, and `table` is the table as the writer has it."""

    def __init__(self, server):
        super().__init__(servers.shared(server) if isinstance(server, str) else server)
        self.writer = None

    def use_account(self, privileges="CREATE, ALTER, DROP, SELECT, INSERT, UPDATE, DELETE"):
        self.account = f"{self.database}@'127.0.0.1'"
        self.sql(f"CREATE USER {self.account}")
        self.sql(f"GRANT {privileges} ON {self.database}.* TO {self.account}")
        self.url = self.url.replace("root@", f"{self.database}@")
        return self

    @contextmanager
    def opened(self):
        with closing(MysqlWriter(SqlUrl.parse(self.url))) as self.writer:
            previous, tables = self.writer.open(write=True)
            state = WriterState(previous or Checkpoint("stream", 0, 0, 0, None, "writer"), tables)
            assert self.writer.commit(state, previous)
            self.state = self.writer.recover(state)
            yield self

    @property
    def table(self):
        return self.state.tables["shop", "t"]

    def commit(self, table=None):
        checkpoint = self.state.checkpoint
        state = WriterState(checkpoint._replace(seq=checkpoint.seq + 1), {("shop", "t"): table or self.table})
        assert self.writer.commit(state, checkpoint)
        self.state = state

    def write(self, rows, table=None):
        table = table or self.table
        add = self.writer.upsert if table.schema.key else self.writer.append
        add(table, self.writer.encode(table, table.schema.columns, rows))
        self.commit()

    def create(self, definition, rows=()):
        self.writer.create_table(table := DestinationTable((self.database, "t"), definition))
        self.commit(table)
        if rows:
            self.write(rows)

    def alter(self, definition, fills=None, **renamed):
        diff = diff_by_name(self.table.schema, definition)
        diff = diff._replace(sources={**diff.sources, **renamed}, fills=fills or {})
        assert self.writer.needs_alter(self.table, diff)
        self.writer.alter_table(self.table, diff)
        self.commit(self.table._replace(schema=definition))

    def stage(self, definition, rows):
        self.writer.create_table(staging := DestinationTable((self.database, "_tailrace_staging_t"), definition))
        self.commit(self.table._replace(staging=staging))
        self.write(rows, staging)

    def replace(self):
        self.writer.replace_table(self.table, self.table.staging)
        self.commit(self.table._replace(schema=self.table.staging.schema, staging=None))

    def read(self):
        return sorted((row for rows in self.writer.read_rows(self.table) for row in rows), key=repr)

    def indexes(self):
        """Maps each index to whether it is unique, and then its columns."""
        found = {}
        for _, non_unique, name, _, column, *_ in self.sql("SHOW INDEX FROM t"):
            found.setdefault(name, [not non_unique]).append(column)
        return found

    def types(self):
        return {name: type for name, type, *_ in self.sql("SHOW COLUMNS FROM t")}

    def is_killed_after(self, count, change, observe=lambda: None):
        """Kills the writer after this many durable statements, if it has that many. `observe` follows each."""
        durable, real = itertools.count(), self.writer.query

        def query(sql, args=()):
            rows = real(sql, args)
            if sql.startswith(("COMMIT", "CREATE", "ALTER", "RENAME", "DROP")):
                observe()
                if next(durable) == count:
                    raise Killed
            return rows

        self.writer.query = query
        try:
            change()
        except Killed:
            return True
        return False
