"""Every file in tests/cases/copies/, from MySQL and MariaDB into the three replicas and a file."""

import functools

import pytest

from tests.support import copy_cases, oracle, replicas
from tests.support.cases import MismatchError, RunError
from tests.support.copies import Copy

MARKS = {"mysql84": (), "mariadb": pytest.mark.slow}
RUNS = [
    pytest.param(
        case,
        flavour,
        id=f"{flavour}-{case.name.removeprefix('copies/')}",
        marks=marks if copy_cases.may_share(case) else pytest.mark.slow,
    )
    for flavour, marks in MARKS.items()
    for case in copy_cases.all_cases()
    if case.applies(flavour, "default")
]


@pytest.fixture(scope="module")
def together(request):
    """Return the failures of the selected cases that can share a stream. None are known if their shared run failed."""
    test = test_each_replica_equals_the_source_after_each_run
    selected = [item.callspec.params for item in request.session.items if getattr(item, "function", None) is test]

    @functools.cache
    def failures(flavour):
        group = [one["case"] for one in selected if one["flavour"] == flavour and copy_cases.may_share(one["case"])]
        every = [case for case in copy_cases.all_cases() if case.applies(flavour, "default")]
        try:
            return copy_cases.replay(group or list(filter(copy_cases.may_share, every)), flavour), None
        except RunError as error:
            return {}, error

    return failures


@pytest.mark.parametrize(("case", "flavour"), RUNS)
def test_each_replica_equals_the_source_after_each_run(case, flavour, together):
    failures, _ = together(flavour) if copy_cases.may_share(case) else ({}, None)
    if case not in failures:
        failures = copy_cases.replay([case], flavour)
    if failures[case]:
        pytest.fail(failures[case], pytrace=False)


@pytest.mark.parametrize("flavour", [pytest.param(flavour, marks=marks) for flavour, marks in MARKS.items()])
def test_one_stream_carries_all_of_the_cases_at_once(flavour, together):
    """Cases that shared a failed run are run again alone, which must not hide a failure of the combination."""
    _, error = together(flavour)
    assert error is None


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM shop_t",
        "INSERT INTO shop_t VALUES (1, 'a')",
        "UPDATE shop_t SET v = 'A'",
        "UPDATE shop_t SET v = NULL",
        "ALTER TABLE shop_t ADD more",
        "CREATE TABLE shop_u (id)",
        "DROP TABLE shop_t",
    ],
)
def test_the_check_itself_notices_a_wrong_replica(tmp_path, damage):
    copy = Copy(replicas.Sqlite(tmp_path))
    tables = {"t": oracle.Table({"id": "int", "v": "varchar"}, [], [{"id": 1, "v": "a"}])}
    copy.replica.sql("CREATE TABLE shop_t AS SELECT 1 AS id, 'a' AS v")
    copy.check("shop", tables)
    copy.replica.sql(damage)
    with pytest.raises(MismatchError):
        copy.check("shop", tables)
