import pytest

from tailrace.protocol import charsets
from tests.protocol.binlog.characters import every_character
from tests.support import replicas

LEGACY = [name for name, charset in charsets.CHARSETS.items() if not charset.codec.startswith("utf")]


def loses_bytes(data, charset):
    return charsets.loses_bytes(data, charsets.decode(data, charset), charset)


@pytest.mark.parametrize("charset", [pytest.param(n, marks=[pytest.mark.slow] * (n == "gb18030")) for n in LEGACY])
def test_exactly_one_code_for_each_character_loses_no_bytes(charset):
    every = every_character(charset)
    every = every[:30_000] + every[30_000::50]
    kept = [charsets.decode(data, charset) for data in every if not loses_bytes(data, charset)]
    assert sorted(kept) == sorted({charsets.decode(data, charset) for data in every})


def test_the_code_that_the_server_gives_a_cp932_character_loses_no_bytes(db):
    text = "≒∵髙﨑Ⅰⅰ￢?"
    ((data,),) = db.sql(("SELECT CAST(CONVERT(%s USING cp932) AS BINARY)", [text]))
    assert charsets.decode(data, "cp932") == text and not loses_bytes(data, "cp932")


@pytest.mark.parametrize(("charset", "data"), [("utf8mb4", b"\xed\xa0\x80"), ("ucs2", b"\xd8\0"), ("ascii", b"\xe9")])
def test_a_question_mark_loses_bytes_only_if_it_stands_for_something_else(charset, data):
    assert loses_bytes(data, charset)
    assert not loses_bytes("?".encode(charsets.describe(charset).codec), charset)


def test_keys_that_are_equal_in_unicode_are_reported_and_the_advice_keeps_both_rows(tailrace, db):
    db.sql("CREATE TABLE t (k VARCHAR(4) COLLATE cp932_bin PRIMARY KEY, v VARCHAR(4) CHARACTER SET cp932)")
    db.sql("CREATE TABLE older LIKE t", "INSERT INTO older (k) VALUES (X'8790'), (X'81e0')")
    db.sql("INSERT INTO t VALUES (X'81e0', X'8790'), ('?', NULL)")
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", db.url, "--until-end", *destination.to())
    warnings = tailrace(*run).stderr
    assert f"{db.name}.older.k" in warnings and f"{db.name}.t." not in warnings
    db.sql("INSERT INTO t VALUES (X'8790', NULL)")
    assert f"{db.name}.t.k has a cp932 character" in tailrace(*run).stderr
    db.sql("ALTER TABLE t MODIFY k VARBINARY(8)", "ALTER TABLE older DROP PRIMARY KEY, ADD id SERIAL PRIMARY KEY")
    assert "cp932" not in tailrace(*run).stderr
    destination.check(db)
