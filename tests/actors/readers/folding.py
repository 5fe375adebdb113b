"""Applies a stream with snapshots as a destination would, and compares the result with the server's own rows."""

import json
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager

import pymysql

from tests.support import oracle, servers


def text(value):
    return json.dumps(value, sort_keys=True)


def fold(events, version=None):
    """Each table's rows, as a multiset. With `version`, that column must never go back under one key."""
    assert len({event["id"] for event in events}) == len(events)
    keyed, keyless, latest = defaultdict(dict), defaultdict(Counter), {}
    for event in events:
        table, key, before, after = event["table"], event["key"], event["before"], event["after"]
        if event["op"] == "truncate" or (event["op"] == "ddl" and "drops_rows" in event["effects"]):
            keyed[table].clear()
            keyless[table].clear()
        elif key:
            old = keyed[table].pop(text({name: before[name] for name in key}), {}) if before else {}
            if after:
                keyed[table][text(key)] = old | after
                if version in after:
                    assert after[version] >= latest.get((table, text(key)), 0), event
                    latest[table, text(key)] = after[version]
        elif event["op"] != "ddl":
            keyless[table].subtract([text(before)] * bool(before))
            keyless[table].update([text(after)] * bool(after))
    return {
        table: Counter(map(text, keyed[table].values())) | Counter() or Counter({k: n for k, n in rows.items() if n})
        for table in {*keyed, *keyless}
        for rows in [keyless[table]]
    }


def assert_exact(db, events, version=None):
    folded = fold(events, version)
    with oracle.connect(db.server) as connection:
        wanted = {name: Counter(map(text, table.rows)) for name, table in oracle.tables(connection, db.name).items()}
    for name in {*folded, *wanted}:
        got, rows = dict(folded.get(name, {})), dict(wanted.get(name, {}))
        wrong = [(row, got.get(row), rows.get(row)) for row in {*got, *rows} if got.get(row) != rows.get(row)]
        assert not wrong, (name, len(wrong), sorted(wrong)[:4])


def fill(db, table, rows):
    """Insert rows from an iterable of tuples."""
    rows = list(rows)
    db.sql("DO 0")
    with db.connection.cursor() as cursor:
        cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)


@contextmanager
def writing(db, statement, *setup, pause=0.002):
    """Runs `statement(1)`, `statement(2)` and so on until the block ends. A duplicate key is ignored."""
    stop, failures = threading.Event(), []

    def write():
        try:
            with db.server.connect() as connection:
                servers.execute(connection, [f"USE {db.name}", *setup])
                count = 0
                while not stop.wait(pause):
                    count += 1
                    try:
                        servers.execute(connection, [statement(count)])
                    except pymysql.IntegrityError:
                        continue
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures


def reads(events, table=None):
    return [event for event in events if event["op"] == "read" and table in (None, event["table"])]
