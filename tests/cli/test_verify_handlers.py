"""`tailrace verify` with the settings and the handlers of the run that wrote the destination."""

import json

import pytest

from tests.cli.test_verify import differences, is_clean, stock, writing
from tests.support import replicas
from tests.support.cluster import error_of

HANDLERS = """
from tailrace import Handler

class Shout(Handler):
    def before(self, events):
        with open("calls", "a") as calls:
            calls.write("x")
        for row in events.rows("*.t"):
            for image in filter(None, (row.before, row.after)):
                image["v"] = image["v"].upper()
        return events

class Measure(Handler):
    repeatable = True

    def start(self):
        self.column = "size"

    def before(self, events):
        for row in events.rows("*.t"):
            for image in filter(None, (row.before, row.after)):
                image[self.column] = len(image["v"])
            row.table = "odd" if row.key["id"] % 2 else "even"
        return events

class AsyncMeasure(Measure):
    async def start(self):
        super().start()

    async def before(self, events):
        return super().before(events)

class Watch(Handler):
    def after(self, events):
        return events
"""


def configure(tailrace, db, targets, *handlers):
    """Write tailrace.toml. Each handler is the text of one [[handler]], with DB for the database's name."""
    urls = ["out.jsonl", *(target.url for target in targets)]
    text = f'source = "{db.url}"\nto = {json.dumps(urls)}\n'
    tailrace.write(
        "tailrace.toml", text + "".join(f"[[handler]]\n{each}\n" for each in handlers).replace("DB", db.name)
    )
    tailrace.write("hash.key", "a key of sufficient length")
    tailrace.write("own.py", HANDLERS)


def verify(tailrace, *flags):
    return tailrace("verify", "--wait", "0.2s", *flags, check=False)


def sqlite_copy(tailrace, db, *handlers):
    configure(tailrace, db, [destination := replicas.Sqlite(tailrace.folder)], *handlers)
    tailrace("run", "--until-end")
    return destination


@pytest.mark.waits
def test_masked_filtered_renamed_and_merged_tables_compare_equal(tailrace, db):
    db.sql(
        "CREATE TABLE people (email VARCHAR(40) PRIMARY KEY, pin INT, note TEXT, born DATE, doc JSON)",
        "INSERT INTO people VALUES ('a@secret', 47, 'n', '2001-02-03', '[1.5]'), ('b@secret', NULL, '', NULL, 'null')",
        "CREATE TABLE orders (id INT PRIMARY KEY, status ENUM('new', 'paid'), total DECIMAL(6,2), memo TEXT)",
        "INSERT INTO orders VALUES (1, 'new', 5, ''), (2, 'paid', 7.5, ''), (3, 'paid', 0, ''), (4, 'paid', 1, '')",
        *(f"CREATE TABLE part_{n} (id INT PRIMARY KEY, v INT)" for n in range(3)),
        "INSERT INTO part_0 VALUES (1, 1), (2, 2)",
        "INSERT INTO part_1 VALUES (1, 3)",
        "CREATE TABLE scratch (id INT)",
        "CREATE TABLE junk (id INT)",
    )
    configure(
        tailrace,
        db,
        targets := replicas.every(tailrace.folder),
        'use = "keep-tables"\ntables = "*.*,!*.junk"',
        'use = "drop-tables"\ntables = "DB.scratch"',
        'use = "hash"\ntables = "DB.people"\ncolumns = "email"\nkey-file = "hash.key"',
        'use = "mask"\ntables = "DB.people"\ncolumns = "pin"',
        'use = "drop-columns"\ntables = "DB.people"\ncolumns = "note"',
        'use = "keep-rows"\ntables = "DB.orders"\nwhere = { status = "paid" }',
        'use = "drop-rows"\ntables = "DB.orders"\nwhere = { total = 0 }',
        'use = "keep-columns"\ntables = "DB.orders"\ncolumns = "id,total"',
        'use = "rename"\ntables = "DB.orders"\nto = "DB.sales"',
        'use = "merge"\ntables = "DB.part_*"\nto = "DB.parts"',
    )
    tailrace("run", "--until-end")
    db.sql("ALTER TABLE part_1 ADD w INT", "UPDATE part_1 SET w = 5", "ALTER TABLE part_2 ADD unused INT")
    tailrace("run", "--until-end")
    assert is_clean(done := verify(tailrace))
    assert done.stderr.count("equals the source (tables: 3, rows: 7)") == 3

    lite, postgres, _ = targets
    lite.sql("UPDATE people SET pin = '1' WHERE pin IS NOT NULL")
    ((hashed,),) = lite.sql("SELECT email FROM people WHERE pin = '1'")
    lite.sql("DELETE FROM parts WHERE v = 3")
    postgres.sql(f"INSERT INTO {db.name}.sales VALUES (1, 5)")
    lines = differences(done := verify(tailrace))
    assert [line.split(" ", 1)[1] for line in lines] == [
        f'extra {db.name}.sales {{"id": 1}}',
        f'altered {db.name}.people {{"email": "{hashed}"}}',
        f'missing {db.name}.parts {{"_shard": "{db.name}.part_1", "id": 1}}',
    ]
    assert [line.partition(":")[0] for line in lines] == ["postgresql", "sqlite", "sqlite"]
    assert done.stderr.count("code: verify.differs") == 2
    assert "secret" not in done.stdout + done.stderr
    # One shard stands for its merged table.
    assert differences(verify(tailrace, db.url, lite.url, "--tables", f"{db.name}.part_0")) == [
        lines[2].split(" ", 1)[1]
    ]


@pytest.mark.slow
@pytest.mark.waits
def test_what_handlers_drop_on_purpose_is_no_fault_and_the_rest_is_compared(tailrace, db):
    for name in ("kept", "seen", "a_1", "a_2"):
        db.sql(
            f"CREATE TABLE {name} (id INT PRIMARY KEY, v INT, at INT)", f"INSERT INTO {name} VALUES (1,0,0), (2,0,0)"
        )
    db.sql("CREATE TABLE box (id INT PRIMARY KEY, kind TEXT)", "INSERT INTO box VALUES (1, 'x'), (2, 'y'), (3, 'x')")
    db.sql("DELETE FROM a_2 WHERE id = 2", "CREATE TABLE gone (id INT)")
    destination = sqlite_copy(
        tailrace,
        db,
        'use = "drop-rows"\ntables = "DB.kept"\nops = ["delete"]',
        'use = "drop-unchanged"\ntables = "DB.seen"\nignore = "at"',
        'use = "merge"\ntables = "DB.a_*"\nto = "DB.a"\nshard-column = false',
        'use = "outbox"\ntables = "DB.box"\nroute = "kind"\nkey = "id"\nto = "DB.box_{route}"',
    )
    db.sql("DELETE FROM kept WHERE id = 1", "UPDATE seen SET at = 9", "DELETE FROM box WHERE id < 3")
    tailrace("run", "--until-end")
    done = verify(tailrace)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "equals the source" not in done.stderr and "5 tables could be compared only in part" in done.stderr
    assert all(name in done.stderr for name in ("drop-rows", "drop-unchanged", "outbox", "several source rows"))

    for statement in (
        "UPDATE kept SET v = 1",
        "UPDATE seen SET v = id - 1",
        "DELETE FROM box_x",
        "DELETE FROM a WHERE id = 2",
    ):
        destination.sql(statement)
    assert differences(verify(tailrace)) == [
        f'altered {db.name}.kept {{"id": 2}}',
        f'altered {db.name}.seen {{"id": 2}}',
        f'missing {db.name}.a {{"id": 2}}',
        f'missing {db.name}.box_x {{"id": 3}}',
    ]
    assert verify(tailrace, "--repair").returncode == 0
    assert destination.sql("SELECT id, v FROM kept ORDER BY id") == [(1, 1), (2, 0)]


@pytest.mark.slow
def test_changing_rows_are_explained_through_the_handlers(tailrace, db):
    stock(db)
    sqlite_copy(
        tailrace,
        db,
        'use = "keep-rows"\ntables = "DB.t"\nwhere = { v = { max = 0 } }',
        'use = "hash"\ntables = "DB.t"\ncolumns = "id"\nkey-file = "hash.key"',
        'use = "rename"\ntables = "DB.*"\nto = "copy.{table}"',
    )
    tailrace.start()
    with writing(db):
        assert is_clean(tailrace("verify", check=False))


@pytest.mark.slow
def test_a_handler_that_is_not_repeatable_is_not_run_and_its_edits_are_no_faults(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'secret'), (2, 'LOUD')", "CREATE TABLE u (id INT PRIMARY KEY)")
    destination = sqlite_copy(tailrace, shop, 'use = "own:Shout"')
    calls = (tailrace.folder / "calls").read_text()
    for flags in ((), ("--repair",)):
        error = error_of(done := verify(tailrace, *flags))
        replicas.assert_error(error, "verify.incomplete", "1 of 2 tables", "own:Shout", "repeatable = True")
        assert done.stdout == f"unverified {shop.name}.t differences in 1 row\n"
    assert (tailrace.folder / "calls").read_text() == calls
    assert destination.sql("SELECT v FROM t WHERE id = 1") == [("SECRET",)]
    assert is_clean(verify(tailrace, "--tables", f"{shop.name}.u"))


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["Measure", "AsyncMeasure"])
def test_a_repeatable_handler_is_run_wherever_it_sends_the_rows(tailrace, shop, handler):
    shop.sql("INSERT INTO t VALUES (1, 'a'), (2, 'bb'), (3, 'ccc')")
    destination = sqlite_copy(tailrace, shop, 'use = "own:Watch"', f'use = "own:{handler}"')
    assert is_clean(verify(tailrace))
    destination.sql("UPDATE odd SET size = 0 WHERE id = 3")
    destination.sql("DROP TABLE even")
    assert differences(verify(tailrace)) == [
        f'altered {shop.name}.odd {{"id": 3}}',
        f"missing {shop.name}.even the whole table",
    ]
    tailrace.write("own.py", HANDLERS.replace('len(image["v"])', "1 / 0"))
    assert "code: handler.raised" in verify(tailrace).stderr


@pytest.mark.slow
def test_without_the_runs_settings_no_hidden_value_is_shown_or_written(tailrace, db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(255))", "CREATE TABLE bag (email VARCHAR(255))")
    db.sql("INSERT INTO t VALUES (1, 'ann@secret')", "INSERT INTO bag VALUES ('ann@secret')")
    destination = sqlite_copy(tailrace, db, 'use = "mask"\ntables = "DB.*"\ncolumns = "email"')
    (tailrace.folder / "tailrace.toml").unlink()
    done = verify(tailrace, db.url, destination.url, "--repair")
    replicas.assert_error(error_of(done), "verify.incomplete", "other handlers")
    assert "secret" not in done.stdout + done.stderr
    assert destination.sql("SELECT email FROM t UNION SELECT email FROM bag") == [("***",)]


@pytest.mark.slow
def test_shadow_tables_are_not_missing_and_unstorable_values_are_differences(tailrace, db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, d DATE)", "SET sql_mode = ''", "INSERT INTO t VALUES (1, 0), (2, NULL)")
    tailrace("run", db.url, "--until-end", *(destination := replicas.Postgres()).to("zero-dates=null"))
    db.sql("CREATE TABLE _t_gho LIKE t")
    destination.sql(f"DELETE FROM {db.name}.t WHERE id = 2")
    done = verify(tailrace, db.url, destination.url)
    assert differences(done) == [f'missing {db.name}.t {{"id": 2}}', f'unstorable {db.name}.t {{"id": 1}}']
    assert "zero-dates=null" in done.stderr


def test_settings_that_name_nothing_to_verify_are_refused(tailrace, shop):
    assert tailrace.error("verify", status=2).code == "settings.missing_value"
    assert tailrace.error("verify", shop.url, "--to", "out.jsonl", status=2).code == "verify.unsupported_destination"
