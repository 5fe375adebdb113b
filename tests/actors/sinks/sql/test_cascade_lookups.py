"""No call of a cascade scans its table, by each database's own count of the work that it does."""

from functools import partial

import pytest

from tailrace.protocol.schema.table import Column
from tests.actors.sinks.sql.children import ALL_KINDS, only, text
from tests.actors.sinks.sql.test_cascades import CASES
from tests.actors.sinks.sql.writers import schema
from tests.support import replicas

pytestmark = pytest.mark.slow

ROWS = 4000
MANY = 210
"""More rows than fit in one statement for MySQL."""
_POSTGRES_READS = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'public'::regnamespace"""


def rows_read(children, call):
    """SQLite counts only the steps of its programs. A scan takes at least three for each row."""
    query, steps = children.writer.query, []

    def count():
        if children.kind == "sqlite":
            return len(steps) * 10 // 3
        if children.kind == "postgresql":
            return query(_POSTGRES_READS)[0][0]
        return sum(int(value) for _, value in query("SHOW SESSION STATUS LIKE 'Handler_read%'"))

    children.writer.begin()
    if children.kind == "sqlite":
        children.writer._connection.set_progress_handler(lambda: steps.append(1), 10)
    before = count()
    call()
    return count() - before


def assert_looks_up(child, names, rows, many=MANY):
    """Each call gets one row and then many, from the end of the table. It takes the rows that it uses from `rows`."""
    order = [column.name for column in child.table.schema.columns]
    if child.copy.kind == "sqlite":
        many = min(many, 50)
    for count in (1, many):
        match = [[row[order.index(name)] for name in names.split()] for row in rows[-count:]]
        del rows[-count:]

        def select(match=match):
            assert len(child.select(names, match, "id", limit=len(match))) == len(match)

        def update(match=match):
            child.update(names, match, n=1)

        for call in (select, update, lambda match=match: child.delete(names, match)):
            assert rows_read(child.copy, call) < 100 + 12 * count < ROWS, (names, count, call)
        assert child.select(names, match, "id") is None


def mislead(child):
    """Leaves statistics by which the table is tiny, and all its rows have the same values."""
    name, kind = child.writer.format_name(child.table.name), child.copy.kind
    if kind in ("sqlite", "postgresql"):
        child.copy.sql(*[f"ALTER TABLE {name} SET (autovacuum_enabled = off)"] * (kind != "sqlite"), f"ANALYZE {name}")
    else:
        child.copy.sql(f"ALTER TABLE {name} STATS_AUTO_RECALC = 0", f"ANALYZE TABLE {name}")
    child.copy.reopen()


COLUMNS = {"id": "int", "n": "int", "one": "int", "a": "int", "s": text(20), "b": Column("", "binary", length=4)}
COLUMNS |= {"long": Column("", "longtext", charset="utf8mb4"), "latin": text(20)._replace(charset="latin1")}


def row(id, value):
    return id, 0, 1, value, f"text {value}", value.to_bytes(4), f"long {value}", f"é {value}"


@ALL_KINDS
@pytest.mark.parametrize(
    ("key", "indexed", "by_key"),
    [("id", ["a", "s", "b", "long", "latin", "one s b"], []), ("s a id", [], ["s", "a s"]), ("", ["a"], [])],
)
def test_no_call_scans_a_table_that_has_outgrown_its_statistics(children, key, indexed, by_key):
    child = children(schema(key, **COLUMNS), [row(-at, 0) for at in range(20)])
    for names in indexed:
        child.create_index(names)
    children.commit()
    mislead(child)
    for names in (*indexed, *by_key) * 12:  # A server that caches plans has done so by now.
        child.select(names, [[row(0, 1)[list(COLUMNS).index(name)] for name in names.split()]], "id")
    child.add(rows := [row(at, at) for at in range(1, ROWS + MANY * len(indexed + by_key))])
    children.commit()
    if children.kind not in ("sqlite", "postgresql"):
        children.sql(f"FLUSH TABLES {child.table.name[1]}")  # The server takes the row count from the statistics again.
    for names in (*indexed, *by_key):
        assert_looks_up(child, names, rows)


@only("sqlite", "postgresql", "mysql57", "mysql84", "mariadb")
def test_a_column_of_any_type_is_looked_up_by_its_index(children):
    # MySQL's index does not tell texts apart that are equal by the default collation.
    cases = CASES | {name: (CASES[name][0], "z", *CASES[name][1:]) for name in ("varchar", "char", "latin1", "long")}
    columns = {f"c_{name}": type for name, (type, *_) in cases.items()}
    rows = [(at, *(values[0] for _, *values in cases.values())) for at in range(1000)]
    child = children(schema(id="int", **columns), [*rows, (-1, *(values[1] for _, *values in cases.values()))])
    for name in columns:
        child.create_index(name)
    children.commit()
    for name, (_, _, *others) in zip(columns, cases.values(), strict=True):
        for match in (others[:1], others):
            assert rows_read(children, partial(child.select, name, list(zip(match)), "id")) < 100, (name, match)


@only("postgresql", "mysql84", "mariadb")
def test_no_call_scans_a_table_whose_key_is_too_long_for_a_primary_key(children):
    rows = [(at, 0, f"{at}", "") for at in range(ROWS + MANY)]
    child = children(schema("s more", id="int", n="int", s=text(700), more=text(3000)), rows)
    child.add([(-1, 0, "", "x" * 3000)])
    children.commit()
    assert_looks_up(child, "s", rows)


@only("sqlite", "postgresql", "mysql84")
def test_a_new_index_on_a_staging_table_is_used_and_survives_a_change_of_columns(children):
    rows = [(at, 0, at) for at in range(ROWS + 2 * MANY)]
    child = children(schema(id="int", n="int", a="int"), rows, name="_tailrace_staging_t")
    child.writer.update_rows(child.table, child.encode("id n a", (0, 1, 0)))
    children.commit()
    child.create_index("a")
    children.commit()
    assert_looks_up(child, "a", rows)
    children.commit()
    child.alter(schema(id="bigint", n="int", b=Column("", "decimal", length=20, scale=0)), b="a")
    assert_looks_up(child, "b", rows)


@only("mysql57", "mysql84", "mariadb")
def test_the_limits_of_the_range_optimizer_cause_no_scan(children):
    names = " ".join(f"c{at}" for at in range(16))
    rows = [(at, 0, *[1] * 15, at) for at in range(ROWS + 2 * MANY)]
    child = children(schema(id="int", n="int", **dict.fromkeys(names.split(), "int")), rows, index=names)
    limit = "optimizer_max_sel_arg_weight" if children.kind == "mariadb" else "range_optimizer_max_mem_size"
    children.sql(f"SET GLOBAL {limit} = 1")
    try:
        children.reopen()
    finally:
        children.sql(f"SET GLOBAL {limit} = DEFAULT")
    assert_looks_up(child, names, rows)
    assert_looks_up(child, "id", rows)


@pytest.mark.parametrize("in_one_transaction", [False, True])
def test_the_first_cascade_in_postgresql_uses_its_new_index_after_an_update(tailrace, db, in_one_transaction):
    """A user's trigger records how many scans a DELETE makes. It is deferred, which forbids DDL."""
    replica, items = replicas.Postgres(), f"{db.name}.items"
    db.sql(
        "CREATE TABLE orders (id INT PRIMARY KEY)",
        "CREATE TABLE items (id INT PRIMARY KEY, n INT, a INT,"
        " FOREIGN KEY (a) REFERENCES orders (id) ON DELETE CASCADE)",
        "INSERT INTO orders VALUES (1), (2)",
        "INSERT INTO items VALUES (1, 0, 1), (2, 0, 2)",
    )
    tailrace(*(run := ("run", db.url, "--until-end", *replica.to())))
    scans = f"pg_stat_get_xact_numscans('{items}'::regclass)"
    replica.server.sql(
        replica.url.rpartition("/")[2],
        "CREATE TABLE scans (count INT)",
        f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN INSERT INTO public.scans VALUES ({scans}"
        " - nullif(current_setting('my.before', true), '')::int); RETURN NULL; END$$",
        "CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS"
        f" $$BEGIN PERFORM set_config('my.before', {scans}::text, true); RETURN NULL; END$$",
        f"CREATE TRIGGER mark BEFORE DELETE ON {items} EXECUTE FUNCTION mark()",
        f"CREATE CONSTRAINT TRIGGER note AFTER UPDATE OR DELETE ON {items} INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION note()",
    )
    db.sql(*["BEGIN"] * in_one_transaction, "UPDATE items SET n = 1", "DELETE FROM orders WHERE id = 1", "COMMIT")
    tailrace(*run)
    replica.check(db)
    assert replica.sql("SELECT max(count) FROM scans") == [(0,)]
