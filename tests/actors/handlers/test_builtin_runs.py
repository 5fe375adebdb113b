"""Built-in handlers under DDL, and with a PostgreSQL destination."""

import pytest

from tailrace import Ddl
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.testing import configured, insert, run
from tests.actors.handlers.test_builtin import KEY, files_with, hashed, query, toml
from tests.support import postgres
from tests.support.errors import raises

MASK = 'use = "mask"; tables = "s.t"; columns = "c"'


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("MODIFY c VARCHAR(20) DEFAULT 'it''s'", "MODIFY c VARCHAR(20) DEFAULT '?'"),
        ("MODIFY c DECIMAL(9, 2) DEFAULT (1 + .5)", "MODIFY c DECIMAL(9, 2) DEFAULT ('?' + '?')"),
        ("ADD CONSTRAINT k1 CHECK (c NOT IN (4111, 0x4111))", "ADD CONSTRAINT k1 CHECK (c NOT IN ('?', '?'))"),
        (
            "/*!50100 ADD PARTITION (PARTITION p VALUES IN (7)) */",
            "/*!50100 ADD PARTITION (PARTITION p VALUES IN ('?')) */",
        ),
        ("DROP c/* it's 4111 */, DROP `a'1` --\n, COMMENT \"x\"", "DROP c , DROP `a'1`  \n, COMMENT '?'"),
        (r"MODIFY c ENUM('a\', 'secret')", "MODIFY c ENUM('?'"),
    ],
)
def test_ddl_about_a_hidden_column_shows_no_value(written, shown):
    (ddl,) = run(configured(toml(MASK)), Ddl(op="ddl", db="s", table="t", sql=f"ALTER TABLE t {written}"))
    assert ddl.sql == f"ALTER TABLE t {shown}"


def renamed(old, new):
    return Ddl(
        op="ddl", db="s", table=new, sql=f"RENAME TABLE {old} TO {new}", outcome=DdlOutcome(renamed_from=("s", old))
    )


@pytest.mark.parametrize(
    ("earlier", "old"),
    [
        ('use = "keep-rows"; ops = "insert, update, delete, read"', "t"),
        ('use = "merge"; tables = "s.t?"; to = "s.t"; stale = "accept"', "t1"),
        ('use = "rename"; tables = "s.a"; to = "s.t"', "a"),
    ],
)
def test_no_earlier_handler_keeps_a_tables_rename_from_a_mask(earlier, old):
    with raises("handler.table_renamed", "s.old"):
        run(configured(toml(earlier, MASK)), renamed(old, "old"))


def test_a_masked_table_may_take_a_name_that_is_dropped_before_the_mask():
    handlers = configured(toml('use = "drop-tables"; tables = "s.old"', MASK))
    assert run(handlers, [renamed("t", "old"), insert("s.old", {"c": "secret"})]) == []


@pytest.mark.parametrize("rule", ['"rename"; to = "s.x{table}"', '"merge"; to = "{db}.xo1"'])
def test_a_new_table_may_not_take_a_name_that_a_handler_gives(rule):
    def created(name):
        outcome = DdlOutcome(insert(f"s.{name}", {"id": 1}).definition)
        return Ddl(op="ddl", db="s", table=name, sql=f"CREATE TABLE {name} (id BIGINT)", outcome=outcome)

    handlers = configured(toml(f'use = {rule}; tables = "s.o?"'))
    assert [ddl.table for ddl in run(handlers, created("xp1"))] == ["xp1"]
    with raises("handler.name_collision", "s.xo1"):
        run(handlers, created("xo1"))


@pytest.mark.slow
def test_kept_columns_and_merged_hashed_shards_reach_postgres_and_renames_halt(db, tailrace):
    for name in ("o1", "o2"):
        db.sql(f"CREATE TABLE {name} (id BIGINT PRIMARY KEY, card BIGINT NOT NULL, n INT)")
        db.sql(f"INSERT INTO {name} VALUES (1, 4111222233334444, 1), (2, 4111222233334444, 2)")
    db.sql("CREATE TABLE c (id INT PRIMARY KEY, name TEXT, ssn VARCHAR(20))", "INSERT INTO c VALUES (1, 'a', 'SECRET')")

    def configure(kept):
        rules = (
            f'use = "keep-columns"; tables = {kept}; columns = "id, name"; allow-no-table = true',
            f'use = "hash"; tables = "{db.name}.o?"; columns = "id"; key-env = "K"',
            f'use = "merge"; tables = "{db.name}.o?"; to = "{db.name}.orders"',
            f'use = "mask"; tables = "{db.name}.orders"; columns = "card"',
        )
        tailrace.write("tailrace.toml", toml(*rules))

    server = postgres.shared()
    copy = server.database()
    tailrace.env["K"] = KEY
    command = ("run", db.url, "--until-end", "--to", "out.jsonl", "--to", server.url(copy))
    configure(f'"{db.name}.c"')
    tailrace(*command)
    db.sql(
        "UPDATE o1 SET id = 3 WHERE id = 1",
        "DELETE FROM o2 WHERE id = 2",
        "ALTER TABLE o1 ADD CHECK (card <> 4111222233334444 + 1), ADD v INT",
        "UPDATE o1 SET v = 5 WHERE id = 2",
        "ALTER TABLE c ALTER ssn SET DEFAULT 'unsaid', ADD tax TEXT",
        "RENAME TABLE c TO d",
        "INSERT INTO d VALUES (2, 'b', 'SECRET', 'SECRET')",
    )
    error = tailrace.error(*command)
    assert error.code == "handler.table_renamed" and f"'{db.name}.d'" in error
    configure(f'"{db.name}.c, {db.name}.d"')
    tailrace(*command)
    schema = server.sql(copy, "SELECT schemaname FROM pg_tables WHERE tablename = 'orders'")[0][0]
    assert server.sql(copy, f'SELECT * FROM "{schema}".d ORDER BY id') == [(1, "a"), (2, "b")]
    assert server.sql(copy, f'SELECT _shard, id, card, v FROM "{schema}".orders ORDER BY _shard, n') == [
        (f"{db.name}.o1", hashed("3"), "***", None),
        (f"{db.name}.o1", hashed("2"), "***", 5),
        (f"{db.name}.o2", hashed("1"), "***", None),
    ]
    assert files_with(tailrace, "SECRET", "4111222233334444") == []
    assert "unsaid" not in (tailrace.folder / "out.jsonl").read_text()


@pytest.mark.slow
def test_an_outboxs_messages_are_masked_and_overwrite_no_table(db, tailrace):
    db.sql(
        "CREATE TABLE orders (id INT PRIMARY KEY)",
        "CREATE TABLE box (id INT PRIMARY KEY, aggregatetype TEXT, who TEXT)",
        "INSERT INTO box VALUES (1, 'orders', 'SECRET')",
    )
    outbox = f'use = "outbox"; tables = "{db.name}.box"; key = "id"'
    apart = outbox + '; to = "{db}.outbox_{route}"'
    mask = f'use = "mask"; tables = "{db.name}.box"; columns = "who"'
    command = ("run", db.url, "--until-end", "--to", "out.jsonl", "--to", "sqlite:///copy.db")
    for rules, code in (((apart, mask), "handler.unknown_table"), ((mask, outbox), "handler.name_collision")):
        tailrace.write("tailrace.toml", toml(*rules))
        assert tailrace.error(*command, status=2).code == code
    tailrace.write("tailrace.toml", toml(mask, apart))
    tailrace(*command)
    db.sql("BEGIN", "INSERT INTO box VALUES (2, 'orders', 'SECRET')", "DELETE FROM box", "COMMIT", "TRUNCATE box")
    tailrace(*command)
    found = [(event["op"], event["table"], event["key"]) for event in tailrace.events()]
    assert found == [("read", "outbox_orders", {"id": 1}), ("insert", "outbox_orders", {"id": 2})]
    assert query(tailrace, "SELECT * FROM outbox_orders") == [(1, "orders", "***"), (2, "orders", "***")]
    assert files_with(tailrace, "SECRET") == []
