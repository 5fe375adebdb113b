import itertools
from contextlib import closing

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import ResumeState
from tailrace.actors.sinks.sql import target_for
from tailrace.actors.sinks.sql.session import SqlSession
from tailrace.actors.sinks.sql.structure import Structure
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tests.support import replicas

TABLE = Table("shop", "t", (Column("a", "int"), Column("b", "int")))
SWAP = DdlOutcome(TABLE._replace(name="u"), renamed_from=("shop", "t"), sources=("b", "a")).pack()


class Killed(BaseException):
    pass


def opened(target):
    session = SqlSession(target, "replica", StateFolder(".tailrace"))
    session.open(ResumeState("stream", 0, None, 1))
    return session, Structure(target, session.copies, (), True)


def swap(session, structure):
    if not session.cursor.records:
        work = structure.for_ddl("ddl", "shop", "u", "ALTER", ["brings_rows"], SWAP)
        session.perform(work, session.cursor._replace(records=1))


def test_ddl_in_mysql_is_done_once_wherever_its_writer_is_killed():
    for steps in itertools.count():
        replica = replicas.Mysql()
        with closing(target_for(replica.url)) as target:
            session, structure = opened(target)
            session.perform(structure.for_rows(TABLE), session.cursor)
            replica.sql("INSERT INTO t VALUES (1, 2)")
            durable = itertools.count()

            def query(sql, args=(), real=target.query, durable=durable, steps=steps):
                rows = real(sql, args)
                if sql.startswith(("COMMIT", "ALTER", "RENAME")) and next(durable) == steps:
                    raise Killed
                return rows

            target.query = query
            try:
                swap(session, structure)
                break
            except Killed:
                pass
        with closing(target_for(replica.url)) as target:
            session, structure = opened(target)
            swap(session, structure)
            assert list(session.copies) == [("shop", "u")]
        assert replica.sql("SELECT a, b FROM u") == [(2, 1)]
    assert steps == 5
