import itertools
from contextlib import closing

import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.sql import dialect_for
from tailrace.actors.sinks.sql.writer import SqlWriter
from tailrace.actors.sinks.tables.session import TableSession
from tailrace.protocol.batch.records import DdlRecord
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import ResumeState
from tests.support import replicas
from tests.support.errors import raises

TABLE = Table("shop", "t", (Column("a", "int"), Column("b", "int")))
SWAP = DdlOutcome(TABLE._replace(name="u"), renamed_from=("shop", "t"), sources=("b", "a")).pack()


class Killed(BaseException):
    pass


def opened(writer, folder):
    session = TableSession(writer, PipelineConfig(["mysql://unused"], state=str(folder / "state")), "destination")
    session.open(ResumeState("stream", 0, None, 1))
    return session


def swap(session):
    if not session.checkpoint.records:
        ddl = DdlRecord(None, 0, "", 0, 0, 0, "ddl", "shop", "u", "ALTER", ("brings_rows",), SWAP)
        session.change_schema(session.planner.plan_ddl(ddl))
        session.commit(session.checkpoint._replace(records=1))


def test_ddl_in_mysql_is_done_once_wherever_its_writer_is_killed(tmp_path):
    for steps in itertools.count():
        replica = replicas.Mysql()
        with closing(SqlWriter(dialect_for(replica.url))) as writer:
            session = opened(writer, tmp_path)
            session.change_schema(session.planner.plan_rows(TABLE))
            session.commit(session.checkpoint)
            replica.sql("INSERT INTO t VALUES (1, 2)")
            durable = itertools.count()

            def query(sql, args=(), real=writer.dialect.query, durable=durable, steps=steps):
                rows = real(sql, args)
                if sql.startswith(("COMMIT", "ALTER", "RENAME")) and next(durable) == steps:
                    raise Killed
                return rows

            writer.dialect.query = query
            try:
                swap(session)
                break
            except Killed:
                pass
        with closing(SqlWriter(dialect_for(replica.url))) as writer:
            session = opened(writer, tmp_path)
            swap(session)
            assert list(session.tables) == [("shop", "u")]
        assert replica.sql("SELECT a, b FROM u") == [(2, 1)]
    assert steps == 5


@pytest.mark.parametrize(("kind", "sleep"), [("postgresql", "SELECT pg_sleep(0.9)"), ("mysql", "SELECT SLEEP(0.9)")])
def test_a_silent_server_is_unavailable_until_the_doubled_timeout_suffices(tmp_path, kind, sleep):
    with replicas.reading(replicas.of_kind(kind, tmp_path).url) as writer:
        dialect = writer.dialect
        dialect.silence_timeout = 0.6
        with dialect.untimed():
            dialect.query(sleep)
        with raises("destination.unavailable"):
            dialect.query(sleep)
        assert dialect.silence_timeout == 1.2
        writer.close()
        writer.open(write=False)
        dialect.query("SELECT 1")


def test_a_copy_that_postgresql_does_not_answer_is_unavailable(tmp_path):
    replica = replicas.Postgres()
    with closing(SqlWriter(dialect_for(replica.url))) as writer:
        session = opened(writer, tmp_path)
        session.change_schema(session.planner.plan_rows(TABLE._replace(key=("a",))))
        session.commit(session.checkpoint)
        body = "BEGIN PERFORM pg_sleep(5); RETURN NEW; END"
        replica.sql(f"CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
        replica.sql("CREATE TRIGGER stall BEFORE INSERT ON shop.t FOR EACH ROW EXECUTE FUNCTION stall()")
        table, writer.dialect.silence_timeout = session.tables["shop", "t"], 0.5
        with raises("destination.unavailable"):
            writer.upsert(table, writer.encode(table, TABLE.columns, [(n, n) for n in range(1_000_000)]))
        assert writer.dialect.silence_timeout == 1
