"""PostgreSQL's limits on index entries, sessions and memory stop no stream."""

import random

import pytest

from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import TableIndex
from tailrace.protocol.tables.values import RowSet
from tests.actors.sinks.sql.writers import both, copy_at, in_postgres, schema
from tests.support import postgres, replicas
from tests.support.cluster import wait_for
from tests.support.errors import raises

LONG = "\\é" + random.Random(1).randbytes(1500).hex()
LONGER = random.Random(2).randbytes(20000).hex()


def sequential_scans(copy):
    """Counts those of the open transaction, and of any that the session has not yet reported."""
    return copy.writer.query("SELECT pg_stat_get_xact_numscans('public.t'::regclass)")


@in_postgres
@pytest.mark.parametrize("key", ["k", "k id", "id k"])
@pytest.mark.parametrize("type", ["text", "blob"])
def test_a_key_of_any_length_is_stored_and_found_by_an_index(copy, key, type):
    short, long, longer = (each if type == "text" else each.encode() for each in ("a", LONG, LONGER))
    long = long if type == "text" else random.Random(3).randbytes(3000)
    copy.create(schema(key, k=type, id="int", v="int"), (short, 1, 0))
    writer, table = copy.writer, copy.table
    copy.write("upsert", (long, 1, 0), (longer, 1, 0), (short, 1, 1))
    copy.reopen()
    writer.begin()
    scans = sequential_scans(copy)
    writer.upsert(table, copy.encode([(long, 1, 2)]))
    keys = [copy.encode([(each, 1, 0)]).select(table.schema.key) for each in (longer, short)]
    writer.update(table, keys[0], RowSet(table.schema.columns[2:], [[3]]))
    writer.delete(table, keys[1])
    assert sequential_scans(copy) == scans
    copy.commit()
    assert set(copy.rows()) == {(long, 1, 2), (longer, 1, 3)}
    if key == "k":
        assert "Index" in str(writer.query("EXPLAIN SELECT * FROM public.t WHERE k = 'a'"))


@in_postgres
def test_a_long_key_may_come_by_any_way(copy):
    keyed, keyless = schema("k", k="text", v="int"), schema("", k="text", v="int")
    for arrive in (
        lambda: copy.write("update_rows", (LONG, 1)),
        lambda: copy.writer.update(copy.table, *(RowSet(keyed.columns[:1], [[each]]) for each in ("a", LONG))),
        lambda: copy.replace(keyed, (LONG, 1)),
        lambda: copy.replace(schema("k", k="text", v="text"), (LONG, "1")),
        lambda: (copy.alter(keyless), copy.write("append", (LONG, 1)), copy.alter(keyed)),
        lambda: (copy.replace(keyless, (LONG, 1)), copy.replace(keyed, ("b", 1)), copy.write("upsert", (LONG, 1))),
    ):
        copy.create(keyed, ("a", 1))
        assert not copy.writer.load_packed(copy.table, [f"{LONGER}\t1\n".encode()])
        arrive()
        copy.write("upsert", (LONG, 2))
        assert [int(v) for k, v in copy.rows() if k == LONG] == [2]
        copy.replace(schema("k", k="int"), (1,))
        assert copy.sql("SELECT indisprimary FROM pg_index WHERE indrelid = 't'::regclass") == [(True,)]
        copy.writer.drop_table(copy.table.name)


@both
def test_secondary_indexes_take_any_value_and_outlast_replacements_and_renames(copy):
    definition = schema(id="int", n="int", s="text", b="blob")
    indexes = [TableIndex(f"_tailrace_{'_'.join(columns)}", columns) for columns in map(tuple, ("n", "s", "ns", "bs"))]
    names = {index.name for index in indexes}
    copy.create(definition, (1, 1, "a", b"a"), (2, 1, "a", LONGER.encode()))
    for index in indexes:
        copy.writer.create_index(copy.table, index)
    key = RowSet(definition.columns[:1], [[1]])
    copy.writer.update(copy.table, key, RowSet(definition.columns[2:3], [[LONG]]))
    copy.replace(schema(id="int", n="text", s="text", b="blob"), (1, LONG, LONGER, None))
    copy.writer.rename_table(copy.table.name, renamed := copy.writer.name_for("public", "u"))
    copy.commit()
    assert names <= copy.indexes()
    for index in indexes * 2:
        copy.writer.drop_index(copy.table._replace(name=renamed), index)
    copy.commit()
    assert not names & copy.indexes()


@in_postgres
def test_nothing_stays_in_the_session_between_transactions(copy):
    definition = schema(id="int", at=Column("", "timestamp", scale=0))
    rows = [(1, "2030-01-02T03:04:05Z")]
    copy.create(definition, *rows)
    copy.write("update_rows", *rows)
    copy.replace(definition, *rows)
    session = copy.writer._connection
    left = """SELECT name FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction_%'
        UNION ALL SELECT name FROM pg_cursors UNION ALL SELECT name FROM pg_prepared_statements
        UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't'
        UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
    assert copy.rows() == rows and copy.writer.has_rows(copy.table)
    assert session.execute(left).fetchall() == [] and session.info.transaction_status.name == "IDLE"
    # A pooler's other clients may leave anything.
    session.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'; SET default_transaction_read_only = on")
    copy.write("update_rows", *rows)
    assert copy.rows() == rows


@in_postgres
@pytest.mark.parametrize("is_rewound", [False, True])
def test_a_session_that_timed_out_while_idle_is_replaced_if_the_checkpoint_is_the_same(copy, is_rewound):
    copy.create(schema(id="int"))
    ((place,),) = copy.sql("SELECT place FROM tailrace._tailrace_cursor")
    copy.commit()
    process = copy.writer._connection.info.backend_pid
    # If it expired before this call has returned, the driver would take the server's last message for a notice.
    copy.writer._connection.execute("SET idle_session_timeout = 500")
    wait_for(lambda: not copy.sql(f"SELECT 1 FROM pg_stat_activity WHERE pid = {process}"))
    if is_rewound:
        copy.sql(f"UPDATE tailrace._tailrace_cursor SET place = '{place}'")
        with raises("destination.unavailable"):
            copy.write("upsert", (1,))
    else:
        copy.write("upsert", (1,))
        assert copy.rows() == [(1,)]


@pytest.mark.slow
def test_a_standby_can_be_read_and_is_unavailable_for_writing():
    with postgres.Postgres() as server, copy_at(replica := replicas.Postgres(server), replica.url) as copy:
        copy.create(schema(id="int"), (1,))
        server.stop()
        (server._folder / "data" / "standby.signal").touch()
        server.start()
        with replicas.reading(replica.url) as reader:
            assert reader.has_rows(copy.table)
        with raises("destination.unavailable", "standby"):
            copy.reopen()


def fail_with(copy, state):
    copy.writer.query(f"DO $$BEGIN RAISE SQLSTATE '{state}' USING HINT = 'max_locks_per_transaction'; END$$")


@in_postgres
def test_a_transaction_timeout_is_always_retried_and_a_lack_of_memory_only_twice(copy):
    for state in ["25P04"] * 3 + ["53200"] * 2:
        with raises("destination.unavailable"):
            fail_with(copy, state)
    copy.commit()
    for _ in range(2):
        with raises("destination.unavailable"):
            fail_with(copy, "53200")
    with raises("destination.refused", "max_locks_per_transaction"):
        fail_with(copy, "53200")
