"""These helpers decode what a real server logged, without a cluster."""

import json
from contextlib import closing, contextmanager

from tailrace.actors.readers.file import FileReader
from tailrace.protocol.batch.events import Events
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.formats.tailrace import _tailrace
from tailrace.protocol.lifecycle import State
from tests.support import oracle, servers

MYSQL = tuple(flavour for flavour in servers.FLAVOURS if flavour != "mariadb")
WITH_METADATA = servers.FLAVOURS[1:]


class Log:
    """A new database on a shared server, and the binlog from before it was created."""

    def __init__(self, server):
        self.server = server
        self.restart()
        self.db = server.database()
        self.sql = self.db.sql

    def restart(self):
        """Forget all that was logged so far, so that only the binlog's own metadata describes the tables."""
        self.server.sql("FLUSH BINARY LOGS")
        self._first = self.server.position().partition(":")[0]

    def raw(self):
        paths = [self.server.datadir / name for name, *_ in self.server.sql("SHOW BINARY LOGS") if name >= self._first]
        reader = FileReader(paths, tables=f"{self.db.name}.*")
        reader.start()
        batches = []
        try:
            while reader.state is not State.STOPPED:
                batches.append(reader.poll())
        finally:
            reader.destroy()
        return [batch for batch in batches if batch]

    def batches(self):
        decoder = Decoder()
        return [decoder.decode(batch.layouts, batch.records) for batch in self.raw()]

    def rows(self):
        return [row for batch in self.batches() for row in Events.from_batch(batch).rows()]

    def lines(self, **parsing):
        text = b"".join(_tailrace.lines(batch.payload) for batch in self.batches())
        return [line for line in (json.loads(each, **parsing) for each in text.splitlines()) if line["op"] != "ddl"]

    def check(self, table="t"):
        """Check that applying the changes in order gives the rows that the server holds."""
        rows = []
        for line in self.lines():
            if line["before"] is not None:
                rows.remove(line["before"])
            if line["after"] is not None:
                rows.append(line["after"])
        held = oracle.rows(self.db, table)
        assert held
        assert sorted(rows, key=lambda row: row["id"]) == sorted(held, key=lambda row: row["id"])

    def insert(self, rows, table="t"):
        """Each row is a list of SQL expressions, which follow its `id`."""
        values = ",".join(f"({number},{','.join(map(str, row))})" for number, row in enumerate(rows, 1))
        self.sql(f"INSERT INTO {table} VALUES {values}")


@contextmanager
def log_of(flavour, **settings):
    """Yield a `Log` under these global settings, and restore them afterwards."""
    server = servers.shared(flavour)
    earlier = {name: server.sql(f"SELECT @@GLOBAL.{name}")[0][0] for name in settings}
    try:
        server.sql("DO 0", *((f"SET GLOBAL {name}=%s", [value]) for name, value in settings.items()))
        log = Log(server)
        with closing(log.db):
            yield log
    finally:
        server.sql("DO 0", *((f"SET GLOBAL {name}=%s", [value]) for name, value in earlier.items()))
