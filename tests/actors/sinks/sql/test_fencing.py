"""An old holder freezes before one statement after another, and wakes when the new holder has done the same work."""

import itertools
import re
from contextlib import closing

import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql import sink_for
from tailrace.actors.sinks.tables.plan import SchemaPlan
from tailrace.protocol.batch.records import DdlRecord
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.outcome import DdlOutcome
from tests.actors.sinks.sql.test_writer import START, SWAP, TABLE
from tests.support import replicas, servers

DDL = "ALTER|CREATE|DROP|RENAME|TRUNCATE"
_ANY_EFFECT = f"{DDL}|BEGIN|COMMIT|.*(GET_LOCK|IS_USED_LOCK|pg_terminate_backend|pg_advisory)"


def _ddl(op, table, outcome):
    return DdlRecord(None, 0, "", 0, 0, 0, op, "shop", table, "SQL", ("brings_rows",) * (table == "u"), outcome)


def _insert(planner, table, *row):
    planner.writer.append(table, planner.writer.encode(table, TABLE.columns, [row]))
    return SchemaPlan()


_STEPS = (
    lambda planner: planner.plan_rows(TABLE),
    lambda planner: _insert(planner, planner.tables["shop", "t"], 0, 0),
    lambda planner: planner.plan_ddl(_ddl("truncate", "t", DdlOutcome(TABLE).pack())),
    lambda planner: _insert(planner, planner.tables["shop", "t"], 1, 2),
    lambda planner: planner.plan_snapshot_start(_ddl("ddl", "t", DdlOutcome(TABLE).pack()), truncates=True),
    lambda planner: _insert(planner, planner.tables["shop", "t"].staging, 3, 4),
    lambda planner: planner.plan_snapshot_end(("shop", "t")),
    lambda planner: planner.plan_ddl(_ddl("ddl", "u", SWAP)),
    lambda planner: _insert(planner, planner.tables["shop", "u"], 5, 6),
)
"""Each has a commit of its own, and the checkpoint's `records` counts them."""


def _work(sink, generation):
    sink._acquire(START._replace(generation=generation))
    sink.fence.verify(1, None)
    for done, step in enumerate(_STEPS, 1):
        if sink._checkpoint.records < done:
            sink._planner.apply(step(sink._planner))
            sink._save(sink._checkpoint._replace(records=done))


def _is_frozen_at(point, statements, old_url, new_url):
    """Return False if the old holder runs too few of these statements to freeze at this one."""
    config = PipelineConfig(["mysql://unused"])
    with closing(sink_for(old_url, config)) as old, closing(sink_for(new_url, config)) as new:
        numbers, real = itertools.count(), old.writer.query

        def query(sql, args=()):
            if re.match(statements, sql) and next(numbers) == point:
                _work(new, 2)
            return real(sql, args)

        old.writer.query = query
        try:
            _work(old, 1)
        except TailraceError as error:
            assert error.code in ("destination.fenced", "destination.unavailable"), error
        if not new.fence.is_acquired:
            return False
        try:
            new._save(new._checkpoint)
        except UnavailableError:  # The old holder may end a session that it found before the new one had committed.
            new.close()
            _work(new, 2)
        assert new.writer.read_checkpoint().generation == 2
        return True


def freeze_at_each(statements, new_replica, url_elsewhere=lambda url: url):
    """Return how many points were tried. The new holder has the URL that `url_elsewhere` makes of the old one's."""
    for point in itertools.count():
        replica = new_replica()
        is_frozen = _is_frozen_at(point, statements, replica.url, url_elsewhere(replica.url))
        assert replica.tables("shop") - replicas.OWN_TABLES == {"u"}, point
        assert replica.sql(f"SELECT a, b FROM {replica.name('shop', 'u')} ORDER BY a") == [(4, 3), (5, 6)], point
        if not is_frozen:
            break
    return point


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_an_old_holder_changes_nothing_wherever_it_wakes(kind):
    def new_replica():
        if kind == "mariadb":
            return replicas.Mysql(servers.shared(kind))
        shared.sql("DROP SCHEMA IF EXISTS shop, tailrace CASCADE")
        return shared

    shared = replicas.Postgres() if kind == "postgresql" else None
    assert freeze_at_each(_ANY_EFFECT, new_replica) > 2 * len(_STEPS)
