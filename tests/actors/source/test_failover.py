"""A position from another server is translated to this one, or refused with an error that offers a way to continue."""

import pytest

from tailrace.actors.source.failover import require_end, translate_position
from tailrace.protocol.position import Position
from tests.actors.source.steps import connect, purge, write
from tests.support.errors import raises

UUID = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"


@pytest.fixture
def source(scratch):
    with connect(scratch.url) as server:
        yield server


def translate(source, gtids, partial=None, former=None):
    former = former or ("MariaDB 999 in /other/" if source.dialect.mariadb else UUID)
    return translate_position(source, Position("other.000007", 500, gtids, rows=5 if partial else 0), former, partial)


def unknown_gtid(source):
    return "77-999-5" if source.dialect.mariadb else f"{UUID}:5"


def test_a_position_is_found_by_its_gtids(scratch, source):
    first, _ = write(scratch), write(scratch)
    assert translate(source, first.gtids) == (first, True)


def test_a_position_that_cannot_be_on_this_server_is_refused(scratch, source):
    gtids = write(scratch).gtids
    other_family = UUID if source.dialect.mariadb else "MariaDB 1 in /other/"
    for code, *args in (
        ("source.no_gtids", None),
        ("source.no_gtids", gtids, "other.000007:500"),
        ("source.different_server", gtids, None, other_family),
        ("source.different_server", unknown_gtid(source)),
    ):
        with raises(code, "other.000007:500", "--state", "seek now"):
            translate(source, *args)


def test_transactions_that_the_server_lacks_are_named(scratch, source):
    end = write(scratch)
    more = f"{end.gtids},{unknown_gtid(source)}"
    with raises("source.missing_transactions", unknown_gtid(source), f"seek gtid:{end.gtids}"):
        translate(source, more)
    with raises("source.missing_transactions", unknown_gtid(source), "--until-end"):
        require_end(source, end._replace(gtids=more))
    require_end(source, end)


def test_an_open_transaction_must_be_the_next_one_on_this_server(scratch, source):
    first, _, last = (write(scratch) for _ in range(3))
    partial = last.gtids if source.dialect.mariadb else f"{source.identity}:{last.gtids.rpartition('-')[2]}"
    with raises("source.transaction_order", partial, f"seek gtid:{first.gtids}"):
        translate(source, first.gtids, partial)


def test_unread_transactions_that_were_purged_are_refused(scratch, source):
    first, _ = write(scratch), write(scratch)
    purge(scratch)
    with raises("source.binlog_purged", "purged", "seek earliest"):
        translate(source, first.gtids)
