"""MariaDB 12.3's PARTIAL_ROW_DATA_EVENT, made by splitting the rows events of 11.8."""

import struct

import pytest

from tailrace.protocol.binlog.events.header import EventType
from tailrace.protocol.errors import MalformedError
from tests.actors.readers.streams import Stream
from tests.protocol.binlog.edited import edited
from tests.protocol.binlog.logs import log_of
from tests.support.errors import raises
from tests.support.servers import NEWER_MARIADB

pytestmark = pytest.mark.other_version


def split(event, size=20):
    if event.type not in (23, 24, 25, 166, 167, 168):
        return [event]
    data = event.header + event.body
    parts = [data[at : at + size] for at in range(0, len(data), size)]
    first = struct.pack("<IIBQ", len(parts), 1, 1, len(data))
    heads = [first, *(struct.pack("<IIB", len(parts), number, 0) for number in range(2, len(parts) + 1))]
    return [event._replace(type=EventType.PARTIAL_ROW_DATA, body=a + b) for a, b in zip(heads, parts, strict=True)]


def write(log):
    log.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (1, REPEAT('é', 400)), (2, 'b')")
    log.sql("BEGIN", "UPDATE t SET v = REPEAT(MD5(id), 20)", "DELETE FROM t WHERE id = 1", "COMMIT")


@pytest.mark.parametrize("compressed", ["OFF", "ON"])
def test_fragments_give_the_rows_of_the_whole_events(tmp_path, compressed):
    with log_of(NEWER_MARIADB, log_bin_compress=compressed) as log:
        write(log)
        log.check()
        joined, whole = Stream().read(edited(log, tmp_path, split)).rows, log.rows()
    assert [(row.id, row.before, row.after) for row in joined] == [(row.id, row.before, row.after) for row in whole]


@pytest.mark.parametrize("lost", [0, 1, -1], ids=["first", "second", "last"])
def test_a_missing_fragment_fails(tmp_path, lost):
    def lose_one(event):
        fragments = split(event)
        if len(fragments) > 1:
            del fragments[lost]
        return fragments

    with log_of(NEWER_MARIADB) as log:
        write(log)
        stream = Stream()
        with raises("binlog.damaged", "fragment", kind=MalformedError):
            stream.read(edited(log, tmp_path, lose_one))
    assert stream.rows == []
