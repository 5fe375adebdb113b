"""Runs a reader without a cluster: decodes its batches, and keeps its checkpoint as the store would."""

import itertools
import time
from contextlib import closing, contextmanager

import pytest

from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.lifecycle import State
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState
from tests.support import servers


class Stream:
    def __init__(self):
        self.events = []
        self.checkpoint = ReaderCheckpoint(None, ReaderState())

    @contextmanager
    def running(self, reader):
        reader.initialize()
        reader.resume_from(self.checkpoint)
        try:
            reader.start()
            yield reader
        finally:
            reader.destroy()

    def poll(self, reader, until=lambda: False):
        deadline = time.monotonic() + 60
        while reader.state is not State.STOPPED and not until():
            assert time.monotonic() < deadline
            if (batch := reader.poll()) is not None:
                self.events += reader.decode(batch)
                self.commit(batch)

    def commit(self, batch):
        state = ReaderState(self.checkpoint.reader_state)
        state.apply(batch.reader_state)
        self.checkpoint = ReaderCheckpoint(batch.position, state)

    def read(self, reader, until=lambda: False):
        with self.running(reader):
            self.poll(reader, until)
        return self

    def read_by_single_batches(self, make_reader):
        """Every batch comes from a new reader. Returns the positions that they resumed from."""
        positions = []
        while True:
            reader, before = make_reader(), self.checkpoint
            self.read(reader, lambda before=before: self.checkpoint != before)
            if reader.state is State.STOPPED:
                return positions
            positions.append(self.checkpoint.position)

    @property
    def place(self):
        position = self.checkpoint.position
        return position and f"{position.file}:{position.offset}"

    @property
    def rows(self):
        return [event for event in self.events if isinstance(event, Row)]

    @property
    def ddl(self):
        return [(event.op, event.table) for event in self.events if isinstance(event, Ddl)]

    @property
    def afters(self):
        return [row.after for row in self.rows]

    @property
    def ids(self):
        return [row.after["id"] for row in self.rows]

    @property
    def kinds(self):
        return [event.kind.value for event in self.events if event.kind.value != "heartbeat"]


def insert(db, *ids, table="t"):
    db.sql(*(f"INSERT INTO {table} (id) VALUES ({each})" for each in ids))


def insert_many(db, table, first, count):
    """One statement, of a kilobyte a row."""
    db.sql(f"INSERT INTO {table} VALUES " + ",".join(f"({first + n}, REPEAT('x', 1000))" for n in range(count)))


def gtids(server):
    variable = "gtid_binlog_pos" if server.flavour == "mariadb" else "gtid_executed"
    return server.sql(f"SELECT @@global.{variable}")[0][0].replace("\n", "")


def has_metadata(server):
    return ("binlog_row_metadata", "FULL") in server.sql("SHOW VARIABLES LIKE 'binlog_row_metadata'")


def next_second(server):
    """A time that is later than all that the server has logged, once the server's clock has reached it."""
    if server.flavour in ("mysql80", "mysql96"):  # from 8.0, commits are timed to the microsecond
        return f"{server.sql('SELECT UTC_TIMESTAMP(6)')[0][0].isoformat()}Z"
    server.sql("DO SLEEP(1.001 - MICROSECOND(NOW(6)) / 1e6)")
    return f"{server.sql('SELECT UTC_TIMESTAMP()')[0][0].isoformat()}Z"


@pytest.fixture(params=itertools.product(servers.FLAVOURS, ("plain", "full")), ids="-".join, name="shop")
def shop_fixture(request):
    """A database with a table `t`, on each server as it comes, and with GTIDs and full row metadata."""
    flavour, settings = request.param
    with closing(servers.shared(flavour, full=settings == "full").database()) as db:
        db.sql("CREATE TABLE t (id INT UNSIGNED PRIMARY KEY, v TEXT)")
        yield db
