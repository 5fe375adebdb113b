"""Which repairs a cascade queues, who is told of them, and when they start. No server is involved."""

from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest

from tailrace.actors.readers.snapshots import cascades
from tailrace.actors.readers.snapshots.cascades import CascadeTracker
from tailrace.actors.readers.snapshots.pool import RateLimiter
from tailrace.actors.readers.snapshots.table_snapshot import SnapshotEmitter
from tailrace.actors.readers.snapshots.watermarks import Watermark
from tailrace.protocol.batch.records import read_records
from tailrace.protocol.position import Position
from tailrace.protocol.schema.cascade import Cascade, CascadeStep
from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.snapshot.cascades import Reach
from tailrace.protocol.snapshot.queue import SnapshotQueue
from tailrace.protocol.state.reader_state import QueuedSnapshot, ReaderState, audience_of_batch
from tailrace.protocol.table_filter import TableFilter

A, B, C = (("d", name) for name in "abc")
END = Position("binlog.000001", 900)


def step(table, *following, **options):
    return CascadeStep(table, ("parent",), ("id",), "delete", following, **options)


def cascade(*steps):
    return Cascade(("d", "root"), (0,), steps).pack()


INEXACT = cascade(step(A, why_inexact="d.root is not captured"))
CHAIN = cascade(step(A, 1), step(B))


class Reader:
    """A tracker with its queue, a clock, and a stream that has caught up."""

    def __init__(self, state=None, destinations=("x", "y"), **options):
        self.now, self.lookups, self.existing = 0.0, 0, {A, B, C}

        def table_destinations():
            self.lookups += 1
            return destinations

        self.queue = SnapshotQueue(
            state or ReaderState(), takes_snapshots=True, table_destinations=table_destinations, **options
        )
        self.emitter = SnapshotEmitter(self.queue, RateLimiter(None), Path(), Watermark(END, 0))
        (end := Future()).set_result(END)
        self.tracker = CascadeTracker(self.emitter, lambda: end, set(), lambda: self.now)

    def sees(self, *packed, changes=(), is_open=False):
        catalog = SimpleNamespace(lists=lambda *name: name in self.existing)
        history = SimpleNamespace(tables=TableFilter("d.*"), catalog=catalog)
        self.tracker.on_cascades(Reach.of(packed).after(changes), history, is_open=is_open)
        self.tracker.record_gap()

    def begins(self, name):
        self.tracker.on_start(name)
        snapshot = self.queue.snapshots.get(name, QueuedSnapshot(*name))
        self.queue.put(snapshot._replace(number=self.queue.next_number()))

    def repairs(self):
        queued = (each for name in self.queue.snapshots for each in self.queue.all_of(name))
        return {(each.db, each.table): each for each in queued if each.follows_cascade and not each.number}

    def told(self):
        batches = list(self.tracker.notices())
        return [(read_records(each.records)[0].table, audience_of_batch(each.reader_state)) for each in batches]

    def due_after(self, seconds):
        self.now += seconds
        return set(filter(self.tracker.is_due, self.queue.snapshots))


def test_many_cascades_share_one_repair_one_notice_and_one_line_in_the_log(caplog):
    caplog.set_level("INFO")
    reader = Reader()
    for expected in [[("a", ("x", "y"))], [], []]:
        reader.sees(INEXACT)
        assert reader.told() == expected
    assert len(reader.queue.all_of(A)) == 1 and reader.lookups == 1
    assert caplog.text.count("d.root is not captured") == 1


def test_the_notice_is_repeated_after_an_earlier_snapshot_and_by_the_next_run():
    reader = Reader()
    reader.begins(A)
    reader.sees(INEXACT)
    assert len(reader.told()) == 1
    reader.queue.complete(A)
    assert len(reader.told()) == 1
    again = Reader(reader.queue.state)
    assert again.repairs() == reader.repairs() != {} and len(again.told()) == 1
    again.begins(A)
    again.queue.complete(A)
    assert again.told() == []


def test_no_notice_comes_inside_a_transaction():
    reader = Reader()
    reader.emitter.watermark = Watermark(END._replace(rows=5), 0)
    reader.sees(INEXACT)
    assert reader.told() == []
    reader.emitter.watermark = Watermark(END, 1)
    assert len(reader.told()) == 1


@pytest.mark.parametrize("options", [{"destinations": ()}, {"ignoring_cascades": ("x", "y")}])
def test_a_stream_that_follows_no_cascades_only_records_a_gap_now_and_then(options):
    batches = iter(range(10))
    reader = Reader(last_batch=lambda: next(batches), **options)
    reader.begins(A)
    for _ in range(100):
        reader.sees(INEXACT, CHAIN)
        assert reader.tracker.exposed(Reach.of([CHAIN])) == {}
    assert (reader.repairs(), reader.lookups, reader.queue.state.snapshot.gap_after) == ({}, 1, 1)
    reader.now += 1
    reader.tracker.record_gap()
    assert reader.queue.state.snapshot.gap_after == 2


def test_a_repair_follows_the_renames_in_its_batch():
    reader = Reader()
    reader.existing = {C}
    reader.sees(
        INEXACT, changes=[Change("ddl", *new, (), DdlOutcome(renamed_from=old)) for old, new in [(A, B), (B, C)]]
    )
    assert set(reader.repairs()) == {C}


@pytest.mark.parametrize(("has_rows", "is_open"), [(False, False), (True, False), (False, True)])
def test_a_first_snapshot_that_has_not_begun_is_enough_unless_rows_may_have_been_delivered(has_rows, is_open):
    reader = Reader()
    reader.queue.add(QueuedSnapshot(*A, has_changes=has_rows))
    reader.sees(INEXACT, is_open=is_open)
    assert bool(reader.repairs()) == (has_rows or is_open)
    assert not reader.queue.snapshots[A].truncates


def test_a_repair_waits_for_more_cascades_for_the_stream_and_for_as_long_as_the_last_one_took():
    reader = Reader()
    reader.sees(INEXACT)
    reader.emitter.watermark = Watermark(END._replace(offset=4), 0)
    assert reader.due_after(0) == reader.due_after(0.9) == reader.due_after(30) == set()
    assert reader.due_after(cascades.MAX_CATCH_UP) == {A}
    reader.emitter.watermark = Watermark(END, 0)
    reader.begins(A)
    reader.sees(INEXACT)
    assert reader.due_after(20) == {A}
    reader.queue.complete(A)
    assert reader.due_after(0) == reader.due_after(19) == set()
    assert reader.due_after(1) == {A}


def test_a_repair_does_not_keep_another_snapshot_of_its_table_waiting():
    reader = Reader()
    reader.sees(INEXACT)
    reader.queue.add(QueuedSnapshot(*A, truncates=True, audience=("out.jsonl",), is_by_key=True))
    assert reader.due_after(0) == {A}


def test_a_run_that_is_ending_repairs_at_once_but_not_for_ever():
    reader = Reader()
    reader.tracker.is_ending = True
    reader.sees(INEXACT)
    for _ in range(cascades.MAX_FINAL_REPAIRS):
        assert reader.due_after(0) == {A}
        reader.begins(A)
        reader.sees(INEXACT)
        reader.queue.complete(A)
    assert reader.due_after(100) == set() and reader.tracker.is_postponed(A)


def test_a_chain_through_an_incomplete_table_is_repaired_after_it_and_only_for_those_who_lack_it():
    reader = Reader()
    reader.sees(CHAIN)
    reader.queue.add(QueuedSnapshot(*A, truncates=True, audience=("out.jsonl",)))
    reader.sees(CHAIN)
    assert reader.repairs() == {}
    reader.queue.add(QueuedSnapshot(*A, truncates=True, audience=("y",)))
    reader.sees(CHAIN, cascade(step(B, 1), step(C)))
    assert {name: each.audience for name, each in reader.repairs().items()} == {B: ("y",), C: ("y",)}
    for name in A, B, C:
        reader.due_after(0)
        assert reader.due_after(5) == {name}
        reader.queue.complete(name)


def test_a_table_that_keeps_needing_repairs_does_not_starve_those_below_it():
    reader = Reader()
    reader.sees(INEXACT, CHAIN)
    reader.begins(A)
    reader.sees(INEXACT, CHAIN)
    assert reader.due_after(0) == reader.due_after(5) == {A}
    reader.queue.complete(A)
    assert B in reader.due_after(0)


def test_links_in_both_directions_do_not_make_two_repairs_wait_for_each_other():
    reader = Reader()
    reader.sees(INEXACT, CHAIN, cascade(step(B, 1), step(A)))
    reader.due_after(0)
    assert reader.due_after(5)


def test_a_self_reference_gets_a_full_scan_only_if_it_meets_chunks():
    reader, tree = Reader(), cascade(step(A, 0))
    reader.sees(INEXACT, tree)
    assert not reader.repairs()[A].is_full_scan
    reader.begins(A)
    reader.sees(tree)
    assert reader.repairs()[A].is_full_scan


def test_a_key_that_moves_during_a_snapshot_needs_another_and_then_a_full_scan():
    reader, moves = Reader(), cascade(step(A, moves_key=True))
    reader.sees(moves)
    assert reader.repairs() == {}
    for is_full_scan in False, True:
        reader.begins(A)
        reader.sees(moves)
        assert reader.repairs()[A].is_full_scan == is_full_scan
        reader.queue.complete(A)
