import pytest

from tailrace.actors.supervisor.stats import ClusterStats
from tailrace.actors.supervisor.throughput import ActorLoad, bottleneck_of


def report(instance, clock, rows, process="worker-1"):
    return {
        "instance": instance,
        "clock": clock,
        "cpu": 0,
        "counts x": [("handler", f"{process}/Mask", {"rows": rows})],
    }


def test_totals_sum_over_workers_and_restarts_while_rates_start_again():
    stats = ClusterStats()
    for each in (report(1, 10, 100), report(1, 12, 300)):
        stats.record("worker-1", each, 0)
    assert stats.histories["worker-1"].rates()["handler", "worker-1/Mask"] == {"rows": 100}
    stats.record("worker-2", report(2, 5, 7, "worker-2"), 0)
    stats.record("worker-1", report(3, 13, 400), 0)
    assert stats.totals() == {"handler": {"Mask": {"rows": 707}}}
    assert stats.histories["worker-1"].rates() == {}


HEALTHY = {
    "state": "RUNNING",
    "store": {"full": False},
    "cursors": [
        {"name": "canal:example/1001", "batches_behind": 9, "attached": True},
        {"name": "search", "batches_behind": 1, "attached": True},
    ],
    "source": {"connected": True},
    "processes": [{"role": "store"}, {"role": "worker"}],
    "snapshot": None,
    "lag_seconds": 0.0,
}
DOWN = [
    {"name": f"redis://{host}", "batches_behind": 0, "attached": True, "unavailable": {"seconds": seconds}}
    for host, seconds in (("a", 1), ("b", 9))
]


@pytest.mark.parametrize(
    ("changes", "busy", "blocked", "expected"),
    [
        ({}, {"reader": 0.3, "sink": 0.5}, 0, None),
        ({}, {"reader": 0.9, "workers": 0.5}, 0, "reader"),
        ({}, {"sink": 0.9, "workers": 0.5}, 0, "sink"),
        ({}, {"sink": 0.9, "workers": 0.5, "store": 0.6}, 0.9, "store"),
        ({"store": {"full": True}}, {"workers": 1.0}, 1, "canal:example"),
        ({"store": {"full": True}, "cursors": []}, {}, 1, "store"),
        ({"processes": [{"role": "store"}]}, {"store": 0.0}, 1, "workers"),
        ({"processes": [{"role": "store"}], "paused": True}, {"store": 0.0}, 0, None),
        ({"lag_seconds": 60}, {"reader": 0.1}, 0, "source"),
        ({"source": {"connected": False}}, {}, 0, "source"),
        ({"source": {"connected": False}}, {"sink": 0.9}, 0, "source"),
        ({"source": {"connected": False}, "paused": True}, {}, 0, "source"),
        ({"cursors": DOWN}, {}, 0, "redis://b"),
        ({"cursors": DOWN, "lag_seconds": 60}, {"reader": 0.9}, 0, "redis://b"),
        ({"cursors": DOWN, "paused": True}, {}, 0, "redis://b"),
        ({"cursors": DOWN, "state": "STOPPING"}, {}, 0, "redis://b"),
        ({"lag_seconds": 60, "paused": True}, {"workers": 0.0}, 1, None),
    ],
)
def test_the_bottleneck_is_the_stage_that_the_others_wait_for(changes, busy, blocked, expected):
    found = bottleneck_of(
        HEALTHY | changes, [ActorLoad(share, stage, stage) for stage, share in busy.items()], blocked, 0
    )
    assert (found and found["name"]) == expected
