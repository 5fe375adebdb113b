import pytest

from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.snapshot.queue import QueuedSnapshot, SnapshotQueue, has_work, shape_of_key
from tailrace.protocol.snapshot.requests import SnapshotRequest
from tailrace.protocol.table_filter import TableFilter

TABLE = Table("d", "t", (Column("k", "varchar", charset="utf8mb4"),), ("k",))
ALTERED = DdlOutcome(TABLE, sources=("k",))
EXISTING = [("d", "t"), ("d", "a/%2F"), ("other", "t")]


def run(notes, patterns, **options):
    """The agenda of a run, whose first batch becomes durable in `notes`."""
    queue = SnapshotQueue(notes, **{"takes_snapshots": True, "has_replica": False} | options)
    queue.open(TableFilter(patterns), EXISTING)
    save(queue, notes)
    return queue


def save(queue, notes):
    for key, value in queue.take_notes().items():
        notes.pop(key, None) if value is None else notes.update({key: value})


def complete(queue, notes):
    for name in list(queue.copies):
        queue.drop(name)
    save(queue, notes)


def test_the_agenda_outlasts_a_run_whatever_the_tables_are_named():
    notes = {}
    first = run(notes, "d.*")
    assert run(notes, "d.*").copies == first.copies == {name: QueuedSnapshot(*name) for name in EXISTING[:2]}
    assert has_work(notes, "d.*")
    complete(first, notes)
    assert not has_work(notes, "d.*")
    assert has_work(notes, "*.t")


def test_only_a_table_that_was_captured_before_is_emptied_when_it_is_matched_again():
    notes = {}
    complete(run(notes, "d.t"), notes)
    queue = run(notes, "other.t")
    assert list(queue.copies.values()) == [QueuedSnapshot("other", "t")]
    assert list(run(notes, "d.t").copies.values()) == [QueuedSnapshot("d", "t", clears=True)]


def test_an_order_counts_once_even_in_a_later_run():
    notes, order, tables = {}, SnapshotRequest.new("*.t"), TableFilter("d.*")
    queue = run(notes, "d.*", takes_snapshots=False)
    assert queue.obey(order, tables, EXISTING) == [("d", "t")]
    complete(queue, notes)
    assert run(notes, "d.*", takes_snapshots=False).obey(order, tables, EXISTING) == []


@pytest.mark.parametrize(
    ("effect", "takes_snapshots", "has_replica", "is_copied"),
    [
        ("brings_rows", True, False, True),
        ("brings_rows", False, False, False),
        ("fills_column", True, False, False),
        ("fills_column", False, True, True),
    ],
)
def test_ddl_that_changes_rows_has_its_table_copied_for_those_who_need_it(
    effect, takes_snapshots, has_replica, is_copied
):
    queue = SnapshotQueue({}, takes_snapshots=takes_snapshots, has_replica=has_replica)
    queue.see_ddl(Change("ddl", "d", "t", (effect,), ALTERED), "ALTER TABLE t")
    assert list(queue.copies.values()) == [QueuedSnapshot("d", "t", clears=True)] * is_copied


@pytest.mark.parametrize(
    ("clauses", "starts_over"),
    [("ADD UNIQUE (v)", False), ("MODIFY k VARCHAR(9)", True), ("DROP PRIMARY KEY, ADD PRIMARY KEY (k DESC)", True)],
)
def test_a_copy_starts_over_only_if_ddl_may_have_changed_the_order_of_its_keys(clauses, starts_over):
    queue = SnapshotQueue({}, takes_snapshots=True, has_replica=False)
    name = queue.put(QueuedSnapshot("d", "t", number=1, key=shape_of_key(TABLE), after=b"k"))
    queue.see_ddl(Change("ddl", "d", "t", (), ALTERED), f"ALTER TABLE t {clauses}")
    assert (queue.copies[name].after is None) == starts_over
