import itertools
from contextlib import closing, contextmanager

import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.sql import sink_for
from tailrace.protocol.batch.records import DdlRecord
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.tables.column_options import apply_options
from tests.support import replicas
from tests.support.errors import raises

TABLE = Table("shop", "t", (Column("a", "int"), Column("b", "int")))
SWAP = DdlOutcome(TABLE._replace(name="u"), renamed_from=("shop", "t"), sources=("b", "a")).pack()
START = ResumeState("stream", 0, None, 1)


class Killed(BaseException):
    pass


@contextmanager
def opened(url, folder, state=START):
    with closing(sink_for(url, PipelineConfig(["mysql://unused"], state=str(folder / "state")))) as sink:
        sink._acquire(state)
        yield sink


def create(sink, definition=TABLE):
    sink._planner.apply(sink._planner.plan_rows(definition))
    sink._save(sink._checkpoint)
    return sink._planner.tables["shop", "t"]


def apply_plan(sink, plan):
    sink._planner.apply(plan)
    sink._save(sink._checkpoint._replace(records=1))


def swap(sink):
    if not sink._checkpoint.records:
        ddl = DdlRecord(None, 0, "", 0, 0, 0, "ddl", "shop", "u", "ALTER", ("brings_rows",), SWAP)
        apply_plan(sink, sink._planner.plan_ddl(ddl))


def is_killed_after(sink, steps, change=swap):
    """Kills the writer after this many of its durable statements, if it has that many."""
    durable, real = itertools.count(), sink.writer.query

    def query(sql, args=()):
        rows = real(sql, args)
        if sql.startswith(("COMMIT", "ALTER", "RENAME")) and next(durable) == steps:
            raise Killed
        return rows

    sink.writer.query = query
    try:
        change(sink)
    except Killed:
        return True
    return False


def test_ddl_in_mysql_is_done_once_wherever_its_writer_is_killed(tmp_path):
    for steps in itertools.count():
        destination = replicas.Mysql()
        with opened(destination.url, tmp_path) as sink:
            create(sink)
            destination.sql("INSERT INTO t VALUES (1, 2)")
            if not is_killed_after(sink, steps):
                break
        with opened(destination.url, tmp_path) as sink:
            swap(sink)
            assert list(sink.writer.read_tables()) == [("shop", "u")]
        assert destination.sql("SELECT a, b FROM u") == [(2, 1)]
    assert steps == 5


def test_finished_ddl_does_not_leave_the_checkpoint_behind_a_cursor_that_was_added_since(tmp_path):
    url = replicas.Mysql().to("stale=accept")[1]
    with opened(url, tmp_path) as sink:
        create(sink)
        assert is_killed_after(sink, 0)
    with opened(url, tmp_path, ResumeState("stream", 5, None, 5)) as sink:
        assert list(sink.writer.read_tables()) == [("shop", "u")]
        assert sink.writer.read_checkpoint().seq == sink.delivered(5) == 5


def test_a_takeover_abandons_the_other_streams_unfinished_ddl(tmp_path):
    destination = replicas.Mysql()
    with opened(destination.url, tmp_path) as sink:
        create(sink)
        assert is_killed_after(sink, 0)
    destination.sql("DROP TABLE t")
    with opened(destination.to("takeover=true")[1], tmp_path, START._replace(stream="other")) as sink:
        assert sink.writer.read_checkpoint().stream == "other" and not sink.writer.read_tables()


@pytest.mark.parametrize("kind", replicas.KINDS)
def test_no_write_outlasts_a_close_without_a_commit(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    url = replicas.of_kind(kind, tmp_path).url
    with opened(url, tmp_path) as sink:
        table = create(sink, TABLE._replace(key=("a",)))
        key, row = (sink.writer.encode(table, TABLE.columns[: len(each)], [each]) for each in [(1,), (1, 1)])
        other = sink.writer.encode(table, TABLE.columns, [(2, 2)])
        sink.writer.upsert(table, row)
        sink._save(sink._checkpoint)
    calls = {
        **dict.fromkeys(("upsert", "append", "replace_rows"), (other,)),
        "delete": (key,),
        "update": (key, other),
        "delete_matching": (row, 1),
    }
    for method, arguments in calls.items():
        with opened(url, tmp_path, START._replace(resume_token=b"0")) as sink:
            getattr(sink.writer, method)(table, *arguments)
        with replicas.reading(url) as writer:
            assert [each for rows in writer.read_rows(table) for each in rows] == [(1, 1)], method


@pytest.mark.parametrize("kind", replicas.KINDS)
def test_a_fenced_writer_changes_no_table(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    destination = replicas.of_kind(kind, tmp_path)
    with opened(destination.url, tmp_path) as first:
        create(first)
        with opened(destination.url, tmp_path), raises("destination.fenced"):
            swap(first)
    assert destination.tables("shop") - replicas.OWN_TABLES == {"t"}


@pytest.mark.parametrize(("kind", "sleep"), [("postgresql", "SELECT pg_sleep(0.9)"), ("mysql", "SELECT SLEEP(0.9)")])
def test_a_silent_server_is_unavailable_until_the_doubled_timeout_suffices(tmp_path, kind, sleep):
    with replicas.reading(replicas.of_kind(kind, tmp_path).url) as writer:
        writer.silence_timeout = 0.6
        with writer.untimed():
            writer.query(sleep)
        with raises("destination.unavailable"):
            writer.query(sleep)
        assert writer.silence_timeout == 1.2
        writer.close()
        writer.open(write=False)
        writer.query("SELECT 1")


def test_a_copy_that_postgresql_does_not_answer_is_unavailable(tmp_path):
    destination = replicas.Postgres()
    with opened(destination.url, tmp_path) as sink:
        writer, table = sink.writer, create(sink, TABLE._replace(key=("a",)))
        body = "BEGIN PERFORM pg_sleep(5); RETURN NEW; END"
        destination.sql(f"CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
        destination.sql("CREATE TRIGGER stall BEFORE INSERT ON shop.t FOR EACH ROW EXECUTE FUNCTION stall()")
        writer.silence_timeout = 0.5
        with raises("destination.unavailable"):
            writer.upsert(table, writer.encode(table, TABLE.columns, [(n, n) for n in range(1_000_000)]))
        assert writer.silence_timeout == 1


def test_a_table_that_was_being_created_again_at_a_kill_is_recorded_under_a_cursor_that_was_added_since(tmp_path):
    destination = replicas.Mysql()
    url = destination.to("stale=accept")[1]
    with opened(url, tmp_path) as sink:
        create(sink)
        destination.sql("DROP TABLE t")
        plan = sink._planner.plan_missing(("shop", "t"), is_emptied=True)
        assert is_killed_after(sink, 0, lambda sink: apply_plan(sink, plan))
    with opened(url, tmp_path, ResumeState("stream", 5, None, 5)) as sink:
        assert list(sink.writer.read_tables()) == [("shop", "t")]
    assert destination.tables("shop") - replicas.OWN_TABLES == {"t"}


@pytest.mark.parametrize(
    ("type", "patterns", "value"),
    [("int", [], "text"), ("int", [], b"bytes"), ("int", ["*"], b"bytes"), ("blob", [], 1)],
)
def test_a_hint_offers_as_text_only_where_that_would_store_the_value(tmp_path, monkeypatch, type, patterns, value):
    helps = value == "text"
    monkeypatch.chdir(tmp_path)
    schema = apply_options(Table("shop", "t", (Column("v", type),)), {"as-text": patterns})
    with opened(replicas.Sqlite(tmp_path).url, tmp_path) as sink, raises("table.unstorable_value") as caught:
        sink.writer.encode(create(sink, schema), schema.columns, [(value,)])
    assert ("as-text=shop.t.v" in caught.value.hint, "handler" in caught.value.hint) == (helps, not helps)


def test_a_writer_that_opens_while_another_creates_the_checkpoint_cannot_move_it_back(tmp_path):
    url = replicas.Postgres().url
    config = PipelineConfig(["mysql://unused"], state=str(tmp_path / "state"))
    with closing(sink_for(url, config)) as first, closing(sink_for(url, config)) as second:
        has_table = second.writer.has_table

        def look_up_and_then_start_the_first(name):
            second.writer.has_table, found = has_table, has_table(name)
            first._acquire(START)
            return found

        second.writer.has_table = look_up_and_then_start_the_first
        state = second.writer.open(write=True)
        began = first._checkpoint
        first._save(began._replace(records=1))
        assert not second.writer.commit(state._replace(checkpoint=began._replace(writer="second")), state.checkpoint)
