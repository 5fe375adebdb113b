import itertools
from contextlib import closing

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.sql import dialect_for
from tailrace.actors.sinks.sql.writer import SqlWriter
from tailrace.actors.sinks.tables.session import TableSession
from tailrace.protocol.batch.records import DdlRecord
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import ResumeState
from tests.support import replicas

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
