from datetime import timedelta

import pytest

from tailrace.actors.source.errors import PurgedError
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError, UsageError
from tests.actors.source.steps import INSERT, connect, here, purge, rotate, until, write

OTHER = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"


def locate(server, text):
    with connect(server.url) as source:
        return source.locate(StartPosition.parse(str(text)))


def clock(server):
    return server.sql("SELECT UTC_TIMESTAMP(6)")[0][0]


def next_second(server):
    coming = clock(server).replace(microsecond=0) + timedelta(seconds=1)
    until(lambda: clock(server) >= coming + timedelta(milliseconds=20))
    return coming


def test_each_boundary_is_found_by_offset_and_by_gtids(scratch):
    marks = [here(scratch), write(scratch)]
    last_in_file = write(scratch, "BEGIN", INSERT, INSERT, "COMMIT")
    marks += [rotate(scratch), write(scratch), write(scratch)]
    for mark in [*marks, last_in_file]:
        assert locate(scratch, mark) == mark
    for mark in marks[1:]:
        assert locate(scratch, f"gtid:{mark.gtids}") == mark
    assert locate(scratch, "now") == marks[-1]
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
        with pytest.raises(TailraceError, match=f"--from {before} to start with it, or --from {after} to start after"):
            locate(server, f"{file}:{inside}")


def test_a_place_that_the_log_never_had_is_refused(scratch):
    end = write(scratch)
    foreign = "0-1-99" if scratch.flavour == "mariadb" else f"{OTHER}:1"
    other_family = f"{OTHER}:1" if scratch.flavour == "mariadb" else "0-1-1"
    for text, kind, words in [
        (f"{end.file}:{end.offset + 1}", TailraceError, f"past the end of that file, which is {end}"),
        ("other.000001:4", TailraceError, "no log file"),
        (f"gtid:{foreign}", TailraceError, "never logged"),
        (f"gtid:{other_family}", UsageError, "not a GTID set of"),
        (clock(scratch) + timedelta(hours=1), TailraceError, "in the future"),
    ]:
        with pytest.raises(kind, match=words):
            locate(scratch, text)


@pytest.mark.slow
def test_a_start_in_a_purged_part_is_refused_in_each_form(scratch):
    first = write(scratch)
    then = clock(scratch)
    last = write(scratch)
    oldest = purge(scratch)
    for text in (first, f"gtid:{first.gtids}", then, "2020-01-01"):
        with pytest.raises(PurgedError, match="--from earliest"):
            locate(scratch, text)
    assert locate(scratch, f"gtid:{last.gtids}") == oldest
    assert locate(scratch, "earliest") == (oldest.file, 4, last.gtids, 0)


@pytest.mark.slow
def test_a_time_finds_the_first_transaction_at_or_after_it(scratch):
    empty = here(scratch)
    for _ in range(3):
        write(scratch)
        rotate(scratch)
    mark = write(scratch)
    time = next_second(scratch)
    assert locate(scratch, time) == mark
    write(scratch)
    rotate(scratch)
    write(scratch)
    assert locate(scratch, time) == mark
    assert locate(scratch, f"{time + timedelta(hours=2)}+02:00") == mark
    assert locate(scratch, "2020-01-01") == empty


@pytest.mark.parametrize("flavour", ["mysql84", "mysql96"])
def test_tagged_gtids_are_found_and_commit_times_count_to_the_microsecond(scratch_of, flavour):
    server = scratch_of(flavour)
    write(server)
    mark = write(server, f"SET gtid_next = '{OTHER}:big:{2**62}'", INSERT)
    time = clock(server)
    write(server, "SET gtid_next = 'AUTOMATIC:nightly'", INSERT)
    rotate(server)
    later = write(server)
    assert locate(server, mark) == locate(server, time) == locate(server, f"gtid:{mark.gtids}") == mark
    assert locate(server, later) == later


def test_a_set_with_a_gap_starts_at_the_gap_and_keeps_what_follows_it(scratch):
    mark = write(scratch)
    write(scratch)
    if scratch.flavour == "mariadb":
        write(scratch, "SET gtid_domain_id = 7", INSERT)
        given = f"{mark.gtids},7-{scratch.port}-1"
    else:
        write(scratch)
        given = f"{mark.gtids}:3"
    assert locate(scratch, f"gtid:{given}") == mark._replace(gtids=given)


def test_a_mariadb_gtid_must_be_in_the_log_with_that_very_server_id(scratch_of):
    server = scratch_of("mariadb")
    write(server, INSERT, INSERT)
    with pytest.raises(TailraceError, match="never logged"):
        locate(server, "gtid:0-1-1")


def test_gtids_cannot_be_asked_of_a_server_without_them(db):
    with pytest.raises(TailraceError, match="gtid_mode = ON"):
        locate(db.server, f"gtid:{OTHER}:1")
