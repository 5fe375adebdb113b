"""These tests read chunks of real tables. Values are compared with the binlog's, and key order with the server's."""

import itertools
from collections import defaultdict
from contextlib import closing

import msgpack
import pytest

from tailrace.actors.source import definitions
from tailrace.actors.source.chunks import ChunkReader, TableChangedError
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.batch.events import Events
from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.records import keys_in, pack_chunk, row_keys, without_keys
from tests.protocol.binlog.logs import log_of
from tests.support import servers
from tests.support.cases import Case
from tests.support.errors import raises

every_server = pytest.mark.parametrize("flavour", servers.FLAVOURS)
NO_LIMIT = 1 << 30


def chunks_of(db):
    return ChunkReader(SourceUrl.parse(db.url))


def table_of(chunks, db, name="t"):
    catalog = Catalog(chunks.server.dialect)
    definitions.load_table(catalog, chunks.query, db.name, name)
    return catalog.definition(db.name, name).visible()


def decoded(chunk):
    return Decoder().decode([(7, chunk.layout)], pack_chunk(chunk, 7, "copy", 1, "f", 4, 1, 0))


def column(chunk, name="n"):
    return [row.after[name] for row in Events.from_batch(decoded(chunk)).rows()]


def afters(batch):
    """Each row's table, and the exact bytes of its second image."""
    data = batch.payload
    items = msgpack.Unpacker(max_buffer_size=len(data))
    items.feed(data)
    tables = {number: Table.unpack(packed) for number, packed in items.unpack()}
    while items.tell() < len(data):
        size = items.read_array_header()
        head = [items.unpack() for _ in range(size - 1)]
        if head[0] != RecordType.ROWS:
            items.skip()
            continue
        for _ in range(items.read_array_header() // 2):
            items.skip()
            start = items.tell()
            items.skip()
            yield tables[head[7]], data[start : items.tell()]


EDGE_CASES = r"""SET sql_mode='ALLOW_INVALID_DATES' /*M! , check_constraint_checks=0 */
CREATE TABLE z (d DECIMAL(7,2) ZEROFILL PRIMARY KEY, w DECIMAL(5) ZEROFILL, i INT(9) ZEROFILL, f FLOAT(7,2) ZEROFILL)
INSERT INTO z VALUES (0,0,0,0),(10.5,100,7,0.1)
CREATE TABLE g (id INT PRIMARY KEY, v CHAR(9) AS (CONCAT(id,' ')) VIRTUAL, s FLOAT AS (id/3) STORED, d DATE)
INSERT INTO g (id, d) VALUES (1,'2030-02-31')
CREATE TABLE h (id INT PRIMARY KEY, hidden INT /*!80023 INVISIBLE */ /*M! INVISIBLE */ DEFAULT 5, j JSON)
INSERT INTO h (id, j) VALUES (1, JSON_OBJECT('a \\', CONCAT('" , ', CHAR(31,127,10,0 USING utf8mb4)), 'b', 1e0))
INSERT INTO h (id, j) VALUES (2, JSON_ARRAY(1e300, -1e-20, 0.50, -0e0, CAST('-1:2:3' AS TIME), REPEAT('a', 99), '/'))
INSERT INTO h (id, j) VALUES (3, JSON_ARRAY(CAST(REPEAT('b', 99) AS BINARY), POINT(1, 2)))
INSERT INTO h (id, j) SELECT 4, JSON_ARRAY(d, w) FROM z LIMIT 1"""


@pytest.mark.slow
@every_server
def test_every_value_and_key_has_the_bytes_that_the_binlog_gives_it(flavour):
    cases = [each for each in Case.all() if each.name.startswith("values/") and each.applies(flavour, "default")]
    compared = 0
    for case in [*cases, Case("corners", tuple(EDGE_CASES.splitlines()))]:
        if case.setting("refuse"):
            continue
        with log_of(flavour) as log, chunks_of(log.db) as chunks:
            read, keys = set(), defaultdict(set)
            for line in case.lines:
                if line and not line.startswith(("--", "!")):
                    log.sql(line.replace("{db}", log.db.name))
                if line.startswith(("INSERT", "UPDATE", "REPLACE")):
                    for (name,) in log.sql("SHOW TABLES"):
                        table = table_of(chunks, log.db, name)
                        for chunk in chunks.scan(table, 4096):
                            read |= {(name, image) for _, image in afters(decoded(chunk))}
                            keys[name].update(row_keys(chunk))
            logged = {(table.name, image) for batch in log.batches() for table, image in afters(batch)}
            assert not read - logged, case.name
            for name in keys:
                assert keys[name] <= {key for raw in log.raw() for key, _ in keys_in(raw, log.db.name, name)}, case.name
            compared += len(read)
    assert compared > 90


def labels(count):
    return ",".join(f"'{count - number}x'" for number in range(count))


TEXTS = ["''", "'a'", "'B'", "'c\\t'", "'c'", "'Ñx'", "'%'", "'\\''", "'\\\\'", "'z'"]
KEYS = {
    "BIGINT": [-(2**63), -1, 0, 1, 2**53 + 1, 2**53 + 2, 2**63 - 1],
    "BIGINT UNSIGNED": [0, 2**63, 2**64 - 2, 2**64 - 1],
    "YEAR": [0, 1901, 2000, 2155],
    "BIT(64)": [0, 1, 48, 256, 2**63, 2**64 - 1],
    "BIT(3)": [0, 1, 7],
    "DECIMAL(40,20)": ["-1.5", "0", "1.00000000000000000001", "1.00000000000000000002"],
    "DECIMAL(6,2) ZEROFILL": [0, 9, "10.5"],
    "FLOAT": ["-3e38", "0", "1e-40", "0.1", "0.10000001", "16777216"],
    "FLOAT(7,2)": ["-0.1", "0.1", "0.11", "12345.67"],
    "DOUBLE": ["-1.7976931348623157e308", "5e-324", "0.1", "0.30000000000000004", "0.3"],
    "DATE": ["'0000-00-00'", "'2030-00-00'", "'2030-02-31'", "'2030-03-01'", "'9999-12-31'"],
    "DATETIME(6)": ["0", "'2030-00-01'", "'2030-01-01'", "'2030-01-01 00:00:00.000001'"],
    "TIMESTAMP(3) DEFAULT 0": ["0", "'1970-01-01 00:00:01'", "'2030-01-01 00:00:00.001'", "'2038-01-19 03:14:07'"],
    "TIME(2)": ["'-838:59:59'", "'-00:00:00.01'", "0", "'25:00:00'", "'100:00:00'"],
    "ENUM('z','','2','a')": ["'wrong'", 1, 2, 3, 4],
    "SET('z','2','a')": [0, 1, 2, 5, 7],
    f"SET({labels(64)})": [0, 1, 6, 2**62, 2**63, 2**64 - 1],
    "BINARY(3)": ["''", "x'0001'", "x'20'", "x'27'", "x'ff'"],
    "VARBINARY(3)": ["''", "x'00'", "x'0000'", "x'20'", "x'ff'"],
    "VARCHAR(9)": [*TEXTS, "'😀'"],
    "CHAR(9)": TEXTS,
    "CHAR(9) COLLATE latin1_german2_ci": TEXTS,
    "VARCHAR(9) COLLATE utf16_bin": TEXTS,
    "CHAR(9) CHARACTER SET utf32": TEXTS,
    "VARCHAR(9) CHARACTER SET cp932": ["x'8790'", "x'81e0'", "x'835c'", "'a'"],
}
MARIADB_KEYS = {
    "UUID": [f"'{a}0000000-0000-{v}000-8000-00000000000{b}'" for a, b in ("1f", "f1") for v in "147"],
    "VARCHAR(9) COLLATE utf8mb4_nopad_bin": TEXTS,
    "INET6": ["'::'", "'::ffff:1.2.3.4'", "'9::'", "'10::'"],
    "INET4": ["'9.0.0.0'", "'10.0.0.0'", "'0.0.0.0'"],
}


def walk(chunks, table, rows, max_bytes=NO_LIMIT):
    after = None
    while True:
        through = chunks.bound(table, after, rows)
        chunk = chunks.read(table, after, through, max_bytes)
        yield chunk
        if chunk.whole and through is None:
            return
        after = through if chunk.whole else chunk.last


def fill(db, columns, key, rows):
    db.sql("SET sql_mode='ALLOW_INVALID_DATES'", "DROP TABLE IF EXISTS t")
    db.sql(f"CREATE TABLE t (n INT, {columns}, PRIMARY KEY ({key}))")
    db.sql("INSERT INTO t VALUES " + ",".join(f"({n},{','.join(map(str, row))})" for n, row in enumerate(rows)))


def test_chunks_cover_a_table_once_in_the_servers_order_whatever_its_key(any_db):
    faults = []
    with chunks_of(any_db) as chunks:
        for kind, values in (KEYS | (MARIADB_KEYS if any_db.server.flavour == "mariadb" else {})).items():
            fill(any_db, f"a INT, k {kind}, b INT", "a, k, b", itertools.product((1, 2), values, (1, 2)))
            table, wanted = table_of(chunks, any_db), [n for (n,) in any_db.sql("SELECT n FROM t ORDER BY a, k, b")]
            found = list(itertools.islice(walk(chunks, table, 3), 99))
            if [column(chunk) for chunk in found] != [wanted[at : at + 3] for at in range(0, len(wanted) + 1, 3)]:
                faults.append(("ranges", kind))
            keys = row_keys(chunks.read(table, None, None, NO_LIMIT))
            if sorted(column(chunks.read_keys(table, keys[::2]))) != sorted(wanted[::2]):
                faults.append(("keys", kind))
    assert not faults


@pytest.mark.slow
@pytest.mark.parametrize("key", ["a DESC, k", "a, k DESC", "k(2), a", "a DESC, k(1) DESC"])
def test_descending_and_prefix_parts_lose_no_row_even_in_chunks_cut_by_bytes(any_db, key):
    fill(any_db, "a INT, k VARCHAR(9)", key, [(a, f"'{k}{k}{9 - a}'") for a in range(7) for k in "aBcD"])
    with chunks_of(any_db) as chunks:
        for max_bytes in (NO_LIMIT, 70, 1):
            found = list(itertools.islice(walk(chunks, table_of(chunks, any_db), 9, max_bytes), 99))
            assert sorted(n for chunk in found for n in column(chunk)) == list(range(28))
            assert len(found) > 2


@pytest.mark.slow
def test_a_chunk_in_the_middle_of_a_table_reads_only_its_own_rows(any_db):
    def examined():
        return sum(int(count) for _, count in chunks.query("SHOW SESSION STATUS LIKE 'Handler_read%'"))

    few = [f"'{number}x'" for number in range(1, 9)]
    kinds = {
        "INT": range(8),
        "DECIMAL(9,2)": range(8),
        "FLOAT": [number / 10 for number in range(8)],
        "BIT(9)": range(8),
        "DATETIME": [f"'203{number}-01-01'" for number in range(8)],
        "VARCHAR(9) COLLATE latin1_german2_ci": few,
        "VARCHAR(9) COLLATE utf8mb4_bin": few,
        "BINARY(4)": few,
        f"ENUM({labels(8)})": few,
        f"SET({labels(8)})": few,
    }
    costs = {}
    with chunks_of(any_db) as chunks:
        for kind, key in [*((kind, "k, b") for kind in kinds), ("INT", "k, b DESC"), ("BINARY(4)", "k(2), b")]:
            fill(any_db, f"k {kind}, b INT", key, itertools.product(kinds[kind], range(150)))
            table = table_of(chunks, any_db)
            for start in (590, 1060):
                after, before = chunks.bound(table, None, start), examined()
                chunk = chunks.read(table, after, chunks.bound(table, after, 20), NO_LIMIT)
                assert chunks.read_keys(table, row_keys(chunk)).count == chunk.count == 20
                costs[kind, key, start] = examined() - before
    # A scan would pass 590 rows or more. MySQL counts its dictionary too, and a prefix stands for 150 rows.
    assert {case: cost for case, cost in costs.items() if cost > (900 if "(2)" in case[1] else 450)} == {}


def test_a_chunk_is_cut_by_bytes_and_the_rest_of_a_huge_result_is_not_fetched(shop):
    shop.sql("ALTER TABLE t MODIFY v LONGTEXT")
    shop.sql("INSERT INTO t VALUES " + ",".join(f"({n}, REPEAT('x', 900000))" for n in range(9)))
    with chunks_of(shop) as chunks:
        table, first = table_of(chunks, shop), chunks.query("SELECT CONNECTION_ID()")
        chunk = chunks.read(table, None, None, 2_000_000)
        assert (column(chunk, "id"), chunk.whole) == ([0, 1], False)
        assert chunks.query("SELECT CONNECTION_ID()") != first
        assert column(chunks.read(table, chunk.last, None, 1), "id") == [2]


def test_keys_that_the_binlog_touches_are_taken_out_of_a_chunk_and_partial_images_are_told():
    with log_of("mysql84") as log, chunks_of(log.db) as chunks:
        fill(log.db, "k CHAR(3) CHARACTER SET latin1, v INT", "k", [(f"'{k}'", 0) for k in "aébcd"])
        table = table_of(chunks, log.db)
        chunk = chunks.read(table, None, None, NO_LIMIT)
        a, b, _, d, e = row_keys(chunk)
        log.sql("SET binlog_row_image=MINIMAL", "UPDATE t SET v=1 WHERE k='é'", "DELETE FROM t WHERE k='b'")
        log.sql("SET binlog_row_image=FULL", "UPDATE t SET k='A' WHERE k='a'")
        touched = [each for raw in log.raw() for each in keys_in(raw, log.db.name, "t")][5:]
        assert touched[:4] == [(e, False), (e, True), (b, False), (a, False)]
        assert column(without_keys(chunk, dict(touched)), "k") == ["c", "d"]
        assert column(chunks.read_keys(table, [a, b, d, d]), "k") == ["d"]
        assert column(chunks.read_keys(table, [touched[4][0]]), "k") == ["A"]


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD w INT",
        "ALTER TABLE t DROP v",
        "ALTER TABLE t MODIFY id INT UNSIGNED",
        "ALTER TABLE t MODIFY id BIGINT",
        "ALTER TABLE t MODIFY v TEXT CHARACTER SET latin1",
        "ALTER TABLE t DROP PRIMARY KEY",
        "DROP TABLE t",
    ],
)
def test_a_table_that_no_longer_fits_its_definition_is_not_read(shop, change):
    with chunks_of(shop) as chunks:
        table = table_of(chunks, shop)
        shop.sql(change)
        with raises("snapshot.table_changed", kind=TableChangedError):
            chunks.read(table, None, None, NO_LIMIT)
        assert chunks.query("SELECT 1") == [(1,)]


def test_a_scan_that_is_cut_off_fails_rather_than_ends(shop):
    shop.sql("INSERT INTO t VALUES " + ",".join(f"({n}, REPEAT('x', 60000))" for n in range(400)))
    with chunks_of(shop) as chunks:
        ((thread,),) = chunks.query("SELECT CONNECTION_ID()")
        with closing(chunks.scan(table_of(chunks, shop), 1)) as scan:
            next(scan)
            shop.sql(f"KILL {thread}")
            with pytest.raises(SourceConnectionError):
                list(scan)


def test_an_account_without_select_is_told_the_grant(shop):
    user = f"{shop.name}_reader"
    shop.sql(f"CREATE USER {user}")
    try:
        with chunks_of(shop) as root, ChunkReader(root.server.source._replace(user=user, password=b"")) as chunks:
            table = table_of(root, shop)
            with raises("source.missing_privileges", "GRANT SELECT ON", kind=ServerError):
                chunks.read(table, None, None, NO_LIMIT)
    finally:
        shop.sql(f"DROP USER {user}")


@pytest.mark.slow
def test_an_index_that_is_not_in_the_order_of_its_values_loses_no_row(any_db):
    """In Czech `ch` follows `h`, and in German `ßb` precedes `sz`; their prefixes do not."""
    words = ["ßb", "sz", "ch", "d", "h", "äb", "zz", "\\t", "t"]
    collations = ("utf8mb4_unicode_ci", "utf8mb4_czech_ci", "latin1_german2_ci", "utf8mb4_bin")
    cases = [(f"VARCHAR(9) COLLATE {collation}", "k(1)", words) for collation in collations]
    if any_db.server.flavour == "mariadb":
        cases.append(("CHAR(9) COLLATE utf8mb4_nopad_bin", "k", [*words[:6], "d\\t", "\\t", ""]))
    with chunks_of(any_db) as chunks:
        for kind, index, values in cases:
            fill(any_db, f"k {kind}", index, [[f"'{value}'"] for value in values])
            table = table_of(chunks, any_db)
            for key in row_keys(chunks.read(table, None, None, NO_LIMIT)):
                halves = chunks.read(table, None, key, NO_LIMIT), chunks.read(table, key, None, NO_LIMIT)
                assert sorted(n for half in halves for n in column(half)) == list(range(9)), kind
                assert chunks.read_keys(table, [key]).count == 1
            for max_bytes in (NO_LIMIT, 1):
                found = [n for each in walk(chunks, table, 2, max_bytes) for n in column(each)]
                assert sorted(found) == list(range(9)), kind
