"""The writes of `takeovers`, and the checks that each destination has each of them once, in order.

| Table | Key | What happens to it |
|---|---|---|
| `orders` | Yes | Inserts, updates, deletes, transactions of several batches, and DDL |
| `ledger` | No | Each transaction adds a row with its number, and a checksum of `orders` |
| `stock` | Yes | Updates, during one snapshot after another |
| `notes` | No | Identical rows, which come and go during one snapshot after another |
| `probes` | Yes | A row whose arrival shows that changes flow |

Triggers keep a journal of these changes in another database. It is the server's own account of what must arrive.
"""

import json
import random
import zlib
from collections import Counter
from contextlib import closing, suppress
from itertools import count, zip_longest

import psycopg
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewTopic

from tests.support import replicas

TABLES = ("orders", "ledger", "stock", "notes", "probes")
SNAPSHOTTED = ("stock", "notes")
_KEYLESS = ("ledger", "notes")
_COLUMNS = ("id", "n", "pad")
_STOCK_ROWS = 1000
_LARGE_ROWS = 150
"""Of 9 KB each, so that the transaction spans three batches."""
_CHECKSUM = "SELECT COALESCE(SUM(id * (n + 1) % 1009), 0) FROM {}"


class Writes:
    """One thread calls `write_until`. Another may call the rest."""

    def __init__(self, db, seed):
        self.db, self._chance = db, random.Random(seed)
        self.wants_large = False
        self._journal = f"{db.server.database().name}.journal"
        self._numbers, self._probes, self._extra = count(1), count(1), None
        db.sql(f"CREATE TABLE {self._journal} (seq SERIAL, name TEXT, op TEXT, id INT, n INT, pad BIGINT, extra TEXT)")
        for table in TABLES:
            key = "" if table in _KEYLESS else "PRIMARY KEY AUTO_INCREMENT"
            db.sql(f"CREATE TABLE {table} (id INT {key}, n INT NOT NULL, pad TEXT NOT NULL)")
        db.sql(self._insert("stock", _STOCK_ROWS), "INSERT INTO notes SELECT id % 7, 0, '' FROM stock LIMIT 40")
        for table in TABLES:
            for op, row in (("insert", "NEW"), ("update", "NEW"), ("delete", "OLD")):
                extra = "@extra" if table == "orders" else "NULL"
                entry = f"NULL, '{table}', '{op}', {row}.id, {row}.n, CRC32({row}.pad), {extra}"
                action = f"FOR EACH ROW INSERT INTO {self._journal} VALUES ({entry})"
                db.sql(f"CREATE TRIGGER {table}_{op} AFTER {op} ON {table} {action}")

    def write_until(self, stopping):
        chance = self._chance
        while not stopping.wait(chance.uniform(0, 0.2)):
            if self.wants_large:
                self.wants_large = False
                large = "FROM orders WHERE LENGTH(pad) > 100"
                is_there = self.db.sql(f"SELECT 1 {large} LIMIT 1")
                self._commit(f"DELETE {large}" if is_there else self._insert("orders", _LARGE_ROWS, 900))
            elif chance.random() < 0.02:
                self._alter()
            else:
                self._commit(*(self._statement() for _ in range(chance.randint(1, 3))))

    def _commit(self, *statements):
        entry = f"INSERT INTO ledger VALUES ({next(self._numbers)}, ({_CHECKSUM.format('orders')}), '')"
        self.db.sql("BEGIN", *statements, entry, "COMMIT")

    def _insert(self, table, rows, width=1):
        pads = (f"REPEAT('{self._chance.getrandbits(32):08x}é', {width})" for _ in range(rows))
        return f"INSERT INTO {table} (n, pad) VALUES " + ",".join(f"(0, {pad})" for pad in pads)

    def _statement(self):
        chance = self._chance
        if chance.random() < 0.05:
            note = chance.randrange(7)
            return chance.choice(
                [f"INSERT INTO notes VALUES ({note}, 0, '')", f"DELETE FROM notes WHERE id = {note} LIMIT 1"]
            )
        some = f"WHERE LENGTH(pad) < 100 AND id % 3 = {chance.randrange(3)} ORDER BY id LIMIT {chance.randint(1, 4)}"
        return chance.choice(
            [
                self._insert("orders", chance.randint(1, 3)),
                f"UPDATE orders SET n = n + 1 {f', {self._extra} = n' if self._extra else ''} {some}",
                f"DELETE FROM orders {some}",
                f"UPDATE stock SET n = n + 1 WHERE id = {chance.randint(1, _STOCK_ROWS)}",
            ]
        )

    def _alter(self):
        """Add a first column, or drop it. A row that is decoded with another moment's columns is then plainly wrong."""
        old = self._extra
        self._extra = None if old else f"c{self._chance.getrandbits(24)}"
        change = f"DROP COLUMN {old}" if old else f"ADD COLUMN {self._extra} INT FIRST"
        entry = f"INSERT INTO {self._journal} (name, op) VALUES ('orders', 'ddl')"
        self.db.sql(f"ALTER TABLE orders {change}", ("SET @extra = %s", [self._extra]), entry, "FLUSH BINARY LOGS")

    def probe(self):
        """Commit a row, and return its id."""
        number = next(self._probes)
        self.db.server.sql(f"INSERT INTO {self.db.name}.probes VALUES ({number}, 0, '')")
        return number

    def journal(self):
        return self.db.server.sql(f"SELECT name, op, id, n, pad, extra FROM {self._journal} ORDER BY seq")

    def check_events(self, where, events, tables):
        """These are the journal's changes to the tables, and with the snapshots' rows they lead to the source's."""
        assert len({event["id"] for event in events}) == len(events), f"{where} has an id twice"
        changes = [_entry(event) for event in events if event["op"] not in ("read", "truncate")]
        # Probes have a connection of their own, so the journal does not say how they commit among the other changes.
        for names in (set(tables) - {"probes"}, set(tables) & {"probes"}):
            wanted, found = ([each for each in entries if each[0] in names] for entries in (self.journal(), changes))
            for at, (entry, change) in enumerate(zip_longest(wanted, found)):
                assert entry == change, f"change {at} in {where} is {change}, and the source has {entry}"
        for table in tables:
            rows = _replay(where, table, [event for event in events if event["table"] == table])
            source = Counter(self.db.sql(f"SELECT id, n, CRC32(pad) FROM {table}"))
            assert rows == source, f"{table} in {where} lacks {source - rows}, and has {rows - source} too many"


def _values(row):
    return row["id"], row["n"], zlib.crc32(row["pad"].encode())


def _entry(event):
    if not (row := event.get("after") or event.get("before")):
        return event["table"], event["op"], None, None, None, None
    return event["table"], event["op"], *_values(row), next((name for name in row if name not in _COLUMNS), None)


def _replay(where, table, events):
    """Return the rows that a consumer ends with. A snapshot that resumes must read no row a second time."""
    rows, read = Counter(), set()
    for event in events:
        before, after = (event.get(image) and _values(event[image]) for image in ("before", "after"))
        if event["op"] == "truncate":
            rows, read = Counter(), set()
        elif event["op"] == "read" and table not in _KEYLESS:
            assert after[0] not in read, f"{where} has {table} {after[0]} twice in {event['tx']}"
            read.add(after[0])
            rows[after] = 1
            continue
        if before and rows[before]:
            rows[before] -= 1
        if after:
            rows[after] += 1
    return +rows


class PostgresCheck:
    """The replica has only the latest rows. So `watch` checks that each state that it shows is one of the source's."""

    name = "PostgreSQL"

    def __init__(self, stack, writes):
        self._writes, self._replica = writes, replicas.Postgres()
        self.server, self.url = self._replica.server, self._replica.url
        self._connection = stack.enter_context(psycopg.connect(self.url, autocommit=True))
        self._seen = 0

    def _row(self, sql):
        with suppress(psycopg.errors.UndefinedTable):
            return self._connection.execute(sql.replace("FROM ", f"FROM {self._writes.db.name}.")).fetchone()
        return None

    def has(self, probe):
        return self._row(f"SELECT 1 FROM probes WHERE id = {probe}")

    def watch(self):
        checksum = _CHECKSUM.format("orders")
        if not (row := self._row(f"SELECT count(*), count(DISTINCT id), max(id), ({checksum}) FROM ledger")):
            return
        rows, distinct, last, found = row
        assert rows == distinct == (last or 0) >= self._seen, f"PostgreSQL's ledger is {row}, after {self._seen} rows"
        self._seen, db = rows, self._writes.db
        wanted = db.server.sql(f"SELECT n FROM {db.name}.ledger WHERE id = {rows}")
        assert not rows or wanted == [(found,)], f"PostgreSQL's orders are not those after transaction {rows}"

    def check(self):
        self.watch()
        self._replica.check(self._writes.db)


class KafkaCheck:
    """Each table has a topic with one partition."""

    name = "Kafka"

    def __init__(self, stack, writes, broker):
        self._writes, self.server, self._name = writes, broker, broker.new_name()
        self.url = f"kafka://{broker.address}/{self._name}"
        self._prefix = f"{self._name}.{writes.db.name}."
        for answer in broker.admin.create_topics([NewTopic(f"{self._prefix}probes", 1)]).values():
            answer.result(60)
        settings = {"group.id": "probes", "enable.auto.commit": False, "isolation.level": "read_committed"}
        self._consumer = stack.enter_context(closing(Consumer(broker.client() | settings)))
        self._consumer.assign([TopicPartition(f"{self._prefix}probes", 0, 0)])
        self._latest = 0

    def has(self, probe):
        while message := self._consumer.poll(0):
            if not message.error():
                self._latest = json.loads(message.value())["after"]["id"]
        return self._latest >= probe

    def check(self):
        for table in TABLES:
            self._writes.check_events(self.name, self.server.events(self._prefix + table), [table])


class RedisCheck:
    """All tables share one stream, which shows the order among them too."""

    name = "Redis"

    def __init__(self, writes, server):
        self._writes, self.server = writes, server
        self.url = f"{server.url}?stream=changes"
        self._offset, self._latest = "0", 0

    def has(self, probe):
        for offset, fields in self.server.client.xrange("changes", f"({self._offset}"):
            self._offset = offset
            if '"table":"probes"' in fields["value"]:
                self._latest = json.loads(fields["value"])["after"]["id"]
        return self._latest >= probe

    def check(self):
        events = [json.loads(fields["value"]) for fields in self.server.entries("changes")]
        self._writes.check_events(self.name, events, TABLES)
