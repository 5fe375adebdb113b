"""Named streams in one destination, and the generations of one stream."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Barrier

import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql import sink_for
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.shards import shard_definition
from tests.actors.sinks.sql.test_writer import START, TABLE, create, is_killed_after, swap
from tests.support import replicas, servers
from tests.support.errors import raises

KEYED = TABLE._replace(key=("a",))
on_servers = pytest.mark.parametrize("replica", ["postgresql", "mysql", "mariadb"], indirect=True)
everywhere = pytest.mark.parametrize("replica", [*replicas.KINDS, "mariadb"], indirect=True)


@pytest.fixture
def replica(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    is_mariadb = request.param == "mariadb"
    return replicas.Mysql(servers.shared("mariadb")) if is_mariadb else replicas.of_kind(request.param, tmp_path)


@pytest.fixture
def opened(replica, tmp_path):
    """Opens a sink. One that is refused is closed, as when its process ends."""
    with ExitStack() as stack:

        def open_sink(name="", generation=0, options="", stream=None):
            config = PipelineConfig(["mysql://unused"], state=str(tmp_path / "state"), name=name)
            sink = stack.enter_context(closing(sink_for(replica.to(options)[1], config)))
            try:
                sink._acquire(START._replace(stream=stream or f"id{name}", generation=generation))
            except TailraceError:
                sink.close()
                raise
            return sink

        yield open_sink


def make(sink, definition):
    sink._planner.apply(sink._planner.plan_rows(definition))
    sink._save(sink._checkpoint)


def upsert(sink, *row):
    table = sink._planner.tables["shop", "t"]
    sink.writer.upsert(table, sink.writer.encode(table, TABLE.columns, [row]))


@everywhere
def test_each_name_has_its_own_checkpoint_and_tables_and_no_table_is_shared(opened, replica):
    names = ["", "eu", "EU", "a.b-" + "c" * 60]
    sinks = [opened(name) for name in names]
    for at, sink in enumerate(sinks):
        make(sink, TABLE._replace(name=f"t{at}"))
        position = Position("binlog.000001", at, "0-1-7", 2)
        sink._save(sink._checkpoint._replace(position=position, recovery=f"é {at}"))
    for at, sink in enumerate(sinks):
        assert sink.writer.read_checkpoint() == sink._checkpoint
        others = {name: list(tables) for name, tables in sink.writer.other_streams().items()}
        assert others == {name: [("shop", f"t{each}")] for each, name in enumerate(names) if each != at}
    for options in ("", "takeover=true"):
        with closing(opened("us", options=options)) as sink, raises("table.other_stream", "'EU'") as caught:
            make(sink, TABLE._replace(name="t2"))
    for statement in caught.value.hint.rpartition("run: ")[2].rstrip(";").split(";"):
        replica.sql(statement)
    make(opened("us", options="takeover=true"), TABLE._replace(name="t2"))


@on_servers
def test_streams_start_at_once_and_only_one_gets_a_table_that_all_want(opened):
    barrier = Barrier(3)

    def start(name):
        barrier.wait()
        with closing(opened(name)) as sink:
            make(sink, TABLE._replace(name=name))
            barrier.wait(60)
            try:
                make(sink, TABLE)
            except TailraceError as error:
                return error.code
        return "created"

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(start, "abc")) == ["created", "table.other_stream", "table.other_stream"]


@pytest.mark.parametrize("replica", ["mysql"], indirect=True)
def test_unfinished_ddl_belongs_to_its_stream_and_keeps_its_table_name_from_others(opened, replica):
    with closing(opened("eu", 1)) as sink:
        create(sink)
        assert is_killed_after(sink, 0)
    with closing(opened("us")) as sink, raises("table.other_stream"):
        make(sink, TABLE._replace(name="u"))
    assert "t" in replica.tables("shop")
    sink = opened("eu", 2)
    assert list(sink.writer.read_tables()) == [("shop", "u")] and sink.writer.read_checkpoint().generation == 2
    with raises("table.reserved_name"):
        make(sink, TABLE._replace(name="_tailrace_cursor_asia"))


@on_servers
def test_a_new_generation_ends_an_open_transaction_and_the_old_one_cannot_come_back(opened, replica):
    neighbour, old = opened("us", 1), opened("eu", 1)
    neighbour.writer.begin()
    create(old, KEYED)
    upsert(old, 1, 1)
    old.writer.lock_schema()
    old.writer._metadata._lock_writer()
    new = opened("eu", 2)
    upsert(new, 1, 2)
    with raises("destination.unavailable"):
        old._save(old._checkpoint)
    new._save(new._checkpoint)
    with raises("destination.fenced"):
        opened("eu", 1)
    upsert(new, 2, 2)
    # The same run, after it has lost its connection and the server has not noticed.
    again = opened("eu", 2)
    upsert(again, 2, 3)
    for sink in (again, neighbour):
        sink._save(sink._checkpoint)
    assert replica.sql(f"SELECT a, b FROM {replica.name('shop', 't')} ORDER BY a") == [(1, 2), (2, 3)]


@on_servers
def test_an_idle_old_generation_runs_no_ddl_and_another_stream_ends_no_session(opened, replica):
    create(old := opened(generation=1))
    new = opened(generation=2)
    with closing(old), pytest.raises(TailraceError) as caught:
        swap(old)
    assert caught.value.code in ("destination.fenced", "destination.unavailable")
    new._save(new._checkpoint._replace(digest=1))
    new.writer.begin()
    with raises("destination.foreign"):
        opened(generation=9, stream="other")
    new._save(new._checkpoint)
    assert replica.tables("shop") - replicas.OWN_TABLES == {"t"}


def shard(name, *more):
    columns = (*TABLE.columns, *more, Column("_shard", "varchar", length=255, charset="utf8mb4", shard=name))
    return shard_definition(TABLE._replace(columns=columns, key=("_shard", "a")))


@pytest.mark.parametrize("replica", ["mysql"], indirect=True)
def test_a_stream_finishes_the_change_to_a_shared_table_in_which_another_was_killed(opened, replica):
    for steps in itertools.count():
        added = [Column(f"c{at}", "int") for at in range(steps + 1)]
        with closing(opened("eu")) as sink:
            if not is_killed_after(sink, steps, lambda sink, added=added: make(sink, shard("eu.a", *added))):
                break
        with closing(opened("us")) as sink:
            try:
                make(sink, shard("us.a", *added))
            except UnavailableError:
                sink.close()
                sink._acquire(START._replace(stream="idus"))
                make(sink, shard("us.a", *added))
        assert replica.columns("shop", "t") == {"a", "b", "_shard", *(each.name for each in added)}
    assert steps > 2


@everywhere
def test_only_named_streams_with_the_same_key_share_a_merged_table_and_each_notices_the_others_changes(opened):
    make(eu := opened("eu"), shard("eu.a"))
    with closing(opened()) as sink, raises("table.other_stream"):
        make(sink, shard("a"))
    with closing(opened("us")) as sink, raises("table.other_stream"):
        make(sink, TABLE)
    with closing(opened("us")) as sink, raises("table.shard_mismatch", "another key"):
        make(sink, shard("us.a")._replace(key=("_shard", "b")))
    assert eu._planner.outdated_tables() == []
    make(opened("us"), shard("us.a", Column("c", "int")))
    assert eu._planner.outdated_tables() == [("shop", "t")]
