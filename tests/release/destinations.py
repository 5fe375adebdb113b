"""The destinations of a recorded stream: how each is saved to files, put back into a server, and checked."""

import json
import re
import socket
import subprocess
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from tests.release import source
from tests.support import kafka, postgres, redis, replicas, servers
from tests.support.cluster import parsed, wait_for
from tests.support.proxy import Proxy


class FixedPort(Proxy):
    """A cursor's name has its destination's port, so every run must reach the destination at the recorded one.

    The ports are below those that Linux hands out. Two test runs on one machine take turns.
    """

    def __init__(self, server, port):
        def listen():
            with suppress(OSError):
                return socket.create_server(("127.0.0.1", port))

        super().__init__(server)
        self._listener.close()
        self._listener, self.port = wait_for(listen, f"port {port} to be free", 120), port


class Destination:
    """`folder` is where Tailrace runs, and `name` is unique to the recording. `stack` ends what is started."""

    url: str
    file: str
    """In the folder, what holds its contents, or a dump of them."""

    def __init__(self, folder, name, stack):
        self.folder, self.name, self.stack = folder, name, stack
        self.saved = folder / self.file
        self.prepare()

    def prepare(self):
        pass

    def save(self):
        """Writes its contents to `saved`, unless they are in the folder already."""

    def load(self):
        pass

    def reach(self, server, port):
        return f"127.0.0.1:{self.stack.enter_context(FixedPort(server, port)).port}"


class Messages(Destination):
    def events(self):
        """In order for each table."""
        raise NotImplementedError

    def count(self, table):
        """How many rows were added to a table."""
        return sum(event["table"] == table and event["op"] in ("read", "insert") for event in self.events())

    def check(self, server, changes):
        """It has each of the server's changes once and in order, and with the snapshot they give its tables."""
        events, tables = self.events(), server.tables()
        assert [id for id, count in Counter(event["id"] for event in events).items() if count > 1] == []
        assert {event["table"] for event in events} == tables.keys()
        for name, table in tables.items():
            own = [event for event in events if event["table"] == name]
            found = [[event["op"], event.get("before"), event.get("after")] for event in own if event["op"] != "read"]
            assert found == changes.get(name, []), name
            assert _fold(own, table) == Counter(_values(row, table.types) for row in table.rows), name


def _values(row, columns):
    return json.dumps([row.get(column) for column in columns], sort_keys=True)


def _fold(events, table):
    """The rows that the events leave, with the table's present columns. No key may be read twice in one snapshot."""
    rows, read = {}, set()
    for event in events:
        before, after = event.get("before"), event.get("after")
        if event["op"] == "truncate":
            rows, read = {}, set()
        if before:
            # During a snapshot, a change may come for a row that has not been read.
            del rows.get(_values(before, table.key or table.types), [])[-1:]
        if after and not table.key:
            rows.setdefault(row := _values(after, table.types), []).append(row)
        elif after:
            rows[key := _values(after, table.key)] = [_values(after, table.types)]
            if event["op"] == "read":
                assert key not in read
                read.add(key)
    return Counter(row for equal in rows.values() for row in equal)


class File(Messages):
    url = file = "changes.jsonl"

    def events(self):
        return parsed(self.saved.read_text())


class RotatedFile(Messages):
    file = "rotated.jsonl"
    url = f"file:{file}?rotate=100KB"

    def events(self):
        numbered = sorted(self.folder.glob("rotated.*.jsonl"))
        assert [path.name for path in numbered] == [f"rotated.{n + 1:06}.jsonl" for n in range(len(numbered))]
        return [event for path in (*numbered, self.saved) for event in parsed(path.read_text())]


class Redis(Messages):
    file = "redis.dump"

    def prepare(self):
        self._server = self.stack.enter_context(redis.Redis("--appendfsync", "no"))
        self.url = f"redis://:{redis.PASSWORD}@{self.reach(self._server, 26101)}"

    def save(self):
        client = self._server.client
        read = {"stream": client.xrange, "string": client.get}
        self.saved.write_text(json.dumps({key: read[client.type(key)](key) for key in client.scan_iter()}))

    def load(self):
        with self._server.client.pipeline() as pipeline:
            for key, value in json.loads(self.saved.read_text()).items():
                if isinstance(value, str):
                    pipeline.set(key, value)
                else:
                    for id, fields in value:
                        pipeline.xadd(key, fields, id)
            pipeline.execute()

    def events(self):
        streams = self._server.client.keys(f"tailrace.{source.DATABASE}.*")
        return [json.loads(entry["value"]) for stream in streams for entry in self._server.entries(stream)]


def read_topics(broker, *prefixes):
    """The committed records of each topic that has one of these prefixes."""
    topics = {}
    for message in (message for prefix in prefixes for message in broker.read(prefix)):
        assert message.partition() == 0
        record = {"key": message.key() and message.key().decode(), "value": message.value().decode()}
        record["headers"] = [(name, value.decode()) for name, value in message.headers() or ()]
        topics.setdefault(message.topic(), []).append(record)
    return topics


def write_topics(broker, topics):
    """Creates the topics, with the records that `read_topics` gave."""
    policies = {name: "compact" if name.startswith("tailrace-cursor-") else "delete" for name in topics}
    wanted = [NewTopic(name, 1, config={"cleanup.policy": policy}) for name, policy in policies.items()]
    for created in broker.admin.create_topics(wanted).values():
        created.result(60)
    # Without idempotence, one request at a time keeps the order while a new topic has no leader yet.
    producer, errors = Producer(broker.client() | {"max.in.flight": 1}), []
    for topic, records in topics.items():
        for record in records:
            headers = list(map(tuple, record["headers"]))
            producer.produce(topic, **record | {"headers": headers}, on_delivery=lambda e, _: errors.append(e))
    assert producer.flush(60) == 0
    assert not any(errors)


class Kafka(Messages):
    file = "kafka.dump"

    def prepare(self):
        self._broker = kafka.shared()
        self.url = f"kafka://{self.reach(SimpleNamespace(port=self._broker.ports['PLAINTEXT']), 26102)}/{self.name}"

    def save(self):
        self.saved.write_text(json.dumps(read_topics(self._broker, f"{self.name}.", f"tailrace-cursor-{self.name}")))

    def load(self):
        write_topics(self._broker, json.loads(self.saved.read_text()))

    def events(self):
        return self._broker.events(f"{self.name}.")


class Replica(Destination):
    replica: replicas.Replica

    def count(self, table):
        return self.replica.sql(f"SELECT count(*) FROM {self.replica.name(source.DATABASE, table)}")[0][0]

    def check(self, server, changes):
        """Its tables equal the server's. A change that was applied twice shows in the table without a key."""
        self.replica.check(SimpleNamespace(server=server, name=source.DATABASE))


class Sqlite(Replica):
    file = "copy.db"

    def prepare(self):
        self.replica = replicas.Sqlite(self.folder)
        self.url = self.replica.url


class SecondSqlite(Sqlite):
    file = "second.db"

    def prepare(self):
        super().prepare()
        self.replica.path, self.url = self.saved, f"sqlite:///{self.file}"


class Postgresql(Replica):
    file = "postgresql.dump"

    def prepare(self):
        self._server = postgres.shared()
        self._server.sql("postgres", f"CREATE DATABASE {self.name}")
        self.replica = _NamedPostgres(self._server, self.name)
        self.url = f"postgresql://postgres:{postgres.PASSWORD}@{self.reach(self._server, 26103)}/{self.name}"

    def save(self):
        command = ["pg_dump", "--no-owner", "--rows-per-insert=1000", self._server.url(self.name)]
        sql = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        # Left out: psql's own commands, and settings that an older server may lack.
        self.saved.write_bytes(re.sub(rb"(?m)^(\\(un)?restrict |SET \w+_timeout ).*\n", b"", sql))

    def load(self):
        self.replica.sql(self.saved.read_bytes())


class Mysql(Replica):
    file = "mysql.dump"

    def prepare(self):
        self._server = servers.shared()
        self.replica = _NamedMysql(self._server, self.name)
        self.url = f"mysql://root@{self.reach(self._server, 26104)}/{self.name}?ssl-mode=DISABLED"
        self.stack.callback(self._server.sql, f"DROP DATABASE IF EXISTS {self.name}")

    def save(self):
        self.saved.write_bytes(source.dump(self._server, self.name))

    def load(self):
        source.load(self._server, self.name, self.saved.read_bytes())


class _NamedPostgres(replicas.Postgres):
    def __init__(self, server, database):
        self.server, self._database, self.url = server, database, server.url(database)


class _NamedMysql(replicas.Mysql):
    def __init__(self, server, database):
        self.server, self.database, self.url = server, database, f"{server.url}/{database}"


FILES = {"file": File, "rotated": RotatedFile}
LOCAL = FILES | {"sqlite": Sqlite}
SERVERS = {"postgresql": Postgresql, "mysql": Mysql, "redis": Redis, "kafka": Kafka}
KINDS = LOCAL | SERVERS | {"second": SecondSqlite}


def opened(kinds, folder, archive, stack):
    """The destinations of these kinds, for the recording that is kept in the file `archive`."""
    name = re.sub(r"\W", "_", f"release_{archive.parent.name}_{archive.name.partition('.')[0]}")
    return [KINDS[kind](folder, name, stack) for kind in kinds]


def arguments(destinations):
    return [word for destination in destinations for word in ("--to", destination.url)]
