import random

import pytest

from tailrace.protocol import charsets
from tests.protocol.binlog.characters import converted, every_character
from tests.protocol.binlog.logs import WITH_METADATA, log_of
from tests.support import servers
from tests.support.errors import raises

every_server = pytest.mark.parametrize("flavour", servers.FLAVOURS)


def offered(server):
    names = {name for name, *_ in server.sql("SHOW CHARACTER SET")} - {"binary"}
    assert len(names) >= 39
    return sorted("utf8mb3" if name == "utf8" else name for name in names)


@every_server
def test_every_character_of_every_set_is_read_as_the_server_reads_it(flavour):
    server = servers.shared(flavour)
    wrong = {}
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET sql_mode=''")
        for name in offered(server):
            characters = every_character(name)
            if name == "gb18030":  # Past its table, a million and a half characters follow one formula.
                characters = characters[:70_000] + characters[70_000::41]
            wanted = converted(cursor, name, characters)
            if charsets.decode(b"".join(characters), name) != wanted:
                pairs = zip(characters, wanted, strict=True)
                wrong[name] = [data.hex() for data, text in pairs if charsets.decode(data, name) != text][:20]
    assert wrong == {}


@pytest.mark.parametrize("flavour", [*servers.FLAVOURS, servers.NEWER_MARIADB])
def test_every_collation_has_the_servers_character_set_without_asking_it(flavour):
    listed = "COLLATION_CHARACTER_SET_APPLICABILITY" if "mariadb" in flavour else "COLLATIONS"
    known = dict(servers.shared(flavour).sql(f"SELECT ID, CHARACTER_SET_NAME FROM information_schema.{listed}"))
    assert len(known) > 200
    assert {number: charsets.charset_of(number, {}) for number in known} == {
        number: "utf8mb3" if name == "utf8" else name for number, name in known.items()
    }


@every_server
def test_every_set_has_the_servers_widest_character(flavour):
    max_bytes = {name: size for name, _, _, size in servers.shared(flavour).sql("SHOW CHARACTER SET")}
    assert {name: charsets.describe(name).max_bytes for name in max_bytes} == max_bytes


def samples(name, chance):
    """Real characters, text that ends in spaces, and bytes that may be no text at all."""
    characters = every_character("gbk" if name == "gb18030" else name)
    for _ in range(15):
        yield f"CONVERT(X'{b''.join(chance.choices(characters, k=6)).hex()}' USING {name})"
    yield from ("''", "' a  '", "'a\\t'", "'\\\\~\\0'", "'†'", "'Ġ'")
    # Of the bytes left out, the server's own answer is not UTF-8.
    allowed = range({"ascii": 0x80, "ucs2": 0xD8}.get(name, 256))
    for _ in range(15):
        yield f"X'{bytes(chance.choices(allowed, k=4)).hex()}'"


@every_server
def test_text_in_every_set_comes_through_the_binlog_as_the_server_holds_it(flavour):
    chance = random.Random(1)
    with log_of(flavour) as log:
        names = offered(log.server)
        kinds = ("CHAR(8)", "VARCHAR(8)", "TEXT")
        columns = [f"c{at}_{name} {kind} CHARACTER SET {name}" for name in names for at, kind in enumerate(kinds)]
        log.sql("SET sql_mode=''", f"CREATE TABLE t (id INT PRIMARY KEY, {','.join(columns)})")
        rows = zip(*(list(samples(name, chance)) for name in names), strict=True)
        log.insert([value for value in row for _ in kinds] for row in rows)
        log.check()


@pytest.mark.parametrize("flavour", WITH_METADATA)
@pytest.mark.parametrize("known_from", ["ddl", "metadata"])
def test_labels_are_read_in_their_columns_character_set(flavour, known_from):
    labels = {"latin1": "é€", "gbk": "河", "sjis": "表", "ucs2": "川", "utf16": "ü", "utf32": "я", "utf8mb4": "ß"}
    columns = [
        f"{kind}_{name} {kind}('a','{label}') CHARACTER SET {name}"
        for name, label in labels.items()
        for kind in ("ENUM", "SET")
    ]
    with log_of(flavour, binlog_row_metadata="FULL") as log:
        log.sql(f"CREATE TABLE t (id INT PRIMARY KEY, {','.join(columns)})")
        if known_from == "metadata":
            log.restart()
        log.insert([[2, 3] * len(labels), [1, 2] * len(labels)])
        log.check()


@pytest.mark.other_version
def test_what_a_column_can_hold_and_utf8_cannot_is_a_question_mark():
    with log_of("mysql57") as log:
        log.sql("CREATE TABLE t (id INT, a TEXT CHARSET ascii, b TEXT CHARSET ucs2, c TEXT, d TEXT CHARSET utf32)")
        log.sql("SET sql_mode=''")
        log.insert([["X'41AF42'", "X'0041DB310042'", "X'41EDACB142'", "X'000000410000DB3100000042'"]])
        assert list(log.rows()[0].after.values()) == [1, "A?B", "A?B", "A?B", "A?B"]


def test_a_long_text_is_read_like_a_short_one():
    assert charsets.decode("河a".encode("gbk") * 400_000, "gbk") == "河a" * 400_000


def test_an_unknown_set_or_collation_is_refused_by_name():
    with raises("schema.unknown_charset", "'klingon'"):
        charsets.decode(b"a", "klingon")
    with raises("schema.unknown_charset", "9999"):
        charsets.charset_of(9999, {})
