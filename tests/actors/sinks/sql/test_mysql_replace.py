import itertools

import pytest

from tailrace.protocol.schema.table import Column
from tests.actors.sinks.sql.mysql_writers import DESTINATIONS, ID, Copy, schema, text
from tests.support import replicas
from tests.support.errors import raises

OLD = schema(ID, text("v", 9), Column("gone", "int"))
OLD_ROWS = [(1, "same", 1), (2, "case", 2), (3, "deleted", 3)]
NEW = schema(ID, text("v"), Column("added", "int"))
NEW_ROWS = [(1, "same", None), (2, "CASE", None), (4, "new", 4)]
OTHER = schema(Column("v", "int"), text("code", 5), key=("code",))
"""The old rows fit neither its types nor its key."""


def log_changes(copy):
    copy.sql("CREATE TABLE log (n INT AUTO_INCREMENT PRIMARY KEY, what TEXT)")
    for event, row in (("INSERT", "NEW"), ("UPDATE", "NEW"), ("DELETE", "OLD")):
        action = f"INSERT INTO log (what) VALUES (CONCAT('{event} ', {row}.id))"
        copy.sql(f"CREATE TRIGGER on_{event} AFTER {event} ON t FOR EACH ROW {action}")
    return lambda: [what for (what,) in copy.sql("SELECT what FROM log ORDER BY n")]


@pytest.mark.parametrize("flavour", DESTINATIONS)
def test_a_replaced_table_keeps_its_views_indexes_and_grants(flavour, caplog):
    with Copy(flavour).use_account("ALL").opened() as copy:
        copy.create(OLD, OLD_ROWS)
        copy.sql("CREATE VIEW mine AS SELECT v FROM t")
        copy.sql("ALTER TABLE t ADD KEY \"a,`(\" (v) COMMENT 'it''s (', ADD UNIQUE two (id, gone), ADD KEY one (gone)")
        copy.sql("ALTER TABLE t ADD FULLTEXT words (v)")
        copy.sql(f"GRANT SELECT ON t TO {copy.account}")
        copy.stage(NEW, NEW_ROWS)
        copy.replace()
        assert copy.read() == NEW_ROWS
        kept = {"a,`(": [False, "v"], "two": [False, "id"]}
        assert copy.indexes() == {"PRIMARY": [True, "id"], "words": [False, "v"], **kept}
        assert "index one of" in caplog.text and "index two of" in caplog.text
        copy.stage(OTHER, [(7, "a")])
        copy.replace()
        assert copy.indexes() == {"PRIMARY": [True, "code"], "a,`(": [False, "v"]}
    assert copy.sql("SELECT * FROM mine") == [(7,)]
    assert "`t` TO" in str(copy.sql(f"SHOW GRANTS FOR {copy.account}")).replace('"', "`")
    assert copy.tables("shop") - replicas.OWN_TABLES == {"t", "mine"}


@pytest.mark.parametrize("flavour", DESTINATIONS)
@pytest.mark.parametrize("sees_triggers", [True, False])
def test_a_table_with_triggers_gets_only_the_differences(flavour, sees_triggers):
    with (Copy(flavour) if sees_triggers else Copy(flavour).use_account()).opened() as copy:
        copy.create(OLD, OLD_ROWS)
        log = log_changes(copy)
        copy.stage(NEW, NEW_ROWS)
        copy.replace()
        assert copy.read() == NEW_ROWS
    assert log() == ["DELETE 3", "UPDATE 2", "INSERT 4"]


@pytest.mark.parametrize("flavour", DESTINATIONS)
def test_foreign_keys_and_added_columns_stay_and_rows_may_exchange_unique_values(flavour):
    with Copy(flavour).opened() as copy:
        copy.create(OLD, OLD_ROWS)
        copy.sql("CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)")
        copy.sql("INSERT INTO child SELECT id FROM t")
        copy.sql("ALTER TABLE t ADD twice INT AS (id * 2), ADD UNIQUE (gone)")
        copy.stage(OLD, rows := [(1, "same", 2), (2, "case", 1)])
        copy.replace()
        assert copy.read() == rows
    assert copy.sql("SELECT twice FROM t JOIN child USING (id) ORDER BY 1") == [(2,), (4,)]
    assert copy.sql("SELECT COUNT(*) FROM child") == [(2,)]


@pytest.mark.parametrize("flavour", DESTINATIONS)
@pytest.mark.parametrize("key", [(), ("v",)])
def test_an_account_without_the_trigger_privilege_replaces_a_table_without_a_primary_key(flavour, key):
    with Copy(flavour).use_account().opened() as copy:
        copy.create(definition := schema(ID, text("v"), key=key), [(1, "a"), (2, "b")])
        copy.stage(definition, rows := [(3, "a"), (4, "c")])
        copy.replace()
        assert copy.read() == rows
        copy.stage(OTHER, [(7, "a")])
        copy.replace()
        assert copy.read() == [(7, "a")]


@pytest.mark.parametrize("flavour", DESTINATIONS)
def test_triggers_that_cannot_be_kept_are_named_and_the_hint_works(flavour):
    with Copy(flavour).opened() as copy:
        copy.create(OLD, OLD_ROWS)
        copy.sql("CREATE TRIGGER audit AFTER INSERT ON t FOR EACH ROW SET @seen = 1")
        copy.stage(OTHER, [(7, "a")])
        with raises("table.dependent_object", "shop.t", "the trigger audit") as caught:
            copy.replace()
        assert "same'" not in str(caught.value)
    copy.sql("DROP TRIGGER audit")
    with copy.opened():
        assert copy.read() == OLD_ROWS
        copy.replace()
        assert copy.read() == [(7, "a")]


@pytest.mark.parametrize("flavour", [pytest.param("mysql84", marks=pytest.mark.slow), "mariadb"])
@pytest.mark.parametrize("merges", [False, True])
def test_readers_see_all_old_or_all_new_rows_wherever_a_replacement_is_killed(flavour, merges):
    for count in itertools.count():
        copy, seen = Copy(flavour), []
        with copy.opened():
            copy.create(OLD, OLD_ROWS)
            copy.sql("CREATE INDEX mine ON t (v)")
            if merges:
                copy.sql("CREATE TRIGGER audit AFTER INSERT ON t FOR EACH ROW SET @seen = 1")
            copy.stage(NEW, NEW_ROWS)

            def observe(copy=copy, seen=seen):
                seen.append(copy.sql("SELECT id, v FROM t ORDER BY id"))

            if not copy.is_killed_after(count, copy.replace, observe):
                break
        with copy.opened():
            assert (copy.table.schema, copy.table.staging, copy.read()) == (NEW, None, NEW_ROWS)
        assert copy.tables("shop") - replicas.OWN_TABLES == {"t"} and "mine" in copy.indexes()
    assert [rows for rows, _ in itertools.groupby(seen)] == [[row[:2] for row in rows] for rows in (OLD_ROWS, NEW_ROWS)]
