"""The streams that are recorded. Each scenario runs a release until it has stored something, and ends the run there.

The source then takes more writes, which only the code under test will read.
"""

import json
import os
import shutil
import signal
import subprocess
import tarfile
from contextlib import ExitStack, closing

from tests.release import destinations
from tests.release.source import DATABASE, Source
from tests.support.cluster import Tailrace, wait_for
from tests.support.servers import execute

CONSUMER = "app"
_ORDERS = 600
_TABLES = (
    "CREATE TABLE orders (shop VARCHAR(8), id INT, status ENUM('new', 'paid') DEFAULT 'new', PRIMARY KEY (shop, id))",
    "CREATE TABLE payments (id INT PRIMARY KEY, total DECIMAL(8, 2))",
    "CREATE TABLE regions (id INT PRIMARY KEY, name TEXT)",
    "CREATE TABLE visits (number INT, page MEDIUMTEXT)",
    """CREATE TABLE kinds (
        id INT PRIMARY KEY, spare INT DEFAULT 7, tiny TINYINT UNSIGNED, big BIGINT UNSIGNED, money DECIMAL(20, 4),
        single FLOAT, wide DOUBLE, bits BIT(12), latin VARCHAR(20) CHARACTER SET latin1, words TEXT, fixed BINARY(4),
        bytes BLOB, size ENUM('s', 'm', 'l'), tags SET('a', 'b', 'c'), born YEAR, day DATE, span TIME(2),
        seen DATETIME(3), stamp TIMESTAMP(6) NULL, document JSON, place POINT)""",
)
_KINDS = """INSERT INTO kinds VALUES ({0}, 1, 255, 18446744073709551615, -1234567890123456.7890, 0.5, 1e-300,
    b'101000000001', 'café', 'it''s 🙂', 'ab', x'00ff', 'l', 'a,c', 2026, '2026-03-01', '-100:00:01.25',
    '2026-03-01 09:30:00.120', '2026-03-01 09:30:00.123456', '{{"a": [1, "b", null]}}', POINT(1, 2.5))"""
_CONSUME = """
import sys, tailrace
left = int(sys.argv[2])
with tailrace.connect(name=sys.argv[1]) as consumer:
    while left > 0:
        batch = consumer.get(60)
        print(*(row.id for row in batch.rows()))
        left -= len(batch.rows())
        assert batch.ack()
"""


def _visits(numbers, width=1):
    return "INSERT INTO visits VALUES " + ", ".join(f"({number}, REPEAT('x', {width}))" for number in numbers)


class Recording:
    """A source, a release's command line and its destinations. `changes` is what the server says has changed."""

    def __init__(self, server, tailrace, python, targets):
        self.server, self.tailrace, self.targets = server, tailrace, targets
        self.changes, self.acknowledged = {}, []
        self._python = python
        self._db = server.database(DATABASE)
        orders = ", ".join(f"('eu', {number})" for number in range(_ORDERS))
        self._db.sql(*_TABLES, _KINDS.format(1), f"INSERT INTO orders (shop, id) VALUES {orders}", _visits([1, 1, 2]))
        self._db.sql("INSERT INTO payments VALUES (1, 9.50)", "INSERT INTO regions VALUES (1, 'north'), (2, 'south')")

    def unlisted(self, *statements):
        """Statements whose changes no destination may get as changes."""
        self._db.sql(*statements)

    def write(self, *statements):
        """Notes how the tables differ afterwards. In each table, the statements must do one kind of change."""
        old = self.server.tables()
        self._db.sql(*statements)
        for name, table in self.server.tables().items():
            gone = [row for row in old[name].rows if row not in table.rows]
            new = [row for row in table.rows if row not in old[name].rows]
            op = "update" if gone and new else "delete" if gone else "insert"
            for before, after in zip(gone or [None] * len(new), new or [None] * len(gone), strict=True):
                self.expect(name, op, before, after)

    def alter(self, table, clause):
        self._db.sql(f"ALTER TABLE {table} {clause}")
        self.expect(table, "ddl")

    def expect(self, table, op, before=None, after=None):
        self.changes.setdefault(table, []).append([op, before, after])

    def prepare_xa(self):
        """The binlog file with its rows ends here, and is not saved."""
        with self.server.connect() as connection:
            insert = f"INSERT INTO {DATABASE}.payments VALUES (2, 12.00), (3, 0.05)"
            execute(connection, ["XA START 'pay'", insert, "XA END 'pay'", "XA PREPARE 'pay'"])
        self.server.sql("FLUSH BINARY LOGS")

    def start(self, *arguments):
        to = destinations.arguments(self.targets)
        self.cluster = self.tailrace.start(self._db.url, *to, "--consumer", CONSUMER, *arguments)

    def start_and_copy(self, *arguments):
        """Returns when every cursor has the whole snapshot."""
        self.start(*arguments)
        self.consume(sum(len(table.rows) for table in self.server.tables().values()))
        self.wait_for(lambda status: not status["snapshot"])
        self.wait_for_destinations()

    def consume(self, rows):
        """The release's consumer acknowledges batches until it has had at least this many rows."""
        command = [self._python, "-Pc", _CONSUME, CONSUMER, str(rows)]
        self.acknowledged += subprocess.check_output(command, cwd=self.tailrace.folder, text=True).split()

    def wait_for(self, condition):
        self.cluster.wait_for(lambda: condition(self.cluster.status()))

    def wait_for_store(self):
        self.wait_for(lambda status: "{file}:{offset}".format(**status["position"]) == self.server.position())

    def wait_for_destinations(self):
        self.wait_for(lambda status: not any(c["batches_behind"] for c in status["cursors"] if c["name"] != CONSUMER))

    def write_to_every_table(self):
        self.write("UPDATE kinds SET tiny = tiny - 1, latin = CONCAT(latin, 'é')", _visits([-1]))
        self.write(f"UPDATE orders SET status = 'paid' WHERE id IN (0, {_ORDERS - 1})")
        self.write(f"DELETE FROM orders WHERE id IN (1, {_ORDERS - 2})", "DELETE FROM visits WHERE number = 2")

    def finish_xa_and_alter(self):
        """Afterwards the server's definition of `kinds` does not fit the rows that the stream reads first."""
        self.write_to_every_table()
        self.write("XA COMMIT 'pay'")
        self.alter("kinds", "DROP COLUMN spare")
        self.write("UPDATE kinds SET size = 's'")


def unacknowledged(run):
    """Killed after each destination took a batch, and before the store heard of it. Later batches reached none."""
    run.start_and_copy()
    run.prepare_xa()
    run.wait_for_store()
    sinks, (store,) = run.cluster.pids("sink"), run.cluster.pids("store")
    for pid in sinks:
        os.kill(pid, signal.SIGSTOP)
    run.write(_visits([10]))
    run.wait_for_store()
    run.consume(1)
    run.write(_KINDS.format(2), _visits([11]))
    run.alter("regions", "ADD COLUMN note TEXT")
    run.write("UPDATE regions SET note = 'cold' WHERE id = 1", "DELETE FROM kinds WHERE id = 1")
    run.server.sql("FLUSH BINARY LOGS")
    run.wait_for_store()
    os.kill(store, signal.SIGSTOP)
    for pid in sinks:
        os.kill(pid, signal.SIGCONT)
    for target in run.targets:
        wait_for(lambda target=target: target.count("visits") == 4, f"one batch in {target.url}")
    run.cluster.kill()
    run.finish_xa_and_alter()


def transaction(run):
    """Killed inside a transaction. Files, Redis, Kafka and the consumer have a part of it, and the store a part."""
    run.start_and_copy("--store-size", "1200KB")
    # A cursor that nobody reads makes the store stop at its size. For replicas alone, it would take the whole.
    run.tailrace("cursors", "add", "unread")
    run.prepare_xa()
    run.write(_visits(range(100, 200), 30_000))
    run.consume(1)
    run.wait_for(lambda status: status["store"]["full"])
    stored = run.cluster.status()["position"]["rows"]
    for target in run.targets:
        if isinstance(target, destinations.Messages):
            wait_for(lambda target=target: target.count("visits") >= 3 + stored, f"{stored} rows in {target.url}")
            assert target.count("visits") < 103
    run.cluster.kill()
    run.finish_xa_and_alter()


def snapshot(run):
    """Stopped while a table with a key and one without are both partly copied."""
    run.unlisted(_visits(range(100, 200), 30_000))
    file = run.targets[0]
    run.start("--tables", "shop.*,!shop.visits", "--snapshot-rate", "40")
    run.consume(20)
    run.cluster.stop()
    run.prepare_xa()
    run.start("--snapshot-rate", "100", "--store-size", "1500KB")
    run.wait_for(lambda status: status["store"]["full"])
    run.wait_for_destinations()
    run.cluster.stop()
    assert 0 < file.count("orders") < _ORDERS - 2
    assert 0 < file.count("visits") < 103
    run.finish_xa_and_alter()


def skip(run):
    """Stopped, then given `tailrace skip` and `tailrace snapshot`, which the next run must carry out."""
    run.start_and_copy()
    run.cluster.stop()
    run.tailrace("skip", run.server.position())
    run.tailrace("snapshot", "regions")
    run.expect("regions", "truncate")
    run.unlisted("BEGIN", _visits([20]), "DELETE FROM visits WHERE number = 20", "COMMIT")
    run.write_to_every_table()


def seek(run):
    """Stopped, then given `tailrace seek`, which the next run must carry out."""
    run.start_and_copy()
    run.cluster.stop()
    run.unlisted(_visits([20]), "DELETE FROM visits WHERE number = 20")
    run.tailrace("seek", run.server.position())
    run.write_to_every_table()


def cascades(run):
    """Stopped after cascades that the replicas did not follow. The foreign keys then change before it resumes."""
    for name, parent, rule in [
        ("customers", None, None),
        ("sellers", None, None),
        ("addresses", "customers", "CASCADE"),
        ("labels", "addresses", "SET NULL"),
        ("notes", "customers", "CASCADE"),
        ("offers", "sellers", "CASCADE"),
        ("refunds", "regions", "RESTRICT"),
    ]:
        key = f", CONSTRAINT {name}_up FOREIGN KEY (up) REFERENCES {parent} (id) ON DELETE {rule}" if parent else ""
        rows = "(1, 1)" if rule == "RESTRICT" else "(1, 1), (2, 2), (3, 3), (4, 4)"
        run.unlisted(f"CREATE TABLE {name} (id INT PRIMARY KEY, up INT{key})", f"INSERT INTO {name} VALUES {rows}")
    run.start_and_copy()
    run.unlisted("DELETE FROM customers WHERE id = 1", "DELETE FROM sellers WHERE id = 1")
    run.wait_for_store()
    run.wait_for_destinations()
    run.cluster.stop()
    run.unlisted("DELETE FROM customers WHERE id = 2", "ALTER TABLE notes DROP FOREIGN KEY notes_up")
    run.unlisted("DELETE FROM sellers WHERE id = 2", "ALTER TABLE sellers CHANGE id number INT")


RECORDINGS = {
    f"{scenario.__name__}-{flavour}": (scenario, flavour, kinds)
    for flavour, kinds, scenarios in [
        ("mysql84", destinations.LOCAL | destinations.SERVERS, (unacknowledged, transaction)),
        ("mysql84", destinations.LOCAL, (snapshot,)),
        ("mysql57", destinations.LOCAL, (transaction,)),
        ("mariadb", destinations.LOCAL, (unacknowledged, transaction, snapshot)),
        # With a replica, these two would also have every table copied again.
        ("mariadb", destinations.FILES, (skip, seek)),
        ("mariadb", ("file", "sqlite", "second"), (cascades,)),
    ]
    for scenario in scenarios
}


def record(name, archive, folder, python):
    """Plays a scenario in the empty `folder`, and packs what it left."""
    scenario, flavour, kinds = RECORDINGS[name]
    with ExitStack() as stack:
        server = stack.enter_context(Source(flavour))
        targets = destinations.opened(kinds, folder, archive, stack)
        run = Recording(server, stack.enter_context(closing(Tailrace(folder))), python, targets)
        scenario(run)
        for target in targets:
            target.save()
        # Reading the status would fold the write-ahead log that a kill left into the store, so it reads a copy.
        copy = shutil.copytree(folder / ".tailrace", server.folder / "state")
        status = json.loads(run.tailrace("status", "--json", "--state", copy).stdout)
        server.save(folder / "source", status["position"]["file"])
    facts = {"status": status, "changes": run.changes, "acknowledged": run.acknowledged}
    (folder / "recording.json").write_text(json.dumps(facts))
    with tarfile.open(archive, "w:xz", preset=9) as packed:
        for path in sorted(folder.iterdir()):
            packed.add(path, path.name, filter=_anonymous)


def _anonymous(member):
    """Leaves out logs, and the file that says where a cluster's sockets were: both have paths of this machine."""
    if member.name.startswith("run-") or member.name == ".tailrace/cluster":
        return None
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member
