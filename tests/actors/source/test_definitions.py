from contextlib import closing
from unittest.mock import Mock

import pytest

from tailrace.actors.source import definitions
from tailrace.actors.source.foreign_keys import load_foreign_keys
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import DdlContext
from tailrace.protocol.schema.definition import ForeignKey
from tailrace.protocol.schema.statement import parse


def loaded(url):
    with SourceServer.connect(SourceUrl.parse(url)) as server:
        catalog = Catalog(server.dialect)
        definitions.load_all(catalog, server.query)
        return catalog


def loaded_alone(db, name):
    with SourceServer.connect(SourceUrl.parse(db.url)) as server:
        catalog = Catalog(server.dialect)
        definitions.load_table(catalog, server.query, db.name, name)
        return catalog


def comparable(table):
    return table.key, [column._replace(declared=None, default=None) for column in table.columns]


TABLES = [
    "(a TINYINT UNSIGNED, b BIGINT NOT NULL AUTO_INCREMENT, c DECIMAL(20,5), d FLOAT, e DOUBLE, f BIT(9), g YEAR, "
    "h DATETIME(3), i TIMESTAMP(6) NULL, j TIME(2), k DATE, l JSON, m POINT, n GEOMETRYCOLLECTION, PRIMARY KEY (b))",
    "(a CHAR(3), b VARCHAR(9) CHARSET utf8, c TEXT, d BINARY(4), e VARBINARY(5), f MEDIUMBLOB) CHARSET latin2",
    "(a INT, b INT AS (a + 1) VIRTUAL, c INT AS (a * 2) STORED, `odd``name %s` VARCHAR(5) DEFAULT 'it''s')",
    "(a INT NOT NULL, b INT NOT NULL, c INT, UNIQUE y (c), UNIQUE z (b, a), UNIQUE x (a))",
    "(a VARCHAR(20) NOT NULL, b INT NOT NULL, UNIQUE (a(5)))",
    "(a VARCHAR(20), b INT, PRIMARY KEY (b, a(5)))",
    r"(a ENUM('it''s', 'a\\b', 'c,d', 'x\ny', '', ' é', '\"', ')', '\\%'), b SET('ü', 'q?') CHARSET latin1)",
    "(a ENUM('日本', 'b') CHARSET sjis, b ENUM('é', 'b') CHARSET utf16, c ENUM('a', 'b') CHARSET binary)",
]
NOT_IN_57 = ["(a INT, b INT INVISIBLE, c TEXT)", r"(a ENUM('n\0l'))"]
ONLY_IN = {
    "mariadb": [
        "(a UUID PRIMARY KEY, b INET4, c INET6, d TEXT COMPRESSED, e TEXT COLLATE uca1400_ai_ci)",
        "(a TEXT NOT NULL, UNIQUE (a))",
        "(a INT PRIMARY KEY) WITH SYSTEM VERSIONING",
        "(a INT PRIMARY KEY, s TIMESTAMP(6) AS ROW START, e TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)) "
        "WITH SYSTEM VERSIONING",
    ],
    "mysql80": ["(a INT NOT NULL, UNIQUE ((a + 1)))"],
    "mysql96": ["(a VECTOR(3))"],
}


def test_the_server_describes_a_table_as_its_create_statement_does(any_db):
    flavour = any_db.server.flavour
    bodies = TABLES + NOT_IN_57 * (flavour != "mysql57") + ONLY_IN.get(flavour, [])
    statements = [f"CREATE TABLE t{number} {body}" for number, body in enumerate(bodies)]
    any_db.sql(*statements, "CREATE VIEW v AS SELECT 1")
    catalog = loaded(any_db.url)
    parsed = Catalog(catalog.dialect)
    parsed.define_database(any_db.name, "utf8mb4", complete=True)
    for number, statement in enumerate(statements):
        name = f"t{number}"
        parsed.apply(parse(statement.encode(), DdlContext(catalog.dialect, any_db.name, 0, "utf8mb4", "")))
        assert catalog.why_unknown(any_db.name, name) == "", statement
        assert comparable(catalog.table(any_db.name, name)) == comparable(parsed.table(any_db.name, name)), statement
        assert loaded_alone(any_db, name).definition(any_db.name, name) == catalog.definition(any_db.name, name)
    assert catalog.is_view(any_db.name, "v")
    assert [name for name in catalog.names() if name[0] == "mysql" and catalog.why_unknown(*name)] == []


def test_a_label_that_the_server_misprints_is_exact_or_its_table_is_unknown(any_db):
    def labels():
        table = loaded_alone(any_db, "t").table(any_db.name, "t")
        return table and [column.labels for column in table.columns]

    exact = [("😀", "why?"), ("x", "y", "😎?")]
    any_db.sql("CREATE TABLE t (a ENUM('😀', 'why?'), b SET('x', 'y', '😎?') NOT NULL)")
    assert labels() == (exact if any_db.server.flavour in ("mysql96", "mariadb") else None)
    any_db.sql("INSERT INTO t VALUES (1, 7), (2, 4)")
    assert labels() == exact


def test_names_that_differ_in_case_are_different_tables(any_db):
    if any_db.sql("SELECT @@lower_case_table_names")[0][0]:
        pytest.skip("this file system ignores case")
    any_db.sql("CREATE TABLE t (a INT)", "CREATE TABLE T (b INT)")
    for name, column in ("t", "a"), ("T", "b"):
        for catalog in loaded(any_db.url), loaded_alone(any_db, name):
            assert [each.name for each in catalog.table(any_db.name, name).columns] == [column]


def test_a_name_is_taken_to_be_free_only_where_the_account_sees_every_table(any_db):
    user = f"reads_{any_db.name}"
    with closing(any_db.server.database()) as other:
        other.sql("CREATE TABLE shown (a INT)", "CREATE TABLE hidden (a INT)", "CREATE TABLE part (a INT, b INT)")
    any_db.sql(
        "CREATE TABLE t (a ENUM('😀'))",
        "INSERT INTO t VALUES (1)",
        f"CREATE USER {user} IDENTIFIED BY 'secret'",
        f"GRANT SELECT ON {any_db.name}.* TO {user}",
        f"GRANT SELECT ON {other.name}.shown TO {user}",
        f"GRANT SELECT (b) ON {other.name}.part TO {user}",
    )
    catalog = loaded(f"mysql://{user}:secret@127.0.0.1:{any_db.server.port}")
    any_db.sql(f"DROP USER {user}")
    assert catalog.table(any_db.name, "t").columns[0].labels == ("😀",)
    assert catalog.table(other.name, "shown")
    assert "did not exist" in catalog.why_unknown(any_db.name, "later")
    assert "not been seen" in catalog.why_unknown(other.name, "hidden")
    assert "not been seen" in catalog.why_unknown("elsewhere", "t")
    assert "lacks SELECT" in catalog.why_unknown(other.name, "part")


def test_a_table_that_the_server_lacks_is_unknown(db):
    assert "dropped" in loaded_alone(db, "gone").why_unknown(db.name, "gone")


def test_foreign_keys_are_loaded_with_select_alone_and_are_unknown_where_that_is_refused(any_db):
    db, user = any_db.name, f"keys_{any_db.name}"
    any_db.sql(
        "CREATE TABLE p (a INT, `b``)` INT, PRIMARY KEY (a, `b``)`))",
        "CREATE TABLE c (x INT COMMENT 'it''s \\\\', y INT, z BINARY(2) DEFAULT x'ff27', CONSTRAINT `k``é` "
        "FOREIGN KEY (y, x) REFERENCES p (a, `b``)`) ON DELETE SET NULL ON UPDATE CASCADE, CHECK (z <> ','))",
        f"CREATE USER {user}",
        f"GRANT SELECT ON {db}.p TO {user}",
    )
    url, names = f"mysql://{user}@127.0.0.1:{any_db.server.port}", [(db, "c"), (db, "p")]
    with SourceServer.connect(SourceUrl.parse(url)) as server:
        assert load_foreign_keys(server.dialect, server.query, names) == {(db, "c"): None, (db, "p"): ()}
    any_db.sql(f"GRANT SELECT (x, y, z) ON {db}.c TO {user}")
    assert loaded(url).definition(db, "c").foreign_keys is None
    any_db.sql(f"REVOKE SELECT (x, y, z) ON {db}.c FROM {user}", f"GRANT SELECT ON {db}.c TO {user}")
    key = ForeignKey("k`é", ("y", "x"), (db, "p"), ("a", "b`)"), "set null", "cascade")
    for catalog in loaded(url), loaded_alone(any_db, "c"):
        assert catalog.definition(db, "c").foreign_keys == (key,)
    any_db.sql(f"DROP USER {user}")


def test_tables_without_foreign_keys_are_loaded_without_a_query_each(db):
    db.sql("CREATE TABLE one (a INT)", "CREATE TABLE two (a INT)")
    with SourceServer.connect(SourceUrl.parse(db.url)) as server:
        query = Mock(wraps=server.query)
        found = load_foreign_keys(server.dialect, query, [(db.name, "one"), (db.name, "two")])
    assert list(found.values()) == [(), ()]
    assert "SHOW CREATE" not in str(query.call_args_list)
