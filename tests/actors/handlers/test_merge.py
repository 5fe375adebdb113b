"""What `merge` makes of a shard's DDL."""

import pytest

from tailrace import Ddl, Handler
from tailrace.protocol.schema.outcome import DdlOutcome, ShardOutcome
from tailrace.testing import truncate
from tests.actors.handlers.test_shadow_tables import through
from tests.support.errors import raises

MERGE = 'use = "merge"; tables = "s.t?"; to = "a.all"'
OWN = f'use = "{__name__}:Own"'


def test_a_shards_truncate_and_drop_neither_empty_nor_drop_the_merged_table():
    dropped = Ddl(db="s", table="t2", sql="DROP TABLE t2", outcome=DdlOutcome(exists=False))
    events = through([MERGE], truncate("s.t1"), dropped)
    assert {(each.op, each.table, each.effects, each.outcome.exists, each.sql[:2]) for each in events} == {
        ("ddl", "all", ("drops_rows",), True, "/*")
    }
    assert [each.outcome.shard for each in events] == [
        ShardOutcome("_shard", "s.t1", "truncate"),
        ShardOutcome("_shard", "s.t2", exists=False),
    ]


def test_a_later_filter_takes_a_shards_truncate_for_a_truncate():
    assert through([MERGE, 'use = "drop-rows"; ops = "truncate"'], truncate("s.t1")) == []


@pytest.mark.parametrize(
    "rules",
    [
        [f"{MERGE}; shard-column = false"],
        [MERGE, 'use = "mask"; tables = "a.all"; columns = "_shard"'],
        [MERGE, 'use = "merge"; tables = "a.*"; to = "b.all"; shard-column = "outer"'],
    ],
)
def test_a_truncate_halts_if_no_column_tells_the_shards_apart(rules):
    with raises("handler.stale_shard"):
        through(rules, truncate("s.t1"))


class Own(Handler):
    """Nothing tells `merge` that this handler changes no column."""


@pytest.mark.parametrize("promise", ["", '; changes-only = ["_Shard"]'])
def test_a_truncate_halts_if_a_users_handler_may_rewrite_the_shard_column(promise):
    with raises("handler.stale_shard") as caught:
        through([MERGE, OWN + promise], truncate("s.t1"))
    assert f"{__name__}:Own may change '_shard'" in caught.value.hint


@pytest.mark.parametrize("rules", [[OWN, MERGE], [MERGE, f'{OWN}; changes-only = ["email"]']])
def test_shards_stay_separate_if_a_users_handler_cannot_rewrite_the_shard_column(rules):
    assert [each.outcome.shard.name for each in through(rules, truncate("s.t1"))] == ["s.t1"]
