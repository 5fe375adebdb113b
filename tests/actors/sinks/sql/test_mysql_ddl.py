import itertools
import json
from functools import partial
from operator import methodcaller

import pytest

from tailrace.actors.sinks.sql.metadata_tables import stored_fields
from tailrace.protocol import charsets
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, TableIndex, diff_by_name
from tests.actors.sinks.sql.mysql_writers import DESTINATIONS, ID, Copy, schema, text
from tests.actors.sinks.sql.test_fencing import DDL, freeze_at_each
from tests.actors.sinks.sql.test_mysql_rows import FIRST, SECOND, VALUES
from tests.protocol.binlog.characters import every_character
from tests.support import clusters, replicas, servers
from tests.support.errors import raises

N = Column("n", "int")


def many(count, column):
    return [column._replace(name=f"c{n}") for n in range(count)]


@pytest.mark.parametrize("flavour", DESTINATIONS)
@pytest.mark.parametrize("values", [FIRST, SECOND], ids=["first", "second"])
def test_new_columns_of_every_type_are_filled_in_place(flavour, values):
    with Copy(flavour).opened() as copy:
        copy.create(schema(ID), [(1,), (2,)])
        fills = {column.name: value for column, value in zip(VALUES, values, strict=True)}
        copy.alter(schema(ID, *VALUES, N), fills)
        copy.write([nulls := (3, *[None] * len(VALUES), 3)])
        assert copy.read() == [(1, *values, None), (2, *values, None), nulls]
        assert copy.types()["flag"] == "tinyint(1)"


@pytest.mark.parametrize("flavour", DESTINATIONS[1:])
def test_a_column_that_is_no_large_object_is_filled_without_rebuilding_the_table(flavour):
    with Copy(flavour).opened() as copy:
        copy.create(schema(ID), [(1,)])
        tables = "INNODB_SYS_TABLES" if "mariadb" in flavour else "INNODB_TABLES"
        identity = f"SELECT TABLE_ID FROM information_schema.{tables} WHERE NAME = '{copy.database}/t'"
        (before,), columns = copy.sql(identity), list(VALUES)[:-5]
        copy.alter(schema(ID, *columns), {column.name: VALUES[column][0] for column in columns})
        assert copy.sql(identity) == [before]


@pytest.mark.parametrize("flavour", DESTINATIONS)
@pytest.mark.parametrize("name", ["stamp", "long"])
def test_a_filled_column_may_join_the_key_wherever_the_writer_is_killed(flavour, name):
    column = next(column for column in VALUES if column.name == name)
    new, (value, other) = schema(ID, column, key=(name, "id")), VALUES[column]
    for count in itertools.count():
        with Copy(flavour).opened() as copy:
            copy.create(schema(ID), [(1,)])
            is_killed = copy.is_killed_after(count, lambda copy=copy: copy.alter(new, {name: value}))
        with copy.opened():
            copy.write([(1, other), (1, value)])
            assert set(copy.read()) == {(1, value), (1, other)} and len(copy.read()) == 2
        if not is_killed:
            break


@pytest.mark.parametrize("flavour", DESTINATIONS)
def test_users_indexes_follow_columns_that_are_renamed_dropped_or_become_too_long(flavour):
    with Copy(flavour).opened() as copy:
        copy.create(schema(ID, N, *(text(name, 9) for name in "abcd")), [(1, 1, *"aa11"), (2, 2, *"ab22")])
        indexes = "KEY a (a), UNIQUE an (a, n), KEY n (n), UNIQUE ba (b, a), KEY c (c(3)), KEY d (d, id), UNIQUE i (id)"
        copy.sql("ALTER TABLE t ADD " + indexes.replace(", KEY", ", ADD KEY").replace(", UNIQUE", ", ADD UNIQUE"))
        if has_expressions := flavour in ("mysql84", "mysql96"):
            copy.sql("ALTER TABLE t ADD KEY e1 ((LOWER(a))), ADD KEY e2 ((n + 1)), ADD KEY e3 ((id + 1))")
        copy.alter(
            schema(
                ID._replace(name="k"), text("a"), text("b", 900), N._replace(name="c"), Column("d", "json"), key=("k",)
            ),
            k="id",
        )
        assert copy.read() == [(1, "a", "a", 1, "1"), (2, "a", "b", 2, "2")]
    assert copy.indexes() == {
        "PRIMARY": [True, "k"],
        "i": [True, "k"],
        "a": [False, "a"],
        "an": [False, "a"],
        "ba": [False, "b", "a"],
        "c": [False, "c"],
        "d": [False, "k"],
        **({"e3": [False, None]} if has_expressions else {}),
    }


WIDE = {
    "over the row's limit in utf8mb4": (40, text("", 500, "gbk"), "订" * 500),
    "over the page's limit in utf8mb4": (60, text("", 60, "gbk"), "订" * 60),
    "too many for a page in utf8mb4": (350, text("", 20, "cp1251"), "я" * 20),
    "at the row's limit without NULL flags": (19, text("", 3447, "latin1"), "é" * 3447),
    "from MyISAM": (100, Column("", "binary", length=200), b"\xff" * 200),
}


@pytest.mark.parametrize("flavour", DESTINATIONS)
@pytest.mark.parametrize(("count", "column", "value"), WIDE.values(), ids=WIDE)
def test_the_longest_row_of_a_wide_table_fits_whether_it_is_created_or_grows(flavour, count, column, value):
    wide, row = schema(ID, *many(count, column)), (1, *[value] * count)
    with Copy(flavour).use_account().opened() as copy:
        copy.create(wide, [row])
        assert copy.read() == [row]
        copy.alter(schema(ID, *many(5, column)))
        copy.sql("CREATE INDEX mine ON t (c4(9))")
        copy.alter(wide)
        copy.write([(2, *row[1:])])
        assert copy.read() == [(*row[:6], *[None] * (count - 5)), (2, *row[1:])]


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_a_table_that_needs_the_sources_character_sets_keeps_every_character_of_them(flavour):
    compact = [name for name, charset in charsets.CHARSETS.items() if charset.max_bytes < 4 and name != "binary"]
    texts = [charsets.decode(b"".join(every_character(name)), name) for name in compact]
    columns = [*(text(name, 500, name) for name in compact), *many(300, text("", 20, "cp1251"))]
    starts = range(0, max(map(len, texts)), 500)
    rows = [(at, *(each[at : at + 500] for each in texts), *[None] * 300) for at in starts]
    with Copy(flavour).opened() as copy:
        copy.create(schema(ID, *columns), rows)
        assert sorted(copy.read()) == rows
    assert "CHARACTER SET gbk" in copy.sql("SHOW CREATE TABLE t")[0][1]


def test_a_wide_table_with_the_types_of_the_first_release_can_grow():
    column = text("", 60, "gbk")
    with Copy("mysql84").opened() as copy:
        copy.sql(f"CREATE TABLE t (id INT PRIMARY KEY, {', '.join(f'c{n} VARCHAR(60)' for n in range(59))})")
        copy.commit(DestinationTable((copy.database, "t"), schema(ID, *many(59, column))))
        copy.alter(schema(ID, *many(60, column)))
        copy.write([row := (1, *["订" * 60] * 60)])
        assert copy.read() == [row]


def follow_keys(copy):
    """Takes a table through no key, a long key and a primary key."""
    columns, rows = (ID, text("v")), [(1, "a"), (2, "b")]
    copy.create(schema(*columns, key=()), rows)
    assert copy.sql("SELECT * FROM t ORDER BY id") == rows
    for key in (("v",), ("id",), (), ("id",), ("v", "id"), ()):
        copy.alter(schema(*columns, key=key))
        assert copy.sql("SELECT * FROM t ORDER BY id") == rows
        assert copy.indexes()["PRIMARY"] == [True, "id" if key == ("id",) else "_tailrace_row"]
        assert copy.indexes().get("_tailrace_key") == ([False, *key] if "v" in key else None)
    copy.stage(copy.table.schema, rows := [(3, "c"), (3, "c")])
    copy.replace()
    assert copy.sql("SELECT * FROM t") == rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flavour", "variable"),
    [
        ("mysql84", "sql_require_primary_key"),
        ("mysql84", "sql_generate_invisible_primary_key"),
        ("mariadb", "innodb_force_primary_key"),
    ],
)
def test_a_server_that_requires_primary_keys_needs_no_grant(flavour, variable):
    with servers.own(flavour) as server:
        with Copy(server).use_account().opened() as older:
            older.create(schema(ID, key=()), [(1,)])
        server.sql(f"SET GLOBAL {variable} = ON")
        with Copy(server).use_account().opened() as copy:
            follow_keys(copy)
        with older.opened():
            older.alter(schema(ID, N, key=()))
            assert older.read() == [(1, None)]


def test_a_key_that_mysql_generated_gives_way_to_the_sources():
    with Copy("mysql84").opened() as copy:
        copy.server.sql("SET sql_generate_invisible_primary_key = ON", f"CREATE TABLE {copy.database}.t (id INT)")
        copy.commit(DestinationTable((copy.database, "t"), schema(ID, key=())))
        copy.alter(schema(ID))
    assert (list(copy.types()), copy.indexes()) == (["id"], {"PRIMARY": [True, "id"]})


@pytest.mark.slow
def test_a_galera_cluster_is_a_destination_without_named_locks(tailrace, shop):
    with clusters.galera("--general-log", "--log-output=TABLE") as (first, second):
        with Copy(first).opened() as copy:
            follow_keys(copy)
        shop.sql("INSERT INTO t VALUES (1, 'a')")
        copy = Copy(first)
        tailrace("run", shop.url, "--until-end", *copy.to())
        assert second.sql("SET wsrep_sync_wait = 1", f"SELECT * FROM {copy.database}.t") == [(1, "a")]
        loop = ("run", f"{second.url}/{copy.database}", "--state", "other", "--until-end", *copy.to())
        assert tailrace.error(*loop, status=2).code == "destination.loop"
        on_second = methodcaller("replace", f":{first.port}/", f":{second.port}/")
        first.sql("SET GLOBAL wsrep_sync_wait = 1")
        assert freeze_at_each(DDL, partial(replicas.Mysql, first), on_second) > 5
        assert not first.sql("SELECT 1 FROM mysql.general_log WHERE argument LIKE 'SELECT GET\\_LOCK%'")


@pytest.mark.parametrize("flavour", DESTINATIONS)
def test_copied_indexes_fit_any_columns_and_never_stand_in_the_way(flavour, caplog):
    tiny = Column("tiny", "tinytext", charset="utf8mb4")
    columns = (ID, text("a", 700), text("b"), tiny, Column("doc", "json"), Column("place", "point"))
    wanted = {"ab": ("a", "b"), "tiny": ("tiny",), "doc": ("doc",), "place": ("place", "id"), "a": ("a",)}
    indexes = [TableIndex(*each) for each in wanted.items()]
    with Copy(flavour).use_account().opened() as copy:
        copy.writer.create_table(table := DestinationTable((copy.database, "t"), schema(*columns, key=())))
        for index in indexes * 2:
            copy.writer.create_index(table, index)
        copy.commit(table)
        assert sorted(copy.indexes().values()) == [[False, *each] for each in (["a"], ["a", "b"], ["id"], ["tiny"])]
        copy.write([(1, "😀" * 700, "😀" * 9000, "t", None, None)])
        copy.alter(schema(ID, text("a", 9000), *columns[2:]))
        for index in indexes * 2:
            copy.writer.drop_index(copy.table, index)
        copy.writer.create_index(copy.table, TableIndex("odd", ("missing",)))
        copy.commit()
        assert list(copy.indexes()) == ["PRIMARY"] and "odd" in caplog.text


def test_copied_indexes_leave_room_for_a_key():
    with Copy("mariadb").opened() as copy:
        copy.create(schema(ID, *many(64, N), key=()))
        copy.sql(f"ALTER TABLE t {', '.join(f'ADD KEY (c{n})' for n in range(60))}")
        for n in range(60, 64):
            copy.writer.create_index(copy.table, TableIndex(f"i{n}", (f"c{n}",)))
        copy.commit()
        copy.alter(copy.table.schema._replace(key=("id",)))
    assert len(copy.indexes()) == 63


def alter_twice_and_rename(copy):
    """The second step fails while two rows have the same `n`."""
    table, wider, keyed = copy.table, schema(ID, N, text("v")), schema(ID, N, text("v"), key=("n",))
    copy.writer.alter_table(table, diff_by_name(table.schema, wider))
    copy.writer.alter_table(table._replace(schema=wider), diff_by_name(wider, keyed))
    copy.writer.rename_table(table.name, name := (copy.database, "u"))
    with raises("table.duplicate_key", "shop.t", "ALTER"):
        copy.commit(DestinationTable(name, keyed))
    return wider, keyed


@pytest.mark.parametrize("is_fixed", [True, False])
def test_a_later_step_that_fails_is_retried_and_then_left_to_a_snapshot(is_fixed):
    with Copy("mysql84").opened() as copy:
        copy.create(schema(ID, N), [(1, 5), (2, 5)])
        wider, keyed = alter_twice_and_rename(copy)
    if is_fixed:
        copy.sql("UPDATE t SET n = id")
    with copy.opened():
        table = copy.table
        assert (table.name[1], table.schema) == ("u", keyed if is_fixed else wider)
        assert table.is_frozen == table.is_stale == (not is_fixed) and len(copy.read()) == 2
        copy.stage(keyed, rows := [(1, 1, "a")])
        copy.replace()
        assert copy.read() == rows


def test_a_failed_step_that_the_first_release_stored_is_left_to_a_snapshot():
    with Copy("mysql84").opened() as copy:
        table = DestinationTable((copy.database, "t"), schema(ID))
        create = f"CREATE TABLE `{copy.database}`.`t` (a VARCHAR(16000), b VARCHAR(16000))"
        steps = [["DROP TABLE IF EXISTS t", None, None], [create, table.name, "tailrace 0"]]
        intent = json.dumps((1, steps, [[("shop", "t"), table[:3]]], stored_fields(copy.state.checkpoint)))
    copy.server.sql((f"UPDATE {copy.database}._tailrace_cursor SET intent = %s", [intent]))
    with copy.opened():
        assert copy.table.is_stale
        copy.stage(schema(ID), [(1,)])
        copy.replace()
        assert copy.read() == [(1,)]


def test_every_refusal_names_its_table_and_no_value():
    copy = Copy("mysql84").use_account("CREATE, SELECT, INSERT, UPDATE, DELETE")
    with copy.opened(), raises("destination.refused", "shop.t", "1117"):
        copy.create(schema(*many(1100, N), key=()))
    with copy.opened():
        copy.create(schema(ID, text("v", 3)), [(1, "a")])
        with raises("destination.refused", "shop.t", "ALTER command denied"):
            copy.alter(schema(ID))
    copy.sql("CREATE TRIGGER no BEFORE DELETE ON t FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'secret'")
    with copy.opened():
        with raises("table.unstorable_value", "shop.t.v"):
            copy.write([(1, "long")])
        with raises("destination.refused", "shop.t", "1644") as caught:
            copy.writer.delete_matching(copy.table, copy.writer.encode(copy.table, [ID], [(1,)]), 1)
    assert "secret" not in str(caught.value)


def test_columns_are_stored_alike_if_only_what_the_destination_ignores_differs():
    with Copy("mariadb").opened() as copy:
        copy.create(schema(ID, old := text("v", 9, "gbk")))
        others = (text("w", 9)._replace(nullable=False, default="'a'"), text("v", 8, "gbk"), text("v", 9, "latin1"))
        assert [copy.writer.stores_alike(copy.table, old, new) for new in others] == [True, False, False]


def test_a_users_column_with_a_binary_default_does_not_stop_a_schema_change():
    """MariaDB prints that default raw in SHOW CREATE TABLE, where it is not UTF-8."""
    with Copy("mariadb").opened() as copy:
        copy.create(schema(ID), [(1,)])
        copy.sql("ALTER TABLE t ADD mine BINARY(2) DEFAULT x'fffe'")
        copy.alter(schema(ID, N))
        assert copy.read() == [(1, None)]
