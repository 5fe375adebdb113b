"""`tailrace migrate --from offsets.json`. test_cutover.py gives it the offsets of a real connector."""

import json

import pytest

from tailrace.migrate.offsets import start_in
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tests.support.errors import raises

OFFSET = {"ts_sec": 1, "file": "mysql-bin.000003", "pos": 970, "row": 1, "event": 2}


def response(**offsets):
    return {"offsets": [{"partition": {"server": prefix}, "offset": offset} for prefix, offset in offsets.items()]}


@pytest.fixture
def start(tmp_path):
    def read(document, prefix="eu"):
        (path := tmp_path / "offsets.json").write_text(document if isinstance(document, str) else json.dumps(document))
        return start_in(str(path), prefix)

    return read


def test_the_start_is_the_transaction_at_the_offset_of_this_connectors_prefix(start):
    found = {start(OFFSET), start(response(old=OFFSET | {"pos": 4}, eu=OFFSET)), start(response(us=OFFSET), None)}
    found.add(start(OFFSET | {"snapshot": "INITIAL", "snapshot_completed": True}))
    assert list(map(str, found)) == ["transaction:mysql-bin.000003:970"]
    assert found == {StartPosition.parse("transaction:mysql-bin.000003:970")}


@pytest.mark.parametrize(
    "more",
    [
        {"snapshot": True},
        {"snapshot": "INITIAL", "snapshot_completed": False},
        {"incremental_snapshot_collections": '[{"incremental_snapshot_collections_id":"shop.t"}]'},
    ],
)
def test_an_unfinished_snapshot_is_refused(start, more):
    with raises("migrate.unfinished_snapshot"):
        start(response(eu=OFFSET | more))


@pytest.mark.parametrize(
    "document",
    [
        *("", "7", "null", "[[1]]", "[" * 100_000, {"error_code": 404}, {"offsets": None}, {"offsets": [{}]}),
        *(response(), response(us=OFFSET), response(eu=None), OFFSET | {"pos": "x"}, OFFSET | {"file": ""}),
    ],
    ids=range(13),
)
def test_what_has_no_position_of_this_connector_is_refused(start, document):
    with raises("migrate.invalid_offsets"):
        start(document)
