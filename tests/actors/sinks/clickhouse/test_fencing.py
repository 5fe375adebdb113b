"""Writers that are killed or frozen between two statements, while another writer takes over."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tailrace import TailraceError
from tailrace.actors.sinks.clickhouse import intents
from tailrace.actors.sinks.clickhouse.url import ClickHouseUrl
from tailrace.actors.sinks.clickhouse.writer import ClickHouseWriter
from tests.actors.sinks.clickhouse.writers import Fenced, Writer, all_tables, data_table, rows
from tests.actors.sinks.sql.writers import schema
from tests.support import replicas

NARROW, WIDE = schema(id="int", v="int"), schema(id="int", v="int", w="int")
OLD = [(1, 10), (2, 20)]
MOVING = "partition-by.public.t=v"

# What the first writer does, and the tables that it leaves if it is committed.
CHANGES = {
    "direct": (lambda writer: writer.write((1, 11), (3, 30), deleted=[(2,)]), {"t": [(1, 11), (3, 30)]}),
    "pending": (lambda writer: writer.write((1, 11), deleted=[(2,)], is_repeatable=False), {"t": [(1, 11)]}),
    "moving": (lambda writer: writer.write((1, 11), deleted=[(2,)]), {"t": [(1, 11)]}),
    "alter": (lambda writer: writer.alter(WIDE), {"t": [(1, 10, None), (2, 20, None)]}),
    "rename": (lambda writer: writer.rename("t", "u"), {"u": OLD}),
    "drop": (lambda writer: writer.drop(), {}),
}


def contents(replica):
    return {name: rows(replica, name) for name in replica.tables("") if not name.startswith("_")}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "direct")) for name in CHANGES]
)
def test_a_writer_that_wakes_after_a_takeover_changes_nothing_whichever_statement_it_was_about_to_send(
    name, monkeypatch
):
    monkeypatch.setattr(intents, "_RETIRED_SECONDS_AT_LEAST", 0)
    for count in itertools.count():
        if not freeze_before(count, name):
            break
    assert count >= 2


def freeze_before(count, name):
    """Returns whether the change has that many statements."""
    (change, after), replica, sent, left = CHANGES[name], replicas.ClickHouse(), itertools.count(), []
    url = replica.to(MOVING * (name == "moving"))[1]

    def take_over(statement):
        if next(sent) != count:
            return
        with closing(Writer(url)) as second:
            found = contents(replica)
            assert found in ({"t": OLD}, after), statement
            assert found.keys() == {each for each in "tu" if second.table(each)}
            assert name != "moving" or rows(replica, do_not_merge_across_partitions_select_final=1) == found["t"]
            # The same names now stand for other tables, which the first writer must leave alone.
            if "u" in found:
                second.drop("u")
            if "t" in found:
                second.drop()
            second.create(NARROW, (9, 90))
        assert all_tables(replica) == ["data", "record", "t"], statement
        left.append(statement)

    with closing(Writer(url)) as first:
        first.create(NARROW, *OLD)
        first.before_each_write(take_over)
        with suppress(Fenced, TailraceError):
            change(first)
    assert contents(replica) == ({"t": [(9, 90)]} if left else after), left
    Writer(url).close()
    assert "pending" not in all_tables(replica), left
    return bool(left)


def test_a_fenced_writer_does_not_put_rows_into_a_table_that_was_emptied_since(replica, opened):
    first = opened()
    first.create(NARROW, *OLD)
    prepare = first.writer.prepare_changes
    first.writer.prepare_changes = lambda *arguments: (opened().truncate(), prepare(*arguments))[1]
    with pytest.raises(Fenced):
        first.write((3, 30))
    assert rows(replica) == []


def test_of_writers_that_store_the_same_record_at_once_exactly_one_succeeds(replica):
    writers = [ClickHouseWriter(ClickHouseUrl.parse(replica.url), "") for _ in range(4)]
    for writer in writers:
        writer.connect(write=True)
    with ThreadPoolExecutor(len(writers)) as threads:
        for number in range(1, 20):
            texts = [f"'\\{index}" + "x" * (400_000 if number == 3 else 1) for index in range(len(writers))]
            stored = list(threads.map(ClickHouseWriter.store_record, writers, itertools.repeat(number), texts))
            assert stored.count(True) == 1
            assert writers[0].load_record() == (number, texts[stored.index(True)])
    for writer in writers:
        writer.disconnect()


def test_changes_outrank_rows_that_are_newer_than_a_restored_record(replica, opened):
    writer = opened()
    writer.create(NARROW)
    record = f"{replica.database}._tailrace_record"
    ((backup,),) = replica.sql(f"SHOW CREATE TABLE {record}")
    for value in range(10):
        writer.write((1, value))
    replica.server.sql(f"DROP TABLE {record}", backup)
    opened().write((1, 100))
    assert rows(replica) == [(1, 100)]


def test_a_fenced_writer_of_a_shared_table_neither_copies_it_nor_outranks_its_successor(replica, opened):
    owner, url = opened(), replica.to("settings.*=index_granularity=64")[1]
    owner.create(NARROW)
    data = data_table(replica)

    def overtaken(*arguments):
        with closing(Writer(url, "other")) as second:
            second.write((1, 2))
        return prepare(*arguments)

    with closing(Writer(url, "other")) as first:
        first.share(owner)
        prepare, first.writer.prepare_changes = first.writer.prepare_changes, overtaken
        with pytest.raises(Fenced):
            first.write((1, 1))
    assert rows(replica) == [(1, 2)] and data_table(replica) == data


def test_a_stream_writes_to_the_data_table_that_another_stream_has_put_in_place(replica, opened):
    owner = opened()
    owner.create(NARROW)
    with closing(Writer(replica.url, "other")) as other:
        other.share(owner)
        other.write((1, 1))
        owner.commit()  # It learns of the other stream.
        owner.truncate()
        other.write((2, 2))
    assert rows(replica) == [(2, 2)]
