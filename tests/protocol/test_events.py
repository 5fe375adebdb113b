import copy
import dataclasses
import pickle
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tailrace.protocol.batch.events import Begin, Commit, Ddl, Event, Events, Heartbeat, Kind, Row
from tailrace.protocol.batch.format import Batch, Ext, Op, RecordType, Summary
from tailrace.protocol.errors import MalformedError, UsageError
from tests.protocol.payloads import (
    ABSENT,
    ORDERS,
    TIME,
    TX,
    events_of,
    ext,
    lines,
    order,
    payload,
    record,
    rows,
    text,
    unpacked,
)
from tests.support.errors import raises

TABLES = [ORDERS, ORDERS._replace(db="mysql", name="notes", key=())]
RECORDS = [
    record(RecordType.BEGIN),
    rows(Op.INSERT, None, order(1), None, order(2)),
    rows(Op.UPDATE, order(1), order(3, "12.00"), ordinal=5),
    rows(Op.DELETE, order(2), None, table=1, ordinal=6),
    record(RecordType.COMMIT, 77),
    record(RecordType.DDL, 0, "truncate", "shop", "orders", "TRUNCATE orders", ["x"], tx="next"),
    record(RecordType.HEARTBEAT, True, tx=None, time=0),
]
SUMMARY = Summary(1, 4, 1, 1, 1, (("shop", "orders"), ("mysql", "notes")), TIME, True)
HEAD = {"tx": TX, "time": TIME, "file": "binlog.000002", "pos": 568, "server_id": 1}


@pytest.fixture
def events():
    return Events.from_batch(Batch(payload(TABLES, *RECORDS), SUMMARY))


def test_a_batch_that_nobody_looked_at_is_neither_read_nor_rewritten():
    batch = Batch(b"not a payload", SUMMARY)
    events = Events.from_batch(batch)
    assert (len(events), events.summary, events.rows("other.*")) == (8, SUMMARY, [])
    assert events.to_batch() is batch


def test_an_image_is_decoded_only_when_it_is_read():
    events = events_of([ORDERS], rows(Op.UPDATE, order(1, "broken"), order(1)))
    events[0].after["note"] = "edited"
    assert events[0].key == {"id": 1}
    assert lines(events)[0]["before"]["total"] == "broken"
    with pytest.raises(MalformedError):
        _ = events[0].before


def test_each_record_becomes_events_of_its_kind(events):
    assert [event.kind for event in events] == [Kind.BEGIN, *[Kind.ROW] * 4, Kind.COMMIT, Kind.DDL, Kind.HEARTBEAT]
    assert (events[0], events[5]) == (Begin(**HEAD), Commit(**HEAD, xid=77))
    assert events[3] == Row(
        **HEAD,
        op="update",
        db="shop",
        table="orders",
        before={"id": 1, "total": Decimal("9.50"), "note": "n"},
        after={"id": 3, "total": Decimal("12.00"), "note": "n"},
        id=f"{TX}:5",
        thread_id=9,
    )
    assert (events[3].definition, events[3].ts) == (ORDERS, datetime(2026, 3, 1, 9, 30, 0, 123456, UTC))
    assert (events[6].id, events[6].op, events[6].sql, events[6].effects) == (
        "next:0",
        "truncate",
        "TRUNCATE orders",
        ("x",),
    )
    assert (events[7].from_server, events[7].tx, events[7].ts) == (True, None, None)


def test_events_that_were_read_and_moved_to_a_new_list_give_the_same_records_and_summary(events):
    repr(events)
    assert unpacked(list(events)) == (TABLES, RECORDS)
    assert events.to_batch().summary == SUMMARY


def test_the_summary_skips_what_has_no_kind_and_times_of_zero():
    events = Events([Begin(time=5), Heartbeat(), Commit(time=7), Event(time=9), object(), Begin(), Ddl(time=11)])
    assert events.summary == Summary(begins=2, commits=1, ddl=1, heartbeats=1, time=7, idle=False)
    assert not Events([Heartbeat(from_server=False)]).summary.idle


def test_rows_takes_table_patterns(events):
    assert [len(events.rows(pattern)) for pattern in ("", "shop.*", "mysql.notes", "shop.*,!*.orders")] == [4, 3, 1, 0]
    with pytest.raises(UsageError):
        events.rows("orders")


def test_events_are_edited_like_a_list(events):
    first, second = events[1:3]
    del events[3:]
    events.reverse()
    events += [Commit()]
    assert events == [second, first, Begin(**HEAD), Commit()]
    assert [line["id"] for line in lines(events)] == [f"{TX}:1", f"{TX}:0"]
    assert [first, *events] == [first] + events  # noqa: RUF005


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda event: pickle.loads(pickle.dumps(event))])
@pytest.mark.parametrize("read", [False, True])
def test_a_copy_is_equal_and_has_images_of_its_own(events, clone, read):
    if read:
        repr(events)
    twins = [clone(event) for event in events]
    assert twins == events
    twins[1].after["id"] = 99
    assert events[1].after["id"] == 1


def test_events_are_dataclasses(events):
    moved = dataclasses.replace(events[1], table="archive")
    assert lines([moved]) == [{**lines([events[1]])[0], "table": "archive"}]
    assert dataclasses.asdict(events[1])["after"] == events[1].after
    assert "after={'id': 1, 'total': Decimal('9.50')" in repr(events[1])


def test_the_key_follows_the_images(events):
    assert [row.key for row in events.rows()] == [{"id": 1}, {"id": 2}, {"id": 3}, None]
    events[1].after["id"] = 8
    events[2].key = {"note": "k"}
    events[3].op = "delete"
    assert [line["key"] for line in lines(events)[:3]] == [{"id": 8}, {"note": "k"}, {"id": 1}]
    assert [row.key for row in events.rows()[:3]] == [{"id": 8}, {"note": "k"}, {"id": 1}]


def test_a_column_that_the_log_lacks_is_absent_and_stays_in_the_table():
    events = events_of([ORDERS], rows(Op.UPDATE, [7, ABSENT, ABSENT], [ABSENT, ABSENT, "new"]))
    assert (events[0].before, events[0].after, events[0].key) == ({"id": 7}, {"note": "new"}, {"id": 7})
    events[0].after["note"] = "x"
    assert unpacked(events) == ([ORDERS], [rows(Op.UPDATE, [7, ABSENT, ABSENT], [ABSENT, ABSENT, "x"])])


def test_a_removed_column_leaves_the_table_and_its_key(events):
    for row in events.rows("shop.orders"):
        for image in filter(None, (row.before, row.after)):
            del image["id"]
    assert unpacked(events)[0] == [ORDERS._replace(columns=ORDERS.columns[1:], key=()), TABLES[1]]
    assert (lines(events)[2]["key"], lines(events)[2]["before"]) == (None, {"total": "9.50", "note": "n"})
    assert events[3].key is None


def test_a_column_that_only_one_image_lost_or_gained_is_absent_from_the_other(events):
    del events[3].before["note"]
    events[3].after["extra"] = 1
    (line,) = lines([events[3]])
    assert (list(line["before"]), list(line["after"])) == (["id", "total"], ["id", "total", "note", "extra"])


def test_a_column_that_replaces_another_with_other_values_is_not_taken_for_a_rename(events):
    for row in events[1:3]:
        row.after["square"] = row.after.pop("id") ** 2
    assert unpacked(events[1:3])[0][0].columns[-1].type == "bigint"


def test_a_row_can_move_to_another_table_and_change_its_op(events):
    row = events[4]
    row.db, row.table, row.op, row.after = "audit", "gone", "insert", row.before
    batch = Events([events[1], row]).to_batch()
    assert batch.summary.tables == (("shop", "orders"), ("audit", "gone"))
    assert Events.from_batch(batch)[1].definition == TABLES[1]._replace(db="audit", name="gone")
    line = lines(batch.payload)[1]
    assert (line["op"], line["before"], line["after"]) == ("insert", None, {"id": 2, "total": "9.50", "note": "n"})


def test_a_row_is_built_by_keyword():
    row = Row(op="delete", db="d", table="t", key={"id": 7}, id="mine")
    assert (row.before, row.after, row.key, Row().id) == ({"id": 7}, None, {"id": 7}, None)
    assert text([row]) == (
        '{"id":"mine","op":"delete","db":"d","table":"t","key":{"id":7},"before":{"id":7},"after":null,'
        '"ts":null,"tx":null,"file":"","pos":0}\n'
    )
    assert Events.from_batch(Events([row]).to_batch()) == [row]


def test_new_and_repeated_events_get_ids_after_their_neighbours_and_join_its_transaction(events):
    new = Row(db="d", table="t", after={"a": 1})
    edited = [events[0], new, events[1], copy.copy(events[1]), new, events[2], events[2], Ddl(sql="x")]
    found = lines(edited)
    assert [line["id"].removeprefix(TX) for line in found] == [":0-1", ":0", ":0+1", ":0+2", ":1", ":1+1", ":1+2"]
    assert {(line["tx"], line["pos"]) for line in found} == {(TX, 568)}
    assert (new.id, new.tx) == (None, None)


def test_ids_stay_unique_when_a_later_stage_repeats_rows_again(events):
    once = Events.from_batch(Events([events[1], events[1]]).to_batch())
    ids = [line["id"] for line in lines([row for row in once for _ in range(2)])]
    assert len(set(ids)) == 4 and ids[::2] == [row.id for row in once]


def test_new_rows_in_batches_without_any_id_still_get_unique_ones():
    assert len({line["id"] for _ in range(3) for line in lines([Row(after={"a": 1})] * 2)}) == 6


def test_a_row_keeps_its_id_when_its_transaction_is_renamed(events):
    events[1].tx = "other"
    assert [(line["id"], line["tx"]) for line in lines(events[1:3])] == [(f"{TX}:0", "other"), (f"{TX}:1", TX)]


def test_dropping_a_row_does_not_shift_the_ids_of_the_rest():
    events = events_of([ORDERS], rows(Op.INSERT, None, order(1), None, order(2), None, order(3)))
    del events[1]
    assert [line["id"] for line in lines(events)] == [f"{TX}:0", f"{TX}:2"]


def test_a_handler_can_replace_a_value_that_has_no_json_form():
    events = events_of([ORDERS], rows(Op.INSERT, None, [1, ext(Ext.VECTOR, b"\0\0\xc0\x7f"), float("nan")]))
    events[0].after.update(total=None, note=None)
    assert lines(events)[0]["after"] == {"id": 1, "total": None, "note": None}


@pytest.mark.parametrize(
    ("field", "value", "names"),
    [
        ("op", "upsert", ["shop.orders", "insert"]),
        ("op", "delete", ["shop.orders", "`before`"]),
        ("after", None, ["shop.orders", "`after`"]),
        ("after", [1], ["shop.orders", "`after`", "list"]),
        ("after", {1: 1}, ["shop.orders", "int"]),
        ("table", None, ["table"]),
        ("table", "\ud800", ["UTF-8"]),
        ("time", -1, ["time", "2**63"]),
        ("time", 2**62, ["time", "9999"]),
        ("tx", 5, ["tx"]),
        ("id", 5, [" id "]),
    ],
)
def test_a_row_that_makes_no_sense_is_a_clear_error(events, field, value, names):
    setattr(events[1], field, value)
    with raises("handler.invalid_event", *names):
        events.to_batch()


@pytest.mark.parametrize("thing", [None, {"op": "insert"}, Event(), Ddl(op="drop"), Ddl(sql=None), Commit(xid=-1)])
def test_what_is_not_a_valid_event_cannot_be_stored(thing):
    with raises("handler.invalid_event"):
        Events([thing]).to_batch()
