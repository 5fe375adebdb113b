import pytest

from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.snapshot.keys import pack_keys
from tailrace.protocol.snapshot.queue import SnapshotQueue, has_work, key_definition
from tailrace.protocol.state.reader_state import QueuedSnapshot, ReaderState, SnapshotRequest
from tailrace.protocol.table_filter import TableFilter

TABLE = Table("d", "t", (Column("k", "varchar", charset="utf8mb4"),), ("k",))
ALTERED = DdlOutcome(TABLE, sources=("k",))
COMPUTED = DdlOutcome(TABLE._replace(columns=(*TABLE.columns, Column("v", "int", default="(k)"))), sources=("k", None))
EXISTING = [("d", "t"), ("d", "a/%2F"), ("other", "t")]


def run(state, patterns, **options):
    """Return the queue of a run whose first batch has become durable in `state`."""
    queue = SnapshotQueue(state, **{"takes_snapshots": True, "has_table_destination": False} | options)
    queue.open(TableFilter(patterns), EXISTING)
    save(queue, state)
    return queue


def save(queue, state):
    state.apply(queue.state.take_changes())


def complete(queue, state):
    for name in list(queue.snapshots):
        queue.drop(name)
    save(queue, state)


def test_the_queue_outlasts_a_run_whatever_the_tables_are_named():
    state = ReaderState()
    first = run(state, "d.*")
    assert run(state, "d.*").snapshots == first.snapshots == {name: QueuedSnapshot(*name) for name in EXISTING[:2]}
    assert has_work(state, "d.*")
    complete(first, state)
    assert not has_work(state, "d.*")
    assert has_work(state, "*.t")


def test_only_a_table_that_was_captured_before_is_emptied_when_it_is_matched_again():
    state = ReaderState()
    complete(run(state, "d.t"), state)
    queue = run(state, "other.t")
    assert list(queue.snapshots.values()) == [QueuedSnapshot("other", "t")]
    assert list(run(state, "d.t").snapshots.values()) == [QueuedSnapshot("d", "t", truncates=True)]


def test_a_request_is_served_once_even_in_a_later_run():
    state, request, tables = ReaderState(), SnapshotRequest.new("*.t"), TableFilter("d.*")
    queue = run(state, "d.*", takes_snapshots=False)
    assert queue.serve(request, tables, EXISTING) == [("d", "t")]
    complete(queue, state)
    assert run(state, "d.*", takes_snapshots=False).serve(request, tables, EXISTING) == []


@pytest.mark.parametrize(
    ("effect", "takes_snapshots", "has_table_destination", "is_queued"),
    [
        ("brings_rows", True, False, True),
        ("brings_rows", False, False, False),
        ("fills_column", True, False, False),
        ("fills_column", False, True, True),
    ],
)
def test_ddl_that_changes_rows_queues_its_table_for_those_who_need_it(
    effect, takes_snapshots, has_table_destination, is_queued
):
    queue = SnapshotQueue(ReaderState(), takes_snapshots=takes_snapshots, has_table_destination=has_table_destination)
    queue.on_ddl(Change("ddl", "d", "t", (effect,), COMPUTED), "ALTER TABLE t")
    assert list(queue.snapshots.values()) == [QueuedSnapshot("d", "t", truncates=True)] * is_queued


@pytest.mark.parametrize(
    ("clauses", "starts_over"),
    [("ADD UNIQUE (v)", False), ("MODIFY k VARCHAR(9)", True), ("DROP PRIMARY KEY, ADD PRIMARY KEY (k DESC)", True)],
)
def test_a_snapshot_starts_over_only_if_ddl_may_have_changed_the_order_of_its_keys(clauses, starts_over):
    queue = SnapshotQueue(ReaderState(), takes_snapshots=True, has_table_destination=False)
    name = queue.put(QueuedSnapshot("d", "t", number=1, key_definition=key_definition(TABLE), last_key=b"k"))
    queue.on_ddl(Change("ddl", "d", "t", (), ALTERED), f"ALTER TABLE t {clauses}")
    assert (queue.snapshots[name].last_key is None) == starts_over


def request(queue, *audience, keys=()):
    """Serve a request for the table `d.t`, and return the audience of each of its snapshots in turn."""
    wanted = SnapshotRequest.new("", audience=audience)._replace(target=("d", "t"))
    queue.definition_of = lambda db, table: TABLE
    queue.serve(wanted._replace(keys=pack_keys(["k"], zip(keys)) if keys else b""), TableFilter("d.*"), EXISTING)
    return [each.audience for each in (queue.snapshots["d", "t"], *queue.waiting.get(("d", "t"), ()))]


def test_requests_share_a_snapshot_that_has_not_begun_and_wait_for_one_that_has():
    state = ReaderState()
    queue = run(state, "d.*", takes_snapshots=False)
    assert request(queue, "a") == [("a",)]
    assert request(queue, "b") == [("a", "b")]
    queue.put(queue.snapshots["d", "t"]._replace(number=1))
    assert request(queue, "c", keys=["x"]) == [("a", "b"), ("c",)]
    assert request(queue, "a") == [("a", "b"), ("c",), ("a",)]
    save(queue, state)
    queue = run(state, "d.*", takes_snapshots=False)
    queue.complete(("d", "t"))
    assert queue.snapshots["d", "t"].is_by_key
    assert request(queue) == [()]


def test_a_request_for_a_key_that_cannot_be_told_reads_the_whole_table():
    queue = run(ReaderState(), "d.*", takes_snapshots=False)
    request(queue, "a", keys=["x", "what?"])
    assert queue.snapshots["d", "t"] == QueuedSnapshot("d", "t", truncates=True, audience=("a",))


def test_a_sinks_request_waits_for_its_own_running_snapshot():
    queue = run(ReaderState(), "d.*", takes_snapshots=False)
    request(queue, "a")
    queue.put(queue.snapshots["d", "t"]._replace(number=1))
    assert request(queue, "a") == request(queue, "a") == [("a",), ("a",)]
    assert queue.snapshots["d", "t"].number == 1
