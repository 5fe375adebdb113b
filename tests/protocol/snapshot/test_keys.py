"""A key that a destination requests must have the very bytes that the server's row gives it."""

from contextlib import closing

import msgpack
import pytest

from tailrace.actors.source import definitions
from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.batch.records import as_records
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.snapshot.keys import image_of, key_of, pack_keys, possibly_among, unpack_keys
from tailrace.protocol.snapshot.records import pack_chunk, row_keys
from tailrace.protocol.tables.payload import Payload, unpack_images
from tests.support import servers

EDGES = [
    sign * (2**bits + step) for bits in (0, 5, 7, 8, 15, 16, 31, 32, 62) for step in (-1, 0, 1) for sign in (1, -1)
]
KEYS = {
    "BIGINT": {*EDGES, -(2**63)},
    "BIGINT UNSIGNED": [0, 200, 2**64 - 1],
    "TINYINT": [-128, 127],
    "YEAR": [0, 2026],
    "BIT(9)": [0, 300],
    "DECIMAL(20,3)": ["0", "-1.5", "12345678901234567.891"],
    "DATE": ["'2026-01-02'"],
    "DATETIME(3)": ["'2026-01-02 03:04:05.6'"],
    "TIMESTAMP": ["'2026-01-02 03:04:05'"],
    "TIME(1)": ["'-100:00:00.5'"],
    "VARCHAR(300)": ["''", "'a '", "'Größe 😀'", "REPEAT('x', 256)"],
    "CHAR(5) CHARSET latin1": ["'a  '"],
    "BINARY(4)": ["x'00ff'"],
    "VARBINARY(300)": ["''", "REPEAT(x'00', 300)"],
    "ENUM('b','a')": ["'a'", "'b'"],
}
UNCERTAIN = {"VARCHAR(9) CHARSET cp932": ["x'8790'"], "VARCHAR(9) CHARSET utf16": ["'a'"], "DOUBLE": [0.1]}


@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_a_requested_key_is_the_servers_own_or_is_not_known(flavour):
    with closing(servers.shared(flavour).database()) as db, ChunkReader(SourceUrl.parse(db.url)) as chunks:
        for number, (type, values) in enumerate((KEYS | UNCERTAIN).items()):
            db.sql(f"CREATE TABLE t{number} (n INT, k {type} NOT NULL, v INT, PRIMARY KEY (k, n))")
            db.sql(f"INSERT INTO t{number} VALUES {', '.join(f'(7, {value}, 1)' for value in values)}")
            definitions.load_table(catalog := Catalog(chunks.server.dialect), chunks.query, db.name, f"t{number}")
            table = catalog.definition(db.name, f"t{number}").visible()
            chunk = chunks.read(table, None, None, 1 << 20)
            batch = Decoder().decode([(0, chunk.layout)], pack_chunk(chunk, 0, "", 0, "", 0, 0, 0))
            rows = as_records(Payload.read(batch.payload).records)[0].images[1::2]
            keys = [key_of(table, each) for each in unpack_keys(pack_keys(("n", "k"), [row[:2] for row in rows]))]
            assert keys == (row_keys(chunk) if type in KEYS else [None]), type
            images, _ = unpack_images(b"".join(msgpack.packb(image_of(table, key)) for key in row_keys(chunk)))
            assert [image[:2] for image in images] == [row[:2] for row in rows], type


def test_an_insert_that_omits_part_of_its_key_may_be_any_row_with_the_other_parts():
    first, second, other, inserted = map(msgpack.packb, ([0, b"a"], [1, b"a"], [0, b"b"], [None, b"a"]))
    assert possibly_among([first, second, other], [inserted, other]) == {first, second}
    assert possibly_among([first], [first]) == set()
