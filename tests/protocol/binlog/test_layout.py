"""Table maps of real servers, alone and joined with a known definition."""

import pytest

from tests.protocol.binlog.logs import MYSQL, WITH_METADATA, log_of
from tests.support import servers
from tests.support.errors import raises

COLUMNS = {
    "y YEAR": 2030,
    "b BIT(9)": 257,
    "tu TINYINT UNSIGNED": 255,
    "g POINT": "POINT(1,2)",
    "l VARCHAR(300) CHARACTER SET latin1": "'é'",
    "m MEDIUMINT NOT NULL": -1,
    "d DECIMAL(12,3) UNSIGNED": 1.5,
    "f FLOAT": 0.5,
    "e ENUM('a','ü') CHARACTER SET latin1": 2,
    "j JSON": "'[1]'",
    "w CHAR(200)": "'😀'",
    "x DOUBLE": -1,
    "s SET('p','q')": 3,
    "bi BINARY(3)": "'a'",
    "vb VARBINARY(3)": "'a'",
    "tt TINYTEXT CHARACTER SET gbk": "'河'",
    "mb MEDIUMBLOB": "X'FF'",
    "dt DATETIME(3)": "'2030-01-02 03:04:05.678'",
    "ts TIMESTAMP(1) NULL": "'2030-01-02 03:04:05.6'",
    "ti TIME(5)": "'-1:02:03.4'",
    "da DATE": "'2030-01-02'",
    "lu BIGINT UNSIGNED": 2**64 - 1,
    "i SMALLINT": -1,
}
WIDE = f"CREATE TABLE t (id INT, {','.join(COLUMNS)}, PRIMARY KEY (m, l(5), id))"


@pytest.fixture(params=["MINIMAL", "FULL"])
def metadata(request):
    return {"binlog_row_metadata": request.param}


@pytest.mark.parametrize("flavour", WITH_METADATA)
def test_full_metadata_alone_describes_a_table_as_the_servers_catalog_does(flavour):
    with log_of(flavour, binlog_row_metadata="FULL") as log:
        log.sql(WIDE)
        log.restart()
        log.insert([COLUMNS.values()])
        log.check()
        table = log.rows()[0].definition
        assert table.key == ("m", "l", "id")
        assert [(each.name, each.type, each.nullable, each.charset) for each in table.columns] == log.sql(
            "SELECT COLUMN_NAME, CAST(DATA_TYPE AS CHAR), IS_NULLABLE='YES', CHARACTER_SET_NAME"
            " FROM information_schema.COLUMNS WHERE TABLE_SCHEMA=DATABASE() ORDER BY ORDINAL_POSITION"
        )


@pytest.mark.parametrize("flavour", WITH_METADATA)
def test_a_known_definition_agrees_with_any_amount_of_metadata(flavour, metadata, caplog):
    with log_of(flavour, **metadata) as log:
        log.sql(WIDE)
        log.insert([COLUMNS.values()])
        log.check()
    assert not caplog.messages


@pytest.mark.parametrize("flavour", servers.FLAVOURS)
def test_a_table_that_nothing_describes_fails(flavour, caplog):
    with log_of(flavour) as log:
        log.sql("CREATE TABLE t (id INT, v INT)")
        log.restart()
        log.insert([[1]])
        with raises("schema.unknown_table", "`t`", "binlog_row_metadata"):
            log.rows()
    assert not caplog.messages


UNLOGGED = [
    "ADD n INT",
    "DROP v",
    "MODIFY id BIGINT",
    "MODIFY v VARCHAR(9)",
    "MODIFY v VARCHAR(8) CHARACTER SET latin1",
]


@pytest.mark.parametrize("flavour", ["mysql57", "mariadb"])
@pytest.mark.parametrize("change", UNLOGGED)
def test_a_change_that_was_not_logged_fails_where_the_binlog_lacks_metadata(flavour, change, caplog):
    with log_of(flavour) as log:
        log.sql("CREATE TABLE t (id INT, v VARCHAR(8))", "SET sql_log_bin=0", f"ALTER TABLE t {change}")
        log.sql("SET sql_log_bin=1", "INSERT INTO t (id) VALUES (1)")
        with raises("schema.unknown_table", "`t`"):
            log.rows()
        assert f"{log.db.name}.t" in caplog.text  # The mismatch with the known definition is logged.


@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
@pytest.mark.parametrize(
    "change",
    [
        *UNLOGGED,
        "RENAME COLUMN v TO w",
        "MODIFY id INT UNSIGNED",
        "MODIFY e ENUM('b','a')",
        "DROP PRIMARY KEY, ADD PRIMARY KEY (k)",
    ],
)
def test_full_metadata_wins_over_a_definition_that_was_changed_unseen(flavour, change):
    with log_of(flavour, binlog_row_metadata="FULL") as log:
        log.sql("CREATE TABLE t (id INT PRIMARY KEY, k INT NOT NULL, v VARCHAR(8), e ENUM('a','b'))")
        log.sql("SET sql_log_bin=0", f"ALTER TABLE t {change}", "SET sql_log_bin=1")
        log.sql("INSERT INTO t (id, k, e) VALUES (1, 2, 'a')")
        log.check()
        assert list(log.rows()[0].key) == [key[4] for key in log.sql("SHOW KEYS FROM t")]


@pytest.mark.parametrize("flavour", MYSQL[1:])
def test_mysqls_generated_and_invisible_columns_are_reported_and_those_of_its_indexes_are_not(flavour, metadata):
    with log_of(flavour, **metadata) as log:
        log.sql(
            "CREATE TABLE t (id INT PRIMARY KEY, j JSON, v INT AS (id+1), s INT AS (id+2) STORED, h INT INVISIBLE,"
            " k JSON, INDEX ((id*2)), INDEX ((CAST(j->'$.a' AS UNSIGNED ARRAY))), INDEX ((CAST(k->'$.b' AS CHAR(5)))))",
            """INSERT INTO t (id, j, h, k) VALUES (1, '{"a":[1,2]}', 4, JSON_OBJECT('b',1,'c',REPEAT('c',99)))""",
            "SET binlog_row_value_options='PARTIAL_JSON'",
            "UPDATE t SET k=JSON_SET(k,'$.b',2)",
        )
        log.check()


def test_mariadbs_hashes_of_long_unique_keys_are_not_reported(metadata):
    with log_of("mariadb", **metadata) as log:
        log.sql("CREATE TABLE t (id INT PRIMARY KEY, a TEXT UNIQUE, b BLOB UNIQUE)")
        log.insert([["'a'", "'b'"]])
        log.sql("UPDATE t SET a='c'")
        log.check()


def test_a_column_that_was_added_without_logging_is_not_taken_for_a_hash(caplog):
    with log_of("mariadb") as log:
        log.sql("CREATE TABLE t (id INT PRIMARY KEY, a TEXT)")
        log.sql("SET sql_log_bin=0", "ALTER TABLE t ADD n BIGINT", "SET sql_log_bin=1")
        log.insert([["'a'", 7]])
        with raises("schema.unknown_table", "`t`"):
            log.rows()
        assert f"{log.db.name}.t" in caplog.text


every_period = pytest.mark.parametrize(
    "period",
    ["", ", s TIMESTAMP(6) AS ROW START INVISIBLE, e TIMESTAMP(6) AS ROW END INVISIBLE, PERIOD FOR SYSTEM_TIME (s, e)"],
    ids=["implicit", "declared"],
)


@every_period
def test_a_system_versioned_table_reports_changes_to_its_current_rows_only(metadata, period):
    with log_of("mariadb", **metadata) as log:
        log.sql(f"CREATE TABLE t (id INT PRIMARY KEY, v INT{period}) WITH SYSTEM VERSIONING")
        log.insert([[1], [2]])
        log.sql("UPDATE t SET v=3 WHERE id=1", "DELETE FROM t WHERE id=2", "DELETE HISTORY FROM t")
        assert [(row.op, row.key["id"]) for row in log.rows()] == [
            ("insert", 1),
            ("insert", 2),
            ("update", 1),
            ("delete", 2),
        ]
        log.check()


@every_period
def test_a_versioned_table_that_only_the_binlog_describes_fails(period):
    with log_of("mariadb", binlog_row_metadata="FULL") as log:
        log.sql(f"CREATE TABLE t (id INT PRIMARY KEY, v INT{period}) WITH SYSTEM VERSIONING")
        log.restart()
        log.insert([[1]])
        with raises("schema.unknown_table", "system-versioned" if period else "'row_end'"):
            log.rows()


@pytest.mark.parametrize("kind", ["UUID", "INET4", "BINARY(16)"])
def test_metadata_that_fits_two_of_mariadbs_types_is_not_guessed_at(kind):
    with log_of("mariadb", binlog_row_metadata="FULL") as log:
        log.sql(f"CREATE TABLE t (id INT, v {kind})")
        log.restart()
        log.insert([["NULL"]])
        with raises("schema.unknown_table", "'v'", "BINARY", "INET"):
            log.rows()
