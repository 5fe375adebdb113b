from datetime import UTC, datetime

import pytest

from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import UsageError
from tests.support.errors import raises

UUID = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
MORNING = StartPosition("time", time=datetime(2026, 3, 1, 9, 30, tzinfo=UTC))


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("now", StartPosition("now")),
        ("Earliest", StartPosition("earliest")),
        ("mysql-bin.000042:5000000000", StartPosition("position", "mysql-bin.000042", 5_000_000_000)),
        ("2026-03-01-bin.000001:4", StartPosition("position", "2026-03-01-bin.000001", 4)),
        (f"gtid:{UUID.upper()}:3:1-2", StartPosition("gtid", gtids=f"{UUID}:1-3")),
        ("gtid:1-2-3, 0-1-9", StartPosition("gtid", gtids="0-1-9,1-2-3")),
        ("2026-03-01T09:30:00Z", MORNING),
        ("2026-03-01T15:00+05:30", MORNING),
        ("2026-03-01 09:30", MORNING),
        ("2026-03-01 09:30:00 UTC", MORNING),
    ],
)
def test_each_form_is_read_and_has_one_spelling(text, start):
    assert StartPosition.parse(text) == start == StartPosition.parse(str(start))


@pytest.mark.parametrize("option", ["--from", "tailrace seek"])
@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("yesterday", "FILE:POS"),
        ("binlog.000001", "FILE:POS"),
        ("binlog.000001:0", "binlog.000001:4"),
        (f"{UUID}:5", "gtid:"),
        ("gtid:", "earliest"),
        (f"gtid:{UUID}:5-2", f"{UUID}:1-23"),
        ("2026-02-30T09:30", "2026-03-01T15:00+05:30"),
        ("0001-01-01T00:00+05:00", "2026-03-01T15:00+05:30"),
    ],
)
def test_anything_else_is_a_usage_error_that_shows_the_form(text, form, option):
    with raises("settings.invalid_start", option, kind=UsageError) as caught:
        StartPosition.parse(text, option)
    assert form in caught.value.hint
