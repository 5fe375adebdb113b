import itertools
import random
from contextlib import suppress

import pytest

from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.canal import packets
from tailrace.protocol.canal.client_queue import REPLY_BYTES, ClientQueue, EntryPosition
from tailrace.protocol.canal.entries import entry
from tailrace.protocol.canal.filter import MAX_FILTER_BYTES, SubscriptionFilter
from tailrace.protocol.canal.protobuf import BadPacketError, blob, number, text
from tailrace.protocol.formats.canal.format import TextRecord


def ddl(table, pos=0, sql="", db="shop"):
    return TextRecord(RecordType.DDL, None, 0, "binlog.1", pos, 1, "ALTER", db, table, sql=sql)


@pytest.mark.parametrize("seed", range(20))
def test_each_wanted_entry_is_acknowledged_once_and_in_order_through_rollbacks_and_restarts(seed):
    chance, places, ids = random.Random(seed), itertools.count(), itertools.count(1)
    stored = [[ddl(chance.choice("ab"), next(places)) for _ in range(chance.randrange(6))] for _ in range(40)]
    wants = SubscriptionFilter(r"shop\.a").wants
    queue, sent, acknowledged = ClientQueue(EntryPosition(0), ids), [], []
    while queue.done < EntryPosition(len(stored)):
        step = chance.random()
        if step < 0.3 and queue.after < len(stored):
            queue.add(stored[queue.after], wants)
        elif step < 0.6 and queue.has(1):
            sent.append(queue.take(chance.randint(1, 5)))
        elif step < 0.85 and sent:
            batch, entries = sent.pop(0)
            queue.acknowledge(batch)
            acknowledged += entries
        elif step > 0.97:
            queue, sent = ClientQueue(queue.done, ids), []
        elif step > 0.94:
            queue.roll_back()
            sent = []
        elif step > 0.91:
            queue.discard_unsent()
    assert acknowledged == [entry(record) for records in stored for record in records if record.table == "a"]


def test_a_reply_ends_with_the_entry_that_fills_it():
    queue = ClientQueue(EntryPosition(0), itertools.count(1))
    queue.add([ddl("a", sql="x" * (REPLY_BYTES // 2))] * 3, lambda _: True)
    assert queue.has(1000)
    assert [len(queue.take(1000)[1]) for _ in range(3)] == [2, 1, 0]


@pytest.mark.parametrize(
    ("filter", "wanted"),
    [
        ("", "t t2 Orders"),
        (r".*\..*", "t t2 Orders"),
        (r"shop\.t", "t"),
        (r"shop.t,SHOP\.orders,", "t Orders"),
        (r"shop\.t\d{1}|hop\.t", "t2"),
        ("t", ""),
    ],
)
def test_a_filter_matches_whole_names_in_any_case(filter, wanted):
    assert [table for table in ("t", "t2", "Orders", "") if SubscriptionFilter(filter).wants(ddl(table))] == [
        *wanted.split(),
        "",
    ]


def test_a_filter_cannot_take_unbounded_time_or_memory():
    assert not SubscriptionFilter("(.*.*)*(.+)+x").wants(ddl("a" * 64))
    for filter in ("((a{1000}){1000}){1000}", r"\pL{1000}" * 100, "a" * (MAX_FILTER_BYTES + 1), "(?!a).*"):
        with pytest.raises(packets.BadRequestError):
            SubscriptionFilter(filter)


@pytest.mark.parametrize(("timeout", "unit", "seconds"), [(-1, 3, None), (0, 3, 0), (2, 4, 120), (500, -1, 0.5)])
def test_a_timeout_is_read_in_its_unit(timeout, unit, seconds):
    body = text(1, "example") + text(2, "1001") + number(4, timeout) + number(5, unit)
    assert packets.read_request(number(3, 6) + blob(5, body)) == packets.GetRequest("example", 1001, 1000, seconds)


def test_a_damaged_request_is_read_or_refused():
    chance, outcomes = random.Random(1), 0
    whole = number(3, 6) + blob(5, text(1, "example") + text(2, "1001") + number(3, 10) + number(4, -1))
    for _ in range(5000):
        damaged = bytearray(whole)
        at = chance.randrange(len(whole))
        damaged[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        with suppress(BadPacketError, packets.BadRequestError):
            outcomes += isinstance(packets.read_request(bytes(damaged)), packets.Request)
    assert 0 < outcomes < 5000
