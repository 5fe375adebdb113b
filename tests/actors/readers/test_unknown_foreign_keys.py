"""A reader learns the foreign keys that its catalog lacks, and repairs the tables that may have missed a cascade."""

from contextlib import closing

import pytest

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.readers.snapshots.coordinator import SnapshotCoordinator
from tailrace.actors.readers.stream import foreign_key_learner
from tailrace.actors.source import cascades
from tailrace.actors.source.errors import ServerError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tests.actors.readers.streams import Stream
from tests.actors.source.steps import account, connect, url
from tests.support import servers


def table(name, parent=None, rule="CASCADE", options="ENGINE=InnoDB"):
    key = f", CONSTRAINT {name}_up FOREIGN KEY (up) REFERENCES {parent} (id) ON DELETE {rule}" if parent else ""
    return f"CREATE TABLE {name} (id INT PRIMARY KEY, up INT{key}) {options}"


CHAIN = table("top"), table("middle", "top"), table("bottom", "middle"), table("kept", "top", "RESTRICT"), table("lone")


class Copied(Stream):
    """A stream with a table destination."""

    def __init__(self, db, tables="*", address=None):
        super().__init__()
        self.db, self.address = db, address or db.url
        self.tables = ",".join(f"{db.name}.{each}" for each in tables.split())
        with connect(db.url) as server:
            self.dialect = server.dialect

    def reader(self, **options):
        return BinlogReader(self.address, **{"tables": self.tables, "until_end": True, "has_replica": True, **options})

    def run(self, **options):
        """Returns the tables that this run has read again."""
        self.events.clear()
        return self.read(self.reader(**options)).repaired

    @property
    def repaired(self):
        return sorted(name for op, name in self.ddl if op == "truncate")

    @property
    def catalog(self):
        return Catalog(self.dialect, self.checkpoint.reader_state)

    def keys(self, name):
        definition = self.catalog.definition(self.db.name, name)
        return definition and definition.foreign_keys

    def lose_keys(self, *names):
        catalog = self.catalog
        for name in [(self.db.name, name) for name in names] or catalog.names():
            catalog.set_foreign_keys(*name, None)
        self.checkpoint.reader_state.apply(catalog.take_changes())

    def lose_definition(self, name):
        catalog = self.catalog
        catalog.forget(self.db.name, name, "its DDL was not understood", keeps_children=True)
        self.checkpoint.reader_state.apply(catalog.take_changes())


def started(db, *statements, **options):
    db.sql(*statements)
    stream = Copied(db, **options)
    assert stream.run() == []
    return stream


@pytest.fixture
def asked(monkeypatch):
    """The tables of each question to the server."""
    questions, ask = [], foreign_key_learner._ask

    def counted(source, names, *rest):
        questions.append([name for _, name in names])
        return ask(source, names, *rest)

    monkeypatch.setattr(foreign_key_learner, "_ask", counted)
    return questions


def test_keys_and_their_repairs_become_durable_together_so_that_a_restart_repairs_once(any_db, asked):
    stream = started(any_db, *CHAIN)
    stream.lose_keys()
    stream.read(stream.reader(), lambda: stream.keys("middle"))
    assert sorted(name for _, name in stream.checkpoint.reader_state.snapshot.tables) == ["bottom", "middle"]
    assert stream.run() == ["bottom", "middle"]
    assert stream.run() == []
    assert len(asked) == 1
    assert [(key.parent[1], key.on_delete) for key in stream.keys("kept")] == [("top", "restrict")]


@pytest.mark.slow
def test_a_stream_without_table_destinations_asks_for_nothing(db, asked):
    stream = started(db, *CHAIN)
    stream.lose_keys("middle")
    assert (stream.run(has_replica=False), asked) == ([], [])
    assert stream.run() == ["bottom", "middle"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statements", "repaired"),
    [
        (("DO 0",), ["bottom"]),
        (("ALTER TABLE middle DROP FOREIGN KEY middle_up",), ["bottom"]),
        (("ALTER TABLE bottom DROP FOREIGN KEY bottom_up",), ["bottom"]),
        (("SET foreign_key_checks = 0", "DROP TABLE middle"), ["bottom"]),
        (("RENAME TABLE middle TO other",), ["bottom"]),
        (("DROP TABLE bottom, middle",), []),
    ],
)
def test_a_cascade_through_an_unknown_table_that_is_not_captured_is_repaired(db, statements, repaired):
    stream = started(db, *CHAIN, tables="top bottom kept lone")
    stream.lose_definition("middle")
    db.sql(*statements)
    assert stream.run() == repaired
    assert stream.run() == []


def test_tables_without_foreign_keys_get_no_repair_and_are_asked_about_once(db, asked):
    stream = started(db, table("lone"), table("other"))
    stream.lose_definition("lone")
    stream.lose_keys("other")
    with stream.running(stream.reader(until_end=False)) as reader:
        for number in range(3):
            db.sql(f"INSERT INTO other VALUES ({number}, 0)")
            stream.poll(reader, lambda number=number: number in stream.ids)
    assert (stream.run(), asked) == ([], [["lone", "other"], ["lone"]])


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["start", "recover", "keys"])
@pytest.mark.parametrize("ddl", ["RENAME TABLE top TO later", "ALTER TABLE top CHANGE id later INT"])
def test_keys_stay_unknown_until_the_stream_has_passed_the_ddl_on_their_parent(db, monkeypatch, cause, ddl):
    stream, options = started(db, table("top"), table("middle", "top"), tables="middle"), {}
    if cause == "start":
        stream, options = Copied(db, "middle"), {"start": db.server.position()}
    else:
        (stream.lose_definition if cause == "recover" else stream.lose_keys)("middle")
    db.sql("INSERT INTO middle VALUES (1, NULL)")
    file, offset = db.server.position().split(":")
    monkeypatch.setattr(SnapshotCoordinator, "_batch_boundaries", lambda _: [Position(file, int(offset))])
    db.sql(ddl)
    with stream.running(stream.reader(**options)) as reader:
        stream.poll(reader, lambda: stream.keys("middle") is not None)
        assert stream.place == db.server.position()
        stream.poll(reader)
    assert stream.repaired == ["middle"]
    assert "later" in (*stream.keys("middle")[0].parent, *stream.keys("middle")[0].parent_columns)


@pytest.mark.slow
def test_an_online_schema_change_of_a_table_with_unknown_keys_is_followed_by_a_repair(db):
    stream = started(db, table("top"), table("middle", "top"))
    stream.lose_keys("middle")
    db.sql(table("_middle_new", "top"), "RENAME TABLE middle TO _middle_old, _middle_new TO middle")
    db.sql("DROP TABLE _middle_old")
    assert "middle" in stream.run()


def test_a_key_that_names_no_engine_is_confirmed_without_a_repair(any_db, asked):
    stream = started(any_db, table("top"))
    any_db.sql(table("middle", "top", options=""))
    assert (stream.run(), stream.run(), asked) == ([], [], [["middle"]])
    assert stream.keys("middle")


@pytest.mark.slow
@pytest.mark.parametrize("later", ["DO 0", "ALTER TABLE middle ADD n INT", "ALTER TABLE middle ENGINE=InnoDB"])
def test_a_key_that_the_session_s_default_engine_ignored_is_dropped_and_its_table_repaired(db, later):
    stream = started(db, table("top"))
    db.sql("SET default_storage_engine = MyISAM", table("middle", "top", options=""), later)
    assert set(stream.run()) == {"middle"}
    assert stream.keys("middle") == ()


@pytest.mark.slow
def test_a_key_is_never_relied_on_if_the_server_s_default_engine_ignores_it():
    with servers.own("mariadb", "--default-storage-engine=MyISAM") as server, closing(server.database()) as db:
        stream = started(db, table("top"), "INSERT INTO top VALUES (1, 1)")
        db.sql(table("middle", "top", options=""), "DELETE FROM top")
        with stream.running(stream.reader()) as reader:
            while not stream.rows or stream.keys("middle") is None:
                if batch := reader.poll():
                    assert not batch.cascades
                    stream.events += reader.decode(batch)
                    stream.commit(batch)
        assert (stream.run(), stream.keys("middle")) == ([], ())


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
@pytest.mark.parametrize("grant", ["USAGE ON *.*", "SELECT (id, up) ON {}.middle"])
def test_a_hidden_table_is_warned_of_once_and_learnt_after_the_grant(flavour, grant, caplog):
    with closing(servers.shared(flavour).database()) as db:
        db.sql(*CHAIN)
        grants = ["REPLICATION SLAVE, REPLICATION CLIENT ON *.*", grant, "SELECT ON {}.top", "SELECT ON {}.bottom"]
        user = account(db.server, [each.format(db.name) for each in grants])
        stream = Copied(db, "top bottom", url(db.server, user, f"/{db.name}"))
        with stream.running(stream.reader(until_end=False)) as reader:
            stream.poll(reader, lambda: "GRANT" in caplog.text)
            db.sql("ALTER TABLE middle COMMENT 'again'", "INSERT INTO top VALUES (1, 1)")
            stream.poll(reader, lambda: stream.ids)
            (warning,) = (each for each in caplog.messages if "GRANT" in each)
            assert f"'{db.name}.middle'" in warning
            db.sql(warning.splitlines()[-1])
            stream.poll(reader, lambda: stream.keys("middle"))
        assert stream.run() == ["bottom"]
        db.sql(f"DROP USER {user}@'127.0.0.1'")


@pytest.mark.slow
def test_a_question_that_fails_is_repeated_later(db, monkeypatch, caplog):
    def fails_once(*arguments):
        monkeypatch.setattr(cascades, "shown_keys", shown_keys)
        raise ServerError("the query was interrupted.", 1317)

    stream, shown_keys = started(db, table("top"), table("middle", "top")), cascades.shown_keys
    stream.lose_keys("middle")
    monkeypatch.setattr(cascades, "shown_keys", fails_once)
    monkeypatch.setattr(foreign_key_learner, "RETRY_INTERVAL", 0.0)
    assert stream.run() == ["middle"]
    assert "interrupted" in caplog.text


@pytest.mark.slow
def test_a_table_that_a_schema_file_defines_gets_its_keys_from_the_server(db, tmp_path):
    stream = started(db, table("top"), table("middle", "top"))
    stream.lose_definition("middle")
    (schema := tmp_path / "schema.sql").write_text(f"USE {db.name}; {table('middle')};")
    assert stream.run(schema=schema) == ["middle"]


@pytest.mark.slow
def test_a_transaction_that_was_prepared_while_keys_were_unknown_is_followed_by_a_repair(db):
    stream = started(db, table("top"), table("middle", "top"), "INSERT INTO top VALUES (1, 1)")
    stream.lose_keys("middle")
    db.sql("XA START 'early'", "DELETE FROM top", "XA END 'early'", "XA PREPARE 'early'")
    try:
        stream.run(has_replica=False)
        assert stream.run() == ["middle"]
    finally:
        db.sql("XA COMMIT 'early'")
    assert stream.run() == ["middle"]
