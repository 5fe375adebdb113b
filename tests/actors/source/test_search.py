from datetime import timedelta

import pytest

from tailrace.actors.source.errors import PurgedError
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError, UsageError
from tests.actors.source.steps import INSERT, connect, here, purge, rotate, until, write
from tests.support.errors import raises

OTHER = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"


def locate(server, text, option="--from"):
    with connect(server.url) as source:
        return source.locate(StartPosition.parse(str(text)), option)


def clock(server):
    return server.sql("SELECT UTC_TIMESTAMP(6)")[0][0]


def next_second(server):
    coming = clock(server).replace(microsecond=0) + timedelta(seconds=1)
    until(lambda: clock(server) >= coming + timedelta(milliseconds=20))
    return coming


def test_each_boundary_is_found_by_offset_and_by_gtids(scratch):
    positions = [here(scratch), write(scratch)]
    last_in_file = write(scratch, "BEGIN", INSERT, INSERT, "COMMIT")
    positions += [rotate(scratch), write(scratch), write(scratch)]
    for position in [*positions, last_in_file]:
        assert locate(scratch, position) == position
    for position in positions[1:]:
        assert locate(scratch, f"gtid:{position.gtids}") == position
    assert locate(scratch, "now") == positions[-1]
    assert locate(scratch, "earliest") == ("binlog.000001", 4, "", 0)


def test_an_offset_inside_a_transaction_is_refused_with_the_boundaries_around_it(any_db):
    server = any_db.server
    any_db.sql("CREATE TABLE t (id INT)")
    before = server.position()
    any_db.sql("INSERT INTO t VALUES (1)")
    after = server.position()
    any_db.sql("INSERT INTO t VALUES (2)")
    file, offset = before.split(":")
    assert str(locate(server, before)) == before
    second_event = server.sql(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset} LIMIT 2")[1][1]
    for inside in (int(offset) + 1, second_event):
        with raises("binlog.inside_transaction", f"--from {before} ", f"--from {after} "):
            locate(server, f"{file}:{inside}")
        assert locate(server, f"transaction:{file}:{inside}") == locate(server, before)
    for boundary in (before, after, server.position()):
        assert locate(server, f"transaction:{boundary}") == locate(server, boundary)
    with raises("binlog.inside_transaction", f"tailrace seek {before} ") as caught:
        locate(server, f"{file}:{second_event}", "tailrace seek")
    assert "--from" not in str(caught.value)


def test_a_position_that_the_binlog_never_had_is_refused(scratch):
    end = write(scratch)
    foreign = "0-1-99" if scratch.flavour == "mariadb" else f"{OTHER}:1"
    other_family = f"{OTHER}:1" if scratch.flavour == "mariadb" else "0-1-1"
    for text, kind, code, name in [
        (f"{end.file}:{end.offset + 1}", TailraceError, "binlog.past_end", str(end)),
        ("other.000001:4", TailraceError, "binlog.unknown_file", "other.000001"),
        (f"gtid:{foreign}", TailraceError, "binlog.unknown_gtids", foreign),
        (f"gtid:{other_family}", UsageError, "settings.invalid_start", other_family),
        (clock(scratch) + timedelta(hours=1), TailraceError, "binlog.future_time", "--from now"),
    ]:
        with raises(code, name, kind=kind):
            locate(scratch, text)


@pytest.mark.slow
def test_a_start_in_a_purged_part_is_refused_in_each_form(scratch):
    first = write(scratch)
    then = clock(scratch)
    last = write(scratch)
    oldest = purge(scratch)
    for text in (first, f"gtid:{first.gtids}", then, "2020-01-01"):
        with raises("source.binlog_purged", "purged", "--from earliest", kind=PurgedError):
            locate(scratch, text)
    assert locate(scratch, f"gtid:{last.gtids}") == oldest
    assert locate(scratch, "earliest") == (oldest.file, 4, last.gtids, 0)


@pytest.mark.slow
def test_a_time_finds_the_first_transaction_at_or_after_it(scratch):
    empty = here(scratch)
    for _ in range(3):
        write(scratch)
        rotate(scratch)
    position = write(scratch)
    time = next_second(scratch)
    assert locate(scratch, time) == position
    write(scratch)
    rotate(scratch)
    write(scratch)
    assert locate(scratch, time) == position
    assert locate(scratch, f"{time + timedelta(hours=2)}+02:00") == position
    assert locate(scratch, "2020-01-01") == empty


@pytest.mark.parametrize("flavour", ["mysql84", "mysql96"])
def test_tagged_gtids_are_found_and_commit_times_count_to_the_microsecond(scratch_of, flavour):
    server = scratch_of(flavour)
    write(server)
    position = write(server, f"SET gtid_next = '{OTHER}:big:{2**62}'", INSERT)
    time = clock(server)
    write(server, "SET gtid_next = 'AUTOMATIC:nightly'", INSERT)
    rotate(server)
    later = write(server)
    assert locate(server, position) == locate(server, time) == locate(server, f"gtid:{position.gtids}") == position
    assert locate(server, later) == later


def test_a_set_with_a_gap_starts_at_the_gap_and_keeps_what_follows_it(scratch):
    position = write(scratch)
    write(scratch)
    if scratch.flavour == "mariadb":
        write(scratch, "SET gtid_domain_id = 7", INSERT)
        given = f"{position.gtids},7-{scratch.port}-1"
    else:
        write(scratch)
        given = f"{position.gtids}:3"
    assert locate(scratch, f"gtid:{given}") == position._replace(gtids=given)


def test_a_mariadb_gtid_must_be_in_the_binlog_with_the_same_server_id(scratch_of):
    server = scratch_of("mariadb")
    write(server, INSERT, INSERT)
    with raises("binlog.unknown_gtids"):
        locate(server, "gtid:0-1-1")


def test_gtids_cannot_be_asked_of_a_server_without_them(db):
    with raises("binlog.no_gtids", "gtid_mode"):
        locate(db.server, f"gtid:{OTHER}:1")
