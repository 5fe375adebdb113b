"""Values of each type, from a real server's log. The expected ones are the server's answers."""

import json
import random
import struct
from datetime import UTC, datetime, timedelta

import pytest

from tailrace.protocol.batch.values import JSON_NULL, Geometry
from tests.protocol.binlog.logs import MYSQL, log_of
from tests.support import servers
from tests.support.errors import raises

every_server = pytest.mark.parametrize("flavour", servers.FLAVOURS)


def create(log, kinds, options=""):
    columns = ",".join(f"c{at} {kind}" for at, kind in enumerate(kinds))
    log.sql("SET sql_mode=''", f"CREATE TABLE t (id INT PRIMARY KEY, {columns}) {options}")


def typed(values):
    return [(type(value), str(value)) for value in values]


@every_server
def test_python_values_are_those_of_the_database_driver(flavour):
    columns = {
        "TINYINT": -128,
        "MEDIUMINT": -8388608,
        "BIGINT UNSIGNED": 2**64 - 1,
        "YEAR": 2155,
        "DECIMAL(40,20)": "-12345678901234567890.10",
        "FLOAT": 0.1,
        "DOUBLE": 1e-300,
        "CHAR(4) CHARACTER SET latin1": "'é€ '",
        "TEXT": "'😀 '",
        "ENUM('a','b')": "'b'",
        "ENUM('c')": "'neither'",
        "BINARY(4)": "X'01'",
        "VARBINARY(4)": "X'0100'",
        "BLOB": "X'FF'",
        "DATE": "'0001-01-01'",
        "DATE NOT NULL": "'2030-00-09'",
        "DATETIME(3)": "'2024-02-29 23:59:59.12'",
        "TIME(4)": "'-100:00:01.25'",
        "TIME(6)": "'-00:00:00.000001'",
        "INT": "NULL",
    }
    with log_of(flavour) as log:
        create(log, columns)
        log.insert([columns.values()])
        (row,) = log.rows()
        assert typed(row.after.values()) == typed(log.sql("SELECT * FROM t")[0])


@every_server
def test_the_types_that_the_driver_leaves_raw_have_their_documented_forms(flavour):
    with log_of(flavour) as log:
        create(log, ["BIT(64)", "SET('a','b','c')", "TIMESTAMP(3) NULL", "TIMESTAMP NULL", "DATETIME(2)", "POINT"])
        log.sql("SET time_zone='-08:00'")
        point = "ST_GeomFromText('POINT(1 2)',3857)"
        log.insert([["0xF000000000000001", "'c,a'", "'2030-01-01 20:00:00.5'", 0, 0, point]])
        assert list(log.rows()[0].after.values())[1:] == [
            0xF000000000000001,
            ["a", "c"],
            datetime(2030, 1, 2, 4, 0, 0, 500_000, UTC),
            "0000-00-00T00:00:00Z",
            "0000-00-00T00:00:00.00",
            Geometry(3857, log.sql("SELECT ST_AsBinary(c5) FROM t")[0][0]),
        ]


@pytest.mark.parametrize("flavour", MYSQL)
def test_a_document_is_parsed_and_its_null_is_not_sqls(flavour):
    with log_of(flavour) as log:
        create(log, ["JSON", "JSON", "JSON", "JSON NOT NULL"])
        log.sql("""INSERT INTO t (id, c0, c1) VALUES (1, '{"a":[1,2.5,null,true]}', 'null')""")
        assert list(log.rows()[0].after.values()) == [1, {"a": [1, 2.5, None, True]}, JSON_NULL, None, JSON_NULL]


@pytest.mark.other_version
def test_a_vector_is_a_list_of_floats():
    with log_of("mysql96") as log:
        create(log, ["VECTOR(3)"])
        log.insert([["STRING_TO_VECTOR('[0.1,-2]')"]])
        assert log.rows()[0].after["c0"] == [0.1, -2.0]


@every_server
def test_numbers_of_every_width_are_exact(flavour):
    chance = random.Random(2)

    def digits(count):
        return "".join(chance.choices(chance.choice(["0123456789", "09", "00001"]), k=chance.randint(0, count)))

    def decimal(size, scale):
        return lambda: f"'{chance.choice('+-')}0{digits(size - scale)}.{digits(scale)}0'"

    def integer(bits, lowest=0):
        return lambda: lowest + chance.choice([0, 2**bits - 1, 2 ** (bits - 1), chance.getrandbits(bits)])

    makers = {f"BIT({bits})": integer(bits) for bits in range(1, 65)}
    for name, bits in {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}.items():
        makers |= {name: integer(bits, -(2 ** (bits - 1))), f"{name} UNSIGNED": integer(bits)}
    for size in range(1, 66):
        makers |= {f"DECIMAL({size},{scale})": decimal(size, scale) for scale in (0, chance.randint(0, min(size, 30)))}
    makers["FLOAT"] = lambda: f"{chance.uniform(-1, 1) * 10 ** chance.randint(-44, 38):.9e}"
    makers["DOUBLE"] = lambda: f"{chance.uniform(-1, 1) * 10.0 ** chance.randint(-320, 308):.17e}"
    makers["YEAR"] = lambda: chance.choice([0, chance.randint(1901, 2155)])
    for engine in ("InnoDB", "MyISAM"):  # MyISAM keeps a BIT's odd bits among the row's null bits.
        with log_of(flavour) as log:
            create(log, makers, f"ENGINE={engine}")
            log.insert([make() for make in makers.values()] for _ in range(40))
            log.check()


def play_moments(log):
    chance = random.Random(3)

    def fraction():
        return f".{chance.choice([0, 1, 500_000, 999_999, chance.randrange(10**6)]):06}"

    def clock(hours):
        parts = [0, hours, chance.randint(0, hours)], [0, 7, 59], [0, 31, 59]
        return ":".join(f"{chance.choice(part):02}" for part in parts)

    def day():
        year = chance.choice([0, 9998, chance.randrange(9999)])
        return f"{year:04}-{chance.randint(0, 12):02}-{chance.randint(0, 31):02}"

    def stamp():
        return f"'{datetime(1970, 1, 1) + timedelta(seconds=chance.randrange(1, 2**31 - 1))}{fraction()}'"

    makers = {"DATE": lambda: f"'{day()}'"}
    for scale in range(7):
        makers[f"TIME({scale})"] = lambda: f"'{chance.choice(['', '-'])}{clock(838)}{fraction()}'"
        makers[f"DATETIME({scale})"] = lambda: f"'{day()} {clock(23)}{fraction()}'"
        makers[f"TIMESTAMP({scale}) NULL"] = stamp
    create(log, makers)
    log.sql("SET sql_mode='ALLOW_INVALID_DATES'")
    log.insert([[0] * len(makers), *([make() for make in makers.values()] for _ in range(200))])
    log.check()


@every_server
def test_dates_and_times_of_every_precision_are_exact(flavour):
    with log_of(flavour) as log:
        play_moments(log)


def test_dates_and_times_in_the_formats_of_old_tables_are_exact():
    with log_of("mariadb", mysql56_temporal_format=0) as log:
        play_moments(log)
        assert "mariadb-5.3" in log.sql("SHOW CREATE TABLE t")[0][1]


def documents(log):
    """Each row's new document, with its members in order and its numbers as they are spelled."""
    lines = log.lines(parse_int=str.encode, parse_float=str.encode)
    return [repr(line["after"]["c0"]) for line in lines]


def held_documents(log):
    """MySQL 5.7 prints one control character unescaped."""
    texts = log.sql("SELECT c0 FROM t ORDER BY id")
    return [repr(json.loads(text, strict=False, parse_int=str.encode, parse_float=str.encode)) for (text,) in texts]


@pytest.mark.parametrize("flavour", MYSQL)
def test_the_values_in_a_document_are_spelled_as_the_server_prints_them(flavour):
    chance = random.Random(4)
    doubles = [struct.unpack("d", chance.randbytes(7) + bytes([chance.randrange(0x7F)]))[0] for _ in range(100)]
    doubles += [
        float(f"{lead}e{power}")
        for lead in (1, -1.5, 1.2345678901234567, -9.87654321012345)
        for power in range(-25, 25)
    ]
    values = [f"{number:.17e}" for number in (*doubles, 0.0, -0.0, 5e-324)]
    values += [
        f"CAST('{sign}{2**bits + step}' AS JSON)" for bits in (15, 16, 31, 32, 63) for step in (-1, 0) for sign in " -"
    ]
    values += ["1.50", "-0.000", "CAST(7 AS DECIMAL(30,0))", "1/3", "9" * 35 + "." + "9" * 30, "18446744073709551615"]
    values += ["DATE '0001-02-03'", "TIME '-838:59:59'", "TIME '00:00:00.5'", "TIMESTAMP '2030-01-02 03:04:05.6'"]
    values += [f"CAST(REPEAT(X'FE',{size}) AS BINARY)" for size in (0, 1, 2, 3, 56, 57, 58, 114, 200)]
    values += ["b'101'", "TRUE", "NULL", "''", "REPEAT('😀',5000)", f"_utf8mb4 X'{bytes(range(128)).hex()}'"]
    with log_of(flavour) as log:
        create(log, ["JSON"])
        deep = f"CAST('{'[' * 99}{']' * 99}' AS JSON)"
        large = f"JSON_OBJECT('pad',REPEAT('p',66000),'',JSON_ARRAY(REPEAT('q',66000),{','.join(values[300:])}))"
        log.insert([[f"JSON_ARRAY({value})"] for value in values] + [[deep], [large]])
        assert documents(log) == held_documents(log)


@pytest.mark.parametrize("flavour", MYSQL[1:])
def test_each_partial_update_gives_the_whole_new_document(flavour):
    chance = random.Random(5)
    names = ["a", "bb", '"é"', '"x y"', r'"q\\"."', '""', '"1"', '"*"', r'"\\n"', "$d"]
    paths = [f"$.{name}" for name in names] + [f"$.list[{at}]" for at in (0, 1, 9, "last", "last-1")]
    paths += ["$.o.k", "$.o.k[0]", "$.list[2].z", "$.a[0]", "$.o[0].k", "$.o[last].new"]
    values = ["1", "70000", "1.50", "1e20", "'s'", "NULL", "JSON_ARRAY(1)", "JSON_OBJECT('z',0)", "DATE '2030-01-02'"]
    members = [f"'$.{name}',REPEAT('v',40)" for name in names]
    nested = json.dumps({"o": {"k": "k" * 40}, "list": [1, "l" * 40, {"z": 1}, 4], "pad": "p" * 2000})
    start = f"JSON_SET('{nested}',{','.join(members)})"
    with log_of(flavour) as log:
        create(log, ["JSON", "JSON"])
        log.sql("SET binlog_row_value_options='PARTIAL_JSON'")
        log.insert([[start, "'[1]'"]])
        held = held_documents(log)
        for step in range(150):
            change = "c0"
            for _ in range(chance.randint(1, 3)):
                path, value = chance.choice(paths), chance.choice(values)
                change = chance.choice(
                    [f"JSON_REMOVE({change},'{path}')", *[f"JSON_SET({change},'{path}',{value})"] * 3]
                )
            log.sql(f"UPDATE t SET c0={start if step % 30 == 29 else change}, c1=JSON_SET(c1,'$[0]',{step + 2})")
            held += held_documents(log)
        assert documents(log) == held
        log.check()
        assert sum(len(batch.records) for batch in log.raw()) < 150 * 2 * 2000  # so they were logged as differences


def test_a_partial_update_without_its_document_fails_and_names_the_setting():
    with log_of("mysql84") as log:
        create(log, ["JSON"])
        log.insert([["JSON_ARRAY(1,REPEAT('secret',50))"]])
        log.sql("SET binlog_row_value_options='PARTIAL_JSON', binlog_row_image='MINIMAL'")
        log.sql("UPDATE t SET c0=JSON_SET(c0,'$[0]',2)")
        with raises("binlog.partial_json", ".t'", "binlog.0", "'c0'", "binlog_row_image=FULL"):
            log.rows()


@every_server
def test_a_column_that_the_binlog_lacks_is_left_out_and_not_null(flavour):
    with log_of(flavour) as log:
        create(log, ["INT"] * 9 + ["BLOB"])
        log.insert([[*range(9), "'b'"]])
        log.sql("SET binlog_row_image='MINIMAL'", "UPDATE t SET c8=NULL, c9='c'", "DELETE FROM t")
        assert [(row.key, row.before, row.after) for row in log.rows()[1:]] == [
            ({"id": 1}, {"id": 1}, {"c8": None, "c9": b"c"}),
            ({"id": 1}, {"id": 1}, None),
        ]


def test_mariadbs_addresses_uuids_and_compressed_columns_are_exact():
    chance = random.Random(6)

    def sparse(groups):
        return (
            "X'"
            + "".join(chance.choice(["0000", "0000", "ffff", chance.randbytes(2).hex()]) for _ in range(groups))
            + "'"
        )

    def uuid():
        version, variant = chance.randint(1, 7), chance.choice("89ab")
        return f"'{chance.randbytes(6).hex()}{version}abc{variant}{chance.randbytes(8).hex()[1:]}'"

    with log_of("mariadb") as log:
        create(log, ["INET6", "INET4", "UUID", "VARCHAR(255) COMPRESSED CHARACTER SET latin1", "MEDIUMBLOB COMPRESSED"])
        addresses = ["'::1'", "'::1.2.3.4'", "'::ffff:0.0.0.0'", "'::0.1.0.0'", *(sparse(8) for _ in range(300))]
        log.insert(
            [address, sparse(2), uuid(), f"REPEAT('é',{at % 256})", f"REPEAT('ab',{at * at // 2})"]
            for at, address in enumerate(addresses)
        )
        log.sql("SET column_compression_zlib_wrap=ON", "UPDATE t SET c4=REPEAT('c',900) WHERE id<3")
        log.check()
