"""Calls the writer for ClickHouse as the shared layer does."""

import os

from tailrace.actors.sinks.clickhouse.url import ClickHouseUrl
from tailrace.actors.sinks.clickhouse.writer import ClickHouseWriter
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import STAGING_PREFIX, DestinationTable, diff_by_name


class Fenced(Exception):
    pass


class Writer:
    """Each method commits. Tables are named as in the source, whose database is `public`."""

    def __init__(self, url, stream_name=""):
        self.writer, self._id = ClickHouseWriter(ClickHouseUrl.parse(url), stream_name), os.urandom(4).hex()
        self._checkpoint, tables = self.writer.open(write=True)
        self._tables = dict(tables)
        self.commit()
        self._checkpoint, tables = self.writer.recover(WriterState(self._checkpoint, self._tables))
        self._tables = dict(tables)

    def close(self):
        self.writer.close()

    def commit(self):
        previous = self._checkpoint
        self._checkpoint = Checkpoint("stream", previous.seq + 1 if previous else 0)._replace(writer=self._id)
        if not self.writer.commit(WriterState(self._checkpoint, dict(self._tables)), previous):
            raise Fenced

    def table(self, name="t"):
        return self._tables.get(("public", name))

    def create(self, schema, *rows, name="t"):
        table = DestinationTable(self.writer.name_for("public", name), schema._replace(name=name))
        self.writer.create_table(table)
        self._tables["public", name] = table
        self.commit()
        self.write(*rows, name=name)

    def share(self, other):
        """Take another stream's table as this one's too."""
        self._tables["public", "t"] = other.table()
        self.commit()

    def write(self, *rows, deleted=(), name="t", is_repeatable=True):
        writer, table = self.writer, self.table(name)
        if deleted:
            writer.delete(table, writer.encode(table, table.key_columns, deleted))
        if rows:
            (writer.upsert if table.schema.key else writer.append)(
                table, writer.encode(table, table.schema.columns, rows)
            )
        if not is_repeatable:  # A commit that changes the list of tables is never written ahead of its record.
            self._tables["public", name] = table._replace(has_row_repairs=not table.has_row_repairs)
        self.commit()

    def alter(self, schema, sources=None, **fills):
        diff = diff_by_name((table := self.table()).schema, schema)
        self.writer.alter_table(table, diff._replace(sources=sources or diff.sources, fills=fills))
        self._tables["public", "t"] = table._replace(schema=schema)
        self.commit()

    def replace(self, schema, *rows):
        """As a repair does."""
        table = self.table()
        staging = DestinationTable((table.name[0], f"{STAGING_PREFIX}t"), schema)
        self.writer.create_table(staging)
        self._tables["public", "t"] = table._replace(staging=staging)
        self.commit()
        self.writer.upsert(staging, self.writer.encode(staging, schema.columns, rows))
        self.commit()
        self.writer.replace_table(table, staging)
        self._tables["public", "t"] = table._replace(schema=schema, staging=None)
        self.commit()

    def truncate(self):
        self.writer.truncate_table(self.table().name)
        self.commit()

    def rename(self, old, new):
        table, name = self._tables.pop(("public", old)), self.writer.name_for("public", new)
        self.writer.rename_table(table.name, name)
        self._tables["public", new] = DestinationTable(name, table.schema._replace(name=new))
        self.commit()

    def drop(self, name="t"):
        self.writer.drop_table(self._tables.pop(("public", name)).name)
        self.commit()

    def read_back(self, name="t"):
        return sorted((row for rows in self.writer.read_rows(self.table(name)) for row in rows), key=repr)

    def before_each_write(self, hook):
        """Have `hook` called with each statement that changes something, before it is sent."""
        connection = self.writer._connection

        def hooked(send):
            return lambda first, *rest, **options: (hook(str(first)), send(first, *rest, **options))[1]

        connection.run, connection.insert = hooked(connection.run), hooked(connection.insert)


def rows(replica, name="t", clause="", **settings):
    return sorted(replica.server.sql(f"SELECT * FROM {replica.name('', name)} {clause}", **settings), key=repr)


def data_table(replica, name="t"):
    """The SQL name of a view's data table, found as docs/clickhouse.md tells users to."""
    where = f"database = '{replica.database}' AND startsWith(name, '_tailrace_data_{name}__')"
    (found,) = replica.sql(f"SELECT name FROM system.tables WHERE {where} AND NOT startsWith(comment, 'Tailrace has')")
    return replica.name("", found[0])


def all_tables(replica):
    """The kind of each table in the replica's database, such as `data` for `_tailrace_data_...`, or its name."""
    found = replica.sql(f"SELECT name FROM system.tables WHERE database = '{replica.database}'")
    return sorted(name.split("_")[2] if name.startswith("_tailrace_") else name for (name,) in found)
