"""Streams whose shards are merged, and random migrations of the shards of two that run at once.

python -m tests.support.shards ROUNDS SEED [REPLICA...]
"""

import random
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pymysql

from tests.support import cluster, oracle, replicas, servers

SETTINGS = """
handler = [
  {{ use = "merge", tables = "{db}.o?", to = "app.orders" }},
  {{ use = "merge", tables = "{db}.l?", to = "app.log" }},
]
"""
MERGED = {"o": "orders", "l": "log"}


class Stream:
    """A stream of one database, whose tables o1, o2, … become `orders`, and l1, l2, … become `log`."""

    def __init__(self, tailrace, db, copies, name=""):
        self.tailrace, self.db, self.copies, self.name = tailrace, db, copies, name
        self.state = f"state-{name}"
        tailrace.write(f"settings-{name}.toml", SETTINGS.format(db=db.name))

    def arguments(self, options="", with_state=True):
        named = ("--name", self.name) * bool(self.name)
        to = replicas.arguments(self.copies, options)
        return self.db.url, "--config", f"settings-{self.name}.toml", *("--state", self.state) * with_state, *named, *to

    def run(self, *more, options=""):
        return self.tailrace("run", *self.arguments(options), "--until-end", *more)

    def shards(self):
        with oracle.connect(self.db.server) as connection:
            tables = oracle.tables(connection, self.db.name)
        return {(".".join(filter(None, (self.name, self.db.name, name))), name): each for name, each in tables.items()}


def check(*streams, exact_columns=True):
    """The merged tables have all shards' columns, and each shard's rows with NULL in the columns that it lacks."""
    shards = {name: table for stream in streams for name, table in stream.shards().items()}
    for letter, merged in MERGED.items():
        own = {shard: table for (shard, name), table in shards.items() if name[0] == letter}
        types = {"_shard": "varchar"} | {name: type for table in own.values() for name, type in table.types.items()}
        wanted = Counter(_text(row | {"_shard": shard}, types) for shard, table in own.items() for row in table.rows)
        for copy in streams[0].copies if own else ():
            # A table keeps its columns when its last shard is dropped.
            assert copy.columns("app", merged) == set(types) or not exact_columns, copy.url
            found = copy.sql(f"SELECT {', '.join(types)} FROM {copy.name('app', merged)}")
            found = Counter(_text(dict(zip(types, row, strict=True)), types) for row in found)
            assert found == wanted, f"{copy.url} {merged}: {found - wanted} {wanted - found}"
            assert not [name for name in copy.tables("app") if "staging" in name]


def _text(row, types):
    values = (str(row.get(name)) for name in types)
    return tuple(value.rstrip("0").rstrip(".") if "." in value and value[0].isdigit() else value for value in values)


def create(db, *names):
    for name in names:
        key = "PRIMARY KEY" * (name[0] == "o")
        db.sql(
            f"CREATE TABLE {name} (id INT {key}, v VARCHAR(9), total DECIMAL(6,2), n INT)",
            f"INSERT INTO {name} VALUES (1, '{name}', 1.5, 7), (2, 'long text', 2.25, 8), (3, NULL, NULL, NULL)",
        )


_TYPES = ("INT", "BIGINT", "SMALLINT UNSIGNED", "DECIMAL(6,2)", "DECIMAL(9,3)", "VARCHAR(9)", "TEXT")


def _statement(rng):
    table, (column, other) = rng.choice("ol") + rng.choice("123"), rng.sample(("v", "total", "n", "x", "y"), 2)
    key, value = rng.randrange(8), rng.randrange(90)
    if rng.random() < 0.7:
        choices = (
            f"INSERT INTO {table} (id, {column}) VALUES ({key}, {value})",
            f"UPDATE {table} SET {column} = {value} WHERE id >= {key}",
            f"DELETE FROM {table} WHERE id = {key}",
        )
    else:
        choices = (
            f"TRUNCATE {table}",
            f"DROP TABLE {table}",
            *[f"CREATE TABLE {table} (id INT {'PRIMARY KEY' * (table[0] == 'o')}, v INT, {column} INT)"] * 4,
            f"RENAME TABLE {table} TO {table[0]}{rng.choice('123')}",
            f"ALTER TABLE {table} ADD {column} {rng.choice(_TYPES)}",
            f"ALTER TABLE {table} ADD {column} INT DEFAULT {rng.choice((value, '(1 + 2)'))}",
            f"ALTER TABLE {table} DROP {column}",
            f"ALTER TABLE {table} DROP {column}, ADD {column} INT",
            f"ALTER TABLE {table} RENAME COLUMN {column} TO {other}",
            f"ALTER TABLE {table} RENAME COLUMN {column} TO {other}, RENAME COLUMN {other} TO {column}",
            f"ALTER TABLE {table} MODIFY id {rng.choice(_TYPES[:3])}",
            f"ALTER TABLE {table} MODIFY {column} {rng.choice(_TYPES)}",
        )
    sql = rng.choice(choices)
    # Without a key, a shard would wait for the others after a change between text and numbers.
    return sql.replace("VARCHAR(9)", "INT").replace("TEXT", "INT") if table[0] == "l" else sql


def play(folder, rounds, seed, kinds=()):
    """After each round of statements and kills, both streams run to the end, and every replica is checked."""
    rng, copies = random.Random(seed), [replicas.of_kind(kind, folder) for kind in kinds] or replicas.every(folder)
    with closing(cluster.Tailrace(folder)) as tailrace:
        streams = [Stream(tailrace, servers.shared().database(), copies, name) for name in ("eu", "us")]
        for stream in streams:
            create(stream.db, "o1", "o2", "l1")
            stream.db.sql("UPDATE l1 SET v = NULL", "ALTER TABLE l1 MODIFY v INT")
        for number in range(rounds):
            running = [tailrace.start(*each.arguments(with_state=False), state=each.state) for each in streams]
            for _ in range(200):
                stream, sql = rng.choice(streams), _statement(rng)
                with suppress(pymysql.Error), open(folder / "statements.sql", "a") as log:
                    stream.db.sql(sql)
                    print(f"{sql}; -- {stream.name} {number}", file=log)
            for each in running:
                assert "parked" not in each.log and each.process.poll() is None, each.log
                each.kill()
            for stream in streams:
                done = tailrace.start(
                    *stream.arguments(with_state=False), "--until-end", state=stream.state, wait=False
                )
                assert done.wait(120).returncode == 0, done.log
            check(*streams, exact_columns=False)


if __name__ == "__main__":
    print(kept := Path(tempfile.mkdtemp(prefix="shards-")))
    play(kept, int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    shutil.rmtree(kept)
