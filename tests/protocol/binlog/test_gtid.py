import random
import struct

import pytest

from tailrace.protocol.binlog.gtid import decode_gtids, parse_gtids
from tailrace.protocol.errors import MalformedError

A, B = "3e11fa47-71ca-11e1-9e33-c80aa9429562", "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"


def encode(gtids):
    """Encode a MySQL set as Gtid_set::encode does, but with one entry for each range."""
    ranges = list(gtids.ranges())
    tagged = any(":" in source for source, _, _ in ranges)
    body = struct.pack("<Q", 1 << 56 | len(ranges) << 8 | 1 if tagged else len(ranges))
    for source, first, last in ranges:
        uuid, _, tag = source.partition(":")
        body += bytes.fromhex(uuid.replace("-", "")) + (bytes([len(tag) << 1]) + tag.encode()) * tagged
        body += struct.pack("<QQQ", 1, first, last + 1)
    return body


def test_mysql_sets_print_and_compare_as_on_the_server(db):
    chance = random.Random(1)

    def draw():
        firsts = [chance.randint(1, 20) for _ in range(chance.randint(0, 8))]
        sources = [A, A, A, B, f"{A}:x", f"{A}:_y", f"{B}:X"]
        return ",\n".join(f"{chance.choice(sources)}:{first}-{first + chance.randint(0, 6)}" for first in firsts)

    for _ in range(300):
        one, other = draw(), draw()
        gtid = f"{A}:{chance.randint(1, 25)}"
        question = "SELECT GTID_SUBTRACT(%s, ''), GTID_SUBSET(%s, %s), GTID_SUBSET(%s, %s)"
        text, subset, member = db.sql((question, [one, other, one, gtid, one]))[0]
        gtids = parse_gtids(one, mariadb=False)
        assert str(gtids) == text.replace("\n", "")
        assert (parse_gtids(other, mariadb=False) <= gtids, gtids.contains(gtid)) == (subset, member)
        assert decode_gtids(encode(gtids), mariadb=False) == gtids


def test_a_mariadb_set_never_claims_another_servers_lower_numbered_transaction():
    gtids = parse_gtids("0-1-100", mariadb=True)
    assert [gtids.contains(each) for each in ("0-1-99", "0-1-101", "0-2-50", "1-1-1")] == [True, False, False, False]
    gtids.add("0-2-50")
    assert str(gtids) == "0-2-50"


@pytest.mark.parametrize("text", ["x", A, f"{A}:0", f"{A}:tag", f"{A}:1:a b:2", f"{A}:{2**63}", "0-1", "0-1-1,0-2-2"])
@pytest.mark.parametrize("mariadb", [False, True])
def test_text_that_is_no_set_is_refused(text, mariadb):
    with pytest.raises(MalformedError):
        parse_gtids(text, mariadb=mariadb)


def test_a_set_that_is_cut_short_or_overstates_its_size_is_refused():
    body = encode(parse_gtids(f"{A}:1-5:tag:7", mariadb=False))
    for damaged in [*(body[:size] for size in range(len(body))), b"\xff" * 7 + bytes(40)]:
        with pytest.raises(MalformedError):
            decode_gtids(damaged, mariadb=False)
    with pytest.raises(MalformedError):
        decode_gtids(b"\xff" * 40, mariadb=True)
