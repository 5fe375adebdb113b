"""Every file in tests/cases/, on every server, through the real command line."""

import functools
import subprocess
from collections import Counter

import pytest

from tests.support import cases, oracle, servers

FLAVOURS = (*servers.FLAVOURS, servers.NEWER_MARIADB)
MARKS = {"default": (), "full": pytest.mark.slow}
RUNS = [
    pytest.param(case, flavour, mode, id=f"{flavour}-{mode}-{case.name}", marks=MARKS[mode])
    for flavour in FLAVOURS
    for mode in cases.MODES
    for case in cases.Case.all()
    if case.applies(flavour, mode)
]


@pytest.fixture(scope="module")
def together(request):
    """Return the failures of the selected cases that can share a server. None are known if their shared run failed."""
    test = test_the_stream_leads_through_the_states_that_the_server_held
    selected = [item.callspec.params for item in request.session.items if getattr(item, "function", None) is test]

    @functools.cache
    def failures(flavour, mode):
        group = [one["case"] for one in selected if (one["flavour"], one["mode"]) == (flavour, mode)]
        group = [case for case in group if not case.alone]
        group = group or [case for case in cases.Case.all() if case.applies(flavour, mode)]
        try:
            return cases.replay([case for case in group if not case.alone], flavour, mode), None
        except cases.RunError as error:
            return {}, error

    return failures


@pytest.mark.parametrize(("case", "flavour", "mode"), RUNS)
def test_the_stream_leads_through_the_states_that_the_server_held(case, flavour, mode, together):
    failures, _ = ({}, None) if case.alone else together(flavour, mode)
    if case not in failures:
        failures = cases.replay([case], flavour, mode)
    if failures[case]:
        pytest.fail(failures[case], pytrace=False)


@pytest.mark.parametrize("mode", [pytest.param(mode, marks=MARKS[mode]) for mode in cases.MODES])
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_one_stream_carries_all_of_the_cases_at_once(flavour, mode, together):
    """Cases that shared a failed run are run again alone, which must not hide a failure of the combination."""
    _, error = together(flavour, mode)
    assert error is None


def update(**changes):
    right = {"op": "update", "table": "t", "key": {"id": 1}, "before": {"id": 1, "v": 1}, "after": {"id": 1, "v": 2}}
    return right | changes


@pytest.mark.parametrize(
    "events",
    [
        [],
        [update(), update()],
        [update(after={"id": 1, "v": 3})],
        [update(after={"id": 1, "v": 2.0})],
        [update(before={"id": 1, "v": 0})],
        [update(key={"id": 2})],
        [update(op="insert", before=None)],
    ],
    ids=["lost", "repeated", "value", "type", "old value", "key", "op"],
)
def test_the_check_itself_notices_a_wrong_stream(events):
    tables = {"t": oracle.Table({"id": "int", "v": "int"}, ["id"], [])}
    earlier, later = (Counter([cases.comparable("t", {"id": 1, "v": v}, tables)]) for v in (1, 2))
    commit = cases.Commit("UPDATE t SET v=2", earlier, later, tables)
    cases.check_commit(commit, [update()])
    with pytest.raises(cases.MismatchError):
        cases.check_commit(commit, events)


@pytest.mark.parametrize(
    ("status", "refusal", "matches"),
    [
        (1, "binlog.incident", True),
        (1, "binlog.incident shop.t --tables", True),
        (1, "binlog.damaged shop.t", False),
        (1, "binlog.incident shop.other", False),
        (2, "binlog.incident", False),
    ],
)
def test_a_refusal_needs_its_status_its_code_and_every_name(status, refusal, matches):
    stderr = "Reading shop.other.\nerror: shop.t changed.\nhint: Use --tables.\ncode: binlog.incident\n"
    assert cases.is_refusal(subprocess.CompletedProcess([], status, "", stderr), *refusal.split()) == matches
