"""What a stream says of DDL, and what becomes of a table that it cannot know."""

import logging

import pytest

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.readers.stream import binlog_stream
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.protocol.batch.events import Ddl, Events
from tests.actors.readers.streams import Stream
from tests.support import oracle


def ddl_of(db, *statements):
    stream = Stream().read(BinlogReader(db.url, until_end=True))
    db.sql(*statements)
    stream.read(BinlogReader(db.url, until_end=True))
    # Through a handler that has looked at them.
    return [event for event in Events.from_batch(Events(stream.events).to_batch()) if isinstance(event, Ddl)]


def test_ddl_is_marked_where_it_changes_rows_without_row_events(db):
    marks = {
        "ADD b INT": (),
        "ADD c INT DEFAULT 5": ("fills_column",),
        "ADD d INT NOT NULL": ("fills_column",),
        "MODIFY a BIGINT": (),
        "MODIFY w VARCHAR(20)": (),
        "MODIFY a CHAR(9)": ("converts_values",),
        "CONVERT TO CHARSET latin1": ("converts_values",),
        "DROP b, RENAME COLUMN c TO e": (),
        "PARTITION BY HASH (id) PARTITIONS 2": (),
        "TRUNCATE PARTITION p0": ("drops_rows",),
    }
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, w VARCHAR(5))")
    events = ddl_of(db, *(f"ALTER TABLE t {clause}" for clause in marks))
    assert {event.sql.removeprefix("ALTER TABLE t "): event.effects for event in events} == marks


def test_an_outcome_gives_the_new_definition_the_old_name_and_each_columns_source(db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT)")
    new, old = ddl_of(db, "ALTER TABLE t CHANGE a b BIGINT FIRST, DROP b, ADD a TEXT, RENAME u")
    assert (new.table, new.effects, new.outcome.renamed_from) == ("u", ("brings_rows",), (db.name, "t"))
    assert [column.name for column in new.outcome.definition.columns] == [row[0] for row in db.sql("DESCRIBE u")]
    assert new.outcome.sources == ("a", "id", None)
    assert (old.table, old.effects, old.outcome.exists, old.outcome.definition) == ("t", ("drops_rows",), False, None)


def test_a_key_that_takes_over_is_the_one_that_the_server_chose(any_db):
    any_db.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT NOT NULL, z INT NOT NULL, UNIQUE zz (z), UNIQUE aa (a))")
    (event,) = ddl_of(any_db, "ALTER TABLE t DROP PRIMARY KEY")
    assert list(event.outcome.definition.key) == [row[0] for row in any_db.sql("DESCRIBE t") if row[3] == "PRI"]


@pytest.mark.slow
def test_an_unknown_table_fails_until_a_schema_file_defines_it_and_the_file_counts_once(db, tailrace):
    def hide_a_swap(*statements):
        """Leaves rows that neither the history nor today's server can describe."""
        db.sql("SET sql_log_bin=0", "CREATE TABLE x (id INT PRIMARY KEY, a INT, b INT)", "SET sql_log_bin=1")
        db.sql("DROP TABLE IF EXISTS t", "RENAME TABLE x TO t", *statements)

    command = ("run", db.url, "--snapshot", "never", "--until-end", "--to", "out.jsonl")
    tailrace(*command)
    hide_a_swap("INSERT INTO t VALUES (1, 2, 3)")
    rows, definition = oracle.rows(db, "t"), db.sql("SHOW CREATE TABLE t")[0][1]
    db.sql("ALTER TABLE t CHANGE a b INT, CHANGE b a INT", "DELETE FROM t")
    error = tailrace.error(*command)
    assert error.code == "schema.unknown_table" and "--schema FILE" in error.hint

    tailrace.write("t.sql", f"USE {db.name};\n{definition}")
    tailrace(*command, "--schema", "t.sql")
    assert [event["after"] for event in tailrace.events() if event["op"] == "insert"] == rows
    assert [event["before"] for event in tailrace.events() if event["op"] == "delete"] == [{"id": 1, "b": 2, "a": 3}]
    assert all("outcome" not in event for event in tailrace.events())

    hide_a_swap("INSERT INTO t VALUES (4, 5, 6)", "DROP TABLE t")
    for _ in range(2):
        assert tailrace.error(*command, "--schema", "t.sql").code == "schema.unknown_table"


def test_a_schema_file_still_applies_after_a_disconnect_before_the_first_batch(db, tmp_path, monkeypatch):
    stream = Stream().read(BinlogReader(db.url, until_end=True))
    create = "CREATE TABLE t (id INT PRIMARY KEY, a INT)"
    db.sql("SET sql_log_bin=0", create, "SET sql_log_bin=1", "INSERT INTO t VALUES (1, 2)", "DROP TABLE t")
    (schema := tmp_path / "t.sql").write_text(f"USE {db.name};\n{create}")
    failures = [SourceConnectionError("the connection was lost.")]

    class FailsOnce(binlog_stream.ResumableDump):
        def __init__(self, *args, **options):
            if failures:
                raise failures.pop()
            super().__init__(*args, **options)

    monkeypatch.setattr(binlog_stream, "ResumableDump", FailsOnce)
    assert stream.read(BinlogReader(db.url, until_end=True, schema=schema)).afters == [{"id": 1, "a": 2}]
    assert not failures and len(stream.checkpoint.reader_state.binlog.schema_files) == 1


@pytest.mark.parametrize(("rule", "changes_rows"), [("ON DELETE CASCADE", True), ("ON DELETE RESTRICT", False)])
def test_a_cascade_is_warned_of_exactly_when_the_binlog_lacks_its_rows(any_db, caplog, rule, changes_rows):
    db, account = any_db, f"'{any_db.name}'@'127.0.0.1'"
    db.sql("CREATE TABLE p (id INT PRIMARY KEY)", f"CREATE TABLE c (p INT, FOREIGN KEY (p) REFERENCES p (id) {rule})")
    db.sql("INSERT INTO p VALUES (1), (2)", "INSERT INTO c VALUES (1)", f"CREATE USER {account}")
    db.sql(f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}")
    try:
        with caplog.at_level(logging.WARNING):
            stream = Stream().read(BinlogReader(db.url.replace("root", db.name, 1), until_end=True))
    finally:
        db.sql(f"DROP USER {account}")
    warned = f"'{db.name}.c'" in caplog.text
    db.sql(f"DELETE FROM p WHERE id = {1 if changes_rows else 2}")
    stream.read(BinlogReader(db.url, until_end=True))
    assert warned == (changes_rows and all(row.table != "c" for row in stream.rows))
