import hashlib
import hmac
import json
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

from tailrace import Events, Handler
from tailrace.actors.readers.snapshots import spool
from tailrace.protocol.snapshot.records import Chunk
from tailrace.testing import configured, delete, insert, run, transaction, truncate, update
from tests.support.errors import raises

KEY = "0123456789abcdef-the-key"
ROW = {"id": 1, "status": "new", "total": Decimal("9.50"), "day": date(2026, 3, 1), "note": None}


def toml(*handlers):
    return "".join(f"[[handler]]\n{lines.replace('; ', chr(10))}\n" for lines in handlers)


def ops(handler, *changes):
    return [event.op for event in run(configured(toml(handler)), transaction(*changes))[1:-1]]


def hashed(text):
    return hmac.new(KEY.encode(), text.encode(), hashlib.sha256).hexdigest()


def query(tailrace, sql):
    with closing(sqlite3.connect(tailrace.folder / "copy.db")) as connection:
        return connection.execute(sql).fetchall()


def files_with(tailrace, *secrets):
    files = (path for path in tailrace.folder.rglob("*") if path.is_file())
    return [path.name for path in files if any(secret.encode() in path.read_bytes() for secret in secrets)]


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ('status = ["new", "paid"]', True),
        ('STATUS = { not = "new" }', False),
        ("total = 9.5", True),
        ("total = { min = 9.51 }", False),
        ('day = { min = 2026-03-01, max = "2026-03-02" }', True),
        ("note = { null = true }, id = 2", False),
    ],
)
def test_where_compares_in_the_columns_type(where, holds):
    assert ops(f'use = "keep-rows"; where = {{ {where} }}', insert("s.t", ROW)) == ["insert"] * holds
    assert ops(f'use = "drop-rows"; where = {{ {where} }}', insert("s.t", ROW)) == ["insert"] * (not holds)


@pytest.mark.parametrize(
    ("handler", "left"),
    [
        ('use = "keep-tables"; tables = "s.u"', ["insert"]),
        ('use = "drop-tables"; tables = "s.u"', ["update", "delete", "truncate"]),
        ('use = "drop-rows"; ops = "delete, truncate"', ["insert", "update"]),
        ('use = "keep-rows"; tables = "s.t"; ops = ["delete"]', ["insert", "delete"]),
        ('use = "drop-unchanged"; ignore = "note"', ["insert", "delete", "truncate"]),
        ('use = "drop-unchanged"; watch = "note"', ["insert", "update", "delete", "truncate"]),
    ],
)
def test_filters_leave_what_they_are_told_to(handler, left):
    changes = insert("s.u", ROW), update("s.t", ROW, {"note": "x"}), delete("s.t", ROW), truncate("s.t")
    assert ops(handler, *changes) == left


def test_an_outbox_row_becomes_a_message_and_its_delete_nothing():
    row = {"id": 1, "aggregatetype": "order", "aggregateid": "7", "payload": {"a": 1}}
    handlers = configured(toml('use = "outbox"; tables = "s.outbox"'))
    (message,) = run(handlers, [insert("s.outbox", row), delete("s.outbox", row), truncate("s.outbox")])
    assert (message.db, message.table, message.key, message.after) == ("s", "order", {"aggregateid": "7"}, row)


def test_a_batch_of_other_tables_stays_unopened():
    batch = transaction(insert("s.u", ROW)).to_batch()
    (mask,) = configured(toml('use = "mask"; tables = "s.t"; columns = "note"'))
    assert mask.before(Events.from_batch(batch)).to_batch() is batch


class Tagged(Handler):
    def __init__(self, new_since):
        self.new_since = new_since


def test_a_users_handler_gets_its_options_with_their_types():
    (handler,) = configured(toml(f'use = "{__name__}:Tagged"; new-since = [2026-03-01, 2]'))
    assert handler.new_since == [date(2026, 3, 1), 2]


@pytest.mark.parametrize(
    ("handler", "code", "named"),
    [
        ('use = "mine:Own"; changes-only = ["s.t.c"]', "handler.invalid_option", "plain column names"),
        ('use = "mine:Own"; changes-only = true', "handler.invalid_option", "changes-only"),
        ('use = "mask"; tables = "s.t"', "handler.invalid_option", "columns"),
        ('use = "mask"; tables = "s.t"; column = "a"', "handler.invalid_option", "columns"),
        ('use = "drop-tables"; tables = "s.t"; workers = 2', "handler.invalid_option", "[[handler]]"),
        ('use = "hash"; tables = "s.t"; columns = "a"; key = "s3cret"', "handler.invalid_option", "key-file, key-env"),
        ('use = "rename"; tables = "s.t_*"; to = "s.t"', "handler.invalid_option", "merge"),
        ('use = "keep-rows"; where = { status = 1 }', "handler.type_mismatch", "'status'"),
        ('use = "drop-tables"; tables = "a.b.c"', "settings.invalid_table_pattern", "a.b.c"),
    ],
)
def test_a_wrong_option_is_refused_with_its_cause(handler, code, named):
    with raises(code, named) as caught:
        ops(handler, insert("s.t", ROW))
    assert "s3cret" not in str(caught.value)


def test_hidden_values_reach_nothing_and_mistyped_or_renamed_names_halt(db, tailrace):
    db.sql(
        "CREATE TABLE c (email VARCHAR(40) PRIMARY KEY, card BIGINT, ssn VARCHAR(20), n INT)",
        "INSERT INTO c VALUES ('SECRET-a', 4111222233334444, 'SECRET-s', 1), ('SECRET-b', NULL, NULL, 2)",
    )

    def configure(table="c", ssn='"ssn"'):
        rules = ('"hash"; key-env = "K"; columns = "email"', '"mask"; columns = "card"')
        rules += (f'"drop-columns"; columns = [{ssn}]',)
        tailrace.write("tailrace.toml", toml(*(f'use = {rule}; tables = "{db.name}.{table}"' for rule in rules)))

    tailrace.env["K"] = KEY
    command = ("run", db.url, "--until-end", "--to", "out.jsonl", "--to", "sqlite:///copy.db")
    command += ("--to", "file:d.jsonl?format=debezium", "--to", "file:c.jsonl?format=canal")
    command += ("--to", "file:m.jsonl?format=maxwell")
    configure(table="cc")
    assert tailrace.error(*command, status=2).code == "handler.unknown_table"
    configure(ssn='"sn"')
    error = tailrace.error(*command, status=2)
    assert error.code == "handler.unknown_column" and "'ssn'" in error.hint
    configure()
    tailrace(*command)
    db.sql(
        "SET binlog_row_image = MINIMAL",
        "UPDATE c SET email = 'SECRET-c', ssn = 'SECRET-t' WHERE n = 2",
        "ALTER TABLE c RENAME COLUMN ssn TO tax",
        "UPDATE c SET tax = 'SECRET-u', n = 3 WHERE n = 2",
        "ALTER TABLE c RENAME COLUMN tax TO ssn",
    )
    error = tailrace.error(*command)
    assert error.code == "handler.column_renamed" and "'tax'" in error
    configure(ssn='"ssn?", "tax?"')
    tailrace(*command)
    assert query(tailrace, "SELECT * FROM c ORDER BY n") == [
        (hashed("SECRET-a"), "***", 1),
        (hashed("SECRET-c"), None, 3),
    ]
    assert tailrace.events()[0]["key"] == {"email": hashed("SECRET-a")}
    assert files_with(tailrace, "SECRET", "4111222233334444", KEY, KEY.encode().hex()) == []


@pytest.mark.slow
def test_a_snapshot_that_is_killed_leaves_no_hidden_key_or_row_and_starts_over(db, tailrace):
    numbers = "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 900)"
    db.sql("CREATE TABLE a (v VARCHAR(20) PRIMARY KEY)", "CREATE TABLE b (v VARCHAR(20))")
    db.sql(*(f"INSERT INTO {name} {numbers} SELECT CONCAT('SECRET', n) FROM r" for name in "ab"))
    tailrace.env["K"] = KEY
    tailrace.write("tailrace.toml", toml(f'use = "hash"; key-env = "K"; columns = "v"; tables = "{db.name}.*"'))
    to = ("--to", "out.jsonl", "--to", "sqlite:///copy.db")
    cluster = tailrace.start(db.url, *to, "--snapshot-rate", 300)
    cluster.wait_for(lambda: any(event["table"] == "a" for event in tailrace.events()))
    cluster.kill()
    assert files_with(tailrace, "SECRET") == []
    tailrace("run", db.url, *to, "--until-end")
    for name in "ab":
        assert sorted(query(tailrace, f"SELECT v FROM {name}")) == sorted(
            (hashed(f"SECRET{n + 1}"),) for n in range(900)
        )


@pytest.mark.slow
def test_a_filtered_merge_of_shards_stays_right_and_one_shard_never_empties_it(db, tailrace):
    for name in ("o1", "o2"):
        db.sql(f"CREATE TABLE {name} (id INT PRIMARY KEY, paid BOOL)", f"INSERT INTO {name} VALUES (1, 1), (2, 0)")
    rules = (
        'use = "keep-rows"; where = { paid = true }',
        f'use = "merge"; tables = "{db.name}.o?"; to = "all.o"',
        'use = "rename"; tables = "all.o"; to = "all.orders"',
    )
    tailrace.write("tailrace.toml", toml(*rules))
    command = ("run", db.url, "--until-end", "--to", "sqlite:///copy.db")
    command += tuple(f"--to=file:{name}.jsonl?format={name}" for name in ("debezium", "canal", "maxwell"))
    tailrace(*command)
    db.sql("UPDATE o1 SET paid = NOT paid", "ALTER TABLE o1 ADD v INT", "UPDATE o1 SET v = 5", "TRUNCATE o2")
    tailrace.write("tailrace.toml", toml(rules[0], rules[1] + '; stale = "accept"', rules[2]))
    assert f"warning: The shard '{db.name}.o2'" in tailrace(*command).stderr
    found = query(tailrace, "SELECT _shard, id, v FROM orders ORDER BY 1")
    assert found == [(f"{db.name}.o1", 2, 5), (f"{db.name}.o2", 1, None)]
    # The table was last written as a whole, so the destination has no list of its shards.
    tailrace.write("tailrace.toml", toml(*rules))
    db.sql("TRUNCATE o2", "ALTER TABLE o1 RENAME COLUMN v TO w")
    tailrace(*command)
    assert query(tailrace, "SELECT _shard, id, v, w FROM orders") == [(f"{db.name}.o1", 2, None, 5)]
    canal = [json.loads(line) for line in (tailrace.folder / "canal.jsonl").read_text().splitlines()]
    assert "TRUNCATE" not in {each["type"] for each in canal}


def test_the_file_of_a_snapshot_with_hidden_columns_is_of_use_only_with_its_secret(tmp_path):
    chunk = Chunk(b"SECRET", 1, None, True, b"")
    spool.keep(spool.write(tmp_path, [chunk], b"a" * 32), 1)
    assert b"SECRET" not in (tmp_path / "copy-1").read_bytes()
    assert [found for found, *_ in spool.read(tmp_path, 1, 0, b"a" * 32)] == [chunk]
    with pytest.raises(spool.DamagedSpoolError):
        next(spool.read(tmp_path, 1, 0, b"b" * 32))


@pytest.mark.slow
def test_a_snapshot_misses_no_row_whose_update_is_dropped(db, tailrace):
    numbers = "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 200)"
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, seen INT)", f"INSERT INTO t {numbers} SELECT n, 0 FROM r")
    tailrace.write("tailrace.toml", toml('use = "drop-unchanged"; ignore = "seen"'))
    cluster = tailrace.start(db.url, "--to", "out.jsonl", "--snapshot-rate", 100, "--until-end")
    for _ in range(500):
        db.sql("UPDATE t SET seen = seen + 1")
    assert cluster.wait().returncode == 0
    assert {event["key"]["id"] for event in tailrace.events()} == set(range(1, 201))
