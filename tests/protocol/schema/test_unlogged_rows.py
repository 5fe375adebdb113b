"""DDL and writes that change rows without row events. The server shows whether the rows did change."""

import msgpack
import pytest

from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import MODE_EMPTY_STRING_IS_NULL, DdlContext
from tailrace.protocol.schema.statement import parse
from tailrace.protocol.schema.table import Column
from tailrace.protocol.table_filter import TableFilter
from tests.actors.source.test_definitions import loaded
from tests.protocol.schema.test_shadow_tables import History
from tests.support import servers


def follow(db, catalog, *statements):
    """Run statements on the server and in the catalog, and return the last one's changes."""
    db.sql(*statements)
    context = DdlContext(catalog.dialect, db.name, 0, "utf8mb4", "utf8mb4")
    return [catalog.apply(parse(sql.encode(), context)) for sql in statements][-1]


def inputs(catalog, db):
    return {column.name: column.inputs for column in catalog.table(db.name, "t").columns if column.generated}


def test_a_generated_columns_inputs_are_the_same_from_ddl_and_from_the_server(any_db):
    catalog = loaded(any_db.url)
    follow(
        any_db,
        catalog,
        "CREATE TABLE t (Email VARCHAR(50), `o``d'd` INT, `Né日本` INT, doc JSON, date DATE, lower INT, "
        r"a TEXT AS (concat(LOWER(email), ' it''s `doc` \\', '\'', `o``d'd`)), "
        "b INT AS (LENGTH(a) + `né日本`) STORED, c TEXT AS (JSON_EXTRACT(doc, '$.email')), "
        "d DATE AS (CAST(email AS DATE)), e INT AS (1))",
    )
    expected = {"a": ("Email", "o`d'd"), "b": ("Né日本", "a"), "c": ("doc",), "d": ("Email",), "e": ()}
    assert inputs(catalog, any_db) == inputs(loaded(any_db.url), any_db) == expected
    if catalog.dialect.mariadb:  # MySQL does not rename a column that an expression reads.
        follow(any_db, catalog, "ALTER TABLE t CHANGE email mail VARCHAR(50), ADD f TEXT AS (mail)")
        assert inputs(catalog, any_db) == inputs(loaded(any_db.url), any_db)
        assert inputs(catalog, any_db)["d"] == ("mail",)


GENERATED = "(id INT PRIMARY KEY, v VARCHAR(9) COLLATE utf8mb4_general_ci, w INT, g INT AS (v = 'A')) CHARSET utf8mb4"
LISTED = "(id INT PRIMARY KEY, v TEXT) PARTITION BY LIST (id) (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2))"
RANGED = "(id INT PRIMARY KEY, v TEXT) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (9))"
SPLIT = "(PARTITION a VALUES LESS THAN (2), PARTITION b VALUES LESS THAN (9))"


def test_ddl_has_an_effect_if_it_changes_rows(any_db):
    catalog = loaded(any_db.url)
    for body, clause, effects in [
        (GENERATED, "MODIFY v VARCHAR(9) COLLATE utf8mb4_bin", ("converts_values",)),
        (GENERATED, "CONVERT TO CHARSET utf8mb4 COLLATE utf8mb4_bin", ("converts_values",)),
        (GENERATED, "MODIFY w BIGINT", ()),
        (LISTED, "REORGANIZE PARTITION b INTO (PARTITION b VALUES IN (3))", ("drops_rows",)),
        (RANGED, f"REORGANIZE PARTITION a INTO {SPLIT}", ()),
    ]:
        follow(any_db, catalog, "DROP TABLE IF EXISTS t", f"CREATE TABLE t {body}")
        any_db.sql("INSERT INTO t (id, v) VALUES (1, 'a'), (2, 'b')")
        before = any_db.sql("SELECT * FROM t ORDER BY id")
        assert follow(any_db, catalog, f"ALTER TABLE t {clause}")[0].effects == effects, clause
        assert (any_db.sql("SELECT * FROM t ORDER BY id") != before) == bool(effects), clause
    with pytest.raises(Exception, match="cannot change total ranges"):
        any_db.sql("ALTER TABLE t REORGANIZE PARTITION a, b INTO (PARTITION a VALUES LESS THAN (2))")


def test_a_catalog_that_was_saved_without_inputs_takes_any_column_for_one(db):
    catalog = Catalog(loaded(db.url).dialect)
    follow(db, catalog, f"CREATE TABLE t {GENERATED}")
    state = catalog.take_changes()
    name, columns, rest = (fields := msgpack.unpackb(state[f"schema/{db.name}/t"]))[:2], fields[2], fields[3:-1]
    kept = Column._fields.index("inputs")
    state[f"schema/{db.name}/t"] = msgpack.packb([*name, [column[:kept] for column in columns], *rest])
    catalog = Catalog(catalog.dialect, state)
    assert follow(db, catalog, "ALTER TABLE t ADD x INT")[0].effects == ()
    assert follow(db, catalog, "ALTER TABLE t MODIFY w BIGINT")[0].effects == ("converts_values",)


def test_ddl_writes_a_sequences_row():
    db = servers.shared("mariadb").database()
    catalog = loaded(db.url)
    for sql in ("CREATE SEQUENCE s", "ALTER SEQUENCE s RESTART 500", "CREATE TABLE t LIKE s"):
        (change,) = follow(db, catalog, sql)
        assert change.effects == ("converts_values",) and len(db.sql(f"SELECT * FROM {change.table}")) == 1
    assert follow(db, catalog, "ALTER SEQUENCE IF EXISTS absent RESTART") == []
    db.close()


def test_an_empty_default_can_mean_null():
    db = servers.shared("mariadb").database()
    catalog, sql = loaded(db.url), "CREATE TABLE t (a CHAR(1) DEFAULT '', b CHAR(1) DEFAULT ' ')"
    db.sql(f"SET STATEMENT sql_mode = 'EMPTY_STRING_IS_NULL' FOR EXECUTE IMMEDIATE \"{sql}\"")
    catalog.apply(parse(sql.encode(), DdlContext(catalog.dialect, db.name, MODE_EMPTY_STRING_IS_NULL, "utf8mb4", "")))
    for each in (catalog, loaded(db.url)):
        assert [column.default is None for column in each.table(db.name, "t").columns] == [True, False]
    db.close()


def test_a_merge_table_and_its_underlying_tables_change_together(any_db):
    def changed_with(catalog):
        return {name: "".join(each for _, each in catalog.changed_with(any_db.name, name)) for name in "abcmn"}

    catalog = loaded(any_db.url)
    follow(any_db, catalog, *(f"CREATE TABLE {name} (id INT) ENGINE=MyISAM" for name in "abc"))
    assert changed_with(catalog) == dict.fromkeys("abcmn", "")
    for sql in (
        "CREATE TABLE m (id INT) ENGINE=MERGE UNION=(a, b) INSERT_METHOD=LAST",
        "CREATE TABLE n (id INT) ENGINE=MRG_MyISAM UNION (c)",
        f"ALTER TABLE n UNION=({any_db.name}.b)",
    ):
        assert follow(any_db, catalog, sql)[0].effects == ("converts_values",)
    restored = Catalog(catalog.dialect, {key: value for key, value in catalog.take_changes().items() if value})
    expected = {"a": "m", "b": "mn", "c": "", "m": "abn", "n": "bm"}
    assert changed_with(catalog) == changed_with(restored) == changed_with(loaded(any_db.url)) == expected
    any_db.sql("DROP TABLE m, n")


@pytest.mark.parametrize(("tables", "warnings"), [("s.a", 1), ("s.m", 1), ("s.*", 0), ("s.other", 0)])
def test_a_stream_warns_if_it_captures_one_side_of_a_merge_table(tables, warnings, caplog):
    catalog = History("CREATE TABLE a (id INT) ENGINE=MyISAM", "CREATE TABLE m (id INT) ENGINE=MERGE UNION=(a)").catalog
    SchemaHistory(catalog, catalog.dialect, TableFilter(tables), {}).warn_about_unlogged(catalog.names())
    assert caplog.text.count(f"`s`.`{tables[2:]}` shares rows") == len(caplog.records) == warnings


def test_an_outcome_lists_the_secondary_indexes(any_db):
    catalog = loaded(any_db.url)
    (change,) = follow(
        any_db,
        catalog,
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9), p POINT NOT NULL, "
        "KEY (b, a), FULLTEXT (b), SPATIAL (p))",
        "ALTER TABLE t CHANGE a c INT, ADD UNIQUE (c)",
    )
    on_server = loaded(any_db.url).definition(any_db.name, "t").secondary_indexes()
    assert change.outcome.indexes == on_server == (("b", "c"), ("c",))
