"""What users build on a table outlasts changes to it, or the error names it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tailrace.protocol.schema.table import Column
from tests.actors.sinks.sql.writers import both, copy_at, in_postgres, in_sqlite, schema
from tests.support.cluster import wait_for
from tests.support.errors import raises

NARROW = schema(id="int", n="int", gone="int")
WIDE = schema(id="bigint", n="bigint", gone="int")
BLOCKED = "table.dependent_object"


def role(copy, suffix=""):
    name = copy.replica.url.rpartition("/")[2] + suffix
    copy.sql(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'")
    return name


def catalog(copy):
    """Returns all that PostgreSQL records about users' objects, apart from their columns' types."""
    public = "pg_class c WHERE relnamespace = 'public'::regnamespace"
    effective = "coalesce(relacl, acldefault('r', relowner))"
    grants = "(SELECT array_agg(item::text ORDER BY item::text) FROM unnest({}) item)"
    return {
        repr(row)
        for select in (
            f"SELECT relname, relowner, {grants.format(effective)}, reloptions, relrowsecurity FROM {public}",
            f"SELECT attrelid::regclass::text, attname, {grants.format('attacl')} FROM pg_attribute"
            " WHERE attacl IS NOT NULL AND attrelid > 16383",
            "SELECT (pg_identify_object(classoid, objoid, objsubid)).identity, description FROM pg_description"
            " WHERE objoid > 16383",
            "SELECT pg_get_triggerdef(oid), tgenabled FROM pg_trigger WHERE NOT tgisinternal",
            "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE oid > 16383",
            "SELECT adrelid::regclass::text, pg_get_expr(adbin, adrelid) FROM pg_attrdef",
            "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
            "SELECT * FROM pg_policies",
            "SELECT * FROM pg_rules WHERE schemaname = 'public'",
            "SELECT pubname, tablename FROM pg_publication_tables",
        )
        for row in copy.sql(select)
    }


def build_on(copy):
    owner, reader = role(copy, "_owner"), role(copy, "_reader")
    copy.sql(f"""
        CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE VIEW "First View" WITH (security_barrier) AS SELECT id, n FROM t WHERE n > 0 WITH CHECK OPTION;
        CREATE VIEW second AS SELECT id AS k FROM "First View";
        CREATE VIEW third AS SELECT n FROM second JOIN t ON id = k;
        ALTER VIEW second OWNER TO {owner}; GRANT SELECT ON "First View" TO {owner} WITH GRANT OPTION;
        GRANT SELECT (n), UPDATE (n) ON third, t TO {reader}; GRANT SELECT ON second, t TO PUBLIC;
        ALTER VIEW third ALTER n SET DEFAULT 5;
        CREATE TRIGGER instead INSTEAD OF INSERT ON third FOR EACH ROW EXECUTE FUNCTION pass();
        CREATE RULE never AS ON DELETE TO third DO INSTEAD NOTHING;
        CREATE TRIGGER watch BEFORE UPDATE OF n ON t FOR EACH ROW EXECUTE FUNCTION pass();
        ALTER TABLE t DISABLE TRIGGER watch, ENABLE ROW LEVEL SECURITY, SET (fillfactor = 90),
            ADD CONSTRAINT positive CHECK (id > 0), ADD serial_no serial, ADD line int GENERATED ALWAYS AS IDENTITY;
        CREATE POLICY few ON t FOR SELECT TO {reader}, {owner} USING (n < 9);
        CREATE INDEX mine ON t (n DESC) WHERE id > 0;
        CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1);
        CREATE PUBLICATION onward FOR TABLE t;
        COMMENT ON VIEW second IS 'it''s'; COMMENT ON COLUMN third.n IS 'n'; COMMENT ON TRIGGER watch ON t IS 'watch';
        COMMENT ON TABLE t IS 't'; COMMENT ON COLUMN t.n IS 'n'; COMMENT ON INDEX mine IS 'mine';
        COMMENT ON CONSTRAINT positive ON t IS 'positive';
        ALTER DEFAULT PRIVILEGES GRANT INSERT ON TABLES TO {reader}
    """)


@in_postgres
@pytest.mark.parametrize("method", ["alter", "replace"])
def test_columns_are_widened_under_nested_views_that_keep_all_their_properties(copy, method):
    copy.create(NARROW, (1, 1, 1))
    build_on(copy)
    before = catalog(copy)
    copy.alter(WIDE) if method == "alter" else copy.replace(WIDE, (1, 1, 1))
    copy.write("upsert", (2, 2**40, 2))
    assert copy.sql("SELECT n FROM third ORDER BY n") == [(1,), (2**40,)]
    assert catalog(copy) == before and copy.sql("SELECT * FROM child") == [(1,)]


@in_postgres
def test_a_table_whose_column_numbers_have_run_out_is_rebuilt_with_all_that_was_built_on_it(copy):
    copy.create(NARROW, (1, 1, 1))
    build_on(copy)
    before, own = catalog(copy), {"id": "int", "n": "int", "gone": "int"}
    for round in range(3):
        copy.alter(schema(**own, **{f"c{round}_{at}": "int" for at in range(700)}), **{f"c{round}_0": 7})
    assert copy.sql("SELECT c2_0 FROM t") == [(7,)]
    copy.alter(NARROW)
    copy.write("upsert", (2, 2, 2))
    assert catalog(copy) == before and copy.sql("SELECT * FROM child") == [(1,)]
    assert copy.sql("SELECT id, serial_no, line > 1 FROM t ORDER BY id") == [(1, 1, False), (2, 2, True)]
    assert copy.sql("SELECT n FROM third ORDER BY n") == [(1,), (2,)]


@in_postgres
@pytest.mark.parametrize(
    ("statement", "type"),
    [
        ("CREATE MATERIALIZED VIEW daily AS SELECT n FROM t", "bigint"),
        ("CREATE VIEW plain AS SELECT n FROM t; CREATE MATERIALIZED VIEW daily AS SELECT * FROM plain", "bigint"),
        ("CREATE VIEW daily AS SELECT n + 1 FROM t", "text"),
    ],
)
def test_a_view_that_cannot_be_created_again_is_named_and_the_hint_works(copy, statement, type):
    copy.create(NARROW, (1, 1, 1))
    copy.sql(statement)
    changed = schema(id="int", n=type, gone="int")
    with raises(BLOCKED, f"public.t.n to {type}", "view public.daily"):
        copy.alter(changed)
    copy.reopen()
    assert len(copy.sql("SELECT * FROM daily")) == 1
    copy.sql(f"DROP {'MATERIALIZED' * (type == 'bigint')} VIEW daily")
    copy.alter(changed)


@in_postgres
def test_a_view_that_relies_on_the_primary_key_outlasts_changes_of_type(copy):
    copy.create(NARROW, (1, 1, 1))
    copy.sql("CREATE VIEW daily AS SELECT id, n, count(*) FROM t GROUP BY id")
    copy.alter(WIDE)
    copy.replace(NARROW, (2, 2, 2))
    assert copy.sql("SELECT * FROM daily") == [(2, 2, 1)]


@in_postgres
@pytest.mark.parametrize("method", ["alter", "replace"])
def test_a_view_is_locked_before_its_table_so_that_no_reader_deadlocks(copy, method):
    copy.create(NARROW, (1, 1, 1))
    copy.sql("CREATE VIEW daily AS SELECT n FROM t")
    with ThreadPoolExecutor() as pool, psycopg.connect(copy.replica.url) as reader:
        reader.execute("SELECT * FROM daily")
        change = pool.submit(getattr(copy, method), schema(id="int", n="bigint"))
        awaited = "SELECT relation::regclass::text FROM pg_locks WHERE NOT granted"
        wait_for(lambda: copy.sql(awaited))
        assert copy.sql(awaited) == [("daily",)]
    change.result()


@in_postgres
def test_a_view_that_the_account_may_not_drop_is_named(copy):
    account = role(copy)
    copy.sql(f"DROP SCHEMA tailrace CASCADE; ALTER DATABASE {account} OWNER TO {account}")
    url = f"postgresql://{account}:secret@127.0.0.1:{copy.replica.server.port}/{account}"
    with copy_at(copy.replica, url) as limited:
        limited.create(NARROW, (1, 1, 1))
        copy.sql("CREATE SCHEMA reports; CREATE VIEW reports.daily AS SELECT n FROM t")
        with raises(BLOCKED, "public.t.n", "view reports.daily"):
            limited.alter(schema(id="int", n="bigint", gone="int"))


@both
@pytest.mark.parametrize("type", ["int", "text"])
def test_a_dropped_column_takes_its_indexes_with_it_and_a_view_that_uses_it_is_named(copy, type):
    copy.create(NARROW, (1, 1, 1))
    copy.sql(
        "CREATE INDEX kept ON t (n)", "CREATE INDEX pair ON t (n, gone)", "CREATE INDEX part ON t (n) WHERE gone > 0"
    )
    copy.sql('CREATE VIEW daily AS SELECT "gone" FROM t', "CREATE VIEW other AS SELECT n FROM t")
    with raises(BLOCKED, "public.t.gone", "daily"):
        copy.alter(schema(id="int", n=type))
    copy.reopen()
    copy.sql("DROP VIEW daily")
    copy.alter(schema(id="int", n=type))
    assert copy.indexes() & {"kept", "pair", "part"} == {"kept"} and len(copy.sql("SELECT * FROM other")) == 1


@both
def test_views_indexes_and_triggers_follow_a_column_that_is_renamed_and_retyped(copy):
    copy.create(NARROW, (1, 1, 1))
    copy.sql("CREATE INDEX kept ON t (n)", "CREATE VIEW daily AS SELECT n AS total FROM t")
    copy.log_changes()
    copy.alter(schema("id m", id="int", m=Column("", "decimal", length=9, scale=0)), {"m": "n"})
    copy.write("upsert", (2, "2"))
    assert copy.sql("SELECT CAST(total AS int) FROM daily ORDER BY 1") == [(1,), (2,)]
    assert "kept" in copy.indexes() and copy.log() == ["INSERT 2"]


@in_postgres
def test_a_table_under_a_view_is_renamed_but_not_dropped(copy):
    copy.create(NARROW, (1, 1, 1))
    copy.sql("CREATE VIEW daily AS SELECT count(*) FROM t")
    copy.writer.rename_table(copy.table.name, ("other", "u"))
    copy.commit()
    assert copy.sql("SELECT * FROM daily") == [(1,)]
    with raises(BLOCKED, "drop other.u", "view public.daily"):
        copy.writer.drop_table(("other", "u"))


@in_postgres
def test_a_users_foreign_key_is_named_and_loses_no_row(copy):
    copy.create(NARROW, (1, 1, 1))
    copy.sql("CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE)", "INSERT INTO child VALUES (1)")
    with raises(BLOCKED, "public.t", "child"):
        copy.replace(schema("n", id="int", n="int"), (1, 1))


@in_sqlite
def test_a_view_whose_table_is_dropped_is_named_and_stops_no_later_change(copy, caplog):
    copy.create(NARROW, (1, 1, 1))
    other = copy.make("other", NARROW, [])
    copy.sql("CREATE VIEW daily AS SELECT n FROM other")
    copy.writer.drop_table(other.name)
    assert "daily" in caplog.text
    copy.alter(schema(id="int", m="int"), {"m": "n"})
    copy.writer.rename_table(copy.table.name, ("", "u"))
    copy.make("other", NARROW, [(5, 5, 5)])
    assert copy.sql("SELECT * FROM daily") == [(5,)]


@in_sqlite
@pytest.mark.parametrize(
    "statement",
    [
        "CREATE VIEW daily (a, b, c) AS SELECT * FROM t",
        "CREATE VIEW daily AS SELECT gone FROM everything",
        "CREATE TRIGGER daily AFTER INSERT ON t BEGIN SELECT NEW.gone; END",
    ],
)
def test_whatever_would_break_without_a_column_is_named(copy, statement):
    copy.create(NARROW, (1, 1, 1))
    copy.sql("CREATE VIEW everything AS SELECT * FROM t", statement)
    with raises(BLOCKED, "public.t.gone", "daily"):
        copy.alter(schema(id="int", n="text"))


@both
def test_every_refusal_names_its_table(copy):
    copy.create(NARROW, (1, 1, 1), (2, 1, 1))
    with raises("table.duplicate_key", "public.t"):
        copy.alter(schema("n", id="int", n="int"))
    copy.reopen()
    with raises("destination.refused", "public.t"):
        copy.make("wide", schema("", **{f"c{at}": "int" for at in range(2001)}), [])
    copy.reopen()
    copy.sql("ALTER TABLE t RENAME COLUMN n TO mine")
    with raises("destination.refused", "public.t"):
        copy.write("update_rows", (1, 1, 1))
