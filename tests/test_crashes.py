import pytest

from tests.support import oracle
from tests.support.crashes import Change, Consumer, Crashes, File, Workload


def test_kills_of_any_process_or_of_all_under_writes_lose_repeat_and_reorder_nothing(tailrace, db):
    crashes = Crashes(tailrace, Workload(db, 1), [File(), Consumer()], ("--snapshot", "never", "--workers", "2"), 1)
    crashes.run(10)
    assert {"reader", "worker", "store", "supervisor", "cluster"} <= set(crashes.kills)


@pytest.mark.slow
def test_the_check_notices_a_change_that_is_lost_repeated_or_out_of_order(tailrace, db):
    workload = Workload(db, 2)
    run = ("run", db.url, "--snapshot", "never", "--until-end", "--to", "out.jsonl")
    tailrace(*run)
    for _ in range(60):
        workload.step()
    tailrace(*run)
    changes = [Change.of(event) for event in tailrace.events()]
    workload.check_changes(changes)
    first, second, *rest = changes
    for wrong in ([second, *rest], changes[:-1], [first._replace(id="new"), *changes], [second, first, *rest]):
        with pytest.raises(AssertionError):
            workload.check_changes(wrong)


@pytest.mark.slow
def test_the_check_takes_copied_rows_for_the_changes_before_them(tailrace, db):
    workload = Workload(db, 3)
    run = ("run", db.url, "--snapshot", "never", "--until-end", "--to", "out.jsonl")
    for _ in range(30):
        workload.step()
    copied = [{"id": str(row["id"]), "tx": None, "op": "read", "after": row} for row in oracle.rows(db, "t")]
    tailrace(*run)
    for _ in range(30):
        workload.step()
    tailrace(*run)
    changes = [Change.of(event) for event in (*copied, *tailrace.events())]
    workload.check_changes(changes)
    with pytest.raises(AssertionError):
        workload.check_changes(changes[:-1])
