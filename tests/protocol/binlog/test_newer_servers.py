"""These tests read the binlogs of MariaDB 11 and 12, and of MySQL after 9.6."""

import pytest

from tailrace.actors.readers.file import FileReader
from tailrace.protocol.batch.events import Ddl
from tailrace.protocol.binlog.events.header import IGNORABLE_F, EventType
from tests.actors.readers.streams import Stream
from tests.protocol.binlog.edited import edited, replacing, with_status_variable
from tests.protocol.binlog.logs import log_of
from tests.support import oracle
from tests.support.errors import raises
from tests.support.servers import NEWER_MARIADB

pytestmark = pytest.mark.other_version

UNKNOWN = bytes([200, 1, 2, 3])
Q_CATALOG_NZ = b"\x06\x03std"


def definitions(stream):
    return [event.outcome.definition for event in stream.events if isinstance(event, Ddl) and event.table]


def test_an_unknown_status_variable_that_hides_the_character_set_fails_until_it_is_skipped(tailrace):
    with log_of(NEWER_MARIADB, binlog_row_metadata="FULL") as log:
        log.sql("CREATE TABLE t (id INT)", "TRUNCATE t", "INSERT INTO t VALUES (1)")
        edited(log, tailrace.folder, with_status_variable("TRUNCATE", UNKNOWN, before=Q_CATALOG_NZ))
        run = ("run", log.server.position().partition(":")[0], "--to", "out.jsonl")
    error = tailrace.error(*run)
    assert error.code == "binlog.unsupported"
    assert " 200" in error
    tailrace("skip", error.hint.partition("`tailrace skip ")[2].partition("`")[0])
    tailrace(*run)
    assert tailrace.events()[-1]["after"] == {"id": 1}


def test_an_unknown_status_variable_that_may_hide_a_rollback_leaves_the_altered_table_unknown(tmp_path):
    with log_of(NEWER_MARIADB) as log:
        log.sql("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
        log.sql("ALTER TABLE t CHANGE id other INT", "INSERT INTO t VALUES (2)")
        stream = Stream()
        with raises("schema.unknown_table", "`t`", " 200 "):
            stream.read(edited(log, tmp_path, with_status_variable(" TABLE ", UNKNOWN)))
        assert stream.afters == [{"id": 1}]


@pytest.mark.parametrize(("before", "is_known"), [(b"", True), (b"\x0c\x01db", False)], ids=["last", "earlier"])
def test_an_unknown_status_variable_of_mysql_matters_only_to_what_it_may_hide(tmp_path, before, is_known):
    with log_of("mysql96") as log:
        log.sql("SET explicit_defaults_for_timestamp=OFF", "CREATE TABLE a (id INT)", "CREATE TABLE b (at TIMESTAMP)")
        stream = Stream().read(edited(log, tmp_path, with_status_variable(" TABLE ", UNKNOWN, before=before)))
    plain, timed = definitions(stream)
    assert plain.columns[0].name == "id"
    assert not timed.columns[0].nullable if is_known else timed is None


def test_a_sequence_has_the_type_that_it_is_given():
    with log_of(NEWER_MARIADB) as log:
        log.sql("CREATE SEQUENCE s AS SMALLINT UNSIGNED START WITH 40000 NOCACHE", "DO NEXTVAL(s)")
        held = oracle.rows(log.db, "s")
        log.sql("ALTER SEQUENCE s AS INT", "DO NEXTVAL(s)")
        assert [row.after for row in log.rows()] == held + oracle.rows(log.db, "s")


def test_generated_columns_that_the_binlog_omits_are_warned_of_and_left_out(caplog):
    with log_of(NEWER_MARIADB) as log:
        log.sql("CREATE TABLE t (id INT, v INT AS (id + 1), s INT AS (id + 2) STORED)")
        log.sql("CREATE TABLE plain (id INT) WITH SYSTEM VERSIONING")
        log.sql("INSERT INTO t (id) VALUES (1)", "UPDATE t SET id = 5", "ALTER TABLE t COMMENT 'again'")
        assert [row.after for row in log.rows()] == [{"id": 1, "v": 2, "s": 3}, {"id": 5}]
    (warning,) = caplog.messages
    assert "`t`" in warning
    assert "`v`, `s`" in warning


def test_metadata_that_fits_both_vector_and_varbinary_is_not_guessed_at():
    with log_of(NEWER_MARIADB, binlog_row_metadata="FULL") as log:
        log.sql("CREATE TABLE t (id INT, b VARBINARY(7), s VARCHAR(8))", "CREATE TABLE u (id INT, v VECTOR(2))")
        log.restart()
        log.insert([["'b'", "'s'"]])
        log.check()
        log.insert([["NULL"]], "u")
        with raises("schema.unknown_table", "'v'", "VARBINARY", "VECTOR"):
            log.rows()


def test_a_column_named_vector_is_not_an_index():
    with log_of("mariadb") as log:
        log.sql(
            "CREATE TABLE t (id INT, vector CHAR(9))", "ALTER TABLE t DROP vector", "ALTER TABLE t ADD vector BIT(3)"
        )
        log.insert([[5]])
        log.check()


def test_xmltype_is_read_as_the_longtext_that_stores_it(tmp_path):
    with log_of(NEWER_MARIADB) as log:
        log.sql("CREATE TABLE t (id INT, a LONGTEXT)", "ALTER TABLE t ADD b LONGTEXT CHARSET latin1")
        log.insert([["'<a>😀</a>'", "'<b>é</b>'"]])
        stream = Stream().read(edited(log, tmp_path, replacing({"LONGTEXT": "XMLTYPE"})))
        assert stream.afters == oracle.rows(log.db, "t")


def test_masking_policies_leave_a_definition_as_it_is(tmp_path):
    policies = {
        "COMMENT 'policy'": "MASKING POLICY hide",
        "SET DEFAULT 1": "SET MASKING POLICY `hide`",
        "DROP DEFAULT": "DROP MASKING POLICY",
    }
    with log_of("mysql96") as log:
        log.sql("CREATE TABLE t (id INT, v INT UNSIGNED COMMENT 'policy')")
        log.sql("ALTER TABLE t ALTER COLUMN v SET DEFAULT 1", "ALTER TABLE t ALTER v DROP DEFAULT")
        log.insert([[4_000_000_000]])
        stream = Stream().read(edited(log, tmp_path, replacing(policies)))
        assert stream.afters == oracle.rows(log.db, "t")
        assert None not in definitions(stream)


def test_an_external_table_is_a_table(tmp_path):
    with log_of("mysql96") as log:
        log.sql("CREATE TABLE t (id INT)", "CREATE TABLE far (at DATE COMMENT '%Y')")
        external = {"TABLE far": "EXTERNAL TABLE far", "COMMENT": "EXTERNAL_FORMAT"}
        stream = Stream().read(edited(log, tmp_path, replacing(external)))
    assert [table.name for table in definitions(stream)] == ["t", "far"]


def test_mysqls_large_transaction_header_is_passed_over(tmp_path):
    def add_header(event):
        header = event._replace(type=43, flags=IGNORABLE_F, body=b"\x01" + bytes(500))
        return [event, header] if event.type == EventType.PREVIOUS_GTIDS else [event]

    with log_of("mysql96") as log:
        log.sql("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
        assert Stream().read(edited(log, tmp_path, add_header)).ids == [1]


def test_a_file_of_the_innodb_based_format_is_refused_as_such(tmp_path):
    path = tmp_path / "binlog-000000.ibb"
    path.write_bytes(b"".join(n.to_bytes(4, "little") for n in (0x010DFEFE, 14, 1, 0)).ljust(1 << 14, b"\0"))
    with raises("binlog.invalid_file", "InnoDB", "binlog_storage_engine"):
        FileReader(path).initialize()
